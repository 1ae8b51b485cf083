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
OTHER_NAMES = {"ttft": "first_token", "tpot": "per_token", "itl": "token_gap"}
# The times that `slo.good` can hold a request to.
REQUEST_TIMES = tuple(name for name, time in TIMES.items() if time.until)
GOOD_RATE, GOODPUT = "good_rate", "goodput"
_COUNTS = ("duration_s", "requests", "ok", "errors", "error_rate", "offered")
_RATES = (counter.name for counter in REPORTED_COUNTERS.values() if counter.unit == "per_second")
NUMBERS = (*_COUNTS, *REPORTED_COUNTERS, GOOD_RATE, GOODPUT)
PER_SECOND = ("offered", *_RATES, GOODPUT)
SIZES = tuple(c.name for c in REPORTED_COUNTERS.values() if c.unit == "bytes")
RECORDED = "metrics."  # followed by the name that a hook records under
SCENARIO_COUNT, SCENARIOS_FAILED = "scenarios.count", "scenarios.failed"
SCENARIO_DURATION = "scenarios.duration"
COLD_SHARE = "cold_share"
BREACH = "breach"  # the length of the longest, in seconds
FRACTIONS = ("error_rate", GOOD_RATE, COLD_SHARE)
PER_TAG = "tag:"  # followed by the tag's key


@dataclass(frozen=True)
class Rule:
    """A comparison of one metric with a limit, such as "p99 < 200ms"."""

    text: str
    metric: str  # one of NUMBERS or DISTRIBUTIONS, an outcome, or a figure from hooks
    op: Operator
    limit: float  # milliseconds for a distribution, a fraction for error_rate or a share
    statistic: str | None = None  # one of STATISTICS, for a distribution with no percentile
    percentile: float | None = None  # from 0 to 100
    share: bool = False  # a count judged as a share of the requests, as in "throttled < 1%"
    default: bool = False  # the error-rate rule that applies when the spec gives none
    slot: int = 0  # of a recorded metric: its place in SloRules.recorded_names

    def holds(self, value: float) -> bool:
        return bool(_COMPARE[self.op](value, self.limit))

    def negated(self) -> "Rule":
        """The rule that holds wherever this one does not. It keeps the text."""
        return replace(self, op=_OPPOSITE[self.op])

    @property
    def is_time(self) -> bool:
        return self.metric in DISTRIBUTIONS and self.statistic != "count"

    @property
    def recorded_name(self) -> str | None:
        return self.metric.removeprefix(RECORDED) if self.metric.startswith(RECORDED) else None

    @property
    def is_about_scenarios(self) -> bool:
        return self.metric in (SCENARIO_COUNT, SCENARIOS_FAILED, SCENARIO_DURATION)

    @property
    def is_from_hooks(self) -> bool:
        return self.is_about_scenarios or self.recorded_name is not None

    @property
    def is_about_cache(self) -> bool:
        return self.metric == COLD_SHARE

    @property
    def is_about_breach(self) -> bool:
        return self.metric == BREACH

    @property
    def is_in_ms(self) -> bool:
        return self.is_time or (self.metric == SCENARIO_DURATION and self.statistic != "count")

    @property
    def needs_samples(self) -> bool:
        """True for a figure that has no value without them, unlike a count."""
        is_statistic = self.percentile is not None or self.statistic not in (None, "count")
        return is_statistic or self.is_fraction

    @property
    def is_about_generator(self) -> bool:
        return self.metric in ("lag", "loop_delay")

    @property
    def is_about_all_errors(self) -> bool:
        return self.metric in ("errors", "error_rate")

    @property
    def is_about_good(self) -> bool:
        return self.metric in (GOOD_RATE, GOODPUT)

    @property
    def limits_errors(self) -> bool:
        """Whether too many errors would break it, so that no default rule is needed."""
        if self.is_about_breach:
            return self.is_ceiling
        return self.is_about_all_errors or (self.metric == GOOD_RATE and not self.is_ceiling)

    @property
    def counts_tokens(self) -> bool:
        return self.metric in REPORTED_COUNTERS and REPORTED_COUNTERS[self.metric].needs_tokens

    @property
    def is_fraction(self) -> bool:
        return self.share or self.metric in FRACTIONS

    @property
    def is_total(self) -> bool:
        """True for a figure that only grows as a run goes on."""
        return not (self.needs_samples or self.metric in PER_SECOND)

    @property
    def is_ceiling(self) -> bool:
        return self.op in ("<", "<=") or (self.op == "==" and not self.limit)


@dataclass(frozen=True)
class SloRules:
    """The rules of a spec's [slo] table."""

    require: tuple[Rule, ...] = ()  # with the default rule, where it applies
    stop_if: tuple[Rule, ...] = ()
    per: str = "run"
    window_s: float = 10.0
    # In a search's trial, the most requests that each phase can make. The trial then stops once a
    # rule is missed whatever becomes of the rest.
    early_stop: tuple[int, ...] = ()
    good: tuple[Rule, ...] = ()  # limits on each request's own times
    good_floor: float = 0.9  # a second in which a smaller share is good is a bad one
    settle_s: float = 5.0  # this long with no bad second ends a breach

    @property
    def has_scopes(self) -> bool:
        """Whether the rules are judged for each model, request, variant or value of a tag."""
        return self.per not in ("run", "stage")

    @property
    def scope_kind(self) -> str:
        """`per` without a tag's key."""
        return self.per.partition(":")[0]

    @property
    def is_scoped_by_reply(self) -> bool:
        """Whether a request may have no scope, since its reply or a hook is what names it."""
        return self.per == "variant" or bool(self.tag_key)

    @property
    def tag_key(self) -> str | None:
        return self.per.removeprefix(PER_TAG) if self.per.startswith(PER_TAG) else None

    @property
    def counts_tokens(self) -> bool:
        return any(rule.counts_tokens for rule in (*self.require, *self.stop_if))

    @property
    def recorded_names(self) -> list[str]:
        """The recorded metrics that the rules name."""
        names = (rule.recorded_name for rule in (*self.require, *self.stop_if))
        return list(dict.fromkeys(filter(None, names)))
