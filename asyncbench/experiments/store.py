"""Stores an experiment: the record of its runs and, if it has one, its folder."""

import asyncio
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import orjson

from asyncbench.core.errors import ResultError
from asyncbench.execution.runner import RunCrashed, Runner
from asyncbench.reports.formats import render
from asyncbench.results import files
from asyncbench.results.experiment import (
    Experiment,
    ExperimentRun,
    holds_experiment,
    load_experiment,
    show_value,
)
from asyncbench.results.result import Result, load_result
from asyncbench.spec.model import Spec

SUMMARY = "summary.csv"
_RUN_FILES = (files.RESULT, files.INTERVALS, files.SAMPLES, files.REPORT)
_LABEL_CHARACTERS = 60


class ExperimentStore:
    """Use it with `async with`: however that is left, the files are brought up to date.

    Read `experiment` once inside, since resuming replaces it. Set findings on it as attributes,
    replacing rather than changing them in place; they are saved with the next run, or on leaving.
    """

    def __init__(
        self,
        experiment: Experiment,
        folder: Path | None = None,
        *,
        force: bool = False,
        resume: bool = False,
    ) -> None:
        if resume and (force or folder is None):
            raise ResultError(
                "Resuming keeps a folder's runs, and forcing removes them. Give only one."
                if force
                else "There is nothing to resume without a folder. Name the experiment's folder."
            )
        self.experiment, self.folder = experiment, folder
        self._force, self._resume = force, resume
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="asyncbench-files")
        self._writing: Future[None] | None = None
        self._begun = 0

    async def __aenter__(self) -> Self:
        if self.folder and self._resume:
            self.experiment = take_up(self.folder, self.experiment)
        elif self.folder:
            claim(self.folder, force=self._force)
        self._begun = len(self.experiment.runs)
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._written()
            if self.experiment.runs:
                self._submit(None)
                await self._written()
        finally:
            self._writer.shutdown()

    async def run(
        self,
        runner: Runner,
        spec: Spec,
        values: dict[str, Any],
        repeat: int = 1,
        *,
        label: str = "",
        amend: Callable[[Result], None] | None = None,
    ) -> Result:
        """Runs `spec`, which has `values` applied already, and records it.

        `label` goes into the name of the run's folder. `amend` may change the result first.
        """
        place = self._new_place(values, repeat, label)
        try:
            result = await runner.run(spec, folder=place)
        except BaseException as error:
            with suppress(OSError):
                if place and isinstance(error, RunCrashed):
                    error.result.save(place)
                elif place:
                    place.rmdir()
            raise
        if amend:
            amend(result)
        row = ExperimentRun.of(result, values, repeat, place.name if place else None)
        await self._written()
        self.experiment.runs.append(row)
        if place:
            self._submit((result, place))
        return result

    def result_of(self, run: ExperimentRun) -> Result:
        """Of a run that was made before resuming."""
        return load_result(Path(self.folder or "", run.dir or ""))

    def _new_place(self, values: dict[str, Any], repeat: int, label: str) -> Path | None:
        if self.folder is None:
            return None
        taken = {run.dir for run in self.experiment.runs}
        self._begun += 1
        while (name := run_name(self._begun, values, repeat, label)) in taken:
            self._begun += 1
        clear_run(self.folder / name)
        files.claim_folder(self.folder / name, force=True)
        return self.folder / name

    async def _written(self) -> None:
        """Waiting for the last write before the next means that results cannot pile up."""
        try:
            while (writing := self._writing) and not writing.done():
                await asyncio.shield(asyncio.wrap_future(writing))
            if writing:
                writing.result()
        except OSError as error:
            raise ResultError(
                f"Cannot write to {self.folder}: {error.strerror}. Put that right, then go on "
                "with --resume."
            ) from error

    def _submit(self, run: tuple[Result, Path] | None) -> None:
        if self.folder:
            snapshot = self.experiment.model_copy(update={"runs": list(self.experiment.runs)})
            self._writing = self._writer.submit(self._save, self.folder, snapshot, run)

    def _save(self, folder: Path, snapshot: Experiment, run: tuple[Result, Path] | None) -> None:
        # The result goes first, so that experiment.json never names one that is not there.
        if run:
            result, place = run
            result.save(place)
        write_record(folder, snapshot)
        write_reports(folder, snapshot)


