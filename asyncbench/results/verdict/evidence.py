"""What is known about some of a run's requests, and about the generator while it made them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from asyncbench.core.plan import Phase
from asyncbench.metrics.histogram import NO_TIMES, Histogram
from asyncbench.metrics.keys import Peak, TallyTable, Version, WorkerCounter, pair_row
from asyncbench.metrics.tally import Tally, TallyRow, merge_rows

BUSY_LIMIT = 0.9
_EMPTY = TallyRow()


@dataclass(frozen=True)
class Conditions:
    """How long some stages lasted, and how well the generator kept up in them."""

    duration_s: float = 0.0
    lost_s: float = 0.0  # of the duration, at most, to the generator
    shortened_s: float = 0.0  # of that, in timed closed loops, which never make it up
    busy: float = 0.0  # the share of its time that the busiest worker spent working
    worst_delay_us: int = 0
    own_drops: int = 0
    # Requests that may have met another worker's burst, and the most that it delayed one.
    exposed: int = 0
    exposed_errors: int = 0
    exposed_us: int = 0

    @classmethod
    def of(cls, phase: Phase, row: TallyRow, duration_s: float, busy: float) -> Self:
        lag, stalled_us = row.histogram("lag"), row.count(WorkerCounter.LOST_US)
        if phase.is_open:
            share = stalled_us / max(1, row.count(WorkerCounter.WALL_US))
            lost_s = max(share * duration_s, lag.highest / 1e6)
        elif busy > BUSY_LIMIT:
            lost_s = duration_s
        else:
            share = (stalled_us + lag.total) / max(1, row.count(WorkerCounter.USER_US))
            lost_s = min(1, share) * duration_s
        return cls(
            duration_s,
            lost_s,
            shortened_s=0.0 if phase.is_open or phase.duration_ns is None else lost_s,
            busy=busy,
            worst_delay_us=max(lag.highest, row.histogram("loop_delay").highest),
            own_drops=row.count(WorkerCounter.OWN_DROPS),
            exposed=row.count(WorkerCounter.EXPOSED),
            exposed_errors=row.count(WorkerCounter.EXPOSED_ERRORS),
            exposed_us=row.peak(Peak.EXPOSED_US) or 0,
        )

    @classmethod
    def joined(cls, parts: Collection[Self]) -> Self:
        return cls(
            duration_s=round(sum(part.duration_s for part in parts), 6),
            lost_s=sum(part.lost_s for part in parts),
            shortened_s=sum(part.shortened_s for part in parts),
            busy=max((part.busy for part in parts), default=0.0),
            worst_delay_us=max((part.worst_delay_us for part in parts), default=0),
            own_drops=sum(part.own_drops for part in parts),
            exposed=sum(part.exposed for part in parts),
            exposed_errors=sum(part.exposed_errors for part in parts),
            exposed_us=max((part.exposed_us for part in parts), default=0),
        )

    @property
    def is_busy(self) -> bool:
        return self.busy > BUSY_LIMIT


@dataclass(frozen=True)
class Evidence:
    """Any slice of a run, as the judge sees it. `metrics/uncertainty.py` describes the versions."""

    row: TallyRow = _EMPTY
    uncertain: TallyRow = _EMPTY  # a part of `row`; its outcomes are the failures that may be ours
    uncertain_at_best: TallyRow = _EMPTY
    uncertain_at_worst: TallyRow = _EMPTY
    conditions: Conditions = Conditions()
    # Requests that may belong here, but failed before a reply or a hook could say so.
    unlabelled: TallyRow = _EMPTY
    # While the run goes on: the ages of requests in flight, and how many more may yet end.
    waiting: Histogram = NO_TIMES
    to_come: int = 0
    missing: int = 0  # requests in flight that have already missed `slo.good`

    @classmethod
    def read(
        cls, tally: Tally, table: TallyTable, index: int, row: TallyRow, conditions: Conditions
    ) -> Self:
        """The evidence of `row`, whose uncertain samples are under `index` in a table of bounds."""
        first = pair_row(index, 0)
        versions = dict(tally.row_range(table, first, first + len(Version)).rows(table))
        recorded, best, worst = (versions.get(first + each, _EMPTY) for each in Version)
        return cls(row, recorded, best, worst, conditions)

    @classmethod
    def joined(cls, parts: Collection[Self]) -> Self:
        return cls(
            merge_rows([part.row for part in parts]),
            merge_rows([part.uncertain for part in parts]),
            merge_rows([part.uncertain_at_best for part in parts]),
            merge_rows([part.uncertain_at_worst for part in parts]),
            Conditions.joined([part.conditions for part in parts]),
        )

    def without(self, part: Self, rest: Collection[Self]) -> Self:
        """This less one of its parts, which is far quicker than joining the rest again."""

        def left(name: str) -> TallyRow:
            sums = getattr(self, name).without(getattr(part, name)).sums
            extremes = merge_rows([TallyRow(peaks=getattr(each, name).peaks) for each in rest])
            return TallyRow(sums, extremes.peaks)

        return replace(
            self,
            row=left("row"),
            uncertain=left("uncertain"),
            uncertain_at_best=left("uncertain_at_best"),
            uncertain_at_worst=left("uncertain_at_worst"),
            conditions=Conditions.joined([each.conditions for each in rest]),
        )

    @cached_property
    def certain(self) -> TallyRow:
        return self.row if self.uncertain is _EMPTY else self.row.without(self.uncertain)

    @cached_property
    def best(self) -> TallyRow:
        return self._with(self.uncertain_at_best)

    @cached_property
    def worst(self) -> TallyRow:
        return self._with(self.uncertain_at_worst)

    def excused(self, outcome: str) -> int:
        """The most failures with this outcome, or "errors", that the generator may have caused."""
        if outcome == "errors":
            known, most = self.uncertain.errors, self.row.errors
        else:
            known, most = self.uncertain.outcomes[outcome], self.row.outcomes[outcome]
        return min(most, known + self.conditions.exposed_errors)

    def _with(self, version: TallyRow) -> TallyRow:
        return self.certain if version is _EMPTY else merge_rows([self.certain, version])
