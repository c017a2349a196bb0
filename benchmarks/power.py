"""Does the size that `icl-lab power` advises find a gap as often as it says?"""

from collections.abc import Iterator

import numpy as np

from icl_lab.analysis.classify.paired import difference
from icl_lab.analysis.power import Goal, Spread, items_needed
from icl_lab.analysis.stats import ALPHA
from icl_lab.seeds import stream

PILOT = (5, 200)  # seeds and items


def draws(population: np.ndarray, size: tuple[int, int], count: int) -> Iterator[np.ndarray]:
    """Drawing seeds and items with replacement makes the population's own mean the exact truth."""
    rng = stream(0, "experiments", *size)
    for _ in range(count):
        yield population[np.ix_(*map(rng.integers, (0, 0), population.shape, size))]


def true_spread(population: np.ndarray) -> Spread:
    """That of such draws."""
    items, seeds = float(population.mean(axis=0).var()), float(population.mean(axis=1).var())
    return Spread(items, seeds, float(population.var()) - items - seeds)


def found_share(population: np.ndarray, n_seeds: int, n_items: int, experiments: int) -> float:
    """By the tables' own test: the overall one, or with one seed the paper's."""
    rows = (
        difference("gap", "", own, n_seeds > 1) for own in draws(population, (n_seeds, n_items), experiments)
    )
    return float(np.mean([row["gap"] > 0 and row["overall_p"] < ALPHA for row in rows]))


def check(population: np.ndarray, gap: float, n_seeds: int, pilots: int = 40) -> dict[str, str]:
    """The population is given this gap, in points, by making some of its answers favour the bijective arm."""
    wanted, mean = gap / 100, population.mean()
    end = 1 if wanted > mean else -1
    moved = stream(0, "shift").random(population.shape) < (wanted - mean) / (end - mean)
    population, found = np.where(moved, end, population), {}
    cases = {
        "the whole population": [true_spread(population)],
        "pilots": [Spread.of(pilot) for pilot in draws(population, PILOT, pilots)],
        "pilots, last column": [
            Spread.of(pilot, cautious=True) for pilot in draws(population, PILOT, pilots)
        ],
    }
    for name, spreads in cases.items():
        sizes = list(filter(None, (items_needed(spread, Goal(gap), n_seeds) for spread in spreads)))
        shares = [found_share(population, n_seeds, size, 1000 // len(spreads)) for size in sizes]
        found[name] = f"{np.mean(shares):.0%} at {np.median(sizes):,.0f} items" if sizes else "too few seeds"
    return found
