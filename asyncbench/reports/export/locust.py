"""Locust's four CSV files, with Locust's own arithmetic, so each column keeps its meaning."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path
from typing import Any

from asyncbench.core.errors import Problem, SpecError
from asyncbench.reports.export.csv import MultilineText, csv_text
from asyncbench.reports.views.advice import error_name
from asyncbench.results.files import write_output
from asyncbench.results.model import (
    ErrorDetail,
    IntervalDetail,
    ResponseTimes,
    ResultData,
    TimelineRow,
)

CsvRow = Sequence[object]

PERCENTILES = (0.5, 0.66, 0.75, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999, 0.9999, 1.0)
_WINDOW_S = 10
_RATE_DELAY_S = 2  # Locust's current rate leaves out the latest request's second and two more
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
_BODY_KEYS = {"body", "json", "file", "lines", "invoke_args", "random", "tensors", "chat"}


def render_result(result: ResultData) -> str:
    fix = "give them a prefix: asyncbench report DIR --format locust --output PREFIX"
    raise SpecError(Problem("format", "is 'locust', which is four files and not one text", fix))


def write_result(
    result: ResultData, prefix: Path, *, full_history: bool = True, history: bool = True
) -> None:
    """Writes the four files, or without `history`, all but that one."""
    started_at = datetime.fromisoformat(result.started_at).timestamp()
    names = None if result.scenarios else list(result.by_request)
    tables = LocustTables(result.spec, names, started_at, full_history)
    rows: list[CsvRow] = [HEADERS[HISTORY], *tables.history(0, 0)]
    for row, interval in zip(result.timeline, result.intervals, strict=True):
        rows += tables.advance(row, interval)
    if history:
        write_output(locust_path(prefix, HISTORY), locust_csv(rows))
    tables.write_totals(prefix, result.total.duration_s + result.drain_s, result.error_details)


def locust_path(prefix: Path, kind: str) -> Path:
    return Path(f"{prefix}_{kind}.csv")


def locust_csv(rows: Iterable[CsvRow]) -> str:
    return csv_text(rows, "\r\n")


class StatsEntry:
    """One row of Locust's tables: a request name, or all of them."""

    def __init__(self) -> None:
        self.requests = self.failures = 0
        self._bytes = 0
        self._total_ms, self._min_ms, self._max_ms = 0.0, math.inf, 0.0
        self._rounded = Counter[int]()
        self._recent: deque[tuple[IntervalDetail, ResponseTimes]] = deque()

    def add(self, interval: IntervalDetail, times: ResponseTimes) -> None:
        self.requests += times.requests
        self.failures += times.failures
        self._bytes += times.bytes_received
        self._total_ms += times.total_ms
        if times.min_ms is not None and times.max_ms is not None:
            self._min_ms = min(self._min_ms, times.min_ms)
            self._max_ms = max(self._max_ms, times.max_ms)
        self._rounded.update(dict(times.rounded_ms))
        self._recent.append((interval, times))
        while self._recent[0][0].t_s < interval.t_s - _WINDOW_S - _RATE_DELAY_S:
            self._recent.popleft()

    def totals(self) -> list[float]:
        """The counts; the median, average, least and most time; and the average size."""
        timed = self._rounded.total()
        times: list[float] = [0, 0.0, 0, 0]
        if timed:
            median = self._percentiles(self._rounded)[0]
            times = [median, self._total_ms / timed, self._min_ms, self._max_ms]
        mean_bytes = self._bytes / self.requests if self.requests else 0
        return [self.requests, self.failures, *times, mean_bytes]

    def percentile_cells(self, window_ends_s: int | None = None) -> list[int | str]:
        """Percentiles of the run so far, or of the ten seconds before `window_ends_s`."""
        if not self.requests:
            return ["N/A"] * len(PERCENTILES)
        rounded = self._rounded
        if window_ends_s is not None:
            rounded = Counter()
            for interval, times in self._recent:
                if interval.t_s + interval.duration_s > window_ends_s - _WINDOW_S:
                    rounded.update(dict(times.rounded_ms))
        return [int(ms) for ms in self._percentiles(rounded)]

    def _percentiles(self, rounded: Mapping[int, int]) -> list[float]:
        if not rounded:
            return [0] * len(PERCENTILES)
        values = sorted(rounded)
        passed = list(accumulate(rounded[value] for value in values))
        places = (min(int(passed[-1] * share), passed[-1] - 1) for share in PERCENTILES)
        found = (values[bisect_right(passed, place)] for place in places)
        return [min(max(value, self._min_ms), self._max_ms) for value in found]

    def current_rates(self, first_s: int, latest: IntervalDetail) -> tuple[float, float]:
        """Requests and failures a second. `latest` is the last interval in which any ended."""
        start, end = latest.t_s, latest.t_s + latest.duration_s
        if latest.duration_s == 1:
            end = latest.t_s - _RATE_DELAY_S
            start = max(end - _WINDOW_S, first_s)
        if end <= start:
            return 0.0, 0.0
        within = [times for interval, times in self._recent if start <= interval.t_s < end]
        return (
            sum(times.requests for times in within) / (end - start),
            sum(times.failures for times in within) / (end - start),
        )


