"""What a run's calls show of the model cache: its size, the cold share, and the two curves."""

from collections.abc import Collection, Iterator
from itertools import count, pairwise, takewhile
from typing import NamedTuple

import numpy as np

from asyncbench.metrics.builder import Mask
from asyncbench.metrics.histogram import Histogram
from asyncbench.metrics.reuse.history import CallHistory
from asyncbench.results.model_cache.calls import TimedCalls, is_load, least_load_us
from asyncbench.results.model_cache.step import Step, find_step

_FEWEST_FIRST_CALLS = 3
_FEWEST_REPEATS = 20
_SINGLE_DISTANCES = 32  # beyond these, a row of the curve covers several
_ROW_GROWTH = 1.1
_MOST_UNEXPLAINED = 0.05


class ColdShare(NamedTuple):
    """The share of some calls that were cold. Even without a value, it may have limits."""

    calls: int = 0
    value: float | None = None
    at_least: float = 0.0
    at_most: float = 1.0


class DistanceRow(NamedTuple):
    first: int
    last: int
    calls: int
    times: Histogram  # of the sampled ok calls


class CacheEstimate:
    """Answers for any phases of a run. `is_one_cache` is False if its calls met several."""

    def __init__(self, history: CallHistory, *, is_one_cache: bool) -> None:
        self._history = history
        sample = history.sample()
        self._calls = TimedCalls.of(sample)
        self._step = find_step(self._calls) if is_one_cache else None
        self._slow_us = _least_cold_us(self._calls) if is_one_cache and not self._step else None
        self.held = self._step.held if self._step else None

    def cold_share(self, phases: Collection[int]) -> ColdShare:
        counts, calls, step = self._history.counts(phases), self._calls, self._step
        within = self._in(phases)
        if not within.any():
            return ColdShare(counts.calls)
        if not step:
            if self._slow_us is None:
                return ColdShare(counts.calls)
            may_be_cold = ~calls.is_ok | (calls.took_us > self._slow_us)
            return ColdShare(counts.calls, at_most=float(may_be_cold[within].mean()))
        # The counts are of every call. The sample shows how far the cache departed from them.
        cold = float(counts.misses(step.held))
        cold -= np.count_nonzero(within & calls.is_first & ~step.is_cold)
        if (repeats := within & ~calls.is_first).any():
            departure = step.is_cold[repeats].mean() - (calls.distance[repeats] >= step.held).mean()
            cold += departure * counts.by_distance.sum()
        share = round(min(1.0, max(0.0, cold / counts.calls)), 6)
        # A call whose time belies its distance may have been of either kind.
        too_slow = float((step.is_warm & step.is_slow)[within].mean())
        too_quick = float(
            (step.is_cold & calls.is_ok & ~step.is_slow & ~calls.is_first)[within].mean()
        )
        value = share if _is_explained(calls, step, within) else None
        return ColdShare(counts.calls, value, max(0, share - too_quick), min(1, share + too_slow))

    def all_times(self, phases: Collection[int]) -> Histogram:
        return self._times(self._in(phases))

    def warm_times(self, phases: Collection[int]) -> Histogram:
        return self._times(self._in(phases) & (self._step.is_warm if self._step else True))

    def cold_times(self, phases: Collection[int]) -> Histogram | None:
        return self._times(self._in(phases) & self._step.is_cold) if self._step else None

    def by_distance(self, phases: Collection[int]) -> Iterator[DistanceRow]:
        """The calls in each range of distances that has any. One range begins at `held`."""
        counts, distance = self._history.counts(phases).by_distance, self._calls.distance
        within = self._in(phases)
        edges = [0]
        while edges[-1] < len(counts):
            is_single = edges[-1] < _SINGLE_DISTANCES
            edges.append(edges[-1] + 1 if is_single else int(edges[-1] * _ROW_GROWTH))
        for first, end in pairwise(sorted({*edges[:-1], len(counts), self.held or 0})):
            if calls := int(counts[first:end].sum()):
                times = self._times(within & (distance >= first) & (distance < end))
                yield DistanceRow(first, end - 1, calls, times)

    def shares_if_held(self, phases: Collection[int]) -> Iterator[tuple[int, float]]:
        """The exact share of misses for each size with two digits, up to one that holds all."""
        counts = self._history.counts(phases)
        most = max(len(counts.by_distance), counts.first_calls)
        sizes = {*takewhile(lambda size: size < most, _two_digit_sizes()), most, self.held or most}
        return ((size, counts.misses(size) / counts.calls) for size in sorted(sizes))

    def _in(self, phases: Collection[int]) -> Mask:
        return np.isin(self._calls.phase, list(phases))

    def _times(self, wanted: Mask) -> Histogram:
        return Histogram.of(self._calls.took_us[wanted & self._calls.is_ok])


def _is_explained(calls: TimedCalls, step: Step, within: Mask) -> bool:
    """Whether about as many of these calls were slow as the step says, as not if the cache changed.

    The nearest calls show how many are slow for other reasons.
    """
    judged = within & calls.is_evidence & (step.is_warm | step.is_cold)
    nearest = judged & step.is_warm & (calls.distance <= step.held // 4)
    noise = step.is_slow[nearest].mean() if nearest.any() else 0.0
    expected = step.is_cold[judged].sum() + noise * step.is_warm[judged].sum()
    return bool(abs(step.is_slow[judged].sum() - expected) <= _MOST_UNEXPLAINED * within.sum() + 2)


def _two_digit_sizes() -> Iterator[int]:
    yield from range(1, 10)
    for power in count():
        yield from range(10 ** (power + 1), 10 ** (power + 2), 10**power)


def _least_cold_us(calls: TimedCalls) -> float | None:
    """A time that any cold call exceeds, if first calls show a load and no later distance does.

    That is how an endpoint that holds every model looks.
    """
    firsts, repeats = calls.is_first & calls.is_timed, calls.is_evidence
    if firsts.sum() < _FEWEST_FIRST_CALLS or repeats.sum() < _FEWEST_REPEATS:
        return None
    distance, took_us = calls.distance[repeats], calls.took_us[repeats]
    nearest, farthest = np.quantile(distance, [0.1, 0.9], method="nearest")
    near_us = float(np.median(took_us[distance <= nearest]))
    far_us = float(np.median(took_us[distance >= farthest]))
    load_us = float(np.quantile(calls.took_us[firsts], 0.25)) - near_us
    # If all the distances are alike, as in a round robin, the nearest calls may be cold too.
    if 2 * nearest >= farthest or is_load(far_us - near_us, near_us):
        return None
    if not is_load(load_us / 2, near_us):
        return None
    return near_us + least_load_us(load_us, took_us[distance <= nearest] - near_us)
