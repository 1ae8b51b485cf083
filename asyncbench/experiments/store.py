"""Stores an experiment: the record of its runs and, if it has one, its folder."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager, closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import orjson

from asyncbench.core.aio import SideThread
from asyncbench.core.errors import ResultError, argument
from asyncbench.execution.runner import Adjust, RunCrashed, Runner, unchanged
from asyncbench.experiments.resume import first_difference
from asyncbench.outputs.prompts import Activity, Stopped
from asyncbench.planning.planner import PlannedSpec
from asyncbench.reports.figures import duration, number, percent
from asyncbench.reports.formats import Format, render, render_experiment_run
from asyncbench.results import files
from asyncbench.results.experiment import (
    Experiment,
    ExperimentKind,
    ExperimentRun,
    holds_experiment,
    keep_result,
    load_experiment,
    show_value,
)
from asyncbench.results.result import Result
from asyncbench.results.saved.backup import Backup, clear_folder, never_began, remove_backups
from asyncbench.results.saved.folders import claim_folder

_REPORTS: dict[str, Format] = {files.SUMMARY: "csv", files.REPORT: "html"}
_LABEL_CHARACTERS = 60


class ExperimentStore:
    """Makes an experiment's runs with `runner`, and records them in `folder` if there is one."""

    experiment: Experiment  # once it is open

    def __init__(
        self, runner: Runner, folder: Path | None, *, force: bool = False, resume: bool = False
    ) -> None:
        if resume:
            _check_resumable(folder, force=force)
        self.runner, self.folder = runner, folder
        self._force, self._resume = force, resume
        self._backup: Backup | None = None  # of what was forced, until the first save
        self._writer = SideThread("files")
        self._writing: Future[None] | None = None

    @asynccontextmanager
    async def open(
        self, kind: ExperimentKind, name: str, terms: dict[str, Any]
    ) -> AsyncIterator[Experiment]:
        """Begins an experiment, or resumes the folder's if it had the same `terms`.

        Set findings on it as attributes, replacing rather than changing them in place. They are
        saved with the next run, or on leaving the block.
        """
        if kind != "serverless":  # which takes no functions
            terms = terms | {"has_functions": self.runner.has_functions}
        self.experiment = Experiment.begin(kind, name, terms, simulated=self.runner.simulated)
        if self.folder and self._resume:
            self.experiment = _reopen(self.folder, self.experiment)
            self.runner.prompts.say(f"Going on in {self.folder}")
        elif self.folder:
            _claim(self.folder, force=self._force)
            self._backup = backup if (backup := Backup(self.folder)).is_needed else None
            self.runner.prompts.say(f"Saving to {self.folder}")
        self._begun = len(self.experiment.runs)
        with closing(self._writer), suppress(Stopped):
            try:
                yield self.experiment
            finally:
                if self.experiment.runs:
                    await self.save()
                    await self._wait_for_write()
                    if self.folder and self.experiment.complete:
                        await self._writer.call(remove_backups, self.folder)
        if self._backup:
            self.runner.prompts.warn(f"No run was made, so {self.folder} keeps its earlier result.")

    async def run(
        self,
        planned: PlannedSpec,
        values: dict[str, Any],
        repeat: int = 1,
        *,
        label: str = "",
        adjust: Adjust = unchanged,
    ) -> Result:
        """Makes and records one run. `values` and `label` go into the name of its folder."""
        place = self._new_run_folder(values, repeat, label)
        if self.runner.has_functions:  # then writing would hold up the load
            await self._wait_for_write()
        make_room = cache(partial(self._make_room, place))
        try:
            result = await self.runner.run(
                planned, folder=place, adjust=adjust, before_load=make_room
            )
            is_stopped = result.verdict.status == "interrupted"
            if self._backup and is_stopped and never_began(result):
                raise Stopped
        except BaseException as error:
            with suppress(OSError):
                if place and isinstance(error, RunCrashed):
                    make_room()
                    error.result.save(place)
                elif place:
                    if self._backup:
                        self._backup.restore()
                    place.rmdir()
            raise
        make_room()
        run = ExperimentRun.of(result, values, repeat, place.name if place else None)
        await self._wait_for_write()
        self.experiment.runs.append(run)
        await self.save((run, result))
        self.runner.prompts.say(_summary_line(run))
        return result

    async def save(self, latest: tuple[ExperimentRun, Result] | None = None) -> None:
        """Starts to write the experiment's files, and any new result of a recorded run."""
        await self._wait_for_write()
        backup, self._backup = self._backup, None
        so_far = self.experiment.model_copy(update={"runs": list(self.experiment.runs)})
        self._writing = self._writer.submit(self._write, so_far, latest, backup)
        if backup:  # if it has to be put back, no run may be writing
            await self._wait_for_write()

    async def rest(self, seconds: float) -> bool:
        """Waits between two runs. Returns False, at once, if the user has asked to stop."""
        stopping = self.runner.stop_token.requested
        if seconds >= 1:
            self.runner.announce(Activity(f"Resting for {duration(seconds)}", seconds))
        if seconds > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), seconds)
        return not stopping.is_set()

    def _new_run_folder(self, values: dict[str, Any], repeat: int, label: str) -> Path | None:
        if self.folder is None:
            return None
        taken = {run.dir for run in self.experiment.runs}
        self._begun += 1
        while (name := _run_name(self._begun, values, repeat, label)) in taken:
            self._begun += 1
        claim_folder(self.folder / name, force=True)
        return self.folder / name

    def _make_room(self, place: Path | None) -> None:
        """Clears the way for a run's files. Before the first, it backs up what was forced."""
        if place and self._backup:
            self._backup.make(place)
        elif place:
            with files.writing(place):
                clear_folder(place)

    async def _wait_for_write(self) -> None:
        """Waits for the last write, so that results cannot pile up in memory."""
        try:
            while (writing := self._writing) and not writing.done():
                await asyncio.shield(asyncio.wrap_future(writing))
            if writing:
                writing.result()
        except OSError as error:
            raise ResultError(
                f"Cannot write to {self.folder}: {error.strerror}. Put that right, then go on "
                f"with {argument('resume', True)}."
            ) from error

    def _write(
        self, so_far: Experiment, latest: tuple[ExperimentRun, Result] | None, backup: Backup | None
    ) -> None:
        try:
            # The result goes first, so that experiment.json never names one that is not there.
            if latest:
                keep_result(*latest, self.folder)
                self._write_page(so_far, *latest)
            if self.folder:
                files.write_atomically(self.folder / files.EXPERIMENT, _record(so_far))
        except OSError:
            if backup:
                backup.restore()
            raise
        if self.folder:
            for name, kind in _REPORTS.items():
                content = render(so_far, kind).encode()
                files.write_atomically(self.folder / name, content, sync=False)

    def _write_page(self, so_far: Experiment, run: ExperimentRun, result: Result) -> None:
        if self.folder and run.dir:
            page = render_experiment_run(so_far, run, result).encode()
            files.write_atomically(self.folder / run.dir / files.REPORT, page, sync=False)


