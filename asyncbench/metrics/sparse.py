"""A sparse map from integer keys to integers, in two sorted arrays, so merging is vectorised."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asyncbench.metrics.histogram import Int64s


class Sparse(NamedTuple):
    keys: Int64s
    values: Int64s

    def between(self, low: int, high: int) -> "Sparse":
        first, last = self.keys.searchsorted((low, high)).tolist()
        return Sparse(self.keys[first:last], self.values[first:last])

    def where(self, wanted: np.ndarray) -> "Sparse":
        return Sparse(self.keys[wanted], self.values[wanted])


EMPTY = Sparse(np.empty(0, np.int64), np.empty(0, np.int64))


def run_starts(ordered: np.ndarray) -> Int64s:
    """Where each run of equal values begins."""
    is_first = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    return is_first.nonzero()[0]


def combine(parts: Sequence[Sparse], operation: np.ufunc) -> Sparse:
    """One sorted map from parts in any order; `operation` joins the values of equal keys."""
    keys = np.concatenate([EMPTY.keys, *(part.keys for part in parts)])
    if not len(keys):
        return EMPTY
    # The stable sort merges sorted runs, which is what the parts mostly are.
    order = keys.argsort(kind="stable")
    keys = keys[order]
    values = np.concatenate([part.values for part in parts])[order]
    starts = run_starts(keys)
    return Sparse(keys[starts], operation.reduceat(values, starts))


class Accumulator:
    """A running `combine`. Each `add` costs in proportion to what is added, not to the total."""

    def __init__(self, operation: np.ufunc) -> None:
        self._operation = operation
        self._parts: list[Sparse] = []  # no key is in two of them

    def add(self, new: Sparse) -> None:
        """Adds a map that is sorted and has no key twice."""
        for known in self._parts:
            places = np.minimum(known.keys.searchsorted(new.keys), len(known.keys) - 1)
            is_known = known.keys[places] == new.keys
            self._operation.at(known.values, places[is_known], new.values[is_known])
            new = new.where(~is_known)
        if len(new.keys):
            similar = [new]
            size = len(new.keys)
            while self._parts and len(self._parts[-1].keys) <= 2 * size:
                similar.append(self._parts.pop())
                size += len(similar[-1].keys)
            self._parts.append(combine(similar, self._operation))

    def total(self) -> Sparse:
        if len(self._parts) > 1:
            self._parts = [combine(self._parts, self._operation)]
        return self._parts[0] if self._parts else EMPTY
