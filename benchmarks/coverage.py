"""How often do the gap's 95% intervals cover the long-run gap? The overlap learner answers on TREC.

Each setting runs many seeds on a large test set. A simulated experiment draws a few of those seeds and some
of the items, and the gap over all of them is its truth.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.power import draws
from benchmarks.run import table
from icl_lab.analysis import overall, stats
from icl_lab.cli.compose import compose_cells
from icl_lab.methods.overlap import vote
from icl_lab.studies.classify.prompts import build_prompts
from icl_lab.studies.resources import Resources

SETTINGS = {
    "default": [],
    "shots_per_class=5": ["shots_per_class=5"],
    "sampling=fixed": ["sampling=fixed"],
    "fixed, random labels": ["sampling=fixed", "labels=random"],
}
ITEMS, EXPERIMENTS = 300, 2000


def differences(overrides: list[str], seeds: int, resources: Resources) -> np.ndarray:
    """(seeds, items): right under the bijective cipher, minus right under the baseline."""
    sweep = ["~site", "model=overlap", "cipher=bijective,nonbijective", f"seed=range({seeds})", *overrides]
    right = [
        [vote(prompt).prediction(prompt.choices) == prompt.label for prompt in build_prompts(cell, resources)]
        for cell in compose_cells(sweep)
    ]
    bijective, baseline = np.array(right, int).reshape(2, seeds, -1)
    return bijective - baseline


def simulate(population: np.ndarray, n_seeds: int, experiments: int = EXPERIMENTS) -> dict[str, float]:
    truth, found = population.mean(), []
    for values in draws(population, (n_seeds, ITEMS), experiments):
        narrow = stats.gap_interval(values.mean(axis=0))
        both = narrow, overall.interval(values, narrow, (-1, 1))
        found.append([[low <= truth <= high, high - low] for _, low, high in both])
    (covered, width), (overall_covered, overall_width) = 100 * np.mean(found, axis=0)
    return {
        "covered, over items": covered,
        "covered, overall": overall_covered,
        "width, over items": width,
        "width, overall": overall_width,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="read the data from this folder in place of the hub")
    parser.add_argument("--seeds", type=int, default=40, help="in the population")
    args, resources = parser.parse_args(), Resources()
    data = ["dataset=trec", "limit=null", *([f"data_dir='{args.data_dir}'"] if args.data_dir else [])]
    populations = {name: differences(data + own, args.seeds, resources) for name, own in SETTINGS.items()}
    for n_seeds in (2, 3, 5, 10):
        columns = {
            name: {label: f"{value:.1f}" for label, value in simulate(population, n_seeds).items()}
            for name, population in populations.items()
        }
        print(f"{n_seeds} seeds of {ITEMS} items, in percent and points\n{table(columns)}\n")


if __name__ == "__main__":
    main()
