"""Runs every combination of a sweep."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Protocol, runtime_checkable

from asyncbench.execution.runner import Runner
from asyncbench.experiments.logbook import ExperimentStore, rest
from asyncbench.experiments.observer import Observer, Step
from asyncbench.experiments.sweep_plan import Combination, SweepPlan
from asyncbench.results.experiment import Experiment, values_key
from asyncbench.spec.model import Spec


@runtime_checkable
class PlansAhead(Protocol):
    """A runner that deploys, and so gains from knowing which runs are to come."""

    def expect(self, specs: Sequence[Spec]) -> None: ...


async def run_sweep(
    runner: Runner,
    plan: SweepPlan,
    folder: Path | None = None,
    *,
    force: bool = False,
    resume: bool = False,
    observer: Observer | None = None,
) -> Experiment:
    observer = observer or Observer()
    asked = Experiment.begin("sweep", plan.name, plan.terms, simulated=runner.simulated)
    async with ExperimentStore(asked, folder, force=force, resume=resume) as store:
        experiment = store.experiment
        done = {(run.name, values_key(run.values), run.repeat) for run in experiment.runs}
        coming = [
            (each, repeat)
            for each, repeat in plan.runs()
            if (each.spec.name, values_key(each.values), repeat) not in done
        ]
        if isinstance(runner, PlansAhead):
            runner.expect([each.spec for each, _ in coming])
        forecast, total = _Forecast([each for each, _ in coming]), len(done) + len(coming)
        for place, (each, repeat) in enumerate(coming):
            if cooldown_s := each.cooldown_s if place else 0:
                observer.waiting(cooldown_s)
            if not await rest(runner, cooldown_s):
                return experiment
            label = each.label + (f" (repeat {repeat})" if each.repeat > 1 else "")
            left_s = forecast.seconds_left(each)
            observer.starting(Step(len(done) + place + 1, label, total, left_s))
            began = time.monotonic()
            await store.run(runner, each.spec, each.values, repeat, label=each.prefix)
            forecast.took(each, time.monotonic() - began)
            observer.finished(experiment.runs[-1])
            if experiment.runs[-1].status == "interrupted":
                return experiment
        experiment.complete = True
    return experiment


class _Forecast:
    """A combination will take what it took last time; else its durations; else the others' mean."""

    def __init__(self, coming: list[Combination]) -> None:
        self._left = Counter(map(id, coming))
        self._cooldowns_s = {id(each): each.cooldown_s for each in coming}
        self._seconds = {id(each): _planned_seconds(each.spec) for each in coming}

    def took(self, combination: Combination, seconds: float) -> None:
        self._left[id(combination)] -= 1
        self._seconds[id(combination)] = seconds

    def seconds_left(self, starting: Combination) -> float | None:
        if not (known := [seconds for seconds in self._seconds.values() if seconds]):
            return None
        typical = fmean(known)
        return -starting.cooldown_s + sum(
            count * ((self._seconds[key] or typical) + self._cooldowns_s[key])
            for key, count in self._left.items()
        )


def _planned_seconds(spec: Spec) -> float | None:
    durations = [stage.duration for stage in spec.stage if stage.duration]
    if len(durations) < len(spec.stage):
        return None
    return sum(durations) + ((spec.warmup.duration or 0) if spec.warmup else 0)
