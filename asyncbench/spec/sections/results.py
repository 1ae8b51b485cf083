"""The tables that say what is judged and kept: [slo] and [report]."""

from collections.abc import Sequence
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    TypedDict,
    Unpack,
)

from pydantic import BeforeValidator, Field, StrictBool, WithJsonSchema

from asyncbench.core.slo import PER_TAG
from asyncbench.spec import fields
from asyncbench.spec.fields import FiniteNumber, OneOrMore, real
from asyncbench.spec.problems import BadValue, show, suggest
from asyncbench.spec.sections.base import DurationLike, NestedTable, key
from asyncbench.spec.values import parse_limit

SLO_SCOPES = ("run", "stage", "model", "request", "variant")
_HourlyPrice = Annotated[FiniteNumber, Field(ge=0, le=10**9), real(0.94)]


def _slo_scope(value: Any) -> str:
    scope = fields.line(value)
    if scope not in SLO_SCOPES and not (scope.startswith(PER_TAG) and scope != PER_TAG):
        choices = [show(each) for each in (*SLO_SCOPES, f"{PER_TAG}KEY")]
        raise BadValue(value, f"must be one of {', '.join(choices)}", suggest(scope, choices))
    return scope


_SloScope = Annotated[
    str,
    BeforeValidator(_slo_scope),
    WithJsonSchema(
        {"anyOf": [{"enum": list(SLO_SCOPES)}, {"type": "string", "pattern": "^tag:."}]}
    ),
]


_LimitText = Annotated[str, BeforeValidator(lambda value: parse_limit(fields.line(value)).text)]


class SloDict(TypedDict, total=False):
    require: str | Sequence[str] | None
    stop_if: str | Sequence[str] | None
    per: str | None
    window: DurationLike | None
    good: str | Sequence[str] | None
    good_floor: float | str | None
    settle: DurationLike | None


class Slo(NestedTable):
    """The rules that a run must pass, and those that end it early."""

    _location = ("slo",)

    require: OneOrMore[fields.RuleText] = key('Rules to pass, such as "p99 < 200ms".', [])
    stop_if: OneOrMore[fields.RuleText] = key("Rules that end the run as failed.", [])
    per: _SloScope = key("What must pass: the run, or each stage, model and so on.", "run")
    window: fields.PositiveDuration = key("How far back stop_if looks.", 10.0)
    good: OneOrMore[_LimitText] | None = key('Limits on each request, such as "ttft < 500ms".')
    good_floor: fields.Floor | None = key("A second with fewer good requests is bad: 90%.")
    settle: fields.PositiveDuration | None = key("How long with no bad second ends a breach: 5s.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[SloDict]) -> None: ...


class ReportDict(TypedDict, total=False):
    slow_after: DurationLike | None
    samples: bool | None
    cloudwatch: bool | None
    price_per_hour: float | None
    instances: int | None
    group_by: str | Sequence[str] | None
    scrape: str | None
    scaling: bool | None


class Report(NestedTable):
    """What the result holds, beyond the usual figures."""

    _location = ("report",)

    slow_after: fields.PositiveDuration = key("A request that takes longer is slow.", 1.0)
    samples: StrictBool = key("Whether to keep a row for every request.", False)
    cloudwatch: StrictBool = key("Whether to add the endpoint's CloudWatch metrics.", False)
    price_per_hour: _HourlyPrice | None = key("The hourly price to use for costs.")
    instances: fields.Count | None = key("The endpoint's instances, where AWS is not asked.")
    group_by: OneOrMore[fields.OneLine] | None = key("Response headers to tag requests by.")
    scrape: fields.HttpAddress | None = key("The server's Prometheus metrics page.", repr=False)
    scaling: StrictBool | None = key("Whether to record the endpoint's scaling events.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[ReportDict]) -> None: ...
