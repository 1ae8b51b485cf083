"""A search: checked first, then run until it finds where a spec stops meeting its SLO."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from asyncbench.core.errors import Note, SpecError, argument
from asyncbench.experiments.resume import resume_terms
from asyncbench.experiments.search.bisect import Answer, Bisection, Span
from asyncbench.experiments.search.early_stop import with_early_stop
from asyncbench.experiments.search.sizing import Capacity
from asyncbench.experiments.store import ExperimentStore
from asyncbench.experiments.variants import plan_variant
from asyncbench.experiments.warnings import warnings_of
from asyncbench.outputs.prompts import Activity
from asyncbench.planning.planner import PlannedSpec
from asyncbench.results.experiment import Experiment, result_of, show_values
from asyncbench.results.result import Result
from asyncbench.spec.model import Spec
from asyncbench.spec.problems import BadValue, Problems, refusal, show
from asyncbench.spec.values import parse_duration, parse_size

_FINEST_PRECISION = 0.001
_LONGEST_RECOVERY_S = 120


class Search:
    """One search. Making it checks what is asked, and raises SpecError with every problem."""

    def __init__(
        self,
        store: ExperimentStore,
        spec: Spec,
        key: str,
        ends: tuple[Any, Any],
        *,
        rising: bool,
        precision: float | str = 0.05,
        cooldown: float | str | None = None,
        safety_factor: float = 0.5,
        peak: float | None = None,
    ) -> None:
        self._store, self._spec, self._key, self._peak = store, spec, key, peak
        share, self._safety_factor = _fraction(precision), _fraction(safety_factor)
        problems = Problems()
        if cooldown is not None:
            with problems.gathering():
                self._spec = spec.with_overrides({"sweep.cooldown": cooldown})
        if not _FINEST_PRECISION <= share < 1:
            message = f"must be from {_FINEST_PRECISION:.1%} to under 100%"
            fix = "write it like 5% or 0.05"
            problems.add(argument("precision"), f"is {show(precision)}, but {message}", fix)
        if not 0 < self._safety_factor <= 1:
            message = f"is {show(safety_factor)}, but must be above 0 and at most 1"
            fix = "give the share of capacity to use, such as 0.5"
            problems.add(argument("safety_factor"), message, fix)
        if peak is not None and not (type(peak) in (int, float) and 0 < peak < math.inf):
            fix = "give the requests a second that the fleet must carry"
            problems.add(argument("peak"), f"is {show(peak)}, but must be a number above 0", fix)
        variants = []
        for end in ends:
            with problems.gathering():
                variants.append(self._plan_trial(end))
        problems.raise_any()
        if not any(phase.is_judged for each in variants for phase in each.plan.metadata.phases):
            message = "has none that is judged, so every value would seem to meet the SLO"
            raise refusal("stage", message, "take judge = false off a stage that has load")

        low, high = (_number(key, end) for end in ends)
        if not low < high:
            message = f"is searched from {show(ends[0])} to {show(ends[1])}, which is not upward"
            raise refusal(key, message, f"give the lower end first, for {argument('min')} too")
        span = Span(low, high, rising, _takes_only_whole_numbers(spec, key, low, high), share)
        # A key may read an end that is text in its own way, and may take only some numbers.
        for value in {*span.climb(), span.between(low, high)} - {None}:
            self._plan_trial(value)
        goal = "max" if rising else "min"
        self._terms = {"key": key, "goal": goal, "low": low, "high": high, "precision": share}
        self._terms["spec"] = resume_terms(self._spec, variants)
        self._span, self._bisection = span, Bisection(span)
        self._passes: dict[float, list[Capacity]] = {}

    async def run(self) -> Experiment:
        """Makes trials until the boundary is known, going on from any that the store holds."""
        store, runner = self._store, self._store.runner
        if self._spec.deploy:  # asked at the trial that needs it, a question would keep it waiting
            for end in (self._span.low, self._span.high):
                runner.confirm(self._plan_trial(end))
        async with store.open("search", self._spec.name, self._terms) as experiment:
            for run in experiment.runs:
                self._add_trial(run.values[self._key], result_of(run))
            # A search that is resumed may hold the findings of its earlier end.
            experiment.best = experiment.first_failing = experiment.limited_by = None
            experiment.autoscaling = experiment.fleet = None
            experiment.warnings = warnings_of(experiment.runs, "trial")
            pause_s = 0.0
            while (value := self._bisection.next_value()) is not None:
                if not await store.rest(pause_s):
                    return experiment
                values, repeat = {self._key: value}, self._bisection.tries(value) + 1
                label = show_values(values) + (" (again)" if repeat > 1 else "")
                runner.announce(Activity(f"Trial {len(experiment.runs) + 1}: {label}"))
                planned = await asyncio.to_thread(self._plan_trial, value)
                result = await store.run(planned, values, repeat, adjust=with_early_stop)
                experiment.warnings = warnings_of(experiment.runs, "trial")
                if result.verdict.status == "interrupted" or runner.stop_token.reason:
                    return experiment
                self._add_trial(value, result)
                pause_s = recovery_seconds(result) + self._spec.sweep.cooldown
            self._conclude(experiment)
        return experiment

    def _plan_trial(self, value: object) -> PlannedSpec:
        return plan_variant(self._store.runner, self._spec, {self._key: value}, "")

    def _add_trial(self, value: float, result: Result) -> None:
        self._bisection.add(value, answer := _answer(result))
        if answer == "passed":
            self._passes.setdefault(value, []).append(Capacity.of(result, self._key))

    def _conclude(self, experiment: Experiment) -> None:
        bisection = self._bisection
        experiment.best, experiment.first_failing = bisection.best, bisection.first_failing
        experiment.limited_by = bisection.limited_by
        passes = [] if bisection.best is None else self._passes[bisection.best]
        experiment.warnings = [*self._warnings(passes), *experiment.warnings]
        capacity = min(passes, key=lambda each: each.throughput, default=None)
        if capacity and capacity.throughput and not capacity.is_serverless:
            experiment.autoscaling = capacity.autoscaling(self._safety_factor)
            if self._peak:
                experiment.fleet = capacity.fleet(self._peak, self._safety_factor)
        experiment.complete = True

    def _warnings(self, passes: list[Capacity]) -> Iterator[Note]:
        if mixed := self._bisection.disagreements():
            told = "; ".join(
                f"{value:,} passed {passed} of {passed + failed} times"
                for value, (passed, failed) in mixed.items()
            )
            yield Note(
                "boundary_unclear",
                f"Noise makes the boundary unclear: for {self._key}, {told}. Make each trial "
                "longer, or leave a margin.",
            )
        if self._bisection.lacks_samples:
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
        if any(each.was_short for each in passes):
            yield Note(
                "short_trials",
                "The best trial was under five scenarios long, so for much of it the target had "
                "fewer calls than that load makes. Make each trial longer.",
            )
        if not self._spec.slo.require:
            yield Note(
                "no_slo",
                "The spec has no SLO, so only errors could fail a trial, however slow it was. "
                'Add one, such as require = ["p99 < 200ms"] under [slo].',
            )
        if self._peak and any(each.is_serverless for each in passes):
            yield Note("no_instances", "A serverless endpoint has no instances to size for a peak.")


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
    if not {"json", "extra", "environment", "Environment"}.isdisjoint(key.split(".")):
        return True
    try:
        spec.with_overrides({key: low + 0.5})
    except SpecError:
        return True
    return False


def recovery_seconds(result: Result) -> float:
    """How long the target may go on working at requests that the trial gave up on."""
    total = result.total
    abandoned = total.outcomes.get("cancelled", 0) + total.outcomes.get("timeout", 0)
    if not total.ok:
        return min(total.duration_s + result.drain_s, _LONGEST_RECOVERY_S) if abandoned else 0.0
    return min(abandoned * (total.duration_s + result.drain_s) / total.ok, _LONGEST_RECOVERY_S)


def _answer(result: Result) -> Answer:
    verdict = result.verdict
    if verdict.status == "failed":
        return "failed"
    if verdict.status == "passed":
        return "passed" if result.total.requests else "too_few_samples"
    lacks_samples = all(reason.code == "too_few_samples" for reason in verdict.reasons)
    return "too_few_samples" if lacks_samples else "inconclusive"
