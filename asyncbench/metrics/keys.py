"""How a tally's keys are laid out: table | row | measure | cell, in one integer.

intervals.jsonl stores these numbers, so they are part of the format: only ever append.
"""

from enum import IntEnum

from asyncbench.core.request import Outcome
from asyncbench.core.slo import DISTRIBUTIONS

TABLE_SHIFT = 58
ROW_SHIFT = 22
MEASURE_SHIFT = 16
ROW_MASK = (1 << (TABLE_SHIFT - ROW_SHIFT)) - 1
FIELD_MASK = (1 << ROW_SHIFT) - 1
CELL_MASK = (1 << MEASURE_SHIFT) - 1

# A row that stands for a pair keeps the second of the pair in this many low bits.
PAIR_SHIFT = 10
PAIR_MASK = (1 << PAIR_SHIFT) - 1


class TallyTable(IntEnum):
    SECOND = 0  # row: seconds from the start of the run
    RESPONSE_TIMES = 1  # row: (second, request), as Locust would book them
    PHASE = 2
    BUSY = 3  # row: (worker, phase)
    MODEL = 4
    REQUEST = 5
    VARIANT = 6  # row: a key of Tally.variants
    WORKER = 7
    FIRST_CALL = 8  # row: model
    JUDGED_MODEL = 9  # only for `per = "model"`: what the rules need, from the judged stages
    # Copies of what was recorded while the generator itself ran late, for the verdict to subtract.
    DISTURBED_PHASE = 10
    DISTURBED_MODEL = 11


# A measure is a distribution, whose cells are its buckets and these three...
MEASURES = {name: measure for measure, name in enumerate(DISTRIBUTIONS)}
SUM_CELL = CELL_MASK
NEGATED_MIN_CELL = 0
MAX_CELL = 1
# ...or this one, whose cells are the outcomes and the counters.
COUNTERS = 63
OUTCOME_CELLS = {outcome: cell for cell, outcome in enumerate(Outcome)}


class Counter(IntEnum):
    """Merged by adding."""

    SLOW = 32
    RETRIES = 33
    BYTES_SENT = 34
    BYTES_RECEIVED = 35
    TOKENS = 36
    DELIVERED = 37  # ok responses, by when they ended
    DELIVERED_TOKENS = 38
    OFFERED = 39
    USERS = 40
    IN_FLIGHT = 41
    USER_US = 42
    BUSY_US = 43
    WALL_US = 44
    OWN_DROPS = 45
    TOKENLESS_STREAMS = 46


class Peak(IntEnum):
    """Merged by taking the larger. Instants are microseconds from the start of the run."""

    START_US = 0
    END_US = 1
    LAST_RESPONSE_US = 2
    USERS = 3
    IN_FLIGHT = 4
    NEGATED_FIRST_CALL = 5  # due time | latency bucket, so that the earliest call wins


def key(table: TallyTable, row: int = 0, measure: int = 0, cell: int = 0) -> int:
    return (table << TABLE_SHIFT) + (row << ROW_SHIFT) + (measure << MEASURE_SHIFT) + cell
