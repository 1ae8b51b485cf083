"""Turns columns of numbers into a tally."""

from dataclasses import dataclass

import numpy as np

from asyncbench.core.metrics import TIMES
from asyncbench.metrics import keys
from asyncbench.metrics.histogram import Int64s, bucket_of
from asyncbench.metrics.keys import Peak, TallyTable
from asyncbench.metrics.sparse import Sparse, run_starts
from asyncbench.metrics.tally import Tally

Mask = np.ndarray
Subset = Mask | slice


@dataclass(frozen=True)
class Grouping:
    """Which row of a table each sample goes to."""

    row_keys: Int64s  # one for each row that occurs
    slots: Int64s | None  # each sample's index into row_keys; None when there is only one row

    @classmethod
    def by(cls, table: TallyTable, rows: Int64s) -> "Grouping":
        """Groups samples by their rows, of which there must be at least one."""
        low, high = int(rows.min()), int(rows.max())
        if low == high:
            return cls(np.array([keys.key(table, low)]), None)
        if high - low < len(rows):
            present, slots = np.arange(low, high + 1), rows - low
        else:
            present, slots = np.unique(rows, return_inverse=True)
        return cls(keys.key(table) + (present << keys.ROW_SHIFT), slots)

    def only(self, wanted: Subset) -> "Grouping":
        return self if self.slots is None else Grouping(self.row_keys, self.slots[wanted])

    def reduce(self, operation: np.ufunc, values: Int64s, start: int) -> Int64s:
        if self.slots is None:
            return np.array([operation.reduce(values)], np.int64)
        totals = np.full(len(self.row_keys), start, np.int64)
        operation.at(totals, self.slots, values.astype(np.int64, copy=False))
        return totals

    def cells(self, measure: int, cells: Int64s) -> Sparse:
        """How many samples fall in each cell of each row."""
        # 32-bit keys sort twice as fast, and a batch has far fewer than 65,536 rows.
        joint = cells if self.slots is None else (self.slots << keys.MEASURE_SHIFT) + cells
        ordered = np.sort(joint.astype(np.uint32))
        starts = run_starts(ordered)
        found = ordered[starts].astype(np.int64)
        counts = np.empty(len(starts), np.int64)
        counts[:-1], counts[-1] = starts[1:], len(ordered)
        row_keys = self.row_keys[found >> keys.MEASURE_SHIFT] + (measure << keys.MEASURE_SHIFT)
        return Sparse(row_keys + (found & keys.CELL_MASK), counts - starts)


class TallyBuilder:
    """Collects the entries of a tally, leaving the sorting to `merge`."""

    def __init__(self) -> None:
        self._sums: list[Sparse] = []
        self._peaks: list[Sparse] = []

    def outcomes(self, grouping: Grouping, cells: Int64s) -> None:
        self._sums.append(grouping.cells(keys.COUNTERS, cells))

    def counter(self, grouping: Grouping, counter: int, values: Int64s) -> None:
        cell = (keys.COUNTERS << keys.MEASURE_SHIFT) + counter
        totals = Sparse(grouping.row_keys + cell, grouping.reduce(np.add, values, 0))
        self._sums.append(totals.where(totals.values != 0))

    def distribution(
        self, grouping: Grouping, name: str, values: Int64s, buckets: Int64s | None = None
    ) -> None:
        buckets = bucket_of(values) if buckets is None else buckets
        self._histogram(grouping, TIMES[name].number, values, buckets, {keys.SUM_CELL: values})

    def large_values(self, grouping: Grouping, measure: int, values: Int64s) -> None:
        """Adds to a distribution that is not in the table of metrics, and whose sum may be huge."""
        high, low = np.divmod(values, 1 << keys.HIGH_SUM_SHIFT)
        parts = {keys.HIGH_SUM_CELL: high, keys.SUM_CELL: low}
        self._histogram(grouping, measure, values, bucket_of(values), parts)

    def zeros(self, table: TallyTable, row: int, measure: int, count: int) -> None:
        """Adds many values of 0 to a distribution."""
        self.large_values(Grouping.by(table, np.array([row])), measure, np.zeros(1, np.int64))
        self._sums.append(Sparse(np.array([keys.key(table, row, measure)]), np.array([count - 1])))

    def _histogram(
        self,
        grouping: Grouping,
        measure: int,
        values: Int64s,
        buckets: Int64s,
        to_sum: dict[int, Int64s],
    ) -> None:
        self._sums.append(grouping.cells(measure, buckets))
        highest = grouping.reduce(np.maximum, values, -1)
        seen = highest >= 0
        lowest = grouping.reduce(np.minimum, values, 2**62)[seen]
        base = grouping.row_keys[seen] + (measure << keys.MEASURE_SHIFT)
        for cell, amounts in to_sum.items():
            self._sums.append(Sparse(base + cell, grouping.reduce(np.add, amounts, 0)[seen]))
        self._peaks.append(Sparse(base + keys.NEGATED_MIN_CELL, -lowest))
        self._peaks.append(Sparse(base + keys.MAX_CELL, highest[seen]))

    def add(self, table: TallyTable, rows: Int64s | int, cell: int, values: Int64s | int) -> None:
        """Adds to a counter or an outcome."""
        self._sums.append(_counter_cells(table, rows, cell, values))

    def peak(self, table: TallyTable, rows: Int64s | int, peak: Peak, values: Int64s | int) -> None:
        self._peaks.append(_counter_cells(table, rows, peak, values))

    def first_calls(self, models: Int64s, due_us: Int64s, latency_us: Int64s) -> None:
        """Notes calls that may be their models' first. Merging keeps the one due earliest."""
        negated = -((due_us << keys.MEASURE_SHIFT) + bucket_of(latency_us))
        self.peak(TallyTable.FIRST_CALL, models, Peak.NEGATED_FIRST_CALL, negated)

    def take(self) -> Tally:
        """What was added since the last take, unsorted: it must go through `merge` to be read."""
        tally = Tally(_concatenate(self._sums), _concatenate(self._peaks))
        self._sums, self._peaks = [], []
        return tally


def _counter_cells(
    table: TallyTable, rows: Int64s | int, cell: int, values: Int64s | int
) -> Sparse:
    row_keys = np.array(rows, np.int64, ndmin=1) << keys.ROW_SHIFT
    return Sparse(
        row_keys + keys.key(table, 0, keys.COUNTERS, cell), np.array(values, np.int64, ndmin=1)
    )


def _concatenate(parts: list[Sparse]) -> Sparse:
    if not parts:
        return Tally().sums
    return Sparse(*(np.concatenate(column) for column in zip(*parts, strict=True)))
