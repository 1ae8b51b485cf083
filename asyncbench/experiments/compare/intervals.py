"""The change in one figure between two sets of runs, with its confidence interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from asyncbench.core.request import Outcome, count_unanswered
from asyncbench.core.slo import GOOD_RATE, GOODPUT, Rule
from asyncbench.experiments.compare.estimates import (
    Reading,
    of_count,
    of_failures,
    of_proportion,
    of_times,
)
from asyncbench.experiments.compare.hook_figures import HookEstimates, Tag
from asyncbench.results.analysis import merged
from asyncbench.results.comparison import Unit
from asyncbench.results.confidence import Estimate, difference_of_means
from asyncbench.results.experiment import ExperimentRun
from asyncbench.results.verdict.best_case import joined, read_best_times
from asyncbench.results.verdict.bounds import RankedTimes, samples_needed

FEWEST_RUNS = 3
# Stands for zero under a logarithm. It is below anything that can be measured.
_TINY = 1e-9
_UNKNOWN = Estimate(math.inf, -math.inf, math.inf)
_AS_MEASURED: tuple[Reading, Reading] = ("measured", "measured")


@dataclass(frozen=True)
class Measured:
    """A figure on both sides. `change` is None where a side has no such figure."""

    base: float | None
    new: float | None
    change: Estimate | None


class RunSet:
    """The requests of one run, or of several taken as one. With `tag`, only those that have it."""

    def __init__(self, runs: Sequence[ExperimentRun], tag: Tag | None = None) -> None:
        self.runs, self._tag = runs, tag
        self._from_hooks = HookEstimates(runs)
        self._versions: dict[str, tuple[RankedTimes, RankedTimes]] = {}

    @cached_property
    def each_run(self) -> list["RunSet"]:
        return [RunSet([run], self._tag) for run in self.runs]

    @property
    def unanswered(self) -> int:
        """How many requests, and scenarios, did not end by themselves."""
        scenarios = sum(run.scenarios.cancelled for run in self.runs if run.scenarios)
        return scenarios + sum(count_unanswered(run.total.outcomes) for run in self.runs)

    @property
    def is_exact(self) -> bool:
        """True if its best case and its worst are what was measured."""
        return not (self.unanswered or any(run.best_case for run in self.runs))

    def estimate(self, metric: Rule, case: Reading = "measured") -> Estimate | None:
        """The figure, with an interval that takes the requests to be independent."""
        if self._tag:
            return self._from_hooks.of_tag(self._tag, metric, case)
        if metric.is_from_hooks:
            return self._from_hooks.estimate(metric, case)
        if metric.metric == "error_rate":
            return self._error_rate(case)
        if metric.metric == GOOD_RATE:
            return self._good_rate(case)
        if not metric.is_time:
            return self._rate(metric.metric, case)
        best, worst = self._times(metric.metric)
        if not worst.count:
            return None
        is_best = case == "best" or (case == "measured" and math.isinf(worst.figure_ms(metric)))
        return of_times(metric, best if is_best else worst)

    def lacks_samples(self, metric: Rule) -> bool:
        if metric.is_from_hooks:
            return self._from_hooks.samples(metric).count < samples_needed(metric)
        return self._times(metric.metric)[0].count < samples_needed(metric)

    def _count(self, outcome: Outcome) -> int:
        return sum(run.total.outcomes.get(outcome, 0) for run in self.runs)

    def _times(self, metric: str) -> tuple[RankedTimes, RankedTimes]:
        """A distribution at its best and at its worst."""
        if metric not in self._versions:
            if len(self.runs) == 1:
                [run] = self.runs
                recorded = merged([getattr(run.total, f"{metric}_ms")])
                best = read_best_times(metric, recorded, run.total, run.best_case)
                worst = RankedTimes(recorded, unbounded=max(0, best.count - recorded.count))
            else:
                parts = [run._times(metric) for run in self.each_run]
                best, worst = (joined(versions) for versions in zip(*parts, strict=True))
            self._versions[metric] = best, worst
        return self._versions[metric]

    def _error_rate(self, case: Reading) -> Estimate | None:
        errors, cancelled = sum(r.total.errors for r in self.runs), self._count(Outcome.CANCELLED)
        ended = errors + self._count(Outcome.OK)
        return of_failures(self.runs, case, failed=errors, ended=ended, unknown=cancelled)

    def _good_rate(self, case: Reading) -> Estimate | None:
        totals = [run.total for run in self.runs if run.total.requests]
        if not totals or any(total.good_rate is None for total in totals):
            return None
        due = sum(total.requests for total in totals)
        good = sum((total.good_rate or 0) * total.requests for total in totals)
        if case == "best":
            cases = [run.best_case for run in self.runs if run.best_case]
            good += sum(each.excused_errors + each.excused_misses for each in cases)
            good += self._count(Outcome.CANCELLED)
        return of_proportion(min(1, good / due), due)

    def _rate(self, name: str, case: Reading) -> Estimate | None:
        seconds = sum(run.total.duration_s for run in self.runs)
        if not seconds or all(getattr(run.total, name) is None for run in self.runs):
            return None
        rate = sum(_rate_of(run, name, case) * run.total.duration_s for run in self.runs) / seconds
        events = self._count(Outcome.OK)
        return of_count(rate, round(min(events, rate * seconds)) if name == GOODPUT else events)


def _rate_of(run: ExperimentRun, name: str, case: Reading) -> float:
    rate = getattr(run.total, name) or 0.0
    if case != "best" or not run.best_case:
        return rate
    if name == GOODPUT and run.total.duration_s:
        rate += run.best_case.excused_misses / run.total.duration_s
    return math.inf if run.best_case.rate_factor is None else rate * run.best_case.rate_factor


def measure(
    metric: Rule,
    unit: Unit,
    base: RunSet,
    new: RunSet,
    cases: tuple[Reading, Reading] = _AS_MEASURED,
) -> Measured:
    """The change from `base` to `new`, each taken in its own case."""
    before, after = base.estimate(metric, cases[0]), new.estimate(metric, cases[1])
    if before is None or after is None:
        return Measured(before.value if before else None, after.value if after else None, None)
    ends = before.value, after.value
    readings = [
        [found.value for run in side.each_run if (found := run.estimate(metric, case))]
        if is_over_runs(base, new)
        else [end]
        for side, case, end in zip((base, new), cases, ends, strict=True)
    ]
    if unbounded := _unbounded_change(*(math.inf in side for side in readings)):
        return Measured(*ends, unbounded)
    relative = unit == "relative"
    if relative and metric.recorded_name and any(0 in side for side in readings):
        return Measured(*ends, None)  # zero is a usual value, and no ratio has a meaning there
    scale, unscale = (_log, math.exp) if relative else (float, float)
    change = _difference(Estimate(*map(scale, before)), Estimate(*map(scale, after)))
    if is_over_runs(base, new):
        sides = [list(map(scale, side)) for side in readings]
        if min(map(len, sides)) < FEWEST_RUNS:
            return Measured(*ends, None)
        by_request, change = change, difference_of_means(*sides)
        ends = unscale(fmean(sides[0])), unscale(fmean(sides[1]))
        if unit == "points":
            # Runs that all had no error agree exactly, which does not make their rate certain.
            low, high = min(change.low, by_request.low), max(change.high, by_request.high)
            change = Estimate(change.value, low, high)
    if relative and not before.value:
        return Measured(0.0, ends[1], None)
    return Measured(*ends, Estimate(*map(_growth, change)) if relative else change)


def extremes(metric: Rule, unit: Unit, base: RunSet, new: RunSet) -> list[Estimate]:
    """The change with each side at its best and the other at its worst."""
    orders: list[tuple[Reading, Reading]] = [("worst", "best"), ("best", "worst")]
    return [measure(metric, unit, base, new, cases).change or _UNKNOWN for cases in orders]


def is_over_runs(base: RunSet, new: RunSet) -> bool:
    return min(len(base.runs), len(new.runs)) >= FEWEST_RUNS


def _unbounded_change(is_base_infinite: bool, is_new_infinite: bool) -> Estimate | None:
    if is_base_infinite and is_new_infinite:
        return _UNKNOWN
    if is_base_infinite or is_new_infinite:
        return Estimate.around(math.inf if is_new_infinite else -math.inf, 0)
    return None


def _log(value: float) -> float:
    return math.log(max(value, _TINY))


def _growth(log_ratio: float) -> float:
    """The relative change. A huge ratio came from a bound of zero, so it is no bound."""
    return math.expm1(log_ratio) if log_ratio < -math.log(_TINY) * 2 / 3 else math.inf


def _difference(base: Estimate, new: Estimate) -> Estimate:
    """`new` minus `base`. Margins add in quadrature, the lower and the upper separately."""
    value = new.value - base.value
    below = math.hypot(new.value - new.low, base.high - base.value)
    above = math.hypot(new.high - new.value, base.value - base.low)
    return Estimate(value, value - below, value + above)
