"""A tally: everything counted over some span by some workers. Merging is order-independent."""

import struct
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from asyncbench.core.request import Outcome
from asyncbench.metrics import keys
from asyncbench.metrics.histogram import Histogram, Ints
from asyncbench.metrics.keys import Counter, Peak, TallyTable
from asyncbench.metrics.sparse import EMPTY, Sparse, combine, run_starts

_MERGED_AT_ONCE = 16


_LENGTHS = struct.Struct("<II")


class ErrorKey(NamedTuple):
    outcome: str
    status: int | None
    code: str | None
    request: int
    warmup: bool


class ErrorGroup(NamedTuple):
    first_us: int
    message: str
    last_us: int
    requests: int

    def joined(self, other: "ErrorGroup") -> "ErrorGroup":
        return min(self, other)._replace(
            last_us=max(self.last_us, other.last_us), requests=self.requests + other.requests
        )


@dataclass(frozen=True)
class Row:
    """One row of a table, or several pooled. Its keys hold only measure and cell."""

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
        return {name.value: counted.get(cell, 0) for name, cell in keys.OUTCOME_CELLS.items()}

    @property
    def requests(self) -> int:
        return sum(self.outcomes.values())

    @property
    def errors(self) -> int:
        return self.requests - self.outcomes[Outcome.OK] - self.outcomes[Outcome.CANCELLED]

    def count(self, counter: Counter) -> int:
        return self._counters.get(counter, 0)

    def peak(self, peak: Peak) -> int | None:
        return self._peaks.get((keys.COUNTERS << keys.MEASURE_SHIFT) + peak)

    def histogram(self, distribution: str) -> Histogram:
        base = keys.MEASURES[distribution] << keys.MEASURE_SHIFT
        cells = self.sums.between(base, base + keys.SUM_CELL + 1)
        if len(cells.keys) < 2:  # a subtraction can leave the sum's cell and no bucket
            return Histogram(*EMPTY)
        return Histogram(
            cells.keys[:-1] - base,
            cells.values[:-1],
            total=int(cells.values[-1]),
            lowest=-self._peaks[base + keys.NEGATED_MIN_CELL],
            highest=self._peaks[base + keys.MAX_CELL],
        )

    def without(self, part: "Row") -> "Row":
        """The extremes stay, as bounds: they cannot be subtracted."""
        left = combine([self.sums, Sparse(part.sums.keys, -part.sums.values)], np.add)
        is_sum = left.keys & keys.CELL_MASK == keys.SUM_CELL
        return Row(left.where((left.values > 0) | is_sum), self.peaks)

    def without_outcome(self, outcome: Outcome) -> "Row":
        """Only the count goes, so it is for requests that were never sent."""
        cell = (keys.COUNTERS << keys.MEASURE_SHIFT) + keys.OUTCOME_CELLS[outcome]
        return Row(self.sums.where(self.sums.keys != cell), self.peaks)


def pool(rows: Collection[Row]) -> Row:
    return Row(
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
    sums: Sparse = EMPTY
    peaks: Sparse = EMPTY
    errors: dict[ErrorKey, ErrorGroup] = field(default_factory=dict)
    variants: dict[int, str] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return len(self.sums.keys) + len(self.peaks.keys)

    def _between(self, low: int, high: int) -> "Tally":
        return Tally(self.sums.between(low, high), self.peaks.between(low, high))

    def tables(self, first: TallyTable, last: TallyTable | None = None) -> "Tally":
        """The numbers of these tables, without the errors and the names."""
        return self._between(keys.key(first), keys.key(last or first, keys.ROW_MASK + 1))

    def span(self, table: TallyTable, first_row: int, rows: int) -> "Tally":
        return self._between(keys.key(table, first_row), keys.key(table, first_row + rows))

    def rekeyed(self, change: Callable[[Ints], Ints]) -> "Tally":
        """The keys may then repeat or be out of order, until `merge` has been over them."""
        sums, peaks = (Sparse(change(part.keys), part.values) for part in (self.sums, self.peaks))
        return Tally(sums, peaks)

    def rows(self, table: TallyTable) -> Iterator[tuple[int, Row]]:
        part = self.tables(table)
        sums, peaks = _split(part.sums), _split(part.peaks)
        for row in sorted(sums.keys() | peaks.keys()):
            yield row, Row(sums.get(row, EMPTY), peaks.get(row, EMPTY))

    def row(self, table: TallyTable, row: int) -> Row:
        part = self.span(table, row, 1).rekeyed(lambda whole: whole & keys.FIELD_MASK)
        return Row(part.sums, part.peaks)


def merge(*tallies: Tally) -> Tally:
    if len(tallies) > _MERGED_AT_ONCE:
        # Workers share most keys, so merging in groups leaves far less to sort.
        starts = range(0, len(tallies), _MERGED_AT_ONCE)
        return merge(*(merge(*tallies[at : at + _MERGED_AT_ONCE]) for at in starts))
    errors: dict[ErrorKey, ErrorGroup] = {}
    variants: dict[int, str] = {}
    for tally in tallies:
        variants |= tally.variants
        for error, group in tally.errors.items():
            errors[error] = errors[error].joined(group) if error in errors else group
    return Tally(
        combine([tally.sums for tally in tallies], np.add),
        combine([tally.peaks for tally in tallies], np.maximum),
        errors,
        variants,
    )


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
