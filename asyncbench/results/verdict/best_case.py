"""Saves a run's figures at their best, and reads them back, so that `compare` can judge it too."""

import math
from collections.abc import Sequence
from dataclasses import replace

from asyncbench.core.metrics import TIMES
from asyncbench.core.metrics.counters import ONLY_REASONING
from asyncbench.core.request import Outcome, count_unanswered
from asyncbench.core.slo import SCENARIO_DURATION
from asyncbench.metrics import keys
from asyncbench.metrics.histogram import NO_TIMES, Histogram
from asyncbench.metrics.uncertainty import SLOW_HOOK_US
from asyncbench.results.model import BestCase, BestTimes, FullStats
from asyncbench.results.verdict.bounds import RankedTimes, best_times, rate_at_best
from asyncbench.results.verdict.evidence import Evidence
from asyncbench.results.verdict.good import count_misses
from asyncbench.results.verdict.notes.generator import LONG_DELAY_US

_NOTABLE_LOSS = 0.05
_NOTABLE_MISSES = 0.001


def best_case(evidence: Evidence) -> BestCase | None:
    """None where only ordinary jitter sets it apart from what was measured."""
    conditions, row = evidence.conditions, evidence.row
    factor = rate_at_best(1, evidence)
    was_held_up = conditions.worst_delay_us > LONG_DELAY_US or factor > 1 + _NOTABLE_LOSS
    longest_hook_us = max(row.peak(peak) or 0 for _, peak in keys.HOOK_TIMES.values())
    was_held_up |= longest_hook_us > SLOW_HOOK_US
    misses = count_misses(evidence)
    was_held_up |= misses.counted - misses.fewest > _NOTABLE_MISSES * row.requests
    unanswered = count_unanswered(row.outcomes) + row.count(ONLY_REASONING.number)
    if not (was_held_up or conditions.is_busy or unanswered):
        return None
    every = {name: best_times(name, evidence) for name, time in TIMES.items() if time.until}
    times = {
        name: each
        for name, each in every.items()
        if each.histogram.count or not TIMES[name].needs_tokens
    }
    if row.scenarios:
        times[SCENARIO_DURATION] = _best_durations(evidence)
    return BestCase(
        excused_errors=evidence.excused("errors"),
        rate_factor=round(factor, 6) if math.isfinite(factor) else None,
        times={name: _saved(each) for name, each in times.items()},
        excused_misses=misses.counted - misses.fewest,
    )


def _best_durations(evidence: Evidence) -> RankedTimes:
    """Which scenarios met a long stall is not kept, so any of them may have."""
    delay_us = evidence.conditions.worst_delay_us
    durations = evidence.row.histogram(keys.SCENARIO_DURATION_AT_BEST)
    return RankedTimes(durations, allowance_us=delay_us if delay_us > LONG_DELAY_US else 0)


def _saved(times: RankedTimes) -> BestTimes:
    histogram = times.histogram
    return BestTimes(
        hdr=histogram.encode() if histogram.count else None,
        total_us=histogram.total,
        zeros=times.zeros,
        unbounded=times.unbounded,
        allowance_us=times.allowance_us,
        exposed=times.exposed,
        exposed_us=times.exposed_us,
    )


def read_best_times(
    metric: str, recorded: Histogram, total: FullStats, case: BestCase | None
) -> RankedTimes:
    """One of a saved run's distributions at its best."""
    if case and (saved := case.times.get(metric)):
        return _read(saved, recorded)
    if case or not TIMES[metric].until or (TIMES[metric].needs_tokens and not recorded.count):
        return RankedTimes(recorded)
    # A result may have been saved without the ages of its unanswered requests.
    if metric != "latency":
        return RankedTimes(recorded, zeros=count_unanswered(total.outcomes))
    timeouts, cancelled, dropped = (
        total.outcomes.get(each, 0)
        for each in (Outcome.TIMEOUT, Outcome.CANCELLED, Outcome.DROPPED)
    )
    ages = Histogram.repeating(round((total.failed_latency_ms.max or 0) * 1000), timeouts)
    return RankedTimes(recorded.plus(ages), zeros=cancelled, unbounded=dropped)


def read_best_durations(recorded: Histogram, case: BestCase | None) -> RankedTimes:
    """The durations of a saved run's scenarios at their best, with the ages of unfinished ones."""
    saved = case.times.get(SCENARIO_DURATION) if case else None
    return _read(saved, recorded) if saved else RankedTimes(recorded)


def _read(saved: BestTimes, recorded: Histogram) -> RankedTimes:
    decoded = Histogram.decode(saved.hdr) if saved.hdr else NO_TIMES
    # The encoding rounds up, which must not lift the best case above what was recorded.
    is_same = saved.total_us == recorded.total and decoded.count == recorded.count
    histogram = recorded if is_same else replace(decoded, total=saved.total_us)
    return RankedTimes(histogram, **saved.model_dump(exclude={"hdr", "total_us"}))


def joined(parts: Sequence[RankedTimes]) -> RankedTimes:
    return RankedTimes(
        NO_TIMES.plus(*(part.histogram for part in parts)),
        zeros=sum(part.zeros for part in parts),
        unbounded=sum(part.unbounded for part in parts),
        allowance_us=max(part.allowance_us for part in parts),
        exposed=sum(part.exposed for part in parts),
        exposed_us=max(part.exposed_us for part in parts),
    )
