"""A tally: everything counted over some span by some workers. Merging is order-independent."""

import struct
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from asyncbench.core import limits
from asyncbench.core.metrics import REPORTED_COUNTERS, TIMES
from asyncbench.core.metrics.base import OUTCOME_NUMBERS
from asyncbench.core.metrics.counters import MISSED, MISSED_PER_S, THROUGHPUT
from asyncbench.core.request import Outcome
from asyncbench.core.slo import GOOD_RATE, GOODPUT
from asyncbench.metrics import keys
from asyncbench.metrics.histogram import Histogram, bucket_of, highest_in, two_digits
from asyncbench.metrics.keys import Peak, TallyTable
from asyncbench.metrics.labels import Label, LabelId
from asyncbench.metrics.sparse import EMPTY, Sparse, combine, run_starts

_Key = TypeVar("_Key")

NOTICE_EXAMPLE = " The first: "  # in a notice's message, before text from the server
_MERGED_AT_ONCE = 16
_LENGTHS = struct.Struct("<II")


class ErrorKey(NamedTuple):
    """What the failures in one ErrorGroup have in common."""

    outcome: str
    status: int | None
    code: str | None
    request: int
    warmup: bool
    original_status: int | None = None

    @property
    def group(self) -> tuple[object, ...]:
        """What the first failures are kept by: everything but the request."""
        return self.warmup, self.outcome, self.status, self.code, self.original_status


class ErrorGroup(NamedTuple):
    first_us: int
    message: str
    last_us: int
    requests: int

    def joined(self, other: "ErrorGroup") -> "ErrorGroup":
        return min(self, other)._replace(
            last_us=max(self.last_us, other.last_us), requests=self.requests + other.requests
        )


class KeptFailure(NamedTuple):
    """One of the first failures of an error group, with its secrets masked."""

    at_us: int
    warmup: bool
    outcome: str
    status: int | None
    code: str | None
    original_status: int | None
    message: str
    request: str
    model: str | None
    request_id: str | None
    body: str | None
    traceback: str | None
    trace_row: str | None = None
    captured: str | None = None

    @property
    def group(self) -> tuple[object, ...]:
        key = ErrorKey(self.outcome, self.status, self.code, 0, self.warmup, self.original_status)
        return key.group


@dataclass(frozen=True)
class TallyRow:
    """One row of a table, or several merged. Its keys hold only measure and cell."""

    sums: Sparse = EMPTY
    peaks: Sparse = EMPTY

    @cached_property
    def _counters(self) -> dict[int, int]:
        cells = self.sums.between(keys.COUNTERS << keys.MEASURE_SHIFT, keys.FIELD_MASK + 1)
        return dict(zip((cells.keys & keys.CELL_MASK).tolist(), cells.values.tolist(), strict=True))

    @cached_property
    def _peaks(self) -> dict[int, int]:
        return dict(zip(self.peaks.keys.tolist(), self.peaks.values.tolist(), strict=True))

    @cached_property
    def outcomes(self) -> dict[str, int]:
        counted = self._counters
        return {name.value: counted.get(cell, 0) for name, cell in OUTCOME_NUMBERS.items()}

    @property
    def requests(self) -> int:
        return sum(self.outcomes.values())

    @property
    def errors(self) -> int:
        return self.requests - self.outcomes[Outcome.OK] - self.outcomes[Outcome.CANCELLED]

    @property
    def good(self) -> int:
        return self.outcomes[Outcome.OK] - self.count(MISSED.number)

    @property
    def scenarios(self) -> int:
        return sum(map(self.count, keys.SCENARIO_ENDS))

    def count(self, counter: int) -> int:
        return self._counters.get(counter, 0)

    def with_count(self, counter: int, count: int) -> "TallyRow":
        """This row with another value for one counter."""
        cell = (keys.COUNTERS << keys.MEASURE_SHIFT) + counter
        change = Sparse(np.array([cell]), np.array([count - self.count(counter)]))
        return TallyRow(combine([self.sums, change], np.add), self.peaks)

    def numbers(self, duration_s: float) -> dict[str, float]:
        """Each figure that is a single number, by its name in results and rules."""
        per_second = 1 / duration_s if duration_s > 0 else 0.0
        requests, errors = self.requests, self.errors
        judged = requests - self.outcomes[Outcome.CANCELLED]
        figures = {
            "duration_s": duration_s,
            "requests": requests,
            "ok": self.outcomes[Outcome.OK],
            "errors": errors,
            "error_rate": errors / judged if judged else 0.0,
            "offered": round(requests * per_second, 9),
        }
        for name, counter in REPORTED_COUNTERS.items():
            count = self.count(counter.number)
            figures[name] = round(count * per_second, 9) if counter.unit == "per_second" else count
        good_in_time = self.count(THROUGHPUT.number) - self.count(MISSED_PER_S.number)
        figures[GOOD_RATE] = self.good / requests if requests else 0.0
        figures[GOODPUT] = round(good_in_time * per_second, 9)
        return figures

    def peak(self, peak: Peak) -> int | None:
        return self._peaks.get((keys.COUNTERS << keys.MEASURE_SHIFT) + peak)

    def histogram(self, distribution: str | int) -> Histogram:
        """A distribution, by its name in the table of metrics or by its measure."""
        measure = TIMES[distribution].number if isinstance(distribution, str) else distribution
        base = measure << keys.MEASURE_SHIFT
        cells = self.sums.between(base, base + keys.SUM_CELL + 1)
        if len(cells.keys) < 2:  # a subtraction can leave the sum's cell and no bucket
            return Histogram(*EMPTY)
        total, end = int(cells.values[-1]), -1
        if cells.keys[-2] == base + keys.HIGH_SUM_CELL:
            total, end = total + (int(cells.values[-2]) << keys.HIGH_SUM_SHIFT), -2
        return Histogram(
            cells.keys[:end] - base,
            cells.values[:end],
            total=total,
            lowest=-self._peaks[base + keys.NEGATED_MIN_CELL],
            highest=self._peaks[base + keys.MAX_CELL],
            is_recorded=measure >= keys.RECORDED,
        )

    def without(self, part: "TallyRow") -> "TallyRow":
        """This row less a part of it. The extremes cannot be subtracted, and stay as bounds."""
        left = combine([self.sums, Sparse(part.sums.keys, -part.sums.values)], np.add)
        is_sum = left.keys & keys.CELL_MASK == keys.SUM_CELL
        return TallyRow(left.where((left.values > 0) | is_sum), self.peaks)


