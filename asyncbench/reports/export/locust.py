"""Locust's four CSV files, during a run or from its result."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from asyncbench.core.errors import Problem, ResultError, SpecError
from asyncbench.core.plan import PlanMetadata
from asyncbench.reports.export.csv import csv_text
from asyncbench.reports.export.locust_stats import PERCENTILES, LocustStats
from asyncbench.reports.views.advice import error_name
from asyncbench.reports.writing import write_output, writing
from asyncbench.results.files import write_atomically
from asyncbench.results.model import ErrorDetail, IntervalDetail, Progress, ResultData, TimelineRow

CsvRow = Sequence[object]
_TOTALS = (
    "Request Count",
    "Failure Count",
    *(f"{figure} Response Time" for figure in ("Median", "Average", "Min", "Max")),
    "Average Content Size",
)
_CURRENT = ("Requests/s", "Failures/s", *(f"{share * 100:g}%" for share in PERCENTILES))
_HISTORY_TOTALS = [f"Total {column}" for column in _TOTALS]
_HISTORY = "stats_history"
_HEADERS = {
    "stats": ("Type", "Name", *_TOTALS, *_CURRENT),
    _HISTORY: ("Timestamp", "User Count", "Type", "Name", *_CURRENT, *_HISTORY_TOTALS),
    "failures": ("Method", "Name", "Error", "Occurrences", "First Seen", "Last Seen"),
    "exceptions": ("Count", "Message", "Traceback", "Nodes"),
}
_BODY_KEYS = {"body", "json", "file", "lines", "invoke_args", "random", "tensors"}


class GrowingFile:
    """A file that the first append replaces, and that each later one adds to in a single write."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._mode = "wb"
        self._unwritten = b""

    def append(self, content: bytes) -> None:
        """Adds the content. After an OSError, the next append brings this content too."""
        self._unwritten += content
        with self._path.open(self._mode) as file:
            file.write(self._unwritten)
        self._mode = "ab"
        self._unwritten = b""


class LocustFiles:
    """Locust's files, kept current in a run. An earlier run's stay until this one has figures."""

    def __init__(
        self, prefix: str | os.PathLike[str], *, full_history: bool, metadata: PlanMetadata
    ) -> None:
        self._prefix, self._full_history, self._metadata = prefix, full_history, metadata
        self._warmups = sum(phase.warmup for phase in metadata.phases)
        self._history = GrowingFile(_path(prefix, _HISTORY))
        self._tables: _CsvTables | None = None
        self._lock = threading.Lock()
        for kind in _HEADERS:
            _check_writable(_path(prefix, kind))

    def update(self, progress: Progress) -> None:
        """Adds the latest second. The next call retries a failed write; only `finish` raises."""
        with self._lock:
            rows: list[CsvRow] = []
            if self._tables is None:
                spec, names = self._metadata.spec, self._metadata.requests
                self._tables = _CsvTables(spec, names, progress.started_at, self._full_history)
                rows += [_HEADERS[_HISTORY], *self._tables.history(0, 0)]
            rows += self._tables.advance(progress.row, progress.detail)
            with suppress(OSError):
                self._history.append(_csv(rows).encode())
            now_s = progress.detail.t_s + progress.detail.duration_s
            stage_starts = progress.phase_starts_s[self._warmups :]
            elapsed_s = now_s - stage_starts[0] if stage_starts else 0
            with suppress(ResultError):
                self._tables.write_totals(self._prefix, elapsed_s, progress.error_details)

    def finish(self, result: ResultData) -> None:
        with self._lock:
            # A long run's result has wide rows, so the history written each second is the better.
            keep = self._tables is not None and any(row.duration_s > 1 for row in result.intervals)
            write_result(result, self._prefix, full_history=self._full_history, history=not keep)


def render_result(result: ResultData) -> str:
    fix = "give them a prefix: asyncbench report DIR --format locust --output PREFIX"
    raise SpecError(Problem("format", "is 'locust', which is four files and not one text", fix))