async def rest(runner: Runner, seconds: float) -> bool:
    """Waits between two runs. Returns False, at once, if the user has asked to stop."""
    if seconds > 0:
        with suppress(TimeoutError):
            await asyncio.wait_for(runner.stopping.wait(), seconds)
    return not runner.stopping.is_set()


def claim(folder: Path, *, force: bool) -> None:
    """With `force`, removes the files of what was there, and nothing that we did not write."""
    if holds_experiment(folder) and not force:
        raise ResultError(
            f"{folder} already holds an experiment. Go on with it with --resume, choose another "
            "folder with --out, or overwrite it with --force."
        )
    files.claim_folder(folder, force=force)
    if not force:
        return
    replaced: list[str | None] = []
    with suppress(ResultError):
        replaced = [run.dir for run in load_experiment(folder).runs]
    for name in (files.EXPERIMENT, SUMMARY, *_RUN_FILES):
        (folder / name).unlink(missing_ok=True)
    for child in list(folder.iterdir()):
        if child.name in replaced and not child.is_symlink():
            clear_run(child)


def take_up(folder: Path, asked: Experiment) -> Experiment:
    """What the folder holds of the experiment, less any run that must be made again."""
    if not folder.is_dir():
        raise ResultError(
            f"There is nothing to resume: {folder} is not a folder. Name the experiment's folder "
            "with --out, or leave out --resume."
        )
    if not holds_experiment(folder):  # it stopped within its first run
        claim(folder, force=False)
        return asked
    saved = load_experiment(folder)
    if difference := next(_differences(_terms(saved), _terms(asked)), None):
        raise ResultError(
            f"Cannot resume {folder}, since its plan was different: {difference}. Give the same "
            "specs and options as before, or start afresh in another folder with --out."
        )
    files.claim_folder(folder, force=True)
    saved.runs = [
        run
        for run in saved.runs
        if run.status != "interrupted" and (folder / (run.dir or "") / files.RESULT).is_file()
    ]
    saved.complete = False
    write_record(folder, saved)
    return saved


def run_name(number: int, values: Mapping[str, Any], repeat: int, spec: str = "") -> str:
    """Such as 007-users-16-r2: short, and legal on every file system and in a link."""
    parts = [f"{key.rpartition('.')[2]}-{show_value(value)}" for key, value in values.items()]
    label = re.sub(r"[^A-Za-z0-9._]+", "-", "-".join([spec, *parts]))[:_LABEL_CHARACTERS]
    return "-".join(filter(None, [f"{number:03}", label.strip("-"), f"r{repeat}"]))


def clear_run(folder: Path) -> None:
    for name in _RUN_FILES:
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def write_record(folder: Path, experiment: Experiment) -> None:
    files.write_atomically(folder / files.EXPERIMENT, _record(experiment))


def _record(experiment: Experiment) -> Iterator[bytes]:
    """Row by row, so that a long experiment is never held twice."""
    document = experiment.model_copy(update={"runs": []}).to_dict()
    del document["runs"]
    yield orjson.dumps(document, option=orjson.OPT_INDENT_2).removesuffix(b"\n}")
    yield b',\n  "runs": ['
    for place, run in enumerate(experiment.runs):
        yield (b",\n    " if place else b"\n    ") + orjson.dumps(run.to_dict())
    yield b"\n  ]\n}\n"


def write_reports(folder: Path, experiment: Experiment) -> None:
    files.write_atomically(folder / SUMMARY, render(experiment, "csv").encode(), sync=False)
    files.write_atomically(folder / files.REPORT, render(experiment, "html").encode(), sync=False)


def _terms(experiment: Experiment) -> dict[str, Any]:
    return {"kind": experiment.kind, "simulated": experiment.simulated, **experiment.plan}


def _differences(saved: Any, asked: Any, where: str = "") -> Iterator[str]:
    if _are_tables(saved, asked):
        for key in saved | asked:
            yield from _differences(saved.get(key), asked.get(key), f"{where}.{key}")
    elif saved == asked:
        return
    elif _are_lists_of_tables(saved, asked):
        yield from _differences(dict(enumerate(saved)), dict(enumerate(asked)), where)
    else:
        was, now = ("not set" if each is None else show_value(each)[:80] for each in (saved, asked))
        yield f"{where[1:]} was {was}, and is now {now}"


def _are_tables(*values: Any) -> bool:
    return all(isinstance(value, dict) for value in values)


def _are_lists_of_tables(*values: Any) -> bool:
    return all(isinstance(value, list) and _are_tables(*value) for value in values)
