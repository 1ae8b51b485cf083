"""SLO rules as parsed, and the names of the metrics that they can judge."""

import operator
from dataclasses import dataclass, replace
from typing import Literal

from asyncbench.core.metrics import REPORTED_COUNTERS, TIMES

Operator = Literal["<", "<=", ">", ">=", "==", "!="]
_COMPARE = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_OPPOSITE: dict[Operator, Operator] = {
    "<": ">=",
    "<=": ">",
    ">": "<=",
    ">=": "<",
    "==": "!=",
    "!=": "==",
}

DISTRIBUTIONS = tuple(TIMES)
STATISTICS = ("count", "min", "mean", "stddev", "max")
NUMBERS = ("duration_s", "requests", "ok", "errors", "error_rate", "offered", *REPORTED_COUNTERS)
PER_SECOND = ("offered", *(c.name for c in REPORTED_COUNTERS.values() if c.unit == "per_second"))
SIZES = tuple(c.name for c in REPORTED_COUNTERS.values() if c.unit == "bytes")


@dataclass(frozen=True)
class Rule:
    """A comparison of one metric with a limit, such as "p99 < 200ms"."""

    text: str
    metric: str  # one of NUMBERS or DISTRIBUTIONS, or an outcome
    op: Operator
    limit: float  # milliseconds for a distribution, a fraction for error_rate or a share
    statistic: str | None = None  # one of STATISTICS, for a distribution with no percentile
    percentile: float | None = None  # from 0 to 100
    share: bool = False  # a count judged as a share of the requests, as in "throttled < 1%"
    default: bool = False  # the error-rate rule that applies when the spec gives none

    def holds(self, value: float) -> bool:
        return bool(_COMPARE[self.op](value, self.limit))

    def negated(self) -> "Rule":
        """The rule that holds wherever this one does not. It keeps the text."""
        return replace(self, op=_OPPOSITE[self.op])

    @property
    def is_time(self) -> bool:
        return self.metric in DISTRIBUTIONS and self.statistic != "count"

    @property
    def is_about_generator(self) -> bool:
        return self.metric in ("lag", "loop_delay")

    @property
    def is_about_all_errors(self) -> bool:
        return self.metric in ("errors", "error_rate")

    @property
    def counts_tokens(self) -> bool:
        return self.metric in REPORTED_COUNTERS and REPORTED_COUNTERS[self.metric].needs_tokens

    @property
    def is_fraction(self) -> bool:
        return self.share or self.metric == "error_rate"

    @property
    def is_total(self) -> bool:
        """True for a figure that only grows as a run goes on."""
        return not (self.is_time or self.is_fraction or self.metric in PER_SECOND)

    @property
    def is_ceiling(self) -> bool:
        return self.op in ("<", "<=") or (self.op == "==" and not self.limit)


@dataclass(frozen=True)
class SloRules:
    """The rules of a spec's [slo] table."""

    require: tuple[Rule, ...] = ()  # with the default rule, where it applies
    stop_if: tuple[Rule, ...] = ()
    per: Literal["run", "stage", "model"] = "run"
    window_s: float = 10.0
    # In a search's trial, the most requests that each phase can make. The trial then stops once a
    # rule is missed whatever becomes of the rest.
    early_stop: tuple[int, ...] = ()
