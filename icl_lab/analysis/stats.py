"""Tests, intervals and metrics. The test item is the unit throughout; shares are in [0, 1]."""

from math import nan, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, ndtri, stdtrit

ALPHA = 0.05
Z = float(ndtri(1 - ALPHA / 2))


class Estimate(NamedTuple):
    """A value with its 95% interval. NaN stands for what the data cannot tell."""

    value: float
    low: float = nan
    high: float = nan


def with_interval(name: str, prefix: str, estimate: Estimate, scale: float = 100) -> dict[str, float]:
    """An estimate as three columns of a row."""
    value, low, high = (scale * part for part in estimate)
    return {name: value, f"{prefix}ci_low": low, f"{prefix}ci_high": high}


def estimate_in(row: dict[str, float], name: str, prefix: str = "") -> Estimate:
    return Estimate(row[name], row[f"{prefix}ci_low"], row[f"{prefix}ci_high"])


def spread(per_seed: np.ndarray) -> float:
    return float(per_seed.std(ddof=1)) if len(per_seed) > 1 else nan


def sign_flip_p(sums: np.ndarray) -> float:
    """Exact two-sided p that each item's integer sum was as likely to have the other sign.

    With sums in {-1, 0, 1} this is the exact McNemar test.
    """
    # null[t]: the chance that the items with a plus sign add up to t.
    null = np.ones(1)
    for size, count in zip(*np.unique(np.abs(sums[sums != 0]), return_counts=True), strict=True):
        k = np.arange(count + 1)
        step = np.zeros(size * count + 1)
        step[::size] = np.exp(
            gammaln(count + 1) - gammaln(k + 1) - gammaln(count - k + 1) - count * np.log(2)
        )
        null = np.convolve(null, step)
    plus, minus = sums[sums > 0].sum(), -sums[sums < 0].sum()
    if abs(plus - minus) <= 1:  # nothing can be less extreme; spares the caller a p of 0.999...
        return 1.0
    return min(1.0, 2 * float(null[: min(plus, minus) + 1].sum()))


def holm(p_values: list[float]) -> list[float]:
    """Holm's step-down adjustment, in the order given."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.minimum(np.maximum.accumulate(scaled), 1.0)[np.argsort(order)].tolist()


def _padded_interval(values: np.ndarray, pseudo_items: list[int]) -> Estimate:
    """A normal interval after adding items at both ends of the scale, so that it never has zero width."""
    padded = np.concatenate([values, pseudo_items])
    centre, half = float(padded.mean()), Z * float(padded.std()) / sqrt(len(padded))
    low, high = max(centre - half, min(pseudo_items)), min(centre + half, max(pseudo_items))
    return Estimate(float(values.mean()), low, high)


def accuracy_interval(scores: np.ndarray) -> Estimate:
    """Mean of per-item scores in [0, 1]. With one seed, the Agresti-Coull 'plus four' interval."""
    return _padded_interval(scores, [0, 0, 1, 1])


def gap_interval(differences: np.ndarray, reach: int = 1) -> Estimate:
    """Mean of per-item differences within `reach` of zero. With one seed, the Bonett-Price interval."""
    return _padded_interval(differences, [-reach, reach])


def _t_interval(value: float, error: float, freedom: int) -> Estimate:
    # Items that all agree say nothing about the spread of an unbounded measure.
    if not error > 1e-12:
        return Estimate(value)
    half = float(stdtrit(freedom, 1 - ALPHA / 2)) * error
    return Estimate(value, value - half, value + half)


def mean_interval(values: np.ndarray) -> Estimate:
    """Student's t interval for the mean."""
    n = len(values)
    if n < 2:
        return Estimate(float(values[0]) if n else nan)
    return _t_interval(float(values.mean()), float(values.std(ddof=1)) / sqrt(n), n - 1)


def detectable_gap(sums: np.ndarray, n_seeds: int) -> float:
    """The true gap that `sign_flip_p` finds 80% of the time when the arms disagree as often as here."""
    normal = ((Z + float(ndtri(0.8))) * sqrt(float(np.sum(sums**2))) + 1) / n_seeds
    # The exact test needs six discordant items; a Poisson count reaches six 80% of the time at mean 7.9.
    gap = max(normal, 7.9) / len(sums)
    return gap if gap <= 1 else nan


def macro_f1(labels: np.ndarray, predictions: np.ndarray) -> float:
    """Mean F1 over the classes among `labels`. An unparsable answer (-1) is a miss for its class."""
    truth = labels == np.unique(labels)[:, None]  # (classes, items)
    said = predictions == np.unique(labels)[:, None]
    return float(np.mean(2 * (truth & said).sum(1) / (truth.sum(1) + said.sum(1))))


class Auc(NamedTuple):
    value: float
    influence: np.ndarray  # (items,) each item's part in the error; squares add up to DeLong's variance
    smallest_class: int


def _share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    others = np.sort(others)
    return (others.searchsorted(values, "left") + others.searchsorted(values, "right")) / (2 * len(others))


def auc(labels: np.ndarray, logprobs: np.ndarray) -> Auc:
    """One-against-rest AUC, averaged over the classes among `labels`. logprobs: (items, choices)."""
    classes, counts = np.unique(labels, return_counts=True)
    influence = np.zeros(len(labels))
    if len(classes) < 2 or np.isnan(logprobs).any():
        return Auc(nan, influence, 0)
    areas = []
    for c in classes:
        # Log-odds rank items as the probability does, without its ties at 1.0.
        score = logprobs[:, c] - np.logaddexp.reduce(np.delete(logprobs, c, axis=1), axis=1)
        inside = labels == c
        wins = _share_below(score[inside], score[~inside])
        losses = 1 - _share_below(score[~inside], score[inside])
        areas.append(wins.mean())
        for members, placements in ((inside, wins), (~inside, losses)):
            n = len(placements)
            influence[members] += (placements - areas[-1]) / sqrt(n * max(n - 1, 1))
    return Auc(float(np.mean(areas)), influence / len(classes), int(counts.min()))


def auc_terms(runs: list[Auc]) -> np.ndarray:
    """(runs, items): each row's mean is that run's AUC, and its spread gives DeLong's variance."""
    return np.array([run.value + len(run.influence) * run.influence for run in runs])


def auc_gap(first: list[Auc], second: list[Auc]) -> Estimate:
    """Paired difference in AUC, averaged over seeds (the lists), with DeLong's interval over items."""
    value = float(np.mean([a.value - b.value for a, b in zip(first, second, strict=True)]))
    influence = np.mean([a.influence - b.influence for a, b in zip(first, second, strict=True)], axis=0)
    smallest = min(a.smallest_class for a in first + second)
    if smallest < 2:
        return Estimate(value)
    _, low, high = _t_interval(value, sqrt(float(np.sum(influence**2))), 2 * (smallest - 1))
    return Estimate(value, float(np.maximum(low, -1)), float(np.minimum(high, 1)))
