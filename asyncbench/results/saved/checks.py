"""Finds damage in a saved result as it is opened, so that no report or comparison meets it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from asyncbench.core.errors import ResultError
from asyncbench.results import model
from asyncbench.results.extras import ScalingKind, ScalingUnit
from asyncbench.results.saved.hdr import samples_in
from asyncbench.spec.problems import printable

_DEEPEST = 128
_LARGEST = 2**63
_SMALLEST = 1e-30  # so that no ratio of two figures overflows
_LONGEST_S = 10**9
_YEARS = range(1970, 9000)
_FIGURES = (
    model.Stats,
    model.Distribution,
    model.TimelineRow,
    model.IntervalDetail,
    model.ResponseTimes,
    model.ErrorOccurrences,
    model.ScenarioStats,
    model.ModelCache,
    model.DistanceRange,
    model.CacheSize,
    model.BestCase,
    model.BestTimes,
)
_SIGNED = ("clock_offset_ms", "busy", "first_s", "last_s", "total_us")
_STATISTICS = ("min", "mean", "stddev", "p50", "p75", "p90", "p95", "p99", "p99_9", "max")


class Damage(ValueError):
    """What is wrong with a saved file, as "key: cause"."""


def require(is_sound: object, where: str, cause: str) -> None:
    if not is_sound:
        raise Damage(f"{where}: {cause}")


@contextmanager
def refusing_damage(path: Path, noun: str, fix: str) -> Iterator[None]:
    """Turns damage that the block finds in the file into a ResultError."""
    try:
        yield
    except (ValidationError, Damage) as error:
        cause = str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise ResultError(
            f"{path} is not a whole {noun} ({printable(cause[:300])}). {fix}"
        ) from error


class SavedTable(BaseModel):
    """The keys that asyncbench reads from a table that is otherwise free."""

    model_config = ConfigDict(strict=True, defer_build=True)


class _SavedTarget(SavedTable):
    endpoint: str = ""
    url: str = ""


class _SavedRequest(SavedTable):
    endpoint: str = ""
    method: str = ""
    headers: dict[str, str] = {}


class _SavedStage(SavedTable):
    judge: bool
    models: dict[str, Any] = {}


class _SavedReport(SavedTable):
    slow_after: float | str = 0
    instances: PositiveInt = 1
    price_per_hour: float = 0
    scrape: str = ""
    scaling: bool = False


class _SavedSlo(SavedTable):
    good: list[str] = []


class _SavedDeploy(SavedTable):
    instance_count: PositiveInt = 1


class SavedSpec(SavedTable):
    target: _SavedTarget | None = None
    request: list[_SavedRequest] = []
    stage: list[_SavedStage] = []
    report: _SavedReport
    slo: _SavedSlo | None = None
    load: dict[str, Any] = {}
    models: dict[str, Any] = {}
    simulator: dict[str, Any] = {}
    deploy: _SavedDeploy | None = None


class _SavedHosting(SavedTable):
    endpoint: str | None
    region: str | None
    variant: str
    instance_type: str | None
    instance_count: NonNegativeInt | None
    memory_mb: PositiveInt | None
    provisioned_concurrency: int | None
    instance_pools: dict[str, NonNegativeInt] = {}


class _SavedCost(SavedTable):
    instance_count: NonNegativeInt | None = 1
    price_per_hour: float = 0


class _SavedExtras(SavedTable):
    deploy: _SavedHosting | None = None
    cost: _SavedCost | None = None


_Finite = Annotated[float, Field(allow_inf_nan=False)]
_Size = Annotated[int, Field(ge=0, lt=_LARGEST)]


class _SavedGauge(SavedTable):
    mean: _Finite
    max: _Finite


class _SavedScrapeFigures(SavedTable):
    name: str
    counters: dict[str, _Finite]
    gauges: dict[str, _SavedGauge]


class _SavedQueue(SavedTable):
    server: str
    step_s: PositiveInt
    waiting: list[_Finite | None]
    running: list[_Finite | None]


class _SavedScrape(SavedTable):
    url: str
    readings: _Size
    run: _SavedScrapeFigures
    stages: list[_SavedScrapeFigures]
    queue: _SavedQueue | None


class _SavedScalingEvent(SavedTable):
    t_s: Annotated[_Finite, Field(ge=0, lt=_LONGEST_S)]
    kind: ScalingKind
    current: _Size | None
    desired: _Size | None
    message: str
    resource: str
    unit: ScalingUnit


class _SavedScaling(SavedTable):
    events: list[_SavedScalingEvent]


class _SavedMonitors(SavedTable):
    scrape: _SavedScrape | None = None
    scaling: _SavedScaling | None = None


class _SavedMonitoredResult(SavedTable):
    extras: _SavedMonitors


class _SavedResult(SavedTable):
    spec: SavedSpec
    extras: _SavedExtras | None = None


def check_result(result: model.ResultData) -> None:
    """Raises Damage or ValidationError if the result is not as a run could have left it."""
    check_record(result, "")
    check_nesting(result.extras, "extras")
    _check_spec(result)
    check_time(result.started_at, "started_at")
    _check_figure(result.drain_s, "drain_s", "drain_s")
    for place, stage in enumerate(result.stages):
        where, load = f"stages.{place}", stage.rate if stage.users is None else stage.users
        check_time(stage.started_at, f"{where}.started_at")
        is_closed = stage.users is not None
        is_one_kind = is_closed == (stage.mean_users is not None) == (stage.rate is None)
        require(is_one_kind, where, "it must have a rate, or users and mean_users")
        require(not isinstance(load, list) or len(load) == 2, where, "a ramp must have two ends")
        require(is_closed == (result.stages[0].users is not None), where, "its kind is another")
    staged = sum(stage.requests for stage in result.stages)
    require(staged == result.total.requests, "stages", "their requests are not the total's")
    _check_timeline(result)
    named = [each.by_request for each in result.error_details + result.intervals]
    known = all(name in result.by_request for names in named for name in names)
    require(known, "by_request", "it lacks a request that the errors or intervals name")


def check_record(value: Any, where: str) -> None:
    """Checks the figures of a record, and of every record inside it."""
    if isinstance(value, model.Record):
        for name, each in vars(value).items():
            if each is None or type(each) in (str, bool) or name in ("spec", "extras"):
                continue
            if isinstance(value, _FIGURES):
                _check_figure(each, name, where)
            elif isinstance(each, float):
                require(math.isfinite(each), where, f"{name} is {each}")
            if not isinstance(each, int | float):
                check_record(each, f"{where}.{name}" if where else name)
        _check_sums(value, where)
    elif isinstance(value, list | dict):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(each, model.Record | dict):
                check_record(each, f"{where}.{key}")


def check_time(text: str, where: str) -> None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = datetime.min
    require(moment.tzinfo and moment.year in _YEARS, where, "it is not a whole ISO 8601 time")


def check_nesting(value: Any, where: str) -> None:
    level = [value]
    for _ in range(_DEEPEST):
        tables = [each.values() if isinstance(each, dict) else each for each in level]
        level = [inner for each in tables for inner in each if isinstance(inner, dict | list)]
    require(not level, where, f"it is nested over {_DEEPEST} deep")


def is_figure(value: float) -> bool:
    return value == 0 or _SMALLEST <= abs(value) < _LARGEST


def _check_figure(value: Any, name: str, where: str) -> None:
    if isinstance(value, int | float):
        is_in_range = is_figure(value) or (name == "rate" and 0 < value < 1)
        is_time = name.endswith("_s") and not name.endswith("per_s")
        if not is_in_range or (value < 0 and name not in _SIGNED):
            raise Damage(f"{where}: {name} cannot be {value}")
        require(not is_time or abs(value) < _LONGEST_S, where, "a time is too long")
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            _check_figure(each, name, where)


def _check_sums(record: model.Record, where: str) -> None:
    match record:
        case model.Distribution(count=count, hdr=hdr):
            has_all = all((getattr(record, name) is None) == (not count) for name in _STATISTICS)
            require(has_all, where, "its statistics do not fit its count")
            if "hdr" in record.model_fields_set and (count or hdr is not None):
                require(samples_in(hdr or "") == count, f"{where}.hdr", "it is cut or altered")
        case model.Stats(outcomes=outcomes):
            ok, cancelled = outcomes.get("ok", 0), outcomes.get("cancelled", 0)
            adds_up = record.requests == sum(outcomes.values()) == ok + cancelled + record.errors
            require(adds_up and record.ok == ok, where, "its counts do not add up")
            require(record.error_rate <= 1, where, "its error_rate is above 1")
            require((record.good_rate or 0) <= 1, where, "its good_rate is above 1")
        case model.ScenarioStats(count=count, duration_ms=durations):
            adds_up = count == record.failed + record.cancelled + durations.count
            require(adds_up, where, "its counts do not add up")
        case model.ModelCache(held=held, cold_share=share, cold_share_if_held=sizes):
            is_whole = (held is None) == (share is None) == (record.cold_ms is None)
            require(is_whole and sizes, where, "a part of its estimate is missing")
            require((share or 0) <= 1, where, "its cold_share is above 1")
        case model.CacheSize(held=held, share=share):
            require(held and share <= 1, where, "it is no size with its share")
        case model.IntervalDetail(hdr=str(hdr)) | model.BestTimes(hdr=str(hdr)):
            require(samples_in(hdr), f"{where}.hdr", "it is cut or altered")
        case model.ResponseTimes(rounded_ms=rounded):
            require(all(count for _, count in rounded), where, "rounded_ms has an empty count")


def _check_timeline(result: model.ResultData) -> None:
    width_s = result.intervals[0].duration_s if result.intervals else 1
    expected = [(place * width_s, width_s) for place in range(len(result.timeline))]
    found = [(interval.t_s, interval.duration_s) for interval in result.intervals]
    is_whole = found == expected == [(row.t_s, width_s) for row in result.timeline]
    require(width_s and is_whole, "timeline", "a row of it, or of intervals, is lost or doubled")
    if any(stage.users is not None for stage in result.stages):
        require(None not in (row.users for row in result.timeline), "timeline", "users are missing")


def _check_spec(result: model.ResultData) -> None:
    check_nesting(result.spec, "spec")
    spec = _SavedResult.model_validate({"spec": result.spec}).spec
    if spec.deploy or spec.report.price_per_hour:  # else extras of those names are the user's own
        _SavedResult.model_validate({"spec": result.spec, "extras": result.extras})
    asked = {"scrape": spec.report.scrape, "scaling": spec.report.scaling}
    monitored = {name: content for name, content in result.extras.items() if asked.get(name)}
    _SavedMonitoredResult.model_validate({"extras": monitored})
    require(not _has_stray_null(result.spec), "spec", "it holds a null")
    slow_after = spec.report.slow_after
    require(isinstance(slow_after, str) or is_figure(slow_after), "spec", "slow_after is too long")
    kinds = len(spec.request) or 1
    fits = result.scenarios or kinds == len(result.by_request)  # a scenario names its own
    require(fits, "by_request", "it does not fit the spec's requests")
    planned = sum(not stage.steered for stage in result.stages)
    require(len(spec.stage) >= planned, "stages", "they are more than the spec has")


def _has_stray_null(value: Any, key: str = "") -> bool:
    """Only a JSON body, what is expected of one, or a sweep's values may hold one."""
    if key in (".request.json", ".request.expect.json", ".request.chat.extra", ".sweep"):
        return False
    if isinstance(value, dict):
        return any(_has_stray_null(each, f"{key}.{name}") for name, each in value.items())
    if isinstance(value, list):
        return any(_has_stray_null(each, key) for each in value)
    return value is None
