"""Confidence intervals for the figures of repeated runs."""

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean, variance
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A value and its confidence interval. An end that nothing bounds is infinite."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, margin: float) -> "Estimate":
        return cls(value, value - margin, value + margin)


@lru_cache(maxsize=64)
def student_t(freedom: float) -> float:
    """The standard errors that a two-sided interval spans each way. `freedom` is at least 1."""
    # With t = sqrt(freedom) * tan(angle), the density is cos(angle) ** (freedom - 1): smooth, and
    # on a finite span, so a plain sum integrates it.
    edges = np.linspace(0, min(math.pi / 2, 10 / math.sqrt(freedom)), 4001)
    area = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(CONFIDENCE * area[-1], area, edges[1:]))


def mean_of(values: Sequence[float]) -> Estimate:
    if len(values) < 2:
        return Estimate.around(values[0], math.inf)
    error = float(np.std(values, ddof=1)) / math.sqrt(len(values))
    return Estimate.around(fmean(values), student_t(len(values) - 1) * error)


def difference_of_means(base: Sequence[float], new: Sequence[float]) -> Estimate:
    """Welch's interval, which lets the two sides differ in spread. Each needs two values."""
    parts = [(variance(side) / len(side), len(side) - 1) for side in (base, new)]
    spread = sum(part for part, _ in parts)
    difference = fmean(new) - fmean(base)
    if not spread:
        return Estimate.around(difference, 0)
    freedom = 1 / sum((part / spread) ** 2 / count for part, count in parts)
    return Estimate.around(difference, student_t(freedom) * math.sqrt(spread))
