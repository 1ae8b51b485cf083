"""A search: checked first, then run until it finds where a spec stops meeting its SLO."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from asyncbench.core.errors import Note, SpecError, argument
from asyncbench.execution.runner import Runner
from asyncbench.experiments.search.bisect import Answer, Bisection, Span
from asyncbench.experiments.search.early_stop import with_early_stop
from asyncbench.experiments.search.sizing import Capacity
from asyncbench.experiments.store import ExperimentStore, rest
from asyncbench.experiments.variants import plan_variant, resume_terms
from asyncbench.planning.planner import PlannedSpec
from asyncbench.results.experiment import Experiment, result_of, show_values
from asyncbench.results.result import Result
from asyncbench.spec.model import Spec
from asyncbench.spec.problems import BadValue, Problems, refusal, show
from asyncbench.spec.values import parse_duration, parse_size

_FINEST_PRECISION = 0.001


_LONGEST_RECOVERY_S = 120


@dataclass(frozen=True)
class SearchPlan:
    """A search that has been checked. `terms` must be the same for it to be resumed."""

    spec: Spec
    key: str
    span: Span
    cooldown_s: float
    safety_factor: float
    peak: float | None
    terms: dict[str, Any]

    @property
    def name(self) -> str:
        return self.spec.name

    def trial(self, runner: Runner, value: float) -> PlannedSpec:
        return plan_variant(runner, self.spec, {self.key: value}, "")


def plan_search(
    runner: Runner,
    spec: Spec,
    key: str,
    ends: tuple[Any, Any],
    *,
    rising: bool,
    precision: float | str = 0.05,
    cooldown: float | str | None = None,
    safety_factor: float = 0.5,
    peak: float | None = None,
) -> SearchPlan:
    """Checks what a search is asked. Raises SpecError with every problem."""
    problems = Problems()
    with problems.gathering():
        spec = spec if cooldown is None else spec.with_overrides({"sweep.cooldown": cooldown})
    if not _FINEST_PRECISION <= (share := _fraction(precision)) < 1:
        message = f"is {show(precision)}, but must be from {_FINEST_PRECISION:.1%} to under 100%"
        problems.add(argument("precision"), message, "write it like 5% or 0.05")
    if not 0 < _fraction(safety_factor) <= 1:
        message = f"is {show(safety_factor)}, but must be above 0 and at most 1"
        problems.add(
            argument("safety_factor"), message, "give the share of capacity to use, such as 0.5"
        )
    if peak is not None and not (type(peak) in (int, float) and 0 < peak < math.inf):
        message = f"is {show(peak)}, but must be a number above 0"
        problems.add(
            argument("peak"), message, "give the requests a second that the fleet must carry"
        )
    variants = []
    for end in ends:
        with problems.gathering():
            variants.append(plan_variant(runner, spec, {key: end}, ""))
    problems.raise_any()

    low, high = (_number(key, end) for end in ends)
    if not low < high:
        message = f"is searched from {show(ends[0])} to {show(ends[1])}, which is not upward"
        raise refusal(key, message, f"give the lower end first, for {argument('min')} too")
    span = Span(low, high, rising, _takes_only_whole_numbers(spec, key, low, high), share)
    # An end may be text that the key reads in its own way, and a key may take only some numbers.
    for value in {*span.climb(), span.between(low, high)} - {None}:
        plan_variant(runner, spec, {key: value}, "")
    goal = "max" if rising else "min"
    terms = {"key": key, "goal": goal, "low": low, "high": high, "precision": share}
    terms["spec"] = resume_terms(spec, variants)
    return SearchPlan(spec, key, span, spec.sweep.cooldown, _fraction(safety_factor), peak, terms)


def _fraction(value: object) -> float:
    """A fraction, from 0.05 or "5%". It is NaN if it cannot be read."""
    text = str(value).strip()
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return math.nan


def _number(key: str, end: object) -> float:
    """An end of the range as a number: a duration in seconds, a size in bytes."""
    if isinstance(end, str):
        for parse in (parse_duration, parse_size):
            with suppress(BadValue):
                end = parse(end)
                break
    if isinstance(end, bool) or not isinstance(end, int | float) or not 0 <= end < math.inf:
        message = "cannot be searched over that range: each end must be a number of 0 or more"
        raise refusal(key, message, "to try other kinds of value, use sweep")
    return int(end) if end == int(end) else end


def _takes_only_whole_numbers(spec: Spec, key: str, low: float, high: float) -> bool:
    if isinstance(low, float) or isinstance(high, float):
        return False
    # A body's own fields take anything as far as the spec knows, so the ends show their kind.
    if "json" in key.split(".") or "environment" in key.split("."):
        return True
    try:
        spec.with_overrides({key: low + 0.5})
    except SpecError:
        return True
    return False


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
