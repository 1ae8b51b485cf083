"""Estimates of what hooks gave in a set of runs: recorded metrics, scenarios and tags."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from asyncbench.core.request import Outcome, count_unanswered
from asyncbench.core.slo import SCENARIO_COUNT, SCENARIOS_FAILED, Rule
from asyncbench.experiments.compare.estimates import Reading, of_count, of_failures, of_times
from asyncbench.metrics.keys import RECORDED_SCALE
from asyncbench.results.analysis import merged
from asyncbench.results.confidence import Estimate
from asyncbench.results.experiment import ExperimentRun
from asyncbench.results.verdict.best_case import joined, read_best_durations
from asyncbench.results.verdict.bounds import RankedTimes
from asyncbench.results.verdict.notes.generator import LONG_DELAY_US


class Tag(NamedTuple):
    key: str
    value: str


class HookEstimates:
    """A run keeps no best case for a tag, so any of its requests may have met the worst delay."""

    def __init__(self, runs: Sequence[ExperimentRun]) -> None:
        self._runs = runs
        self._scenarios = [run.scenarios for run in runs if run.scenarios]
        self._samples: dict[str | Tag, RankedTimes] = {}

    def estimate(self, metric: Rule, case: Reading) -> Estimate | None:
        """A recorded metric, or a figure of the scenarios."""
        if metric.metric == SCENARIO_COUNT:
            return self._scenario_count(case)
        if metric.metric == SCENARIOS_FAILED:
            return self._failed_share(case)
        samples = self.samples(metric)
        if not samples.count:
            return None
        if metric.recorded_name:  # as the judge has it, they are what they are
            return _scaled(of_times(metric, samples), 1000 / RECORDED_SCALE)
        if case == "best":
            best = joined([_best_durations(run) for run in self._runs if run.scenarios])
            return _scaled(of_times(metric, best), 1 / self._rate_factor)
        unfinished = sum(map(_unfinished_scenarios, self._runs))
        return of_times(metric, self._in_case(samples, unfinished, case))

    def samples(self, metric: Rule) -> RankedTimes:
        """The values of a recorded metric, or the durations of the scenarios."""
        if metric.metric not in self._samples:
            if name := metric.recorded_name:
                parts = [run.metrics[name] for run in self._runs if name in run.metrics]
                histogram = replace(merged(parts, RECORDED_SCALE), is_recorded=True)
            else:
                histogram = merged(each.duration_ms for each in self._scenarios)
            self._samples[metric.metric] = RankedTimes(histogram)
        return self._samples[metric.metric]

    def of_tag(self, tag: Tag, metric: Rule, case: Reading) -> Estimate | None:
        """The latency, throughput or error rate of the requests that have a tag."""
        found = [run.by_tag.get(tag.key, {}).get(tag.value) for run in self._runs]
        if not (parts := [stats for stats in found if stats]):
            return None
        ok, errors = sum(each.ok for each in parts), sum(each.errors for each in parts)
        if metric.metric == "throughput":
            seconds = sum(run.total.duration_s for run in self._runs)
            in_time = sum(each.throughput * each.duration_s for each in parts)
            factor = self._rate_factor if case == "best" else 1
            return of_count(in_time * factor / seconds, ok) if in_time and seconds else None
        # A request that had no answer may lack a tag that its answer would have given it.
        strays = sum(_untagged_unanswered(run, tag.key) for run in self._runs)
        if metric.metric == "error_rate":
            cancelled = sum(each.outcomes.get(Outcome.CANCELLED, 0) for each in parts)
            unknown = strays + cancelled
            return of_failures(self._runs, case, failed=errors, ended=ok + errors, unknown=unknown)
        if tag not in self._samples:
            self._samples[tag] = RankedTimes(merged(each.latency_ms for each in parts))
        if not self._samples[tag].count:
            return None
        unanswered = strays + sum(count_unanswered(each.outcomes) for each in parts)
        return of_times(metric, self._in_case(self._samples[tag], unanswered, case))

    def _scenario_count(self, case: Reading) -> Estimate | None:
        if not self._scenarios:
            return None
        count = sum(each.count for each in self._scenarios)
        factor = self._rate_factor if case == "best" and count else 1
        return of_count(count * factor / len(self._scenarios), count)

    def _failed_share(self, case: Reading) -> Estimate | None:
        cancelled = sum(each.cancelled for each in self._scenarios)
        ended = sum(each.count for each in self._scenarios) - cancelled
        failed = sum(each.failed for each in self._scenarios)
        return of_failures(self._runs, case, failed=failed, ended=ended, unknown=cancelled)

    def _in_case(self, times: RankedTimes, unknown: int, case: Reading) -> RankedTimes:
        """The times, with `unknown` more that might have had any length."""
        if case == "best":
            return replace(times, zeros=unknown, allowance_us=max(map(_delay_us, self._runs)))
        return replace(times, unbounded=unknown) if case == "worst" else times

    @property
    def _rate_factor(self) -> float:
        """The most by which the generator's lost time may have slowed the runs."""
        factors = (run.best_case.rate_factor or math.inf for run in self._runs if run.best_case)
        return max(factors, default=1.0)


def _scaled(estimate: Estimate, factor: float) -> Estimate:
    return Estimate(*(each if math.isinf(each) else each * factor for each in estimate))


def _untagged_unanswered(run: ExperimentRun, key: str) -> int:
    tagged = sum(count_unanswered(each.outcomes) for each in run.by_tag.get(key, {}).values())
    return max(0, count_unanswered(run.total.outcomes) - tagged)


def _best_durations(run: ExperimentRun) -> RankedTimes:
    assert run.scenarios
    recorded = merged([run.scenarios.duration_ms])
    best = read_best_durations(recorded, run.best_case)
    return replace(best, zeros=max(0, recorded.count + _unfinished_scenarios(run) - best.count))


def _unfinished_scenarios(run: ExperimentRun) -> int:
    if not run.scenarios:
        return 0
    return run.scenarios.cancelled + min(run.scenarios.failed, count_unanswered(run.total.outcomes))


def _delay_us(run: ExperimentRun) -> int:
    """The generator's longest delay, or 0 if it is short enough to count as noise."""
    total = run.total
    longest_us = round(max(total.lag_ms.max or 0, total.loop_delay_ms.max or 0) * 1000)
    return longest_us if run.best_case and longest_us > LONG_DELAY_US else 0
