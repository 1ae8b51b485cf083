"""Makes an experiment's runs and keeps their record, on disk too when it has a folder."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from asyncbench.core.errors import ResultError
from asyncbench.execution.runner import RunCrashed, Runner
from asyncbench.experiments import folder as folders
from asyncbench.results import files
from asyncbench.results.experiment import Experiment, ExperimentRun
from asyncbench.results.result import Result, load_result
from asyncbench.spec.model import Spec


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
            self.experiment = folders.take_up(self.folder, self.experiment)
        elif self.folder:
            folders.claim(self.folder, force=self._force)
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
        while (name := folders.run_name(self._begun, values, repeat, label)) in taken:
            self._begun += 1
        folders.clear_run(self.folder / name)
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
        folders.write_record(folder, snapshot)
        folders.write_reports(folder, snapshot)


async def rest(runner: Runner, seconds: float) -> bool:
    """Waits between two runs. Returns False, at once, if the user has asked to stop."""
    if seconds > 0:
        with suppress(TimeoutError):
            await asyncio.wait_for(runner.stopping.wait(), seconds)
    return not runner.stopping.is_set()
