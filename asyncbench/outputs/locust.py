"""The output that keeps Locust's four CSV files current during a run."""

from contextlib import suppress
from pathlib import Path

from asyncbench.core.errors import ResultError
from asyncbench.outputs.base import Interval, Output, progress_of
from asyncbench.reports.export import locust
from asyncbench.reports.export.locust import HEADERS, HISTORY, locust_csv, locust_path
from asyncbench.results.files import write_atomically, writing
from asyncbench.results.result import Result


class LocustOutput(Output):
    """Writes the files. Those of an earlier run stay until this one has figures."""

    def __init__(self, prefix: Path, *, full_history: bool = False) -> None:
        self._prefix, self._full_history = prefix, full_history
        self._tables: locust.LocustTables | None = None
        self._history_mode = "wb"
        self._unwritten: list[locust.CsvRow] = [HEADERS[HISTORY]]
        for kind in HEADERS:  # now, so that a bad path is refused before any load
            _check_writable(locust_path(prefix, kind))

    def interval(self, interval: Interval) -> None:
        progress = progress_of(interval)
        metadata = progress.metadata
        if self._tables is None:
            names = None if metadata.has_scenario else metadata.requests
            self._tables = locust.LocustTables(
                metadata.spec, names, progress.started_at, self._full_history
            )
            self._unwritten += self._tables.history(0, 0)
        self._unwritten += self._tables.advance(progress.row, progress.detail)
        with suppress(OSError):  # the next second brings these rows too
            with locust_path(self._prefix, HISTORY).open(self._history_mode) as history:
                history.write(locust_csv(self._unwritten).encode())
            self._history_mode, self._unwritten = "ab", []
        stage_starts = progress.phase_starts_s[sum(phase.warmup for phase in metadata.phases) :]
        elapsed_s = interval.t_s + 1 - stage_starts[0] if stage_starts else 0
        with suppress(ResultError):
            self._tables.write_totals(self._prefix, elapsed_s, progress.error_details)

    def stop(self, result: Result) -> None:
        # A long run's result has wide rows, so the history written each second is the better.
        keep = self._tables is not None and any(row.duration_s > 1 for row in result.intervals)
        locust.write_result(result, self._prefix, full_history=self._full_history, history=not keep)


def _check_writable(path: Path) -> None:
    with writing(path):
        if path.exists():
            path.open("ab").close()
        trial = path.with_name(f".{path.name}.trial")
        write_atomically(trial, b"yes", sync=False)
        trial.unlink()
