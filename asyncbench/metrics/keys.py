"""How a tally's keys are laid out: table | row | measure | cell, in one integer.

Only this package uses the layout. intervals.jsonl stores the numbers, so they never change.
"""

from enum import IntEnum
from typing import TypeVar

from asyncbench.core.metrics.base import TallyTable as TallyTable
from asyncbench.metrics.histogram import Int64s

_Number = TypeVar("_Number", int, Int64s)

TABLE_SHIFT = 58
ROW_SHIFT = 22
MEASURE_SHIFT = 16
ROW_MASK = (1 << (TABLE_SHIFT - ROW_SHIFT)) - 1
FIELD_MASK = (1 << ROW_SHIFT) - 1
CELL_MASK = (1 << MEASURE_SHIFT) - 1

PAIR_SHIFT = 10  # a row that stands for a pair keeps the second in this many low bits

# A measure is the number of a distribution, whose cells are its buckets and these three.
SUM_CELL = CELL_MASK
HIGH_SUM_CELL = SUM_CELL - 1  # recorded values would overflow one sum, so their high bits go here
HIGH_SUM_SHIFT = 30
NEGATED_MIN_CELL = 0  # among the peaks, which merge by taking the larger
MAX_CELL = 1
# Without the generator's delays, and with the rounds that had no answer, at their ages.
SCENARIO_DURATION_AT_BEST = 29
SCENARIO_DURATION = 30
RECORDED = 31  # in METRIC; in PHASE and SCOPE, each metric that a rule names is at this + its slot
RECORDED_SCALE = 10**6  # a recorded value is kept in millionths
# The last measure is different: its cells are the outcomes and the counters.
COUNTERS = 63


class WorkerCounter(IntEnum):
    """Sums that a worker keeps about itself. They share their numbering with CounterMetric."""

    OFFERED = 39
    USERS = 40
    IN_FLIGHT = 41
    USER_US = 42
    BUSY_US = 43
    WALL_US = 44
    OWN_DROPS = 45
    LOST_US = 1000  # to stalls: of WALL_US in an open loop, and of USER_US in a closed one
    EXPOSED = 1001  # requests that may have met another worker's burst
    EXPOSED_ERRORS = 1002
    SCENARIOS_OK = 1003
    SCENARIOS_FAILED = 1004
    SCENARIOS_CANCELLED = 1005
    IN_SCENARIO_US = 1006  # for which the hook held the loop
    IN_ON_RESPONSE_US = 1007
    # A closed loop's bad requests, at the first whole second of their wait and after the last.
    BAD_WAITS_BEGUN = 1008
    BAD_WAITS_ENDED = 1009


SCENARIO_ENDS = (
    WorkerCounter.SCENARIOS_OK,
    WorkerCounter.SCENARIOS_FAILED,
    WorkerCounter.SCENARIOS_CANCELLED,
)


class Version(IntEnum):
    """The ways in which the tables of bounds hold a sample."""

    RECORDED = 0  # its outcomes are only the failures that the generator may have caused
    BEST = 1
    WORST = 2


DUE_VERSIONS = {
    Version.RECORDED: TallyTable.DUE_RECORDED,
    Version.BEST: TallyTable.DUE_BEST,
    Version.WORST: TallyTable.DUE_WORST,
}


class Peak(IntEnum):
    """Values that merge by taking the larger. Instants count from the start of the run."""

    START_US = 0
    END_US = 1
    LAST_RESPONSE_US = 2
    USERS = 3
    IN_FLIGHT = 4
    NEGATED_FIRST_CALL = 5  # due time | latency bucket, so that the earliest call wins
    EXPOSED_US = 6  # the delay behind the burst that the EXPOSED requests may have met
    IN_SCENARIO_US = 7
    IN_ON_RESPONSE_US = 8


# For each hook that runs on the loop: its time in all, and its longest at once.
HOOK_TIMES = {
    "scenario": (WorkerCounter.IN_SCENARIO_US, Peak.IN_SCENARIO_US),
    "on_response": (WorkerCounter.IN_ON_RESPONSE_US, Peak.IN_ON_RESPONSE_US),
}


def key(table: TallyTable, row: int = 0, measure: int = 0, cell: int = 0) -> int:
    return (table << TABLE_SHIFT) + (row << ROW_SHIFT) + (measure << MEASURE_SHIFT) + cell


def pair_row(first: _Number, second: _Number | int) -> _Number:
    """The row that stands for a pair, such as (worker, phase)."""
    return (first << PAIR_SHIFT) + second


def split_pair(row: int) -> tuple[int, int]:
    return divmod(row, 1 << PAIR_SHIFT)


def scope_row(
    per: str, request: _Number, model: _Number, variant: _Number, tag: _Number
) -> _Number:
    """A request's row in SCOPE. With no variant, or without the tag of `slo.per`, it is 0."""
    if per == "variant":  # its id must leave room for a Version
        return variant & (ROW_MASK >> PAIR_SHIFT)
    return {"model": model, "request": request}.get(per, tag)
