"""The best and the worst value of a metric that the evidence allows."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from asyncbench.core.metrics import COUNTERS, TIMES
from asyncbench.core.metrics.counters import THROUGHPUT
from asyncbench.core.request import Outcome, count_unanswered
from asyncbench.core.slo import (
    DISTRIBUTIONS,
    GOOD_RATE,
    PER_SECOND,
    SCENARIO_COUNT,
    SCENARIOS_FAILED,
    Rule,
)
from asyncbench.metrics import keys
from asyncbench.metrics.good import BUSY_ALLOWANCE_NS
from asyncbench.metrics.histogram import Histogram, rank_of
from asyncbench.metrics.keys import WorkerCounter
from asyncbench.metrics.tally import TallyRow
from asyncbench.results.verdict.evidence import Evidence
from asyncbench.results.verdict.good import count_misses

_FAILURES = {"errors", *(each.value for each in Outcome)} - {"ok", "cancelled"}


class Bounds(NamedTuple):
    """A metric as measured, and at its best and worst for the target. Any may be infinite."""

    value: float
    best: float
    worst: float
    samples: int


@dataclass(frozen=True)
class RankedTimes:
    """One version of a distribution: a histogram, and the samples beyond its two ends."""

    histogram: Histogram
    zeros: int = 0
    unbounded: int = 0
    allowance_us: int = 0  # taken off every sample
    exposed: int = 0  # this many samples, but no one knows which, lose `exposed_us` more
    exposed_us: int = 0

    @property
    def count(self) -> int:
        return self.zeros + self.histogram.count + self.unbounded

    def figure_ms(self, rule: Rule) -> float:
        """The rule's percentile or statistic. With no samples it is 0."""
        if not self.count:
            return 0.0
        if rule.percentile is not None:
            return self.at_rank_ms(rank_of(rule.percentile, self.count))
        if rule.statistic in ("min", "max"):
            return self.at_rank_ms(1 if rule.statistic == "min" else self.count)
        if self.unbounded:
            return math.inf
        if rule.statistic == "stddev":
            return self.histogram.stddev / 1000 if self.histogram.count else 0.0
        own_us = self.allowance_us * self.histogram.count + self.exposed * self.exposed_us
        return max(0, self.histogram.total - own_us) / self.count / 1000

    def at_rank_ms(self, rank: int) -> float:
        us = self._at_rank_us(rank)
        if self.exposed:
            us = max(us - self.exposed_us, self._at_rank_us(rank - self.exposed))
        return max(0, us - self.allowance_us) / 1000

    def _at_rank_us(self, rank: int) -> float:
        rank -= self.zeros
        if rank > self.histogram.count:
            return math.inf
        return self.histogram.at_ranks([rank])[0] if rank > 0 else 0


def samples_needed(rule: Rule) -> int:
    if rule.percentile is None or rule.percentile >= 100:
        return 1
    return math.ceil(round(100 / (100 - rule.percentile), 6))


def bounds(rule: Rule, evidence: Evidence, *, answered_only: bool = False) -> Bounds:
    """`answered_only` leaves out of the worst value what the target gave no answer to."""
    if rule.is_from_hooks:
        return _hook_bounds(rule, evidence, answered_only)
    if rule.is_time:
        return _time_bounds(rule, evidence, answered_only)
    if rule.is_about_good:
        return _good_bounds(rule, evidence, answered_only)
    row = evidence.row
    value, best, worst = _number_bounds(rule, evidence, answered_only)
    if rule.metric in DISTRIBUTIONS:
        return Bounds(value, best, worst, row.requests)
    ended = row.requests - row.outcomes[Outcome.CANCELLED]
    if not (rule.is_fraction and ended):
        return Bounds(value, best, worst, ended)
    if rule.metric == Outcome.CANCELLED:
        return Bounds(value / ended, best / (ended + evidence.to_come), worst / ended, ended)
    whole = ended if answered_only else row.requests
    return Bounds(value / ended, best / (row.requests + evidence.to_come), worst / whole, ended)


def best_times(metric: str, evidence: Evidence) -> RankedTimes:
    """Each sample without our delays, and each request with no answer at its age."""
    time, conditions = TIMES[metric], evidence.conditions
    histogram = evidence.best.histogram(metric).plus(evidence.waiting)
    if not time.until:
        return RankedTimes(histogram, evidence.to_come, allowance_us=conditions.worst_delay_us)
    dropped = evidence.row.outcomes[Outcome.DROPPED]
    refused = dropped - evidence.excused(Outcome.DROPPED) if time.from_due else 0
    return RankedTimes(
        histogram,
        zeros=dropped - refused + evidence.to_come,
        unbounded=refused,
        allowance_us=BUSY_ALLOWANCE_NS // 1000 if conditions.is_busy else 0,
        exposed=min(conditions.exposed, histogram.count),
        exposed_us=conditions.exposed_us,
    )


