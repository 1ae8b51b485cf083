"""Saves a run's figures at their best, and reads them back, so that `compare` can judge it too."""

import math
from collections.abc import Sequence
from dataclasses import replace

from asyncbench.core.metrics import TIMES
from asyncbench.core.request import Outcome, count_unanswered
from asyncbench.metrics.histogram import NO_TIMES, Histogram
from asyncbench.results.model import BestCase, BestTimes, FullStats
from asyncbench.results.verdict.bounds import RankedTimes, best_times, rate_at_best
from asyncbench.results.verdict.evidence import Evidence
from asyncbench.results.verdict.notes.generator import LONG_DELAY_US

_NOTABLE_LOSS = 0.05


def best_case(evidence: Evidence) -> BestCase | None:
    """None where only ordinary jitter sets it apart from what was measured."""
    conditions, outcomes = evidence.conditions, evidence.row.outcomes
    factor = rate_at_best(1, evidence)
    was_held_up = conditions.worst_delay_us > LONG_DELAY_US or factor > 1 + _NOTABLE_LOSS
    if not (was_held_up or conditions.is_busy or count_unanswered(outcomes)):
        return None
    times = {name: best_times(name, evidence) for name, time in TIMES.items() if time.until}
    return BestCase(
        excused_errors=evidence.excused("errors"),
        rate_factor=round(factor, 6) if math.isfinite(factor) else None,
        times={
            name: _saved(each)
            for name, each in times.items()
            if each.histogram.count or not TIMES[name].needs_tokens
        },
    )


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
        decoded = Histogram.decode(saved.hdr) if saved.hdr else NO_TIMES
        # The encoding rounds up, which must not lift the best case above what was recorded.
        is_same = saved.total_us == recorded.total and decoded.count == recorded.count
        histogram = recorded if is_same else replace(decoded, total=saved.total_us)
        return RankedTimes(histogram, **saved.model_dump(exclude={"hdr", "total_us"}))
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


def joined(parts: Sequence[RankedTimes]) -> RankedTimes:
    return RankedTimes(
        NO_TIMES.plus(*(part.histogram for part in parts)),
        zeros=sum(part.zeros for part in parts),
        unbounded=sum(part.unbounded for part in parts),
        allowance_us=max(part.allowance_us for part in parts),
        exposed=sum(part.exposed for part in parts),
        exposed_us=max(part.exposed_us for part in parts),
    )
