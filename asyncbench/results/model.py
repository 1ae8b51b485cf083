"""The records of a run: the result as result.json holds it, and what is known while it runs.

Times are in the unit that ends each name.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, create_model

from asyncbench.core import rendering
from asyncbench.core.errors import Note
from asyncbench.core.metrics import REPORTED_COUNTERS, TIMES
from asyncbench.core.metrics.base import BREAKDOWNS, TallyTable
from asyncbench.core.plan import Phase, PlanMetadata
from asyncbench.core.processes import WorkerInfo
from asyncbench.core.version import Build
from asyncbench.metrics.labels import Label, LabelId
from asyncbench.metrics.tally import Tally
from asyncbench.results.extras import Extras

FORMAT = 1
Status = Literal["passed", "failed", "inconclusive", "interrupted"]
RuleStatus = Literal["passed", "failed", "inconclusive", "not_judged"]
Cause = Literal["planned", "interrupted", "stop_if", "early_stop", "undecided", "generator"]
_StatsClass = TypeVar("_StatsClass", bound=type["Record"])


class Record(BaseModel):
    """A part of a result. A field that was never set is left out of `to_dict` and of the file."""

    model_config = ConfigDict(defer_build=True, protected_namespaces=())

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True, by_alias=True)


class LeanRecord(Record):
    """A record of which a result may have one or more for each of 100,000 models.

    Such records share the set of their fields' names, which takes more memory than the values,
    and share the values that repeat.
    """

    def model_post_init(self, context: Any, /) -> None:
        names = _shared_set(frozenset(self.model_fields_set))
        object.__setattr__(self, "__pydantic_fields_set__", names)
        values = vars(self)
        for name, value in values.items():
            # Not a zero, since -0.0 equals it, nor a long text, which the cache would keep.
            if value and (type(value) is float or (type(value) is str and len(value) < 100)):
                values[name] = _shared_value(value)

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, "__pydantic_fields_set__", set(self.model_fields_set))
        super().__setattr__(name, value)


_shared_set: Callable[[frozenset[str]], set[str]] = lru_cache(maxsize=64)(set)
_shared_value = lru_cache(maxsize=16_384, typed=True)(lambda value: value)


class Reportable(Record):
    """A record that a notebook shows as its report, and that `print` shows as its repr."""

    def _repr_html_(self) -> str:
        return rendering.render(self, "notebook")

    def __str__(self) -> str:
        return repr(self)


class Distribution(LeanRecord):
    """Statistics of a time in milliseconds, or of a recorded metric in its own unit.

    All but `count` are None if it has no samples.
    """

    count: int
    min: float | None
    mean: float | None
    stddev: float | None
    p50: float | None
    p75: float | None
    p90: float | None
    p95: float | None
    p99: float | None
    p99_9: float | None
    max: float | None
    hdr: str | None = None


_EMPTY: dict[str, Any] = dict.fromkeys(Distribution.model_fields) | {"count": 0}
_NO_SAMPLES: Any = Field(default_factory=lambda: Distribution(**_EMPTY))


def _with_other_metrics(*tables: TallyTable) -> Callable[[_StatsClass], _StatsClass]:
    """Gives a class an optional field for each metric of these tables that it does not declare.

    A result from before the metric existed then reads as having no value for it.
    """
    fields: dict[str, Any] = {}
    for name, time in TIMES.items():
        if set(tables) & set(time.tables):
            fields[f"{name}_ms"] = (Distribution, _NO_SAMPLES)
    for name, counter in REPORTED_COUNTERS.items():
        if set(tables) & set(counter.tables):
            fields[name] = ((float if counter.unit == "per_second" else int) | None, None)

    def extend(base: Any) -> Any:
        if missing := {name: fields[name] for name in fields if name not in base.model_fields}:
            return create_model(
                base.__name__, __base__=base, __module__=__name__, __doc__=base.__doc__, **missing
            )
        return base

    return extend


@_with_other_metrics(*BREAKDOWNS)
class Stats(Record):
    """The counts, rates and latency of some requests. Rates are per second."""

    duration_s: float
    requests: int
    ok: int
    errors: int
    error_rate: float
    slow: int
    offered: float
    throughput: float
    retries: int
    outcomes: dict[str, int]
    bytes_sent: int
    bytes_received: int
    latency_ms: Distribution
    output_tokens: int | None = None
    tokens_per_s: float | None = None
    good_rate: float | None = None  # None with no requests
    goodput: float | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    input_tokens_per_s: float | None = None
    first_token_ms: Distribution | None = None
    per_token_ms: Distribution | None = None


@_with_other_metrics(TallyTable.PHASE)
class FullStats(Stats):
    """Stats with every distribution, for the total, the warm-up and each stage."""

    service_time_ms: Distribution
    first_byte_ms: Distribution
    failed_latency_ms: Distribution
    connect_ms: Distribution
    lag_ms: Distribution
    loop_delay_ms: Distribution
    first_chunk_ms: Distribution
    first_token_ms: Distribution
    per_token_ms: Distribution
    token_gap_ms: Distribution = _NO_SAMPLES
    first_answer_ms: Distribution = _NO_SAMPLES
    finish_reasons: dict[str, int] | None = None  # of the ok requests
    mean_input_tokens: float | None = None  # these two are of the ok requests that have a count
    mean_output_tokens: float | None = None


class StageStats(FullStats):
    """The figures of one stage. `users` or `rate` is its load: one number, or a ramp's two ends."""

    name: str
    start_s: float
    started_at: str
    users: int | list[int] | None = None
    mean_users: float | None = None
    rate: float | list[float] | None = None
    curve: list[float] | None = None  # every point, if there are more than the two ends
    steered: bool = False  # whether it was set during the run, and so is not in the spec
    rate_by_request: dict[str, float | list[float]] | None = None  # if the stage gave each its own


