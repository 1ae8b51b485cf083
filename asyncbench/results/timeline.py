"""A run's totals so far, with its timeline in bounded memory: rows widen as the run grows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from asyncbench.core.metrics.counters import BYTES_RECEIVED
from asyncbench.core.plan import PlanMetadata
from asyncbench.metrics.builder import TallyBuilder
from asyncbench.metrics.histogram import highest_in, locust_rounded_ms
from asyncbench.metrics.keys import Peak, TallyTable, WorkerCounter
from asyncbench.metrics.labels import Names
from asyncbench.metrics.sparse import EMPTY, Accumulator
from asyncbench.metrics.tally import Tally, TallyRow, merge, pack, unpack
from asyncbench.results.model import IntervalDetail, ResponseTimes, TimelineRow

_FINE_ROWS = 3_700  # an hour, with room for its drain
_COARSE_ROWS = 720
_NEXT_STEP = {1: 10, 10: 60, 60: 300}


class Timeline:
    """The tables by the second. Each row is kept packed, as second 0, so that rows can merge."""

    def __init__(self, metadata: PlanMetadata) -> None:
        self._names = Names(metadata, {})
        self._has_users = any(phase.kind == "users" for phase in metadata.phases)
        self.seconds = 0
        self._step = 1
        self._rows: dict[int, bytes] = {}

    def add(self, tally: Tally) -> None:
        if tally.labels:
            self._names = replace(self._names, labels={**self._names.labels, **tally.labels})
        for second, row in tally.rows(TallyTable.SECOND):
            self.seconds = max(self.seconds, second + 1)
            while second >= self._step * (_FINE_ROWS if self._step == 1 else _COARSE_ROWS):
                self._widen()
            own = tally.seconds(second, second + 1, from_zero=True)
            self._store(second, own, _gauges_as_peaks(row))

    def _store(self, second: int, *parts: Tally) -> None:
        start = second - second % self._step
        if self._step > 1:
            parts = tuple(part.with_coarse_latency() for part in parts)
        if start in self._rows:
            parts = (*parts, unpack(self._rows[start]))
        self._rows[start] = pack(merge(*parts))

    def _widen(self) -> None:
        self._step = _NEXT_STEP.get(self._step, 2 * self._step)
        narrow, self._rows = self._rows, {}
        for start, packed in narrow.items():
            self._store(start, unpack(packed))

    def rows(self) -> Iterator[tuple[TimelineRow, IntervalDetail]]:
        for start in range(0, self.seconds, self._step):
            tally = unpack(self._rows[start]) if start in self._rows else Tally()
            yield self._describe(start, self._step, tally)

    def second(self, tally: Tally, second: int) -> tuple[TimelineRow, IntervalDetail]:
        """The row for one second of a tally, for live output."""
        gauges = _gauges_as_peaks(tally.row(TallyTable.SECOND, second))
        return self._describe(
            second, 1, merge(tally.seconds(second, second + 1, from_zero=True), gauges)
        )

    def _describe(self, start: int, width: int, tally: Tally) -> tuple[TimelineRow, IntervalDetail]:
        row = tally.row(TallyTable.SECOND, 0)
        latency = row.histogram("latency")
        p50, p90, p99 = (
            [us / 1000 for us in latency.percentiles(50, 90, 99)] if latency.count else [None] * 3
        )
        return TimelineRow(
            t_s=start,
            users=(row.peak(Peak.USERS) or 0) if self._has_users else None,
            in_flight=row.peak(Peak.IN_FLIGHT) or 0,
            offered=row.count(WorkerCounter.OFFERED) / width,
            throughput=row.outcomes["ok"] / width,
            errors=row.errors,
            p50_ms=p50,
            p90_ms=p90,
            p99_ms=p99,
        ), IntervalDetail(
            t_s=start,
            duration_s=width,
            outcomes={outcome: count for outcome, count in row.outcomes.items() if count},
            hdr=latency.encode() if latency.count else None,
            by_request={
                self._names.request(request): _response_times(times)
                for request, times in tally.rows(TallyTable.RESPONSE_TIMES)
            },
        )


def _gauges_as_peaks(row: TallyRow) -> Tally:
    """The users and requests in flight as peaks: they add up over workers, but not over seconds."""
    builder = TallyBuilder()
    builder.peak(TallyTable.SECOND, 0, Peak.USERS, row.count(WorkerCounter.USERS))
    builder.peak(TallyTable.SECOND, 0, Peak.IN_FLIGHT, row.count(WorkerCounter.IN_FLIGHT))
    return builder.take()


def _response_times(row: TallyRow) -> ResponseTimes:
    times = row.histogram("service_time")
    # Its buckets hold rounded milliseconds, and a second rounding undoes the buckets' own.
    rounded = locust_rounded_ms(highest_in(times.buckets) * 1000)
    return ResponseTimes(
        requests=row.outcomes["ok"] + row.errors,
        failures=row.errors,
        bytes_received=row.count(BYTES_RECEIVED.number),
        total_ms=times.total / 1000,
        min_ms=times.lowest / 1000 if times.count else None,
        max_ms=times.highest / 1000 if times.count else None,
        rounded_ms=list(zip(rounded.tolist(), times.counts.tolist(), strict=True)),
    )


class RunTotals:
    """The sum of the tallies of a run so far."""

    def __init__(self, metadata: PlanMetadata) -> None:
        self.metadata = metadata
        self.timeline = Timeline(metadata)
        self.names = Tally()  # the errors, notices and names so far, without the numbers
        self._sums, self._peaks = Accumulator(np.add), Accumulator(np.maximum)

    def add(self, tally: Tally) -> None:
        self.timeline.add(tally)
        kept = tally.tables(TallyTable.PHASE, max(TallyTable))
        self._sums.add(kept.sums)
        self._peaks.add(kept.peaks)
        self.names = merge(self.names, replace(tally, sums=EMPTY, peaks=EMPTY))

    def total(self) -> Tally:
        """Everything but the tables by the second, which the timeline holds."""
        return replace(self.names, sums=self._sums.total(), peaks=self._peaks.total())
