"""The arithmetic of an open loop. Request k is due when the area under the rate reaches k."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from asyncbench.core.plan import Phase
from asyncbench.core.units import SECOND


@dataclass(frozen=True)
class RateCurve:
    """One phase's rate. It gets `count` requests; the first is due when its area reaches `lead`."""

    rate: float
    end_rate: float
    duration_ns: int
    first: int  # how many requests the earlier phases had
    count: int
    lead: float

    @property
    def _slope(self) -> float:
        return (self.end_rate - self.rate) * SECOND / self.duration_ns

    def area_at(self, offset_ns: int) -> float:
        seconds = offset_ns / SECOND
        return (self.rate + self._slope * seconds / 2) * seconds

    def offsets_at(self, areas: NDArray[np.floating]) -> NDArray[np.int64]:
        # This form of the quadratic's root holds for a slope of zero, and loses no digits near it.
        root = np.sqrt(np.maximum(self.rate**2 + 2 * self._slope * areas, 0))
        offsets = np.rint(2 * SECOND * areas / np.maximum(self.rate + root, 1e-300))
        within: NDArray[np.int64] = np.minimum(offsets.astype(np.int64), self.duration_ns - 1)
        return within


def rate_curves(phases: Sequence[Phase]) -> dict[int, RateCurve]:
    """By phase. Fractions keep 0.1 a second for 30 s at exactly 3, and carry remainders over."""
    curves = {}
    before = Fraction(0)
    for index, phase in enumerate(phases):
        if phase.kind != "rate":
            continue
        mean_rate = (Fraction(str(phase.load)) + Fraction(str(phase.end_load))) / 2
        first = math.ceil(before)
        if phase.duration_ns is not None:
            duration_ns = phase.duration_ns
            after = before + mean_rate * duration_ns / SECOND
        else:
            after = Fraction(first + (phase.requests or 0))
            duration_ns = max(1, round((after - before) * SECOND / mean_rate))
        count, lead = math.ceil(after) - first, float(first - before)
        curves[index] = RateCurve(phase.load, phase.end_load, duration_ns, first, count, lead)
        before = after
    return curves


def durations_ns(phases: Sequence[Phase]) -> list[int | None]:
    """None for a phase that ends by a count of responses."""
    curves = rate_curves(phases)
    return [
        curves[index].duration_ns if index in curves else phase.duration_ns
        for index, phase in enumerate(phases)
    ]