class LocustTables:
    """The rows of the four files, kept up interval by interval.

    `names` are those of the spec's requests, or None if a scenario names its own as it goes.
    """

    def __init__(
        self,
        spec: dict[str, Any],
        names: Sequence[str] | None,
        started_at: float,
        full_history: bool,
    ) -> None:
        self._types = _request_types(spec, names)
        self._started_at, self._full_history = started_at, full_history
        self._named = defaultdict[str, StatsEntry](StatsEntry)
        self._aggregated = StatsEntry()
        self._first_s = 0
        self._latest: IntervalDetail | None = None  # the last in which any request ended

    def advance(self, row: TimelineRow, interval: IntervalDetail) -> list[CsvRow]:
        """Adds an interval, and returns its rows of the history."""
        for name, times in interval.by_request.items():
            if times.requests:
                if self._latest is None:
                    self._first_s = interval.t_s
                self._latest = interval
                self._named[name].add(interval, times)
                self._aggregated.add(interval, times)
        return list(self.history(interval.t_s + interval.duration_s, row.users or 0))

    def history(self, now_s: int, users: int) -> Iterator[CsvRow]:
        entries = self._entries()
        for name, entry in entries if self._full_history else entries[-1:]:
            rates = entry.current_rates(self._first_s, self._latest) if self._latest else (0, 0)
            yield [
                int(self._started_at) + now_s,
                users,
                *self._label(name),
                *(f"{rate:.6f}" for rate in rates),
                *entry.percentile_cells(now_s if self._full_history else None),
                *entry.totals(),
            ]

    def write_totals(self, prefix: Path, elapsed_s: float, errors: Sequence[ErrorDetail]) -> None:
        raised = (error for error in errors if error.outcome == "exception")
        tables: dict[str, Iterable[CsvRow]] = {
            "stats": self._stats(elapsed_s),
            "failures": self._failures(errors),
            "exceptions": (
                (error.count, _error_text(error), MultilineText(error.traceback or ""), "local")
                for error in raised
            ),
        }
        for kind, rows in tables.items():
            write_output(locust_path(prefix, kind), locust_csv([HEADERS[kind], *rows]))

    def _stats(self, elapsed_s: float) -> Iterator[CsvRow]:
        for name, entry in self._entries():
            counts = (entry.requests, entry.failures)
            rates = (count / elapsed_s if elapsed_s > 0 else 0.0 for count in counts)
            yield [*self._label(name), *entry.totals(), *rates, *entry.percentile_cells()]

    def _failures(self, errors: Sequence[ErrorDetail]) -> Iterator[CsvRow]:
        for error in errors:
            for name, seen in error.by_request.items():
                times = (self._utc(seen.first_s), self._utc(seen.last_s))
                yield [*self._label(name), _error_text(error), seen.count, *times]

    def _entries(self) -> list[tuple[str | None, StatsEntry]]:
        """The rows in order of name, and then the aggregate, which has no name."""
        return [*sorted(self._named.items()), (None, self._aggregated)]

    def _label(self, name: str | None) -> tuple[str, str]:
        return ("", "Aggregated") if name is None else (self._types[name], name)

    def _utc(self, offset_s: float) -> str:
        return f"{datetime.fromtimestamp(self._started_at + offset_s, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _request_types(spec: dict[str, Any], names: Sequence[str] | None) -> dict[str, str]:
    if not (spec.get("target") or {}).get("url"):
        return defaultdict(lambda: "InvokeEndpoint")
    if names is None:  # each call may choose its own method, and that is not recorded
        return defaultdict(lambda: "HTTP")
    requests = spec.get("request") or [{}]
    return {
        name: request.get("method") or ("GET" if _BODY_KEYS.isdisjoint(request) else "POST")
        for name, request in zip(names, requests, strict=True)
    }


def _error_text(error: ErrorDetail) -> str:
    return f"{error_name(error)}: {error.message}" if error.message else error_name(error)
