"""Sweep, search and compare, and the reports of whatever they return."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from asyncbench.api.client import Setup, run_blocking
from asyncbench.core.errors import Problem, SpecError
from asyncbench.execution.runner import Runner
from asyncbench.experiments.compare.judge import compare
from asyncbench.experiments.search.plan import plan_search
from asyncbench.experiments.search.run import run_search
from asyncbench.experiments.sweep import plan_sweep, run_sweep
from asyncbench.results.experiment import Experiment
from asyncbench.spec.model import Spec

__all__ = ["compare", "search", "sweep"]


def sweep(
    specs: Spec | Iterable[Spec],
    vary: Mapping[str, Iterable[Any]] | None = None,
    *,
    repeat: int | None = None,
    cooldown: float | str | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    force: bool = False,
    simulate: bool = False,
) -> Experiment:
    """Runs every combination of `vary`, as in {"stage.users": [4, 8]}, for every spec.

    It blocks, and writes files only to `out`. KeyboardInterrupt returns the runs so far.
    """
    is_one = isinstance(specs, Spec | str | Mapping) or not isinstance(specs, Iterable)
    given: list[Any] = [specs] if is_one else [*specs]
    listed = {key: _listed(values) for key, values in (vary or {}).items()}

    async def work(runner: Runner) -> Experiment:
        plan = plan_sweep(runner, given, listed, repeat, cooldown)
        return await run_sweep(runner, plan, _folder(out), force=force, resume=resume)

    return run_blocking(work, _setup(simulate))


def search(
    spec: Spec,
    *,
    max: tuple[str, Any, Any] | None = None,  # noqa: A002
    min: tuple[str, Any, Any] | None = None,  # noqa: A002
    precision: float | str = 0.05,
    cooldown: float | str | None = None,
    safety_factor: float = 0.5,
    peak: float | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    force: bool = False,
    simulate: bool = False,
) -> Experiment:
    """Finds the highest value that meets the SLO, as in max=("stage.rate", 10, 400), or the lowest.

    It blocks, and writes files only to `out`. KeyboardInterrupt returns the trials so far.
    """
    match max, min:
        case ((str(key), low, high), None) | (None, (str(key), low, high)):
            pass
        case _:
            fix = 'write it like max=("stage.rate", 10, 400)'
            raise SpecError(Problem("search", "needs one of max and min, as (KEY, LOW, HIGH)", fix))

    async def work(runner: Runner) -> Experiment:
        plan = plan_search(
            runner,
            spec,
            key,
            (low, high),
            rising=min is None,
            precision=precision,
            cooldown=cooldown,
            safety_factor=safety_factor,
            peak=peak,
        )
        return await run_search(runner, plan, _folder(out), force=force, resume=resume)

    return run_blocking(work, _setup(simulate))


def _setup(simulate: bool) -> Setup:
    # The last run's files are written during the next, and must not hold up its sending.
    return Setup(simulate=simulate, only_children=True)


def _folder(out: str | os.PathLike[str] | None) -> Path | None:
    return None if out is None else Path(out)


def _listed(values: object) -> object:
    """Takes a range or an array too. Anything else is left for the spec to refuse."""
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        return values
    return list(values)
