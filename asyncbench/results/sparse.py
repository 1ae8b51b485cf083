"""A sparse map from integer keys to integers, in two sorted arrays, so merging is vectorised."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asyncbench.results.histogram import Ints


class Sparse(NamedTuple):
    keys: Ints
    values: Ints

    def between(self, low: int, high: int) -> "Sparse":
        first, last = self.keys.searchsorted((low, high)).tolist()
        return Sparse(self.keys[first:last], self.values[first:last])

    def where(self, wanted: np.ndarray) -> "Sparse":
        return Sparse(self.keys[wanted], self.values[wanted])


EMPTY = Sparse(np.empty(0, np.int64), np.empty(0, np.int64))


def run_starts(ordered: np.ndarray) -> Ints:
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
