"""Gathers a run's tallies as they come."""

from dataclasses import replace

from asyncbench.core.plan import Outline
from asyncbench.results.keys import Table
from asyncbench.results.tally import Tally, merge
from asyncbench.results.timeline import Timeline


class Ledger:
    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.timeline = Timeline(outline)
        self._parts: list[Tally] = []

    def add(self, tally: Tally) -> None:
        self.timeline.add(tally)
        kept = tally.tables(Table.PHASE, max(Table))
        part = replace(kept, errors=tally.errors, variants=tally.variants)
        # Merging only parts of like size keeps a second's work small, however large the whole.
        while self._parts and self._parts[-1].size <= 2 * part.size:
            part = merge(self._parts.pop(), part)
        self._parts.append(part)

    def total(self) -> Tally:
        """Everything but the tables by the second, which the timeline holds."""
        if len(self._parts) != 1:
            self._parts = [merge(*self._parts)]
        return self._parts[0]