def _summary_line(run: ExperimentRun) -> str:
    total = run.total
    cut = ", cut short" if any(reason.code == "stop_if" for reason in run.reasons) else ""
    return (
        f"  {run.status}{cut}: {number(total.throughput)} ok/s, "
        f"p99 {number(total.latency_ms.p99)} ms, {percent(total.error_rate)} errors"
    )


def _claim(folder: Path, *, force: bool) -> None:
    """Takes the folder for a new experiment."""
    if holds_experiment(folder) and not force:
        raise ResultError(
            f"{folder} already holds an experiment. Go on with it with "
            f"{argument('resume', True)}, choose another folder with {argument('out')}, or "
            f"overwrite it with {argument('force', True)}."
        )
    claim_folder(folder, force=force)


def _check_resumable(folder: Path | None, *, force: bool) -> None:
    if force:
        raise ResultError(
            "Resuming keeps a folder's runs, and forcing removes them. Give only one."
        )
    if folder is None:
        raise ResultError(
            f"There is nothing to resume without a folder. Name it with {argument('out')}."
        )
    if not folder.is_dir():
        raise ResultError(
            f"There is nothing to resume: {folder} is not a folder. Name the experiment's folder "
            f"with {argument('out')}, or leave out {argument('resume', True)}."
        )


def _reopen(folder: Path, asked: Experiment) -> Experiment:
    """Opens a folder's experiment to resume it, less any run that must be made again."""
    if not holds_experiment(folder):  # it stopped within its first run
        _claim(folder, force=False)
        return asked
    saved = load_experiment(folder)
    if difference := first_difference(saved, asked):
        raise ResultError(
            f"Cannot resume {folder}, since its plan was different: {difference}. Give the same "
            "specs, files and options as before, or start afresh in another folder with "
            f"{argument('out')}."
        )
    claim_folder(folder, force=True)
    saved.runs = [
        run
        for run in saved.runs
        if not _was_cut_short(run) and (folder / (run.dir or "") / files.RESULT).is_file()
    ]
    saved.complete = False
    saved.plan = asked.plan  # with any terms that an older one lacked
    files.write_atomically(folder / files.EXPERIMENT, _record(saved))
    return saved


def _was_cut_short(run: ExperimentRun) -> bool:
    return run.status == "interrupted" or any(r.code == "credentials_expired" for r in run.reasons)


def _run_name(number: int, values: Mapping[str, Any], repeat: int, spec: str) -> str:
    """A run's folder name, such as 007-users-16-r2. It is legal in any path, and in a link."""
    parts = [f"{key.rpartition('.')[2]}-{show_value(value)}" for key, value in values.items()]
    label = re.sub(r"[^A-Za-z0-9._]+", "-", "-".join([spec, *parts]))[:_LABEL_CHARACTERS]
    return "-".join(filter(None, [f"{number:03}", label.strip("-"), f"r{repeat}"]))


def _record(experiment: Experiment) -> Iterator[bytes]:
    """The bytes of experiment.json, row by row, so that a long one is never held twice."""
    document = experiment.model_copy(update={"runs": []}).to_dict()
    del document["runs"]
    yield orjson.dumps(document, option=orjson.OPT_INDENT_2).removesuffix(b"\n}")
    yield b',\n  "runs": ['
    for place, run in enumerate(experiment.runs):
        yield (b",\n    " if place else b"\n    ") + orjson.dumps(run.to_dict())
    yield b"\n  ]\n}\n"
