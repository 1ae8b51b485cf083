"""What was recorded about each phase that began."""

from dataclasses import dataclass

from asyncbench.core.plan import Phase, PlanMetadata
from asyncbench.metrics.keys import Peak, TallyTable, WorkerCounter, split_pair
from asyncbench.metrics.tally import Tally, TallyRow

# Below this, one start-up hiccup would pass for a worker with no time to spare.
_SHORTEST_BUSY_US = 200_000


@dataclass(frozen=True)
class PhaseTotals:
    """What all workers recorded in one phase, and how well the generator kept up in it."""

    planned: Phase
    row: TallyRow
    delayed: TallyRow  # the part of `row` that was recorded while the generator ran late
    start_us: int
    end_us: int
    busy: float  # the share of its time that the busiest worker spent working

    @property
    def duration_s(self) -> float:
        return (self.end_us - self.start_us) / 1e6

    @property
    def worst_delay_us(self) -> int:
        return max(self.row.histogram(name).highest for name in ("lag", "loop_delay"))

    @property
    def worst_backlog(self) -> float:
        """How many requests can have come due during the generator's worst delay."""
        return self.planned.peak_load * self.worst_delay_us / 1e6 if self.planned.is_open else 0

    @property
    def fell_behind(self) -> bool:
        """True if an open loop sent a tenth of its requests late enough to distort the load."""
        lag, service = self.row.histogram("lag"), self.row.histogram("service_time")
        if not self.planned.is_open or not lag.count:
            return False
        [lag_us] = lag.percentiles(90)
        [service_us] = service.percentiles(50) if service.count else [0]
        return lag_us > 250_000 or lag_us > max(10_000, service_us / 10)

    @property
    def is_generator_limited(self) -> bool:
        return self.fell_behind or self.row.count(WorkerCounter.OWN_DROPS) > 0


def busy_share(row: TallyRow) -> float:
    wall_us = row.count(WorkerCounter.WALL_US)
    return min(1.0, row.count(WorkerCounter.BUSY_US) / wall_us) if wall_us else 0.0


def total_seconds(phases: list[PhaseTotals]) -> float:
    return sum(phase.end_us - phase.start_us for phase in phases) / 1e6


def phase_totals(metadata: PlanMetadata, tally: Tally) -> list[PhaseTotals]:
    busiest: dict[int, float] = {}
    for pair, row in tally.rows(TallyTable.BUSY):
        if row.count(WorkerCounter.WALL_US) >= _SHORTEST_BUSY_US:
            _, phase = split_pair(pair)
            busiest[phase] = max(busiest.get(phase, 0.0), busy_share(row))
    phases = []
    for index, row in tally.rows(TallyTable.PHASE):
        start, end = row.peak(Peak.START_US), row.peak(Peak.END_US)
        if start is not None and end is not None:
            delayed = tally.row(TallyTable.DELAYED_PHASE, index)
            busy = busiest.get(index, 0.0)
            phases.append(PhaseTotals(metadata.phases[index], row, delayed, start, end, busy))
    return phases
