"""Locust's arithmetic, so that each of its columns keeps its meaning."""

import math
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Mapping
from itertools import accumulate

from asyncbench.results.model import IntervalDetail, ResponseTimes

PERCENTILES = (0.5, 0.66, 0.75, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999, 0.9999, 1.0)
_WINDOW_S = 10
_RATE_DELAY_S = 2  # Locust's current rate leaves out the latest request's second and two more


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


class LocustStats:
    """Every row, kept up interval by interval."""

    def __init__(self) -> None:
        self._named: dict[str, StatsEntry] = {}
        self._aggregated = StatsEntry()
        self._first_s = 0
        self._latest: IntervalDetail | None = None

    def add(self, interval: IntervalDetail) -> None:
        for name, times in interval.by_request.items():
            if not times.requests:
                continue
            if self._latest is None:
                self._first_s = interval.t_s
            self._latest = interval
            if name not in self._named:
                self._named[name] = StatsEntry()
            self._named[name].add(interval, times)
            self._aggregated.add(interval, times)

    def entries(self) -> list[tuple[str | None, StatsEntry]]:
        """The rows in order of name, and then the aggregate, which has no name."""
        return [*sorted(self._named.items()), (None, self._aggregated)]

    def current_rates(self, entry: StatsEntry) -> tuple[float, float]:
        return entry.current_rates(self._first_s, self._latest) if self._latest else (0.0, 0.0)