def write_result(
    result: ResultData,
    prefix: str | os.PathLike[str],
    *,
    full_history: bool = True,
    history: bool = True,
) -> None:
    started_at = datetime.fromisoformat(result.started_at).timestamp()
    tables = _CsvTables(result.spec, list(result.by_request), started_at, full_history)
    rows: list[CsvRow] = [_HEADERS[_HISTORY], *tables.history(0, 0)]
    for row, interval in zip(result.timeline, result.intervals, strict=True):
        rows += tables.advance(row, interval)
    if history:
        write_output(_path(prefix, _HISTORY), _csv(rows))
    tables.write_totals(prefix, result.total.duration_s + result.drain_s, result.error_details)


class _CsvTables:
    """The rows of the four files, kept up interval by interval."""

    def __init__(
        self, spec: dict[str, Any], names: Sequence[str], started_at: float, full_history: bool
    ) -> None:
        self._types = _request_types(spec, names)
        self._started_at, self._full_history = started_at, full_history
        self._totals = LocustStats()

    def advance(self, row: TimelineRow, interval: IntervalDetail) -> list[CsvRow]:
        self._totals.add(interval)
        return list(self.history(interval.t_s + interval.duration_s, row.users or 0))

    def history(self, now_s: int, users: int) -> Iterator[CsvRow]:
        entries = self._totals.entries()
        for name, entry in entries if self._full_history else entries[-1:]:
            yield [
                int(self._started_at) + now_s,
                users,
                *self._label(name),
                *(f"{rate:.6f}" for rate in self._totals.current_rates(entry)),
                *entry.percentile_cells(now_s if self._full_history else None),
                *entry.totals(),
            ]

    def write_totals(
        self, prefix: str | os.PathLike[str], elapsed_s: float, errors: Sequence[ErrorDetail]
    ) -> None:
        raised = (error for error in errors if error.outcome == "exception")
        tables: dict[str, Iterable[CsvRow]] = {
            "stats": self._stats(elapsed_s),
            "failures": self._failures(errors),
            "exceptions": ((error.count, _error_text(error), "", "local") for error in raised),
        }
        for kind, rows in tables.items():
            write_output(_path(prefix, kind), _csv([_HEADERS[kind], *rows]))

    def _stats(self, elapsed_s: float) -> Iterator[CsvRow]:
        for name, entry in self._totals.entries():
            counts = (entry.requests, entry.failures)
            rates = (count / elapsed_s if elapsed_s > 0 else 0.0 for count in counts)
            yield [*self._label(name), *entry.totals(), *rates, *entry.percentile_cells()]

    def _failures(self, errors: Sequence[ErrorDetail]) -> Iterator[CsvRow]:
        for error in errors:
            for name, seen in error.by_request.items():
                times = (self._utc(seen.first_s), self._utc(seen.last_s))
                yield [*self._label(name), _error_text(error), seen.count, *times]

    def _label(self, name: str | None) -> tuple[str, str]:
        return ("", "Aggregated") if name is None else (self._types[name], name)

    def _utc(self, offset_s: float) -> str:
        return f"{datetime.fromtimestamp(self._started_at + offset_s, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _request_types(spec: dict[str, Any], names: Sequence[str]) -> dict[str, str]:
    if not (spec.get("target") or {}).get("url"):
        return dict.fromkeys(names, "InvokeEndpoint")
    requests = spec.get("request") or [{}]
    return {
        name: request.get("method") or ("GET" if _BODY_KEYS.isdisjoint(request) else "POST")
        for name, request in zip(names, requests, strict=True)
    }


def _error_text(error: ErrorDetail) -> str:
    return f"{error_name(error)}: {error.message}" if error.message else error_name(error)


def _csv(rows: Iterable[CsvRow]) -> str:
    return csv_text(rows, "\r\n")


def _path(prefix: str | os.PathLike[str], kind: str) -> Path:
    return Path(f"{os.fspath(prefix)}_{kind}.csv")


def _check_writable(path: Path) -> None:
    with writing(path):
        if path.exists():
            path.open("ab").close()
        trial = path.with_name(f".{path.name}.trial")
        write_atomically(trial, b"yes", sync=False)
        trial.unlink()