def merge_rows(rows: Collection[TallyRow]) -> TallyRow:
    return TallyRow(
        combine([row.sums for row in rows], np.add),
        combine([row.peaks for row in rows], np.maximum),
    )


def _split(table: Sparse) -> dict[int, Sparse]:
    rows = (table.keys >> keys.ROW_SHIFT) & keys.ROW_MASK
    fields = table.keys & keys.FIELD_MASK
    starts = run_starts(rows)
    ends = [*starts[1:].tolist(), len(rows)]
    return {
        row: Sparse(fields[start:end], table.values[start:end])
        for row, start, end in zip(rows[starts].tolist(), starts.tolist(), ends, strict=False)
    }


@dataclass(frozen=True)
class Tally:
    """Tables of sums and peaks, with the groups of errors and notices, and the names of rows."""

    sums: Sparse = EMPTY
    peaks: Sparse = EMPTY
    errors: dict[ErrorKey, ErrorGroup] = field(default_factory=dict)
    variants: dict[int, str] = field(default_factory=dict)
    notices: dict[str, ErrorGroup] = field(default_factory=dict)
    labels: dict[LabelId, Label] = field(default_factory=dict)  # each comes once, when it is new
    failures: tuple[KeptFailure, ...] = ()

    def _between(self, low: int, high: int) -> "Tally":
        return Tally(self.sums.between(low, high), self.peaks.between(low, high))

    def tables(self, first: TallyTable, last: TallyTable | None = None) -> "Tally":
        """The numbers of these tables, without the errors and the names."""
        return self._between(keys.key(first), keys.key(last or first, keys.ROW_MASK + 1))

    def row_range(self, table: TallyTable, first: int, end: int) -> "Tally":
        """The rows of a table from `first` up to, but without, `end`."""
        return self._between(keys.key(table, first), keys.key(table, end))

    def _shifted(self, by: int) -> "Tally":
        sums, peaks = (Sparse(part.keys + by, part.values) for part in (self.sums, self.peaks))
        return Tally(sums, peaks)

    def copy_table(self, source: TallyTable, target: TallyTable, add_to_rows: int = 0) -> "Tally":
        """The numbers of one table as those of another, optionally with their rows renumbered."""
        return self.tables(source)._shifted(keys.key(target, add_to_rows) - keys.key(source))

    def seconds(self, first: int, end: int, *, from_zero: bool = False) -> "Tally":
        """Some seconds of the two tables by the second. `from_zero` renumbers them from 0."""
        parts = []
        for table, low, high in (
            (TallyTable.SECOND, first, end),
            (TallyTable.RESPONSE_TIMES, keys.pair_row(first, 0), keys.pair_row(end, 0)),
        ):
            part = self.row_range(table, low, high)
            parts.append(part.copy_table(table, table, -low) if from_zero else part)
        return merge(*parts)

    def as_one_row(self, table: TallyTable, row: int) -> "Tally":
        """The counters, and the distributions that `table` carries, all in one row of it.

        Keys then repeat, so it must go through `merge` to be read.
        """
        carried = [keys.COUNTERS, *(time.number for time in TIMES.values() if table in time.tables)]

        def moved(part: Sparse) -> Sparse:
            fields = part.keys & keys.FIELD_MASK
            is_carried = np.isin(fields >> keys.MEASURE_SHIFT, carried, kind="table")
            return Sparse(fields + keys.key(table, row), part.values).where(is_carried)

        return Tally(moved(self.sums), moved(self.peaks))

    def with_coarse_latency(self) -> "Tally":
        """With the latencies of second 0 rounded to two digits. It must go through `merge`."""
        cells = self.sums.keys.copy()
        is_bucket = cells < keys.key(TallyTable.SECOND, 0, TIMES["latency"].number, keys.SUM_CELL)
        cells[is_bucket] = bucket_of(two_digits(highest_in(cells[is_bucket])))
        return Tally(Sparse(cells, self.sums.values), self.peaks)

    def first_latencies_us(self) -> dict[int, int]:
        """The latency of each model's first call, by model."""
        calls = self.tables(TallyTable.FIRST_CALL).peaks
        models = (calls.keys >> keys.ROW_SHIFT) & keys.ROW_MASK
        latencies = highest_in(np.negative(calls.values) & keys.CELL_MASK)
        return dict(zip(models.tolist(), latencies.tolist(), strict=True))

    def rows(self, table: TallyTable) -> Iterator[tuple[int, TallyRow]]:
        part = self.tables(table)
        sums, peaks = _split(part.sums), _split(part.peaks)
        for row in sorted(sums.keys() | peaks.keys()):
            yield row, TallyRow(sums.get(row, EMPTY), peaks.get(row, EMPTY))

    def row(self, table: TallyTable, row: int) -> TallyRow:
        part = self.row_range(table, row, row + 1)._shifted(-keys.key(table, row))
        return TallyRow(part.sums, part.peaks)