def worst_times(metric: str, evidence: Evidence) -> RankedTimes:
    """Each sample as it was recorded, and each request with no answer above any limit."""
    histogram = evidence.worst.histogram(metric)
    if not TIMES[metric].until:
        return RankedTimes(histogram)
    unanswered = evidence.best.histogram(metric).count - histogram.count + evidence.waiting.count
    unanswered += evidence.row.outcomes[Outcome.DROPPED]
    unanswered += count_unanswered(evidence.unlabelled.outcomes)
    return RankedTimes(histogram, unbounded=unanswered)


def rate_at_best(rate: float, evidence: Evidence) -> float:
    """What a rate of successes may have been, but for our lost time and the failures we caused."""
    conditions, ok = evidence.conditions, evidence.row.outcomes[Outcome.OK]
    excused = evidence.excused("errors")
    in_time = evidence.row.count(THROUGHPUT.number)
    read_too_late = evidence.uncertain_at_best.count(THROUGHPUT.number)
    if (excused and not ok) or (read_too_late and not in_time):
        return math.inf
    rate *= 1 + excused / max(1, ok)
    more = rate * read_too_late / max(1, in_time)
    return _stretched(rate, conditions.duration_s, conditions.lost_s) + more


def _time_bounds(rule: Rule, evidence: Evidence, answered_only: bool) -> Bounds:
    best, worst = best_times(rule.metric, evidence), worst_times(rule.metric, evidence)
    perhaps = count_unanswered(evidence.unlabelled.outcomes) if TIMES[rule.metric].until else 0
    samples, known = worst.count - perhaps, worst.unbounded - perhaps
    if answered_only:
        known = min(known, evidence.excused("errors"))
        worst = replace(worst, unbounded=known)
    recorded = evidence.row.histogram(rule.metric)
    value = RankedTimes(recorded if recorded.count else worst.histogram, unbounded=known)
    if rule.statistic == "stddev":
        at_best = _least_stddev_ms(rule.metric, evidence, best)
    else:
        lacking = max(0, samples_needed(rule) - best.count)
        at_best = replace(best, zeros=best.zeros + lacking).figure_ms(rule)
    return Bounds(value.figure_ms(rule), at_best, worst.figure_ms(rule), samples)


def _good_bounds(rule: Rule, evidence: Evidence, answered_only: bool) -> Bounds:
    row, misses = evidence.row, count_misses(evidence)
    figures = row.numbers(duration_s := evidence.conditions.duration_s)
    value, ok, cancelled = figures[rule.metric], figures["ok"], row.outcomes[Outcome.CANCELLED]
    if rule.metric == GOOD_RATE:
        may_be_good = ok - misses.fewest + evidence.excused("errors") + cancelled + evidence.to_come
        best = may_be_good / max(1, row.requests + evidence.to_come + evidence.missing)
        if evidence.missing:  # the requests in flight can show only that it is too low
            return Bounds(best, best, 0, row.requests + evidence.missing)
        due = row.requests - cancelled if answered_only else row.requests
        due += 0 if answered_only else evidence.unlabelled.errors
        value = row.good / max(1, due) if answered_only else value
        return Bounds(value, best, (ok - misses.most) / max(1, due), row.requests)
    each = 1 / duration_s if duration_s else 0
    surely_missed = max(0, figures["throughput"] - value - (misses.counted - misses.fewest) * each)
    best = max(value, rate_at_best(figures["throughput"], evidence) - surely_missed)
    worst = max(0, value - (misses.most - misses.counted) * each)
    return Bounds(value, best, worst, row.requests - cancelled)


