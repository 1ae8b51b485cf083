"""When one worker's open-loop requests are due, a batch at a time."""

import math
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from asyncbench.core.plan import Plan, Share, Trace
from asyncbench.schedule.draws import Stream, generator
from asyncbench.schedule.rates import RateCurve


class ArrivalBatch(NamedTuple):
    """The next requests that are due."""

    offsets_ns: NDArray[np.int64]  # from the start of the phase; they never decrease
    models: NDArray[np.int64] | None = None  # where the trace names them, else -1


class Arrivals(Protocol):
    """The due times of one worker's requests in one phase."""

    def take(self, most: int) -> ArrivalBatch:
        """Up to `most` more arrivals. An empty batch is the end."""

    def skip(self, until_ns: int) -> int:
        """Skips those due before `until_ns`, in constant time, and returns their count."""


class Constant:
    """Evenly spaced arrivals."""

    def __init__(self, curve: RateCurve, share: Share) -> None:
        self._curve = curve
        self._step = share.count
        self._next = (share.index - curve.first) % share.count

    def take(self, most: int) -> ArrivalBatch:
        stop = min(self._curve.count, self._next + most * self._step)
        requests = np.arange(self._next, stop, self._step)
        self._next += len(requests) * self._step
        return ArrivalBatch(self._curve.offsets_at(requests + self._curve.lead))

    def skip(self, until_ns: int) -> int:
        curve = self._curve
        stop = curve.count
        if until_ns < curve.duration_ns:
            stop = min(stop, math.ceil(curve.area_at(until_ns) - curve.lead))
        skipped = len(range(self._next, stop, self._step))
        self._next += skipped * self._step
        return skipped


class Poisson:
    """Poisson arrivals. Those of independent workers add up to one Poisson process.

    Their number is fixed first, and they are then uniform over the area under the rate. So a stage
    has an exact count and a known end, and any stretch can be skipped at once.
    """

    def __init__(self, curve: RateCurve, count: int, random: np.random.Generator) -> None:
        self._curve, self._left, self._random = curve, count, random
        self._area, self._end_area = 0.0, curve.area_at(curve.duration_ns)

    def take(self, most: int) -> ArrivalBatch:
        taken = min(most, self._left)
        if not taken:
            return ArrivalBatch(np.empty(0, np.int64))
        self._left -= taken
        gaps = self._random.standard_exponential(taken).cumsum()
        all_gaps = gaps[-1] + self._random.standard_gamma(self._left + 1)
        areas = self._area + (self._end_area - self._area) * gaps / all_gaps
        self._area = float(areas[-1])
        return ArrivalBatch(self._curve.offsets_at(areas))

    def skip(self, until_ns: int) -> int:
        area = self._curve.area_at(min(until_ns, self._curve.duration_ns))
        if area <= self._area:
            return 0
        part = min(1.0, (area - self._area) / (self._end_area - self._area))
        skipped = int(self._random.binomial(self._left, part))
        self._left -= skipped
        self._area = area
        return skipped


class Replay:
    """The arrivals of a trace."""

    def __init__(self, trace: Trace, share: Share) -> None:
        mine = slice(share.index, None, share.count)
        self._offsets = trace.offsets_ns[mine]
        self._models = None if trace.models is None else trace.models[mine]
        self._next = 0

    def take(self, most: int) -> ArrivalBatch:
        rows = slice(self._next, self._next + most)
        self._next += most
        return ArrivalBatch(
            self._offsets[rows], None if self._models is None else self._models[rows]
        )

    def skip(self, until_ns: int) -> int:
        """Skips none: each row has its own model, and a trace is short enough to go through."""
        return 0


class WithTraceModels:
    """Arrivals that take a trace's models in turn, for a warm-up that has no [models]."""

    def __init__(self, times: Arrivals, models: NDArray[np.int64], share: Share) -> None:
        self._times, self._models = times, models
        self._next, self._step = share.index, share.count

    def take(self, most: int) -> ArrivalBatch:
        offsets = self._times.take(most).offsets_ns
        rows = self._next + self._step * np.arange(len(offsets))
        self._next += self._step * len(offsets)
        return ArrivalBatch(offsets, self._models[rows % len(self._models)])

    def skip(self, until_ns: int) -> int:
        return self._times.skip(until_ns)


def arrivals_for(plan: Plan, phase: int, curve: RateCurve | None, share: Share) -> Arrivals:
    """One worker's arrivals in a phase. A phase with no `curve` is a replay."""
    if curve is None:
        return Replay(plan.traces[phase], share)
    times, models = _at_rate(plan, phase, curve, share), plan.traced_models
    if plan.metadata.phases[phase].warmup and not plan.mix.count and models is not None:
        return WithTraceModels(times, models[models >= 0], share)
    return times


def _at_rate(plan: Plan, phase: int, curve: RateCurve, share: Share) -> Arrivals:
    if not plan.poisson:
        return Constant(curve, share)
    random = generator(plan.seed, Stream.ARRIVALS, share.worker, phase)
    if (requests := plan.metadata.phases[phase].requests) is not None:
        return Poisson(curve, share.of(requests), random)
    count = int(random.poisson(curve.area_at(curve.duration_ns) / share.count))
    return Poisson(curve, count, random)
