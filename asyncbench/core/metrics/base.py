"""The two kinds of metric, and the tables of a tally that can carry them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Literal

from asyncbench.core.request import Outcome

if TYPE_CHECKING:
    from numpy.typing import NDArray

# A batch of ended requests, as columns by name. `metrics/samples.py` lists the columns.
Samples = Mapping[str, "NDArray[Any]"]
Formula = Callable[[Samples], "NDArray[Any]"]

OUTCOME_NUMBERS = {outcome: number for number, outcome in enumerate(Outcome)}


class TallyTable(IntEnum):
    """The tables of a tally, each named after what its rows stand for."""

    SECOND = 0  # row: seconds from the start of the run
    RESPONSE_TIMES = 1  # row: (second, request), counted as Locust does
    PHASE = 2
    BUSY = 3  # row: (worker, phase)
    MODEL = 4
    REQUEST = 5
    VARIANT = 6  # row: a key of Tally.variants
    WORKER = 7
    FIRST_CALL = 8  # row: model
    SCOPE = 9  # row: what `slo.per` names, such as a model. It holds what the rules need.
    UNREAD = 10  # journals of format 1 may hold it
    # The samples whose true values are uncertain, beside SCOPE and beside PHASE.
    SCOPE_BOUNDS = 11  # row: (scope, Version)
    PHASE_BOUNDS = 12  # row: (phase, Version)
    TAG = 13  # row: the number of a tag's Label
    METRIC = 14  # row: the number of a recorded metric's Label
    FINISH_REASON = 15  # row: (phase, the number of a reason's Label)
    PHASE_REQUEST = 16  # row: (request, phase). Only outcomes, and only with several requests.
    # Requests by when they were due, and the uncertain ones in each Version.
    DUE = 17  # row: (second, phase), as in the next three
    DUE_RECORDED = 18
    DUE_BEST = 19
    DUE_WORST = 20


# Every metric is in the phases, which give `total`, `warmup` and `stages`. These give the rest.
BREAKDOWNS = (
    TallyTable.MODEL,
    TallyTable.REQUEST,
    TallyTable.VARIANT,
    TallyTable.WORKER,
    TallyTable.TAG,
)


@dataclass(frozen=True, eq=False)
class TimeMetric:
    """A distribution of times: `NAME_ms` in a result, and `NAME.p99` and the like in rules."""

    name: str
    number: int  # stored in journals, so never changed or reused: from 0 to 28
    nanoseconds: Formula | None = None  # None if a request does not have just one
    where: Formula = lambda samples: samples["ok"]  # which samples have this time
    tables: tuple[TallyTable, ...] = (TallyTable.PHASE,)
    needs_tokens: bool = False  # computed only for streams, or replies that count their tokens
    # The instant that ends it. A request that never got there took at least its age. None if the
    # time says nothing of an answer.
    until: str | None = "end"
    from_due: bool = False  # then a request that the target left no room for took for ever


@dataclass(frozen=True, eq=False)
class CounterMetric:
    """A sum, under the same name in a result and in rules.

    A request counts in the phase in which it was due. With the unit "per_second" it counts in the
    phase in which it ended, and the sum is divided by the duration.
    """

    name: str
    number: int  # stored in journals, so never changed or reused: a new one takes 48 to 999
    unit: Literal["count", "bytes", "per_second"]
    amount: Formula
    tables: tuple[TallyTable, ...] = (TallyTable.PHASE, *BREAKDOWNS)
    needs_tokens: bool = False  # computed and reported only where there are streams or tokens
    internal: bool = False  # in neither results nor rules
