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


def _union(larger: Sparse, smaller: Sparse) -> Sparse:
    """One map from two that share no key. It needs half the memory that `combine` does."""
    places = larger.keys.searchsorted(smaller.keys)
    return Sparse(
        np.insert(larger.keys, places, smaller.keys),
        np.insert(larger.values, places, smaller.values),
    )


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
            new = Sparse(new.keys.copy(), new.values.copy())  # its values will change in place
            while self._parts and len(self._parts[-1].keys) <= 2 * len(new.keys):
                new = _union(self._parts.pop(), new)
            self._parts.append(new)

    def total(self) -> Sparse:
        while len(self._parts) > 1:
            self._parts.append(_union(self._parts.pop(-2), self._parts.pop()))
        return self._parts[0] if self._parts else EMPTY
