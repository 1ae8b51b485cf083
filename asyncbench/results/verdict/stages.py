"""What was recorded about each phase that began."""

from dataclasses import dataclass

from asyncbench.core.plan import Phase, PlanMetadata
from asyncbench.metrics import keys
from asyncbench.metrics.keys import Counter, Peak, TallyTable
from asyncbench.metrics.tally import Row, Tally

# Below this, one start-up hiccup would pass for a worker with no time to spare.
_SHORTEST_BUSY_US = 200_000


@dataclass(frozen=True)
class PhaseRun:
    index: int
    phase: Phase
    row: Row
    disturbed: Row
    start_us: int
    end_us: int
    busy: float  # of the busiest worker

    @property
    def duration_s(self) -> float:
        return (self.end_us - self.start_us) / 1e6

    @property
    def worst_delay_us(self) -> int:
        return max(self.row.histogram(name).highest for name in ("lag", "loop_delay"))

    @property
    def worst_backlog(self) -> float:
        """How many requests can have come due during the generator's worst delay."""
        return self.phase.peak_load * self.worst_delay_us / 1e6 if self.phase.is_open else 0

    @property
    def fell_behind(self) -> bool:
        lag, service = self.row.histogram("lag"), self.row.histogram("service_time")
        if not self.phase.is_open or not lag.count:
            return False
        [lag_us] = lag.percentiles(90)
        [service_us] = service.percentiles(50) if service.count else [0]
        return lag_us > 250_000 or lag_us > max(10_000, service_us / 10)

    @property
    def is_generator_limited(self) -> bool:
        return self.fell_behind or self.row.count(Counter.OWN_DROPS) > 0


def busy_share(row: Row) -> float:
    wall_us = row.count(Counter.WALL_US)
    return min(1.0, row.count(Counter.BUSY_US) / wall_us) if wall_us else 0.0


def total_seconds(runs: list[PhaseRun]) -> float:
    return sum(run.end_us - run.start_us for run in runs) / 1e6


def phases_run(metadata: PlanMetadata, tally: Tally) -> list[PhaseRun]:
    busiest: dict[int, float] = {}
    for pair, row in tally.rows(TallyTable.BUSY):
        if row.count(Counter.WALL_US) >= _SHORTEST_BUSY_US:
            phase = pair & keys.PAIR_MASK
            busiest[phase] = max(busiest.get(phase, 0.0), busy_share(row))
    runs = []
    for index, row in tally.rows(TallyTable.PHASE):
        start, end = row.peak(Peak.START_US), row.peak(Peak.END_US)
        if start is not None and end is not None:
            disturbed = tally.row(TallyTable.DISTURBED_PHASE, index)
            busy = busiest.get(index, 0.0)
            runs.append(PhaseRun(index, metadata.phases[index], row, disturbed, start, end, busy))
    return runs