class ModelStats(Stats, LeanRecord):
    """The figures of one model, with the latency of its first call, warm-up included."""

    first_latency_ms: float | None


class WorkerStats(Stats):
    """The figures of one worker process."""

    host: str
    busy: float  # the share of its time spent working, from 0 to 1
    lost: bool
    node: str | None = None  # on a cluster: several nodes can share a host name
    clock_offset_ms: float | None = None
    build: Build | None = None


class ScenarioStats(Record):
    """The scenarios that began in the stages. One fails if it raises, or if a call fails."""

    count: int
    failed: int
    cancelled: int
    duration_ms: Distribution  # of those that neither failed nor were cancelled


class DistanceRange(Record):
    """The calls with a reuse distance from `from_` to `to`, both included, and their times.

    The file and `to_dict` name the first key "from".
    """

    model_config = ConfigDict(populate_by_name=True)

    from_: int = Field(alias="from")
    to: int
    count: int
    p50_ms: float | None
    p90_ms: float | None


class CacheSize(Record):
    """The share of the calls that a least-recently-used cache of `held` models would miss."""

    held: int
    share: float


class ModelCache(Record):
    """An estimate of the endpoint's model cache, from how a call's time depends on its reuse.

    `held`, `cold_share` and `cold_ms` are None if there is no clear step, and `warm_ms` is then of
    all the ok calls. Times run from sending, and for a stream, to its first token.
    """

    held: int | None
    cold_share: float | None
    warm_ms: Distribution
    cold_ms: Distribution | None
    by_distance: list[DistanceRange]
    cold_share_if_held: list[CacheSize]


class Breach(Record):
    """A stretch of the timeline in which too few of the requests that were due were good.

    `end_s` is None if the stages ended before `slo.settle` had passed with no bad second.
    """

    start_s: int
    end_s: int | None
    stage: str  # in which it began
    requests: int
    bad: int


class FailedRequest(Record):
    """One of the first failures of an error group: a line of failures.jsonl. Secrets are masked."""

    t_s: float  # when it ended, counted from the start of the warm-up
    warmup: bool
    outcome: str
    status: int | None
    code: str | None
    message: str
    request: str
    model: str | None
    request_id: str | None
    body: str | None  # the start of the reply
    trace_row: str | None = None  # as FILE:LINE, if a row's body or arguments were sent
    captured: str | None = None  # the start of the reply that it was to equal


class ErrorOccurrences(Record):
    """How often one request met an error, and when, in seconds from the start of the run."""

    count: int
    first_s: float
    last_s: float


class ErrorDetail(Record):
    """The failures with one outcome, status and code, and the first of their messages."""

    outcome: str
    status: int | None
    code: str | None
    original_status: int | None = None  # of a ModelError: the container's own, or 0 if it gave none
    message: str
    traceback: str | None = None  # the first, if a hook raised
    count: int
    by_request: dict[str, ErrorOccurrences]


class TimelineRow(Record):
    """The figures from `t_s`, counted from the start of the warm-up, until the next row.

    `offered` and `throughput` are per second and `errors` is a count. `users` (None in an open
    loop) and `in_flight` are the most seen at the end of one of the row's seconds.
    """

    t_s: int
    users: int | None
    in_flight: int
    offered: float
    throughput: float
    errors: int
    p50_ms: float | None
    p90_ms: float | None
    p99_ms: float | None


