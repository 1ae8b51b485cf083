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

_PAIR_SHIFT = 10  # a row that stands for a pair keeps the second in this many low bits

# A measure is the number of a distribution, whose cells are its buckets and these three.
SUM_CELL = CELL_MASK
NEGATED_MIN_CELL = 0  # among the peaks, which merge by taking the larger
MAX_CELL = 1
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


class Version(IntEnum):
    """The ways in which the tables of bounds hold a sample."""

    RECORDED = 0  # its outcomes are only the failures that the generator may have caused
    BEST = 1
    WORST = 2


class Peak(IntEnum):
    """Values that merge by taking the larger. Instants count from the start of the run."""

    START_US = 0
    END_US = 1
    LAST_RESPONSE_US = 2
    USERS = 3
    IN_FLIGHT = 4
    NEGATED_FIRST_CALL = 5  # due time | latency bucket, so that the earliest call wins
    EXPOSED_US = 6  # the delay behind the burst that the EXPOSED requests may have met


def key(table: TallyTable, row: int = 0, measure: int = 0, cell: int = 0) -> int:
    return (table << TABLE_SHIFT) + (row << ROW_SHIFT) + (measure << MEASURE_SHIFT) + cell


def pair_row(first: _Number, second: _Number | int) -> _Number:
    """The row that stands for a pair, such as (worker, phase)."""
    return (first << _PAIR_SHIFT) + second


def split_pair(row: int) -> tuple[int, int]:
    return divmod(row, 1 << _PAIR_SHIFT)
