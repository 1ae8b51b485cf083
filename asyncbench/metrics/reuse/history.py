"""Puts the calls of all workers in one order, counts their reuse distances, and keeps a sample."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asyncbench.core import limits
from asyncbench.core.plan import PlanMetadata
from asyncbench.core.units import NEVER
from asyncbench.metrics.histogram import Int64s
from asyncbench.metrics.reuse.calls import CallRecords, in_order_sent, joined
from asyncbench.metrics.reuse.distances import FIRST_CALL, ReuseDistances
from asyncbench.metrics.sparse import Accumulator, Sparse

_BLOCK_CALLS = 8192
_MOST_BLOCKS = limits.SAMPLED_MODEL_CALLS // _BLOCK_CALLS


class CallSample(NamedTuple):
    """Calls in the order sent: all of a short run's, or evenly spaced blocks of a long one's."""

    records: CallRecords
    distances: Int64s
    breaks: list[int]  # the places before which calls are missing


class DistanceCounts(NamedTuple):
    """How many calls had each reuse distance, from 0, and how many were a model's first."""

    by_distance: Int64s
    first_calls: int

    @property
    def calls(self) -> int:
        return int(self.by_distance.sum()) + self.first_calls

    def misses(self, held: int) -> int:
        """The calls that a least-recently-used cache of this size would miss, starting empty."""
        return int(self.by_distance[held:].sum()) + self.first_calls


class CallHistory:
    """A run's calls to models, in memory that does not grow with its length."""

    def __init__(self, metadata: PlanMetadata) -> None:
        self._models = len(metadata.models) + limits.SCENARIO_MODELS + 2
        self._distances = ReuseDistances(self._models)
        self._counts = Accumulator(np.add)  # by phase and distance
        self._waiting: list[CallRecords] = []  # each part is in the order sent
        self._blocks: dict[int, list[tuple[CallRecords, NDArray[np.int32]]]] = {}
        self._calls = 0
        self._every = 1  # one block in this many is kept

    def add(self, parts: list[CallRecords], complete_until_ns: int) -> None:
        """Takes calls that have ended. They wait until all that were sent before them have too."""
        self._waiting.append(in_order_sent(joined(parts)))
        self._waiting = [part for part in self._waiting if len(part)]
        self._release(complete_until_ns)
        while sum(map(len, self._waiting)) > limits.WAITING_MODEL_CALLS:
            self._release(int(self._waiting[0]["sent_ns"][-1]) + 1)

    @property
    def is_empty(self) -> bool:
        return not self._calls

    def finish(self) -> None:
        self._release(NEVER)

    def counts(self, phases: Collection[int]) -> DistanceCounts:
        keys, values = self._counts.total()
        phase, slot = np.divmod(keys, self._models)
        wanted = np.isin(phase, list(phases))
        counts = np.bincount(slot[wanted], values[wanted], minlength=1).astype(np.int64)
        return DistanceCounts(counts[1:], int(counts[0]))

    def sample(self) -> CallSample:
        parts = [part for block in self._blocks.values() for part in block]
        records = joined([records for records, _ in parts])
        distances = np.concatenate([np.empty(0, np.int64), *(each for _, each in parts)])
        breaks = range(_BLOCK_CALLS, len(records), _BLOCK_CALLS) if self._every > 1 else ()
        return CallSample(records, distances, list(breaks))

    def _release(self, until_ns: int) -> None:
        cuts = [(part, part["sent_ns"].searchsorted(until_ns)) for part in self._waiting]
        self._waiting = [part[cut:] for part, cut in cuts if cut < len(part)]
        if ready := [part[:cut] for part, cut in cuts if cut]:
            self._count(in_order_sent(joined(ready)))

    def _count(self, records: CallRecords) -> None:
        distances = self._distances.of_next(records["model"].astype(np.int64))
        keys = records["phase"].astype(np.int64) * self._models + (distances - FIRST_CALL)
        self._counts.add(Sparse(*np.unique(keys, return_counts=True)))
        first, self._calls = self._calls, self._calls + len(records)
        for block in range(first // _BLOCK_CALLS, (self._calls - 1) // _BLOCK_CALLS + 1):
            if block % self._every == 0:
                start = block * _BLOCK_CALLS - first
                part = slice(max(0, start), start + _BLOCK_CALLS)
                kept = records[part].copy(), distances[part].astype(np.int32)
                self._blocks.setdefault(block, []).append(kept)
            if len(self._blocks) > _MOST_BLOCKS:
                self._every *= 2
                self._blocks = {
                    at: each for at, each in self._blocks.items() if not at % self._every
                }