class ResponseTimes(Record):
    """Requests of one name as Locust counts them: sent to end, failures included, no warm-up.

    `rounded_ms` pairs each of Locust's rounded times with its count. It, and the three times,
    leave out failures that were never sent.
    """

    requests: int
    failures: int
    bytes_received: int
    total_ms: float
    min_ms: float | None
    max_ms: float | None
    rounded_ms: list[tuple[int, int]]


class IntervalDetail(Record):
    """The counts and histograms of the timeline row with the same `t_s`, all by end time."""

    t_s: int
    duration_s: int
    outcomes: dict[str, int]  # only those that occurred
    hdr: str | None  # of latency
    by_request: dict[str, ResponseTimes]


class RuleCheck(LeanRecord):
    """One rule against one scope: "run", or the name of one of what `slo.per` names."""

    rule: str
    scope: str
    status: RuleStatus
    value: float | None  # in the rule's unit; None if there is none, or it lies among timeouts
    shown: str  # the value as text, with its unit
    note: str  # why it was not judged, or is inconclusive
    default: bool


class Verdict(Record):
    """A run's status, with the reasons for it, any warnings, and how each rule was judged."""

    status: Status
    reasons: list[Note]
    warnings: list[Note]
    rules: list[RuleCheck]


class BestTimes(Record):
    """A distribution at its best. `RankedTimes` in verdict/bounds.py describes the fields."""

    hdr: str | None
    total_us: int
    zeros: int
    unbounded: int
    allowance_us: int
    exposed: int
    exposed_us: int


class BestCase(Record):
    """A run's total without the generator's faults, and with unanswered requests at their ages."""

    excused_errors: int
    rate_factor: float | None  # the most by which a rate may have been higher; None is unbounded
    times: dict[str, BestTimes]
    excused_misses: int = 0  # of the ok requests that missed a limit of `slo.good`


class ResultData(Record):
    """The content of result.json."""

    format: int
    version: str
    name: str
    started_at: str
    simulated: bool
    drain_s: float
    spec: dict[str, Any]
    bodies_digest: str
    verdict: Verdict
    total: FullStats
    warmup: FullStats | None
    stages: list[StageStats]
    by_model: dict[str, ModelStats]
    by_request: dict[str, Stats]
    by_variant: dict[str, Stats]
    workers: list[WorkerStats]
    error_details: list[ErrorDetail]
    timeline: list[TimelineRow]
    intervals: list[IntervalDetail]
    build: Build | Literal["mixed"] | None = None  # that its workers ran
    inference_components: list[str] = []  # that its requests named, apart from drawn models
    by_tag: dict[str, dict[str, Stats]] = {}  # by key, then by value
    metrics: dict[str, Distribution] = {}  # that hooks recorded
    scenarios: ScenarioStats | None = None
    model_cache: ModelCache | None = None  # if its stages called models
    breaches: list[Breach] = []
    failures: list[FailedRequest] = []
    best_case: BestCase | None = None  # only where it differs from `total` by more than jitter
    # Read and written as any dict, so that no key of a program's own is refused or lost.
    extras: Annotated[Extras, GetPydanticSchema(lambda _, handler: handler(dict[str, Any]))]


@dataclass
class RunInfo:
    """When a run began, on which workers, and why it ended. "generator" is a fault on our side."""

    started_at: float  # Unix time
    workers: list[WorkerInfo] = field(default_factory=list)
    cause: Cause = "planned"
    reasons: list[Note] = field(default_factory=list)
    doubts: list[Note] = field(default_factory=list)  # `stop_if` rules that were left undecided
    warnings: list[Note] = field(default_factory=list)


@dataclass(frozen=True)
class Progress:
    """The latest second of a run that is under way, with its totals so far."""

    metadata: PlanMetadata  # without the phases that a change of load has skipped
    started_at: float  # Unix time
    row: TimelineRow
    detail: IntervalDetail
    phase_starts_s: tuple[float, ...]  # of the phases begun so far; the last is the current one
    phase_requests: int  # or scenarios: ended so far, of those due in the current phase
    draining: bool
    requests: int  # so far, warm-up included
    errors: int
    error_details: list[ErrorDetail]  # so far
    tally: Tally  # what the workers recorded in this second
    labels: Mapping[LabelId, Label]  # so far
    all_phases: Sequence[Phase]  # by the numbers in `tally`
