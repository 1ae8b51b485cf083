"""One run from the command line: run it, save it, show it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from asyncbench.cli.console import Session
from asyncbench.cli.folders import output_folder
from asyncbench.cli.options import LoadOptions
from asyncbench.cli.process import Exit, exit_for
from asyncbench.core.errors import ResultError
from asyncbench.core.plan import Plan
from asyncbench.execution.runner import RunCrashed
from asyncbench.reports.formats import for_terminal, render
from asyncbench.results.files import REPORT, RESULT
from asyncbench.results.model import Progress
from asyncbench.results.result import Result
from asyncbench.spec.model import Spec

if TYPE_CHECKING:
    from asyncbench.reports.export.locust import LocustFiles


def run_once(
    spec: Spec, options: LoadOptions, *, csv: Path | None = None, full_history: bool = False
) -> Exit:
    session = Session(options)
    locust = _LocustWriter(session, csv, full_history) if csv else None

    async def work() -> Exit:
        try:
            result = await session.runner.run_alone(
                spec, folder=folder, watchers=[locust] if locust else []
            )
        except RunCrashed as crash:
            _save(crash.result, folder, session)
            raise
        is_saved = await asyncio.to_thread(_save, result, folder, session)
        if locust:
            locust.finish(result)
        session.show(for_terminal(result), result.to_dict)
        if is_saved:
            session.say(f"Report: {folder / REPORT}")
        await session.finish_page(lambda: render(result, "html"))
        return exit_for(result.verdict.status)

    with output_folder(options, spec.name) as folder:
        return session.run(work)


def _save(result: Result, folder: Path, session: Session) -> bool:
    try:
        if any(worker.node for worker in result.workers):
            from asyncbench.reports.export.cluster_json import write_test_output

            write_test_output(result)
    except ResultError as error:
        session.warn(str(error))
    try:
        result.save(folder)
    except OSError as error:
        lost, advice = "The result", "Keep this summary"
        if (folder / RESULT).exists():
            lost, advice = REPORT, "`asyncbench report --format html` makes it from the result"
        session.warn(f"{lost} could not be saved to {folder}: {error.strerror}. {advice}.")
        return False
    return True


class _LocustWriter:
    """Keeps Locust's files current, on a thread, and in order."""

    def __init__(self, session: Session, prefix: Path, full_history: bool) -> None:
        self._session, self._prefix, self._full_history = session, prefix, full_history
        self._thread = ThreadPoolExecutor(1, "asyncbench-csv")
        self._files: LocustFiles | None = None
        self._has_warned = False
        session.plan_hooks.append(self._open)

    def __call__(self, progress: Progress) -> None:
        self._thread.submit(self._write, lambda files: files.update(progress))

    def finish(self, result: Result) -> None:
        self._thread.shutdown()
        self._write(lambda files: files.finish(result))

    def _open(self, plan: Plan) -> None:
        from asyncbench.reports.export.locust import LocustFiles

        self._files = LocustFiles(
            self._prefix, full_history=self._full_history, metadata=plan.metadata
        )

    def _write(self, write: Callable[["LocustFiles"], None]) -> None:
        try:
            if self._files:
                write(self._files)
        except (OSError, ResultError) as error:
            if not self._has_warned:
                self._has_warned = True
                self._session.warn(f"The --csv files are incomplete: {error}")
