"""When one worker's open-loop requests are due, a batch at a time."""

import math
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from asyncbench.core.plan import Plan, Share, Trace
from asyncbench.schedule.gamma import GammaTimes
from asyncbench.schedule.rates import RateCurve, request_curves
from asyncbench.schedule.seeds import Stream, generator
from asyncbench.schedule.turns import Turns

_NO_OFFSETS = np.empty(0, np.int64)
_FEWEST_AHEAD = 16


class ArrivalBatch(NamedTuple):
    """The next requests that are due."""

    offsets_ns: NDArray[np.int64]  # from the start of the phase; they never decrease
    models: NDArray[np.int64] | None = None  # where the trace names them, else -1
    requests: NDArray[np.int64] | None = None  # if each request has a rate of its own
    rows: NDArray[np.int64] | None = None  # in RowBodies, if the trace's rows are there


class Arrivals(Protocol):
    """The due times of one worker's requests in one phase."""

    def take(self, most: int) -> ArrivalBatch:
        """Up to `most` more arrivals. An empty batch is the end."""

    def skip(self, until_ns: int) -> int:
        """Skips those due before `until_ns`, in constant time, and returns their count."""


class Constant:
    """Evenly spaced arrivals."""

    def __init__(self, curve: RateCurve, turns: Turns) -> None:
        self._curve, self._turns = curve, turns
        self._next = turns.among(curve.first)
        self._end = turns.among(curve.first + curve.count)

    def take(self, most: int) -> ArrivalBatch:
        stop = min(self._end, self._next + most)
        requests = self._turns.numbers(self._next, stop) - self._curve.first
        self._next = stop
        return ArrivalBatch(self._curve.offsets_at(requests + self._curve.lead))

    def skip(self, until_ns: int) -> int:
        curve = self._curve
        stop = curve.count
        if until_ns < curve.duration_ns:
            stop = min(stop, math.ceil(curve.area_at(until_ns) - curve.lead))
        skipped = max(0, self._turns.among(curve.first + stop) - self._next)
        self._next += skipped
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
            return ArrivalBatch(_NO_OFFSETS)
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


class Gamma:
    """Gamma arrivals. A stage has as many as with even spacing."""

    def __init__(self, times: GammaTimes) -> None:
        self._times = times

    def take(self, most: int) -> ArrivalBatch:
        return ArrivalBatch(self._times.take(most))

    def skip(self, until_ns: int) -> int:
        return self._times.skip(until_ns)


class Replay:
    """The arrivals of a trace."""

    def __init__(self, trace: Trace, turns: Turns) -> None:
        self._trace, self._turns = trace, turns
        self._next, self._end = 0, turns.among(len(trace.offsets_ns))

    def take(self, most: int) -> ArrivalBatch:
        rows = self._turns.numbers(self._next, min(self._end, self._next + most))
        self._next += len(rows)
        models, first_row = self._trace.models, self._trace.first_row
        return ArrivalBatch(
            self._trace.offsets_ns[rows],
            models=None if models is None else models[rows],
            rows=None if first_row is None else first_row + rows,
        )

    def skip(self, until_ns: int) -> int:
        """Skips none: each row has its own model, and a trace is short enough to go through."""
        return 0


class WithTraceModels:
    """Arrivals that take a trace's models in turn, for a warm-up or a change of load."""

    def __init__(self, times: Arrivals, models: NDArray[np.int64], turns: Turns) -> None:
        self._times, self._models, self._turns = times, models, turns
        self._next = 0

    def take(self, most: int) -> ArrivalBatch:
        batch = self._times.take(most)
        rows = self._turns.numbers(self._next, self._next + len(batch.offsets_ns))
        self._next += len(rows)
        return batch._replace(models=self._models[rows % len(self._models)])

    def skip(self, until_ns: int) -> int:
        return self._times.skip(until_ns)


class ByRequest:
    """The arrivals of several requests, each at a rate of its own, in the order of their times."""

    def __init__(self, parts: dict[int, Arrivals]) -> None:
        self._parts = parts
        # The times that each part has given, and that are yet to be taken.
        self._ahead = dict.fromkeys(parts, _NO_OFFSETS)

    def take(self, most: int) -> ArrivalBatch:
        enough = max(_FEWEST_AHEAD, most // max(1, len(self._parts)))
        for request, offsets in self._ahead.items():
            if len(offsets) < enough:
                more = self._parts[request].take(enough).offsets_ns
                self._ahead[request] = np.concatenate([offsets, more])
        ahead = {request: offsets for request, offsets in self._ahead.items() if len(offsets)}
        if not ahead:
            return ArrivalBatch(_NO_OFFSETS)
        offsets = np.concatenate(list(ahead.values()))
        requests = np.repeat(list(ahead), [len(each) for each in ahead.values()])
        # Past this, a part may have arrivals that it has not yet given.
        known_until = min(each[-1] for each in ahead.values())
        order = offsets.argsort(kind="stable")[: min(most, (offsets <= known_until).sum())]
        for request, taken in zip(*np.unique(requests[order], return_counts=True), strict=True):
            self._ahead[request] = ahead[request][taken:]
        return ArrivalBatch(offsets[order], None, requests[order])

    def skip(self, until_ns: int) -> int:
        skipped = 0
        for request, offsets in self._ahead.items():
            passed = int(offsets.searchsorted(until_ns))
            self._ahead[request] = offsets[passed:]
            skipped += passed + self._parts[request].skip(until_ns)
        return skipped


def arrivals_for(plan: Plan, phase: int, curve: RateCurve | None, share: Share) -> Arrivals:
    """One worker's arrivals in a phase. A phase with no `curve` is a replay."""
    turns = Turns(share, plan.max_in_flight)
    if curve is None:
        return Replay(plan.traces[phase], turns)
    if own := request_curves(plan.metadata.phases[phase], curve):
        parts = {at: _along(each, plan, share, phase, at) for at, each in own.items() if each.count}
        times: Arrivals = ByRequest(parts)
    else:
        times = _along(curve, plan, share, phase)
    models = plan.traced_models
    # A row's body goes to the row's own model.
    has_own = plan.mix_of(phase).count or plan.metadata.sends_recorded_bodies
    planned = plan.metadata.phases[phase]
    if (planned.warmup or planned.is_steered) and not has_own and models is not None:
        return WithTraceModels(times, models[models >= 0], turns)
    return times


def _along(curve: RateCurve, plan: Plan, share: Share, phase: int, *request: int) -> Arrivals:
    """One worker's arrivals along the curve of a phase, or of one request in it."""
    turns = Turns(share, plan.max_in_flight)
    if plan.arrival_cv:
        place = (share.worker - share.index, phase, *request)  # alike for those who share a load
        return Gamma(GammaTimes(curve, turns, plan.arrival_cv, plan.seed, place))
    if not plan.poisson:
        return Constant(curve, turns)
    random = generator(plan.seed, Stream.ARRIVALS, share.worker, phase, *request)
    if plan.metadata.phases[phase].requests is not None:
        return Poisson(curve, turns.among(curve.count), random)
    count = int(random.poisson(curve.area_at(curve.duration_ns) * turns.fraction))
    return Poisson(curve, count, random)
