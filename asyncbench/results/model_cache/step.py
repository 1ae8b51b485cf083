"""Finds the reuse distance at which calls become slow, if there is a clear one.

It compares pairs of calls, so that other causes of slowness cancel out. Two calls to one model
differ only if the cache made them, however slow that model is. Two calls sent one after the other
meet the same queue. A step must show in both kinds of pair.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from asyncbench.metrics.builder import Mask
from asyncbench.metrics.histogram import Int64s
from asyncbench.results.model_cache.calls import TimedCalls, is_load, least_load_us
from asyncbench.results.model_cache.loading import distances_once_loaded, joins_a_load

_FEWEST_CALLS = 10  # on each side of the step
_FEWEST_CLOSE_CALLS = 3
_MOST_PARTNERS = 8  # of one call, where calls are too few to make enough pairs
_ENOUGH_PAIRS = 50_000
_FEWEST_OWN_CALLS = 5  # for a model to have a warm time of its own
_ROUNDS = 3  # each leaves out more of the calls that waited for another's load
_CLOSE = 0.25  # to the step, as a share of its distance
_CLEAR = 0.8  # of the pairs across a step, the share that must show it
_CLEAR_WHEN_CLOSE = 0.7
_MOST_NOISE = 0.3  # the share of warm pairs that may differ by as much


@dataclass(frozen=True)
class Step:
    """A cache of `held` models, and which of the sampled calls it had to load a model for."""

    held: int
    is_cold: Mask
    is_warm: Mask  # a call that waited for another's load is neither
    is_slow: Mask  # by its own time, whatever its distance


class _Pairs(NamedTuple):
    """Pairs of calls, by their places. `far` has the greater distance of the two."""

    near: Int64s
    far: Int64s
    near_distance: Int64s
    far_distance: Int64s
    extra_us: Int64s  # that the far one took

    def across(self, held: int) -> Mask:
        found: Mask = (self.near_distance < held) & (self.far_distance >= held)
        return found

    def best_step(self, scores: np.ndarray) -> int:
        """The distance for which the scores of the pairs across it add up to the most."""
        size = int(self.far_distance.max()) + 2
        begin = np.bincount(self.near_distance + 1, scores, size)
        totals = (begin - np.bincount(self.far_distance + 1, scores, size)).cumsum()[1:-1]
        best = np.flatnonzero(totals == totals.max())
        return int(best[len(best) // 2]) + 1


class _Fit(NamedTuple):
    misfits: float  # the share of the pairs that it explains wrongly
    held: int
    distance: Int64s


class _Loads(NamedTuple):
    """How long a load seems to take, and which calls seem to have waited for one."""

    usual_us: float
    least_us: float
    is_slow: Mask
    waited_us: Int64s
    has_joined: Mask  # a load that an earlier call had begun


def find_step(calls: TimedCalls) -> Step | None:
    """The step, or None if there is no clear one."""
    wanted = calls.is_evidence
    for _ in range(_ROUNDS):
        if not (loads := _likely_loads(calls, wanted)):
            return None
        wanted = calls.is_evidence & ~loads.has_joined
    assert loads
    # A server may make room for a model when it is asked for, or only once it has loaded.
    orders = (calls.distance, distances_once_loaded(calls, loads.waited_us))
    fits = [_fit(calls, distance, wanted, loads) for distance in orders]
    if not (best := min(filter(None, fits), key=lambda fit: fit.misfits, default=None)):
        return None
    # An earlier run may have left a model loaded, until enough others have been called.
    may_be_left = calls.is_first & (calls.is_first.cumsum() <= best.held)
    was_left = may_be_left & calls.is_ok & ~loads.is_slow
    is_cold = ((best.distance >= best.held) & ~loads.has_joined) | (calls.is_first & ~was_left)
    return Step(best.held, is_cold, ~is_cold & ~loads.has_joined, loads.is_slow)


def _likely_loads(calls: TimedCalls, wanted: Mask) -> _Loads | None:
    """A first look, from the distance at which the wanted calls slow down the most."""
    pairs = _of_one_model(calls, calls.distance, wanted)
    if not len(pairs.near):
        return None
    logs = np.log1p(calls.took_us)
    held = pairs.best_step(logs[pairs.far] - logs[pairs.near])
    if not (across := pairs.across(held)).any():
        return None
    load_us = float(np.median(pairs.extra_us[across]))
    if not is_load(load_us, float(np.median(calls.took_us[pairs.near[across]]))):
        return None
    least_us = least_load_us(load_us, pairs.extra_us[pairs.far_distance < held])
    extra_us = calls.took_us - _warm_us(calls, wanted & (calls.distance < held))
    is_slow = calls.is_timed & (extra_us > least_us)
    waited_us = np.where(is_slow & calls.is_calm, np.minimum(extra_us, calls.lasted_us), 0)
    has_joined = joins_a_load(calls, waited_us, slack_us=least_us / 2)
    return _Loads(load_us, least_us, is_slow, waited_us, has_joined)


def _warm_us(calls: TimedCalls, is_near: Mask) -> Int64s:
    """For each call, the median of its model's near calls, or if they are few, of all of those."""
    models, took_us = calls.model[is_near], calls.took_us[is_near]
    counts = np.bincount(models, minlength=int(calls.model.max()) + 1)
    middles = (counts.cumsum() - counts // 2 - 1).clip(min=0)
    medians = took_us[np.lexsort((took_us, models))][middles]
    found: Int64s = np.where(counts >= _FEWEST_OWN_CALLS, medians, int(np.median(took_us)))
    return found[calls.model]


def _fit(calls: TimedCalls, distance: Int64s, wanted: Mask, loads: _Loads) -> _Fit | None:
    pairs = _of_one_model(calls, distance, wanted)
    if not len(pairs.near):
        return None
    is_slower = pairs.extra_us > loads.least_us
    held = pairs.best_step(np.where(is_slower, 1, -1))
    across, margin = pairs.across(held), _CLOSE * held + 1
    just_above = across & (pairs.far_distance < held + margin)
    just_below = across & (pairs.near_distance >= held - margin)
    if _fewer_calls(pairs.near[across], pairs.far[across]) < _FEWEST_CALLS:
        return None
    if _fewer_calls(pairs.near[just_below], pairs.far[just_above]) < _FEWEST_CLOSE_CALLS:
        return None
    both_warm = pairs.far_distance < held
    noisy = np.count_nonzero(np.abs(pairs.extra_us[both_warm]) > loads.least_us)
    neighbours = _paired(calls, distance, np.flatnonzero(wanted), calls.phase)
    beside_us = neighbours.extra_us[neighbours.across(held)]
    is_clear = (
        is_slower[across].mean() >= _CLEAR
        and min(is_slower[just_above].mean(), is_slower[just_below].mean()) >= _CLEAR_WHEN_CLOSE
        and noisy <= _MOST_NOISE * both_warm.sum()
        and len(beside_us) >= _FEWEST_CALLS
        and np.median(beside_us) > loads.usual_us / 2
    )
    return _Fit(float((is_slower != across).mean()), held, distance) if is_clear else None


def _fewer_calls(*sides: Int64s) -> int:
    """The number of calls on the side that has fewer. One call may be in many pairs."""
    return min(len(np.unique(side)) for side in sides)


def _of_one_model(calls: TimedCalls, distance: Int64s, wanted: Mask) -> _Pairs:
    """Each wanted call with the next few of the same model, request and phase."""
    groups = (calls.model << 32) | (calls.request << 16) | calls.phase
    places = np.flatnonzero(wanted)
    return _paired(calls, distance, places[groups[places].argsort(kind="stable")], groups)


def _paired(calls: TimedCalls, distance: Int64s, places: Int64s, groups: Int64s) -> _Pairs:
    """Each of `places` with the next few, if they are in one group and their distances differ."""
    reach = min(_MOST_PARTNERS, 1 + _ENOUGH_PAIRS // max(1, len(places)))
    one = np.concatenate([places[:-step] for step in range(1, reach + 1)])
    other = np.concatenate([places[step:] for step in range(1, reach + 1)])
    is_pair = (groups[one] == groups[other]) & (distance[one] != distance[other])
    one, other = one[is_pair], other[is_pair]
    is_nearer = distance[one] < distance[other]
    near, far = np.where(is_nearer, one, other), np.where(is_nearer, other, one)
    extra_us = calls.took_us[far] - calls.took_us[near]
    return _Pairs(near, far, distance[near], distance[far], extra_us)
