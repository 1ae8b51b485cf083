"""An SLO rule, parsed."""

import operator
from dataclasses import dataclass
from typing import Literal

Operator = Literal["<", "<=", ">", ">=", "==", "!="]
_COMPARE = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}

# Saved tallies number these by position, so only ever append.
DISTRIBUTIONS = (
    "latency",
    "service_time",
    "first_byte",
    "failed_latency",
    "connect",
    "lag",
    "loop_delay",
    "first_chunk",
    "first_token",
    "per_token",
)
STATISTICS = ("count", "min", "mean", "stddev", "max")
NUMBERS = (
    "duration_s",
    "requests",
    "ok",
    "errors",
    "error_rate",
    "slow",
    "offered",
    "throughput",
    "retries",
    "bytes_sent",
    "bytes_received",
    "output_tokens",
    "tokens_per_s",
)
PER_SECOND = ("offered", "throughput", "tokens_per_s")


@dataclass(frozen=True)
class Rule:
    text: str
    metric: str  # one of NUMBERS or DISTRIBUTIONS, or an outcome
    op: Operator
    limit: float  # milliseconds for a distribution, a fraction for error_rate or a share
    statistic: str | None = None  # for a distribution: one of STATISTICS, or else...
    percentile: float | None = None  # ...from 0 to 100
    share: bool = False  # a count judged as a share of the requests, as in "throttled < 1%"
    default: bool = False  # the error-rate rule that applies when the spec gives none
    early_stop: bool = False  # a stop_if rule that a search added to one of its trials

    def holds(self, value: float) -> bool:
        return bool(_COMPARE[self.op](value, self.limit))

    @property
    def is_time(self) -> bool:
        return self.metric in DISTRIBUTIONS and self.statistic != "count"

    @property
    def is_fraction(self) -> bool:
        return self.share or self.metric == "error_rate"

    @property
    def is_ceiling(self) -> bool:
        return self.op in ("<", "<=") or (self.op == "==" and not self.limit)


@dataclass(frozen=True)
class SloRules:
    require: tuple[Rule, ...] = ()  # with the default rule, where it applies
    stop_if: tuple[Rule, ...] = ()
    per: Literal["run", "stage", "model"] = "run"
    window_s: float = 10.0