def _hook_bounds(rule: Rule, evidence: Evidence, answered_only: bool) -> Bounds:
    row = evidence.row
    if rule.recorded_name:
        values = row.histogram(keys.RECORDED + rule.slot)
        if rule.statistic == "count":
            return Bounds(values.count, values.count, values.count, values.count)
        value = round(RankedTimes(values).figure_ms(rule) * 1000) / keys.RECORDED_SCALE
        return Bounds(value, value, value, values.count)
    failed = row.count(WorkerCounter.SCENARIOS_FAILED)
    cancelled = 0 if answered_only else row.count(WorkerCounter.SCENARIOS_CANCELLED)
    excused = min(failed, evidence.excused("errors"))
    if rule.metric == SCENARIOS_FAILED:
        whole = max(1, row.scenarios) if rule.share else 1
        counts = (failed, failed - excused, failed + cancelled)
        value, best, worst = (count / whole for count in counts)
        return Bounds(value, best, worst, row.scenarios)
    durations, conditions = row.histogram(keys.SCENARIO_DURATION), evidence.conditions
    if not rule.is_in_ms:
        count = row.scenarios if rule.metric == SCENARIO_COUNT else durations.count
        best = _stretched(count, conditions.duration_s, conditions.shortened_s)
        return Bounds(count, best, count, row.scenarios)
    at_best = row.histogram(keys.SCENARIO_DURATION_AT_BEST)
    unanswered = 0 if answered_only else at_best.count - durations.count
    value = RankedTimes(durations, unbounded=unanswered).figure_ms(rule)
    lacking = max(0, samples_needed(rule) - at_best.count)
    best = RankedTimes(at_best, lacking, allowance_us=conditions.worst_delay_us).figure_ms(rule)
    if rule.statistic == "stddev":
        best = max(0, best - conditions.worst_delay_us / 1000)
    # Which scenarios were waiting while we were held up is not kept.
    best *= max(0, 1 - conditions.lost_s / conditions.duration_s) if conditions.duration_s else 1
    return Bounds(value, best, value, at_best.count)


def _least_stddev_ms(metric: str, evidence: Evidence, best: RankedTimes) -> float:
    """The spread if each uncertain sample lay at the mean of the others."""
    certain = evidence.certain.histogram(metric)
    if not certain.count:
        return 0.0
    allowance_us = best.allowance_us + best.exposed_us * math.sqrt(best.exposed / best.count)
    return max(0, certain.stddev * math.sqrt(certain.count / best.count) - allowance_us) / 1000


def _number_bounds(
    rule: Rule, evidence: Evidence, answered_only: bool
) -> tuple[float, float, float]:
    """The value, best and worst of a figure that is no time. A fraction is still a count here."""
    row, conditions = evidence.row, evidence.conditions
    metric = "errors" if rule.metric == "error_rate" else rule.metric
    if metric in DISTRIBUTIONS:
        value: float = row.histogram(metric).count
    else:
        value = (row.outcomes | row.numbers(conditions.duration_s))[metric]
    cancelled = 0 if answered_only else row.outcomes[Outcome.CANCELLED]
    unsent = evidence.uncertain.outcomes[Outcome.DROPPED]  # these could have ended in any way
    unlabelled = TallyRow() if answered_only else evidence.unlabelled
    if metric in ("errors", "failed_latency"):
        worst = value + cancelled + unlabelled.errors
        return value, max(0, value - evidence.excused("errors")), worst
    if metric in _FAILURES:
        more = 0 if metric == Outcome.DROPPED else cancelled + unsent
        return value, value - evidence.excused(metric), value + more + unlabelled.outcomes[metric]
    if metric == "duration_s":
        return value, max(0, value - (conditions.lost_s - conditions.shortened_s)), value
    if metric in ("slow", "retries"):
        best = max(0, evidence.best.count(COUNTERS[metric].number) - conditions.exposed)
        more = cancelled + unsent + count_unanswered(unlabelled.outcomes) if metric == "slow" else 0
        return value, min(value, best), value + more
    return value, _amount_at_best(rule, value, evidence), value


def _amount_at_best(rule: Rule, value: float, evidence: Evidence) -> float:
    """The most of something of which more is better, such as `ok`, `throughput` or bytes."""
    row, conditions = evidence.row, evidence.conditions
    if rule.metric == Outcome.CANCELLED:
        return value
    if rule.metric in ("requests", "offered"):
        return _stretched(value, conditions.duration_s, conditions.shortened_s)
    if rule.metric in PER_SECOND:
        return rate_at_best(value, evidence)
    ok = row.outcomes[Outcome.OK]
    if more := evidence.excused("errors") + row.outcomes[Outcome.CANCELLED]:
        each = 1 if rule.metric == Outcome.OK else value / ok if ok else math.inf
        value += more * each
    return value if rule.share else _stretched(value, conditions.duration_s, conditions.shortened_s)


def _stretched(amount: float, duration_s: float, lost_s: float) -> float:
    """An amount as it would be if the lost time had been as productive as the rest."""
    if not lost_s:
        return amount
    return amount * duration_s / (duration_s - lost_s) if lost_s < duration_s else math.inf
