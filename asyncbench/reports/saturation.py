"""Finds the load at which a run's target stopped gaining throughput."""

import math
from functools import partial
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from asyncbench.reports.figures import number
from asyncbench.reports.stages import load_points, planned_s
from asyncbench.results.model import ResultData, StageStats, Stats, TimelineRow

SHORTFALL = 0.05
MORE_LOAD = 1.25
_SAME_SHARE = 0.9
_COLLAPSED = 0.75
_FEWEST_REQUESTS = 20
_LATE_SHARE = 1 / 3
_RAMP_SLICES = 10
_SLICE_REQUESTS = 200
GENERATOR_CODES = {"generator_behind", "generator_dropped", "generator_busy"}


class Saturation(NamedTuple):
    """That load, as the charts against load measure it, and a sentence that describes it."""

    load: float
    sentence: str
    name: str = "saturation"  # of its mark on a chart


class _Level(NamedTuple):
    """A closed loop at one number of users."""

    users: float
    throughput: float
    p50_ms: float
    stage: StageStats


class _Overload(NamedTuple):
    """A stage of an open loop that fell behind, with its rates late in it."""

    stage: StageStats
    offered: float
    served: float


def find_saturation(result: ResultData) -> Saturation | None:
    """Where more load stopped adding throughput, if the run shows such a point.

    None if the generator was at its own limit, which would look just the same.
    """
    notes = (*result.verdict.reasons, *result.verdict.warnings)
    stages = [stage for stage in result.stages if stage.requests >= _FEWEST_REQUESTS]
    if not stages or not result.total.ok or any(note.code in GENERATOR_CODES for note in notes):
        return None
    stages.sort(key=partial(load_of, result))
    if stages[0].mean_users is None:
        return _open_loop(result, stages)
    return _closed_loop(result, stages)


def load_of(result: ResultData, stage: StageStats) -> float:
    """Mean users in a closed loop, and requests or scenarios a second in an open one."""
    if stage.mean_users is not None:
        return stage.mean_users
    if not result.scenarios:
        return stage.offered
    # Not their calls, which grow fewer as the target slows down or fails them.
    points = load_points(stage)
    return fmean(map(fmean, pairwise(points))) if points[1:] else points[0]


def loaded_stages(result: ResultData) -> list[StageStats]:
    """The stages in order of load, or none if the load never changed."""
    stages = [stage for stage in result.stages if stage.requests]
    loads = {str((stage.users, stage.rate, stage.curve)) for stage in stages}
    return sorted(stages, key=partial(load_of, result)) if len(loads) > 1 else []


def whole_rows(result: ResultData, start_s: float, end_s: float) -> list[TimelineRow]:
    """The timeline's rows that lie wholly between the two times."""
    width = result.intervals[0].duration_s if result.intervals else 1
    return [row for row in result.timeline if start_s <= row.t_s <= end_s - width + 0.001]


def _closed_loop(result: ResultData, stages: list[StageStats]) -> Saturation | None:
    levels = [level for stage in stages for level in _levels(result, stage)]
    levels.sort(key=lambda level: level.users)
    peak = max(level.throughput for level in levels)
    knee = next(level for level in levels if level.throughput >= (1 - SHORTFALL) * peak)
    top = levels[-1]
    waits_longer = top.p50_ms > (1 + SHORTFALL) * knee.p50_ms
    if top.users < MORE_LOAD * knee.users or not (waits_longer or _is_refused(top.stage)):
        return None
    sentence = (
        f"Throughput stops rising near {number(peak)} ok/s, at about {knee.users:,.0f} users "
        f"({knee.stage.name}). More users only add {'latency' if waits_longer else 'errors'}."
    )
    return Saturation(knee.users, sentence, f"saturation: {knee.users:,.0f} users")


