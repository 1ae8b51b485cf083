"""An experiment from the command line: plan it, run it, show it."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from asyncbench.cli.console import Session
from asyncbench.cli.folders import output_folder
from asyncbench.cli.options import LoadOptions
from asyncbench.cli.process import Exit
from asyncbench.core.errors import ResultError, StartError
from asyncbench.execution.runner import Runner
from asyncbench.experiments.observer import Observer, Step
from asyncbench.experiments.search.plan import SearchPlan
from asyncbench.experiments.sweep import SweepPlan
from asyncbench.reports.figures import duration, number, percent
from asyncbench.reports.formats import for_terminal, render
from asyncbench.results.experiment import (
    Experiment,
    ExperimentRun,
    holds_experiment,
    load_experiment,
)
from asyncbench.results.files import EXPERIMENT, REPORT

P = TypeVar("P", SweepPlan, SearchPlan)


def conduct(
    make_plan: Callable[[Runner], P],
    run: Callable[..., Awaitable[Experiment]],
    options: LoadOptions,
    *,
    resume: bool,
) -> Exit:
    session = Session(options)

    async def work() -> Exit:
        plan = make_plan(session.runner)
        if isinstance(plan, SearchPlan) and plan.spec.deploy and not options.simulate:
            # Asked at the trial that needs it, a question would leave the endpoint waiting.
            for end in (plan.span.low, plan.span.high):
                session.prompts.before_deploying(plan.trial(end))
        with _folder(options, plan, resume) as folder:
            session.say(f"{'Going on in' if resume else 'Saving to'} {folder}")
            try:
                experiment = await run(
                    session.runner,
                    plan,
                    folder,
                    force=options.force,
                    resume=resume,
                    observer=Narrator(session),
                )
            except StartError as error:
                if holds_experiment(folder):
                    error.add_note(f"The finished runs are kept. {_how_to_resume(folder)}")
                raise
        await present(session, experiment, folder)
        if experiment.runs and not experiment.complete:
            session.say(_how_to_resume(folder))
        return exit_of(experiment, found=experiment.kind == "sweep" or experiment.best is not None)

    return session.run(work)


async def present(session: Session, experiment: Experiment, folder: Path) -> None:
    if experiment.runs or session.options.json:
        session.show(for_terminal(experiment), experiment.to_dict)
    if experiment.runs:
        session.say(f"Report: {folder / REPORT}")
        await session.finish_page(lambda: render(experiment, "html"))


def exit_of(experiment: Experiment, *, found: bool) -> Exit:
    if not experiment.complete:
        return Exit.INTERRUPTED
    return Exit.PASSED if found else Exit.FAILED


def _how_to_resume(folder: Path) -> str:
    return f"To go on, give the same command with --resume --out {folder}"


def _folder(
    options: LoadOptions, plan: SweepPlan | SearchPlan, resume: bool
) -> AbstractContextManager[Path]:
    if resume:
        kind = "sweep" if isinstance(plan, SweepPlan) else "search"
        return nullcontext(options.out or _latest(kind, plan.name))
    # What the folder already holds is for the experiment to judge, since it can offer --resume.
    return output_folder(replace(options, force=True), plan.name)


def _latest(kind: str, name: str) -> Path:
    records = Path("results").glob(f"*/{EXPERIMENT}")
    for record in sorted(records, key=lambda path: path.stat().st_mtime, reverse=True):
        with suppress(ResultError):
            saved = load_experiment(record)
            if (saved.kind, saved.name) == (kind, name):
                return record.parent
    raise ResultError(
        f"There is nothing to resume: results/ holds no {kind} named {name!r}. Name its folder "
        "with --out, or leave out --resume."
    )


class Narrator(Observer):
    def __init__(self, session: Session) -> None:
        self._say = session.say

    def waiting(self, seconds: float) -> None:
        if seconds >= 1:
            self._say(f"Resting for {duration(seconds)}")

    def starting(self, step: Step) -> None:
        place = f"Run {step.number:,} of {step.total:,}" if step.total else f"Trial {step.number}"
        left = (
            f", about {duration(max(1, round(step.seconds_left)))} left"
            if step.seconds_left
            else ""
        )
        self._say(f"{place}{left}: {step.label}")

    def finished(self, run: ExperimentRun) -> None:
        total = run.total
        is_cut = any(reason.code == "stop_if" for reason in run.reasons)
        self._say(
            f"  {run.status}{', cut short' * is_cut}: {number(total.throughput)} ok/s, "
            f"p99 {number(total.latency_ms.p99)} ms, {percent(total.error_rate)} errors"
        )
