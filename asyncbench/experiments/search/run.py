"""Finds the boundary at which a spec stops meeting its SLO."""

import asyncio
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from asyncbench.core.errors import Note
from asyncbench.execution.runner import Runner
from asyncbench.experiments.search.bisect import Answer, Bisection
from asyncbench.experiments.search.early_stop import with_early_stop
from asyncbench.experiments.search.plan import SearchPlan
from asyncbench.experiments.search.sizing import Capacity
from asyncbench.experiments.store import ExperimentStore, rest
from asyncbench.results.experiment import Experiment, result_of, show_values
from asyncbench.results.result import Result

_LONGEST_RECOVERY_S = 120


async def run_search(
    runner: Runner,
    plan: SearchPlan,
    folder: Path | None = None,
    *,
    force: bool = False,
    resume: bool = False,
) -> Experiment:
    """Makes trials until the boundary is known, going on from any that the folder holds."""
    trials = _Trials(plan)
    if plan.spec.deploy:  # asked at the trial that needs it, a question would keep it waiting
        for end in (plan.span.low, plan.span.high):
            runner.confirm(plan.trial(runner, end))
    asked = Experiment.begin("search", plan.name, plan.terms, simulated=runner.simulated)
    async with ExperimentStore(runner, asked, folder, force=force, resume=resume) as store:
        experiment = store.experiment
        for run in experiment.runs:
            trials.add(run.values[plan.key], result_of(run))
        _clear_findings(experiment)
        pause_s = 0.0
        while (value := trials.bisection.next_value()) is not None:
            if not await rest(runner, pause_s):
                return experiment
            values, repeat = {plan.key: value}, trials.bisection.tries(value) + 1
            again = " (again)" if repeat > 1 else ""
            runner.prompts.say(f"Trial {len(experiment.runs) + 1}: {show_values(values)}{again}")
            planned = await asyncio.to_thread(plan.trial, runner, value)
            adjust = partial(with_early_stop, spec=planned.spec)
            result = await store.run(planned, values, repeat, adjust=adjust)
            if result.verdict.status == "interrupted":
                return experiment
            trials.add(value, result)
            pause_s = recovery_seconds(result) + plan.cooldown_s
        trials.conclude(experiment)
    return experiment


def recovery_seconds(result: Result) -> float:
    """How long the target may go on working at requests that the trial gave up on."""
    total = result.total
    abandoned = total.outcomes.get("cancelled", 0) + total.outcomes.get("timeout", 0)
    if not total.ok:
        return min(total.duration_s + result.drain_s, _LONGEST_RECOVERY_S) if abandoned else 0.0
    return min(abandoned * (total.duration_s + result.drain_s) / total.ok, _LONGEST_RECOVERY_S)


def _clear_findings(experiment: Experiment) -> None:
    experiment.best = experiment.first_failing = experiment.limited_by = None
    experiment.autoscaling = experiment.fleet = None
    experiment.warnings = []


def _answer(result: Result) -> Answer:
    verdict = result.verdict
    if verdict.status == "failed":
        return "failed"
    if verdict.status == "passed":
        return "passed" if result.total.requests else "too_few_samples"
    lacks_samples = all(reason.code == "too_few_samples" for reason in verdict.reasons)
    return "too_few_samples" if lacks_samples else "inconclusive"


class _Trials:
    """The trials so far, and what they show."""

    def __init__(self, plan: SearchPlan) -> None:
        self._plan, self.bisection = plan, Bisection(plan.span)
        self._passes: dict[float, list[Capacity]] = {}

    def add(self, value: float, result: Result) -> None:
        self.bisection.add(value, answer := _answer(result))
        if answer == "passed":
            self._passes.setdefault(value, []).append(Capacity.of(result, self._plan.key))

    def conclude(self, experiment: Experiment) -> None:
        plan, bisection = self._plan, self.bisection
        experiment.best, experiment.first_failing = bisection.best, bisection.first_failing
        experiment.limited_by = bisection.limited_by
        passes = [] if bisection.best is None else self._passes[bisection.best]
        experiment.warnings = list(self._warnings(passes))
        capacity = min(passes, key=lambda each: each.throughput, default=None)
        if capacity and capacity.throughput and not capacity.is_serverless:
            experiment.autoscaling = capacity.autoscaling(plan.safety_factor)
            if plan.peak:
                experiment.fleet = capacity.fleet(plan.peak, plan.safety_factor)
        experiment.complete = True

    def _warnings(self, passes: list[Capacity]) -> Iterator[Note]:
        if mixed := self.bisection.disagreements():
            told = "; ".join(
                f"{value:,} passed {passed} of {passed + failed} times"
                for value, (passed, failed) in mixed.items()
            )
            yield Note(
                "boundary_unclear",
                f"Noise makes the boundary unclear: for {self._plan.key}, {told}. Make each trial "
                "longer, or leave a margin.",
            )
        if self.bisection.lacks_samples:
            yield Note(
                "too_few_samples",
                "The trials next to the boundary had too few samples to be judged, so it may lie "
                "further on. Make each trial longer.",
            )
        if any(each.was_climbing for each in passes):
            yield Note(
                "latency_climbing",
                "Latency was still climbing when the best trial ended, so a longer one may fail. "
                "Make each trial longer.",
            )
        if not self._plan.spec.slo.require:
            yield Note(
                "no_slo",
                "The spec has no SLO, so only errors could fail a trial, however slow it was. "
                'Add one, such as require = ["p99 < 200ms"] under [slo].',
            )
        if self._plan.peak and any(each.is_serverless for each in passes):
            yield Note("no_instances", "A serverless endpoint has no instances to size for a peak.")
