"""Turns each worker's own numbers for labels into the run's, so that their tallies can merge."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from asyncbench.core.plan import PlanMetadata
from asyncbench.metrics import keys
from asyncbench.metrics.histogram import Int64s
from asyncbench.metrics.keys import TallyTable
from asyncbench.metrics.labels import Label, LabelId, LabelKind, LabelNumbers
from asyncbench.metrics.sparse import Sparse
from asyncbench.metrics.tally import Tally, join_groups, merge

# A table, and where in its rows the number is: a shift and a mask.
_Field = tuple[TallyTable, int, int]
_WHOLE_ROW = (0, keys.ROW_MASK)
_FIRST_OF_PAIR = (keys.PAIR_SHIFT, keys.ROW_MASK >> keys.PAIR_SHIFT)
_SECOND_OF_PAIR = (0, (1 << keys.PAIR_SHIFT) - 1)
_FIELDS: dict[LabelKind, list[_Field]] = {
    LabelKind.REQUEST: [
        (TallyTable.REQUEST, *_WHOLE_ROW),
        (TallyTable.RESPONSE_TIMES, *_SECOND_OF_PAIR),
        (TallyTable.PHASE_REQUEST, *_FIRST_OF_PAIR),
    ],
    LabelKind.MODEL: [(TallyTable.MODEL, *_WHOLE_ROW), (TallyTable.FIRST_CALL, *_WHOLE_ROW)],
    LabelKind.TAG: [(TallyTable.TAG, *_WHOLE_ROW)],
    LabelKind.METRIC: [(TallyTable.METRIC, *_WHOLE_ROW)],
    LabelKind.FINISH_REASON: [(TallyTable.FINISH_REASON, *_SECOND_OF_PAIR)],
}
_SCOPE_FIELDS = [(TallyTable.SCOPE, *_WHOLE_ROW), (TallyTable.SCOPE_BOUNDS, *_FIRST_OF_PAIR)]


class Renumbering:
    """Takes every worker's tallies, each worker's in order."""

    def __init__(self, metadata: PlanMetadata) -> None:
        self.labels_of: dict[int, dict[LabelId, Label]] = defaultdict(dict)  # by worker
        self._run = LabelNumbers(metadata)
        self._scope_kind = metadata.slo.scope_kind
        self._changes: dict[int, dict[LabelKind, dict[int, int]]] = defaultdict(dict)

    def apply(self, worker: int, tally: Tally) -> Tally:
        self.labels_of[worker] |= tally.labels
        changes = self._changes[worker]
        for (kind, own), label in sorted(tally.labels.items()):
            if (number := self._run.number(*label)) != own:
                changes.setdefault(kind, {})[own] = number
        tally = replace(tally, labels=self._run.take_new())
        if not changes:
            return tally
        requests = changes.get(LabelKind.REQUEST, {})
        errors = join_groups(
            {key._replace(request=requests.get(key.request, key.request)): group}
            for key, group in tally.errors.items()
        )
        sums, peaks = (self._moved(part, changes) for part in (tally.sums, tally.peaks))
        return merge(replace(tally, sums=sums, peaks=peaks, errors=errors))

    def new_models(self, worker: int) -> dict[int, int]:
        """The run's number for each model that the worker has numbered otherwise."""
        return self._changes[worker].get(LabelKind.MODEL, {})

    def _moved(self, part: Sparse, changes: dict[LabelKind, dict[int, int]]) -> Sparse:
        moved = part.keys.copy()
        for kind, numbers in changes.items():
            old, new = np.array(sorted(numbers.items())).T
            fields = _FIELDS[kind] + (_SCOPE_FIELDS if kind == self._scope_kind else [])
            for table, shift, mask in fields:
                ends = (keys.key(table), keys.key(table, keys.ROW_MASK + 1))
                within = moved[slice(*part.keys.searchsorted(ends))]
                found = (within >> (keys.ROW_SHIFT + shift)) & mask
                within += _differences(found, old, new) << (keys.ROW_SHIFT + shift)
        return Sparse(moved, part.values)


def _differences(found: Int64s, old: Int64s, new: Int64s) -> Int64s:
    at = old.searchsorted(found).clip(max=len(old) - 1)
    return np.where(old[at] == found, new[at] - found, 0)
