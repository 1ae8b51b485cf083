"""Gathers a run's tallies as they come."""

from dataclasses import replace

import numpy as np

from asyncbench.core.plan import PlanMetadata
from asyncbench.metrics.keys import TallyTable
from asyncbench.metrics.sparse import Accumulator
from asyncbench.metrics.tally import Tally, merge
from asyncbench.results.timeline import Timeline


class RunTotals:
    def __init__(self, metadata: PlanMetadata) -> None:
        self.metadata = metadata
        self.timeline = Timeline(metadata)
        self.names = Tally()  # the errors and the variants so far, without the numbers
        self._sums, self._peaks = Accumulator(np.add), Accumulator(np.maximum)

    def add(self, tally: Tally) -> None:
        self.timeline.add(tally)
        kept = tally.tables(TallyTable.PHASE, max(TallyTable))
        self._sums.add(kept.sums)
        self._peaks.add(kept.peaks)
        self.names = merge(self.names, Tally(errors=tally.errors, variants=tally.variants))

    def total(self) -> Tally:
        """Everything but the tables by the second, which the timeline holds."""
        return replace(self.names, sums=self._sums.total(), peaks=self._peaks.total())
