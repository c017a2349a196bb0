"""Intervals and tests that treat both the items and the seeds as random draws.

A seed's key and shared demonstrations move all its items together, which an interval over items cannot see.
"""

from math import isnan, nan, sqrt
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

from icl_lab.analysis.stats import ALPHA, Estimate

SMALLEST_P = 1e-12


class Variance(NamedTuple):
    """Of a grand mean, in two parts, from a crossed analysis of variance."""

    of_seeds: float  # the variance of the seeds' own means, over their number; it holds the residual too
    of_items: float  # what the items add by being the same for every seed
    n_seeds: int
    n_items: int

    @staticmethod
    def of(values: np.ndarray) -> "Variance":
        """`values` is (seeds, items), with two or more of each."""
        seeds, items = values.shape
        residual = values - values.mean(axis=0) - values.mean(axis=1, keepdims=True) + values.mean()
        noise = float(np.sum(residual**2)) / ((seeds - 1) * (items - 1)) / values.size
        of_items = max(0, float(values.mean(axis=0).var(ddof=1)) / items - noise)
        # Counts of answers can tie by chance, which is no proof that the seeds agree exactly.
        rounding = 1 / (12 * items**2) if values.dtype.kind == "i" and noise else 0
        return Variance(max(float(values.mean(axis=1).var(ddof=1)), rounding) / seeds, of_items, seeds, items)

    def half_width(self, alpha: float) -> float:
        """Banerjee's rule: each part has its own t quantile.

        Satterthwaite's single one covers too seldom with three seeds: seeds that agree by chance lower the
        variance and raise the degrees of freedom at once.
        """
        parts = ((self.of_seeds, self.n_seeds), (self.of_items, self.n_items))
        return sqrt(sum(variance * float(stdtrit(n - 1, alpha / 2)) ** 2 for variance, n in parts))


def interval(values: np.ndarray, over_items: Estimate, scale: tuple[float, float]) -> Estimate:
    """The interval over items, widened for the seeds, and kept on the measure's scale."""
    if min(values.shape) < 2 or isnan(over_items.low):
        return Estimate(over_items.value)
    value, half = over_items.value, Variance.of(values).half_width(ALPHA)
    low, high = min(over_items.low, value - half), max(over_items.high, value + half)
    return Estimate(value, max(low, scale[0]), min(high, scale[1]))


def p_value(values: np.ndarray, over_items: float) -> float:
    """The level at which the widened interval reaches zero, and never less than the items' own p."""
    if min(values.shape) < 2:
        return nan
    variance, distance = Variance.of(values), abs(float(values.mean()))
    floor = max(over_items, SMALLEST_P)
    if floor >= 1 or variance.half_width(floor) <= distance:
        return floor
    return float(brentq(lambda alpha: variance.half_width(alpha) - distance, floor, 1, rtol=1e-6, xtol=1e-15))