def _levels(result: ResultData, stage: StageStats) -> list[_Level]:
    """The stage as one level, or a ramp or a curve as several if each has enough requests."""
    rows = whole_rows(result, stage.start_s, stage.start_s + stage.duration_s)
    if stage.curve:  # which may pass the same number of users several times
        rows.sort(key=lambda row: row.users or 0)
    slices = min(_RAMP_SLICES, len(rows), stage.ok // _SLICE_REQUESTS)
    if not isinstance(stage.users, list) or slices < 2:
        return [_Level(load_of(result, stage), stage.throughput, stage.latency_ms.p50 or 0, stage)]
    cuts = [len(rows) * at // slices for at in range(slices + 1)]
    return [
        _Level(
            fmean(row.users or 0 for row in rows[start:end]),
            fmean(row.throughput for row in rows[start:end]),
            fmean(row.p50_ms or 0 for row in rows[start:end]),
            stage,
        )
        for start, end in pairwise(cuts)
    ]


def _open_loop(result: ResultData, stages: list[StageStats]) -> Saturation | None:
    unloaded_s = min((stage.latency_ms.p50 or math.inf) for stage in stages) / 1000
    behind: list[_Overload] = []
    # From the highest load down: trouble that a higher load did not repeat was not saturation.
    for stage in sorted(stages, key=partial(_heaviest_load, result))[::-1]:
        late = _late_rows(result, stage)
        if stage.curve and not late:
            continue
        offered = fmean(row.offered for row in late) if late else stage.offered
        served = fmean(row.throughput for row in late) if late else stage.throughput
        is_full = _is_refused(stage) and not _lower_rate_lost_as_much(result, offered, served)
        if not (is_full or _backlog_grows(result, stage, late, unloaded_s)):
            break
        if served < (1 - SHORTFALL) * offered:
            behind.append(_Overload(stage, offered, served))
    return _saturation_of(result, behind) if behind else None


def _heaviest_load(result: ResultData, stage: StageStats) -> float:
    return max(stage.curve) if stage.curve else load_of(result, stage)


def _late_rows(result: ResultData, stage: StageStats) -> list[TimelineRow]:
    """The rows of the stage's last third, or of the last third of a curve's step to its peak."""
    length_s = stage.duration_s
    end_s = stage.start_s + length_s
    if curve := stage.curve:
        steps = max(range(len(curve)), key=lambda at: (curve[at], at))
        length_s = planned_s(result, stage) / max(1, len(curve) - 1)
        peak_s = stage.start_s + steps * length_s
        if not steps or peak_s > end_s + 1:
            return []
        end_s = min(end_s, peak_s)
    return whole_rows(result, math.floor(end_s - length_s * _LATE_SHARE), end_s)


def _saturation_of(result: ResultData, behind: list[_Overload]) -> Saturation:
    """The saturation of an open loop, from the stages that fell behind, the lightest last."""
    stage, offered, served = behind[-1]
    stopped = f"stopped keeping up in {stage.name!r}"
    if result.scenarios:
        sentence = (
            f"The target {stopped}, serving {number(served)} of {number(offered)} calls/s. "
            "Scenarios that wait or fail make fewer calls than they would."
        )
        return Saturation(load_of(result, stage) if loaded_stages(result) else served, sentence)
    # What a target serves once it has collapsed is not what it can serve.
    if served <= _COLLAPSED * _most_served(result, stage):
        sentence = f"The target {stopped}, where it fell to {number(served)} ok/s."
        return Saturation(offered, sentence, "overload")
    # Heavier stages that served about as much measure the same limit again.
    limit = fmean(
        each.served for each in behind if math.isclose(each.served, served, rel_tol=1 - _SAME_SHARE)
    )
    sentence = f"The target saturates near {number(limit)} ok/s: it {stopped}."
    return Saturation(limit, sentence, f"saturation: {number(limit)}/s")


def _most_served(result: ResultData, stage: StageStats) -> float:
    """The highest throughput of a lighter stage, or of this one before its last third."""
    lighter = [each for each in result.stages if each.offered <= stage.offered]
    rates = [min(each.throughput, each.offered) for each in lighter]
    third_s = stage.duration_s * _LATE_SHARE
    if not stage.curve and (
        middle := whole_rows(result, stage.start_s + third_s, stage.start_s + 2 * third_s)
    ):
        rates.append(fmean(row.throughput for row in middle))
    return max(rates)


def _is_refused(stage: StageStats) -> bool:
    refused = sum(stage.outcomes.get(outcome, 0) for outcome in ("throttled", "timeout", "dropped"))
    return refused > SHORTFALL * stage.requests


def _lower_rate_lost_as_much(result: ResultData, offered: float, served: float) -> bool:
    """True if a lower rate lost about the same share, which points to a fault, not to load."""
    first, last = result.stages[0], result.stages[-1]
    rows = whole_rows(result, first.start_s, last.start_s + last.duration_s)
    lower = [row for row in rows if 0 < row.offered * MORE_LOAD <= offered]
    if not lower:
        return False
    share = sum(row.throughput for row in lower) / sum(row.offered for row in lower)
    return share < 1 - SHORTFALL and served > _SAME_SHARE * share * offered


def _backlog_grows(
    result: ResultData, stage: StageStats, late: list[TimelineRow], unloaded_s: float
) -> bool:
    """True if, late in the stage, requests piled up faster than slow replies or chance explain."""
    fastest, p90 = stage.latency_ms.min or 0, stage.latency_ms.p90 or 0
    if not late or p90 < 2 * fastest or fastest / 1000 > stage.duration_s / 3:
        return False
    width = late[1].t_s - late[0].t_s if len(late) > 1 else 1
    offered = sum(row.offered for row in late) * width
    ended = sum(row.throughput * width + row.errors for row in late)
    # At a steady rate of scenarios, their calls still rise until the first ones end.
    may_rise = isinstance(stage.rate, list) or result.scenarios
    ramp = max(0, late[-1].offered - late[0].offered) if may_rise else 0
    if result.scenarios:  # whose later calls may be of a slower kind than most
        unloaded_s = max([unloaded_s, *map(_fastest_s, result.by_request.values())])
    chance = 3 * math.sqrt(2 * stage.offered * unloaded_s)
    return offered - ended > SHORTFALL * offered + ramp * unloaded_s + chance


def _fastest_s(stats: Stats) -> float:
    return (stats.latency_ms.min or 0) / 1000
