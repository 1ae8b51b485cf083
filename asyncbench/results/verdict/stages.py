"""What was recorded about each phase that began."""

from collections.abc import Sequence
from dataclasses import dataclass

from asyncbench.core.plan import Phase, PlanMetadata
from asyncbench.metrics.keys import Peak, TallyTable, WorkerCounter, split_pair
from asyncbench.metrics.tally import Tally, TallyRow
from asyncbench.results.verdict.evidence import Conditions, Evidence

# Below this, one start-up hiccup would pass for a worker with no time to spare.
_SHORTEST_BUSY_US = 200_000


@dataclass(frozen=True)
class PhaseTotals:
    """What all workers recorded in one phase, and how well the generator kept up in it."""

    index: int
    planned: Phase
    evidence: Evidence
    start_us: int
    end_us: int

    @property
    def row(self) -> TallyRow:
        return self.evidence.row

    @property
    def conditions(self) -> Conditions:
        return self.evidence.conditions

    @property
    def duration_s(self) -> float:
        return (self.end_us - self.start_us) / 1e6


def busy_share(row: TallyRow) -> float:
    wall_us = row.count(WorkerCounter.WALL_US)
    return min(1.0, row.count(WorkerCounter.BUSY_US) / wall_us) if wall_us else 0.0


def total_seconds(phases: list[PhaseTotals]) -> float:
    return sum(phase.end_us - phase.start_us for phase in phases) / 1e6


def phase_totals(metadata: PlanMetadata, tally: Tally) -> list[PhaseTotals]:
    phases = []
    for index, evidence in phase_evidence(metadata.phases, tally).items():
        start, end = evidence.row.peak(Peak.START_US), evidence.row.peak(Peak.END_US)
        if start is not None and end is not None:
            phases.append(PhaseTotals(index, metadata.phases[index], evidence, start, end))
    return phases


def phase_evidence(
    phases: Sequence[Phase], tally: Tally, second: int | None = None
) -> dict[int, Evidence]:
    """The evidence of each phase in a tally, which covers the whole run or one second."""
    busiest: dict[int, float] = {}
    for pair, row in tally.rows(TallyTable.BUSY):
        if row.count(WorkerCounter.WALL_US) >= _SHORTEST_BUSY_US:
            _, phase = split_pair(pair)
            busiest[phase] = max(busiest.get(phase, 0.0), busy_share(row))
    found = {}
    for index, row in tally.rows(TallyTable.PHASE):
        start_us, end_us = row.peak(Peak.START_US) or 0, row.peak(Peak.END_US) or 0
        if second is not None:
            start_us, end_us = max(start_us, second * 10**6), min(end_us, (second + 1) * 10**6)
        duration_s = max(0, end_us - start_us) / 1e6
        conditions = Conditions.of(phases[index], row, duration_s, busiest.get(index, 0.0))
        found[index] = Evidence.read(tally, TallyTable.PHASE_BOUNDS, index, row, conditions)
    return found
