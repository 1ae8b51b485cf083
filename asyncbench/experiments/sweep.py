"""A sweep: every combination of some values, checked first and then run."""

import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from asyncbench.core.errors import Problem, SpecError
from asyncbench.experiments.resume import resume_terms
from asyncbench.experiments.store import ExperimentStore
from asyncbench.experiments.variants import Plans, plan_variant
from asyncbench.experiments.warnings import warnings_of
from asyncbench.outputs.prompts import Activity
from asyncbench.planning.phases import distinct
from asyncbench.planning.planner import PlannedSpec
from asyncbench.reports.figures import duration
from asyncbench.results.experiment import (
    Experiment,
    show_value,
    show_values,
    sweep_name,
    values_key,
)
from asyncbench.spec.model import Spec
from asyncbench.spec.problems import Problems, refusal
from asyncbench.spec.secrets import Secrets

MOST_RUNS = 10_000


@dataclass(frozen=True, eq=False)
class Combination:
    """One spec with one value for each key that is varied."""

    planned: PlannedSpec
    values: dict[str, Any]  # as they are saved and shown, so with secrets masked
    repeat: int
    cooldown_s: float
    prefix: str  # the spec's name, where there are several

    @property
    def label(self) -> str:
        return f"{self.prefix} {show_values(self.values)}".strip() or self.planned.spec.name


@dataclass(frozen=True)
class SweepPlan:
    """A sweep that has been checked. `terms` must be the same for it to be resumed."""

    name: str
    combinations: list[Combination]
    terms: dict[str, Any]

    def runs(self) -> Iterator[tuple[Combination, int]]:
        """Every combination once, then again, so that drift in the target falls on all alike."""
        for repeat in range(1, max(each.repeat for each in self.combinations) + 1):
            yield from ((each, repeat) for each in self.combinations if repeat <= each.repeat)


def plan_sweep(
    planner: Plans,
    specs: Sequence[Spec],
    vary: Mapping[str, Any] | None = None,
    repeat: int | None = None,
    cooldown: float | str | None = None,
) -> SweepPlan:
    """Plans every combination. The arguments win over each spec's [sweep]. Raises SpecError."""
    if not specs:
        raise refusal("sweep", "has no spec to run", "give at least one")
    options = {f"sweep.vary.{key}": values for key, values in (vary or {}).items()}
    options |= {"sweep.repeat": repeat, "sweep.cooldown": cooldown}
    given = {key: value for key, value in options.items() if value is not None}
    names = distinct(spec.name for spec in specs)
    specs = [s.with_overrides(given | {"name": n}) for s, n in zip(specs, names, strict=True)]
    count = sum(math.prod(map(len, s.sweep.vary.values())) * s.sweep.repeat for s in specs)
    if count > MOST_RUNS:
        message = f"would make {count:,} runs, and the limit is {MOST_RUNS:,}"
        raise refusal("sweep", message, "vary fewer keys or values, or split it up")

    problems = Problems()
    combinations, terms = [], []
    for spec in specs:
        with problems.gathering():
            shown = {key: _shown(key, values) for key, values in spec.sweep.vary.items()}
            own = _combinations(planner, spec, shown, spec.name if specs[1:] else "")
            combinations += own
            asked = {"vary": shown, "repeat": spec.sweep.repeat}
            terms.append(resume_terms(spec, (each.planned for each in own)) | asked)
    problems.raise_any()
    return SweepPlan(sweep_name(specs), combinations, {"specs": terms})


def _combinations(
    planner: Plans, spec: Spec, shown: dict[str, list[Any]], prefix: str
) -> list[Combination]:
    sweep, found = spec.sweep, []
    problems: dict[Problem, Problem] = {}
    for real, masked in zip(_product(sweep.vary), _product(shown), strict=True):
        label = f"{spec.name} with {show_values(masked)}" if masked else spec.name
        try:
            variant = plan_variant(planner, spec, real, label)
        except SpecError as error:
            # A bad value spoils many combinations, and is told once.
            for problem in error.problems:
                problems.setdefault(replace(problem, file=""), problem)
        else:
            found.append(Combination(variant, masked, sweep.repeat, sweep.cooldown, prefix))
    if problems:
        raise SpecError(problems.values())
    return found


def check_combinations(spec: Spec, vary: Mapping[str, Any]) -> None:
    """Checks the keys of each combination, and reads no file or variable. Raises SpecError."""
    spec = spec.with_overrides({f"sweep.vary.{key}": values for key, values in vary.items()})
    for values in itertools.islice(_product(spec.sweep.vary), MOST_RUNS):
        spec.with_overrides({"sweep": None, **values})


def _product(vary: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(vary, values, strict=True)) for values in itertools.product(*vary.values()))


def _shown(key: str, values: list[Any]) -> list[Any]:
    if key.partition(".")[0] == "sweep":
        raise refusal(key, "cannot be varied", "vary a key of the run itself")
    if len(set(map(repr, values))) < len(values):
        raise refusal(key, "is given the same value twice", "to run each again, use repeat")
    masked = [Secrets().mask(value, key) for value in values]
    texts = list(map(show_value, masked))
    return masked if len(set(texts)) == len(texts) else distinct(texts)


async def run_sweep(plan: SweepPlan, store: ExperimentStore) -> Experiment:
    """Makes each run that the store does not hold yet."""
    async with store.open("sweep", plan.name, plan.terms) as experiment:
        done = {(run.name, values_key(run.values), run.repeat) for run in experiment.runs}
        coming = [
            (each, repeat)
            for each, repeat in plan.runs()
            if (each.planned.spec.name, values_key(each.values), repeat) not in done
        ]
        order, total = [each for each, _ in coming], len(done) + len(coming)
        store.runner.expect([each.planned for each in order])
        seconds = {each: _planned_seconds(each.planned.spec) for each in order}
        for place, (each, repeat) in enumerate(coming):
            if not await store.rest(each.cooldown_s if place else 0):
                return experiment
            label = f"{each.label} (repeat {repeat})" if each.repeat > 1 else each.label
            left = _time_left(order[place:], seconds)
            heading = f"Run {len(done) + place + 1:,} of {total:,}{left}: {label}"
            store.runner.announce(Activity(heading))
            began = time.monotonic()
            await store.run(each.planned, each.values, repeat, label=each.prefix)
            seconds[each] = time.monotonic() - began
            experiment.warnings = warnings_of(experiment.runs)
            if experiment.runs[-1].status == "interrupted" or store.runner.stop_token.reason:
                return experiment
        experiment.complete = True
    return experiment


def _time_left(coming: list[Combination], seconds: dict[Combination, float | None]) -> str:
    """An estimate of the time left. A run of unknown length counts as the mean of the others."""
    if not (known := list(filter(None, seconds.values()))):
        return ""
    typical = fmean(known)
    running_s = sum(seconds[each] or typical for each in coming)
    resting_s = sum(each.cooldown_s for each in coming[1:])
    return f", about {duration(max(1, round(running_s + resting_s)))} left"


def _planned_seconds(spec: Spec) -> float | None:
    durations = [stage.duration for stage in spec.stage if stage.duration]
    if len(durations) < len(spec.stage):
        return None
    return sum(durations) + ((spec.warmup.duration or 0) if spec.warmup else 0)
