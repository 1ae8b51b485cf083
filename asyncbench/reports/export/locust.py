"""Locust's four CSV files, during a run or from its result."""

import os
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from asyncbench.core.errors import Problem, SpecError
from asyncbench.reports.export.csv import csv_text
from asyncbench.reports.export.locust_stats import PERCENTILES, LocustStats
from asyncbench.reports.views.advice import error_name
from asyncbench.reports.writing import write_output
from asyncbench.results.model import ErrorDetail, IntervalDetail, ResultData, TimelineRow

CsvRow = Sequence[object]
_TOTALS = (
    "Request Count",
    "Failure Count",
    *(f"{figure} Response Time" for figure in ("Median", "Average", "Min", "Max")),
    "Average Content Size",
)
_CURRENT = ("Requests/s", "Failures/s", *(f"{share * 100:g}%" for share in PERCENTILES))
_HISTORY_TOTALS = [f"Total {column}" for column in _TOTALS]
HISTORY = "stats_history"
HEADERS = {
    "stats": ("Type", "Name", *_TOTALS, *_CURRENT),
    HISTORY: ("Timestamp", "User Count", "Type", "Name", *_CURRENT, *_HISTORY_TOTALS),
    "failures": ("Method", "Name", "Error", "Occurrences", "First Seen", "Last Seen"),
    "exceptions": ("Count", "Message", "Traceback", "Nodes"),
}
_BODY_KEYS = {"body", "json", "file", "lines", "invoke_args", "random", "tensors"}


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
    tables = LocustTables(result.spec, list(result.by_request), started_at, full_history)
    rows: list[CsvRow] = [HEADERS[HISTORY], *tables.history(0, 0)]
    for row, interval in zip(result.timeline, result.intervals, strict=True):
        rows += tables.advance(row, interval)
    if history:
        write_output(locust_path(prefix, HISTORY), locust_csv(rows))
    tables.write_totals(prefix, result.total.duration_s + result.drain_s, result.error_details)


class LocustTables:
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
            write_output(locust_path(prefix, kind), locust_csv([HEADERS[kind], *rows]))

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


def locust_csv(rows: Iterable[CsvRow]) -> str:
    return csv_text(rows, "\r\n")


def locust_path(prefix: str | os.PathLike[str], kind: str) -> Path:
    return Path(f"{os.fspath(prefix)}_{kind}.csv")
