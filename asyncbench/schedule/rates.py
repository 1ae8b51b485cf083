"""The arithmetic of an open loop. Request k is due when the area under the rate reaches k."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from asyncbench.core.plan import Phase
from asyncbench.core.shapes import shape_of
from asyncbench.core.shapes.base import Shape
from asyncbench.core.units import SECOND


@dataclass(frozen=True)
class RateCurve:
    """One phase's rate. It gets `count` requests; the first is due when its area reaches `lead`."""

    shape: Shape
    duration_ns: int
    first: int  # how many requests the earlier phases had
    count: int
    lead: float

    def area_at(self, offset_ns: int) -> float:
        return self.shape.area_at(offset_ns, self.duration_ns)

    def offsets_at(self, areas: NDArray[np.floating]) -> NDArray[np.int64]:
        offsets = np.rint(self.shape.offsets_at(areas, self.duration_ns))
        within: NDArray[np.int64] = np.minimum(offsets.astype(np.int64), self.duration_ns - 1)
        return within


def rate_curves(phases: Sequence[Phase]) -> dict[int, RateCurve]:
    """The curve of each phase that has a rate. A part of a request carries over to the next."""
    curves = {}
    before = Fraction(0)
    for index, phase in enumerate(phases):
        if phase.kind != "rate":
            continue
        if phase.is_steered:
            before = Fraction(str(phase.due_before))
        mean_rate = phase.shape.mean
        first = math.ceil(before)
        if phase.duration_ns is not None:
            duration_ns = phase.duration_ns
            after = before + mean_rate * duration_ns / SECOND
        else:
            after = Fraction(first + (phase.requests or 0))
            duration_ns = max(1, round((after - before) * SECOND / mean_rate))
        count, lead = math.ceil(after) - first, float(first - before)
        curves[index] = RateCurve(phase.shape, duration_ns, first, count, lead)
        before = after
    return curves


def request_curves(phase: Phase, total: RateCurve) -> dict[int, RateCurve]:
    """The curve of each request that has a rate of its own in this phase."""
    shapes = {at: shape for at, rate in phase.request_rates if (shape := shape_of(rate)).peak}
    curves, whole = {}, sum(shape.mean for shape in shapes.values())
    first, mean_so_far = total.first, Fraction(0)
    for place, (request, shape) in enumerate(shapes.items()):
        lead = Fraction(place, len(shapes))  # so that equal rates do not come due together
        if phase.is_steered:
            lead = (lead - Fraction(str(phase.due_before)) * shape.mean / whole) % 1
        mean_so_far += shape.mean
        if phase.requests is None:
            count = max(0, math.ceil(shape.mean * total.duration_ns / SECOND - lead))
        else:
            count = total.first + round(phase.requests * mean_so_far / whole) - first
            shape = shape_of(count * SECOND / total.duration_ns)
        curves[request] = RateCurve(shape, total.duration_ns, first, count, float(lead))
        first += count
    return curves


def durations_ns(phases: Sequence[Phase]) -> list[int | None]:
    """The length of each phase, or None for one that ends by a count of responses."""
    curves = rate_curves(phases)
    return [
        curves[index].duration_ns if index in curves else phase.duration_ns
        for index, phase in enumerate(phases)
    ]