def merge(*tallies: Tally) -> Tally:
    if len(tallies) > _MERGED_AT_ONCE:
        # Workers share most keys, so merging in groups leaves far less to sort.
        starts = range(0, len(tallies), _MERGED_AT_ONCE)
        return merge(*(merge(*tallies[at : at + _MERGED_AT_ONCE]) for at in starts))
    return Tally(
        combine([tally.sums for tally in tallies], np.add),
        combine([tally.peaks for tally in tallies], np.maximum),
        join_groups(tally.errors for tally in tallies),
        {number: name for tally in tallies for number, name in tally.variants.items()},
        join_groups(tally.notices for tally in tallies),
        {number: label for tally in tallies for number, label in tally.labels.items()},
        _first_failures([failure for tally in tallies for failure in tally.failures]),
    )


def _first_failures(failures: list[KeptFailure]) -> tuple[KeptFailure, ...]:
    counts: Counter[tuple[object, ...]] = Counter()
    kept = []
    for failure in sorted(failures, key=lambda each: each.at_us):
        # Warm-up has groups of its own, and several workers may have met different ones.
        group = failure.group
        has_room = group in counts or len(counts) < 3 * limits.ERROR_GROUPS
        if has_room and counts[group] < limits.FAILURES_KEPT:
            counts[group] += 1
            kept.append(failure)
    return tuple(kept)


def join_groups(parts: Iterable[dict[_Key, ErrorGroup]]) -> dict[_Key, ErrorGroup]:
    groups: dict[_Key, ErrorGroup] = {}
    for part in parts:
        for key, group in part.items():
            groups[key] = groups[key].joined(group) if key in groups else group
    return groups


def pack(tally: Tally) -> bytes:
    sums, peaks = tally.sums, tally.peaks
    numbers = np.concatenate(
        [np.diff(sums.keys, prepend=0), sums.values, np.diff(peaks.keys, prepend=0), peaks.values]
    )
    # Key gaps and counts are small, so grouping bytes by their place leaves long runs of zeros.
    by_place = numbers.astype("<i8").view(np.uint8).reshape(-1, 8).T.tobytes()
    return _LENGTHS.pack(len(sums.keys), len(peaks.keys)) + zlib.compress(by_place, 3)


def unpack(packed: bytes) -> Tally:
    sums, peaks = _LENGTHS.unpack_from(packed)
    by_place = np.frombuffer(zlib.decompress(packed[_LENGTHS.size :]), np.uint8)
    numbers = by_place.reshape(8, 2 * (sums + peaks)).T.copy().view("<i8").ravel().astype(np.int64)
    return Tally(
        Sparse(numbers[:sums].cumsum(), numbers[sums : 2 * sums]),
        Sparse(numbers[2 * sums : 2 * sums + peaks].cumsum(), numbers[2 * sums + peaks :]),
    )
