"""The tables that shape the load: [[stage]], [warmup], [load] and [cluster]."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import (
    TYPE_CHECKING,
    Annotated,
    Literal,
    TypedDict,
    Unpack,
)

from pydantic import Field, StrictBool, StrictInt

from asyncbench.core import limits
from asyncbench.spec import fields
from asyncbench.spec.fields import numeric, whole
from asyncbench.spec.sections.base import DurationLike, NestedTable, StrPath, UntypedDict, key
from asyncbench.spec.sections.models import Models, ModelsDict
from asyncbench.spec.sections.replay import Columns, Moment, TimeUnit

ArrivalPattern = Literal["constant", "poisson", "gamma"]
LOADS = ("rate", "users", "replay")
ENDINGS = ("duration", "requests", "requests_per_user")
_CallsToEach = Annotated[StrictInt, Field(ge=0, le=10**9), whole(1)]
_CallsAtOnce = Annotated[StrictInt, Field(ge=1, le=limits.USERS), whole(4)]
_Retries = Annotated[StrictInt, Field(ge=0, le=limits.RETRIES), whole(2)]
_InFlight = Annotated[StrictInt, Field(ge=1, le=limits.IN_FLIGHT), whole(10_000)]
_Variation = Annotated[fields.FiniteNumber, Field(ge=0.01, le=10), fields.real(2)]
_Seed = Annotated[StrictInt, Field(ge=0, le=2**63 - 1), whole(42)]
_Processes = Annotated[
    Annotated[StrictInt, Field(ge=1, le=limits.PROCESSES)] | Literal["auto"],
    numeric('write a whole number, or "auto" for one to each core'),
]


class StageEndDict(TypedDict, total=False):
    duration: DurationLike | None
    requests: int | None
    requests_per_user: int | None


class StageEnd(NestedTable):
    """The ways in which a stage or the warm-up can end."""

    duration: fields.PositiveDuration | None = key('End after this long, such as "30s".')
    requests: fields.Count | None = key("End after this many requests.")
    requests_per_user: fields.Count | None = key("End after this many requests from each user.")


class StageDict(StageEndDict, total=False):
    name: str | None
    rate: float | Sequence[float] | Mapping[str, float | Sequence[float]] | None
    users: int | Sequence[int] | None
    spawn_rate: float | None
    replay: StrPath | None
    speed: float | None
    since: DurationLike | date | None
    until: DurationLike | date | None
    spread: bool | None
    time_unit: TimeUnit | None
    columns: Mapping[str, str | Literal[False]] | None
    models: Models | ModelsDict | UntypedDict | None
    judge: bool | None


class Stage(StageEnd):
    """One stretch of the run: its load, and when it ends."""

    _location = ("stage",)

    name: fields.OneLine | None = key("Its label in the results.")
    rate: fields.ShapedRate | None = key("Requests a second, a curve, or a table by request.")
    users: fields.ShapedUsers | None = key("Callers that each await a response, or a curve.")
    spawn_rate: fields.Factor | None = key("With users: how many come or go each second.")
    replay: fields.TraceSource | None = key("A trace to send again: a file, folder, glob or s3://.")
    speed: fields.Factor | None = key("With replay: how many times as fast to send it.")
    since: Moment | None = key("With replay: an ISO time to begin at, or a duration into it.")
    until: Moment | None = key("With replay: the same, to end before.")
    spread: StrictBool | None = key("With replay: whether to space out rows that share a time.")
    time_unit: TimeUnit | None = key("With replay: the unit of times that are numbers.")
    columns: Columns | None = key("With replay: each column's heading, or false to ignore it.")
    models: Models | None = key("The models to call in this stage, in place of [models].")
    judge: StrictBool = key("Whether slo.require applies to this stage.", True)

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[StageDict]) -> None: ...


class WarmupDict(StageEndDict, total=False):
    each_model: int | None
    each_model_concurrency: int | None
    rate: float | None
    users: int | None


class Warmup(StageEnd):
    """Load before the first stage, which is reported apart and never judged."""

    _location = ("warmup",)

    duration: fields.Duration | None = key("End after this long; 0 turns it off.")
    each_model: _CallsToEach = key("First call every model this many times.", 0)
    each_model_concurrency: _CallsAtOnce = key("How many of those calls go at once.", 1)
    rate: fields.SteadyRate | None = key("Requests a second; by default, the first stage's.")
    users: fields.SteadyUsers | None = key("The number of users; by default, the first stage's.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[WarmupDict]) -> None: ...


class LoadDict(TypedDict, total=False):
    arrivals: ArrivalPattern | None
    arrival_cv: float | None
    think: DurationLike | Sequence[DurationLike] | None
    timeout: DurationLike | None
    retries: int | None
    max_in_flight: int | None
    seed: int | None
    processes: int | Literal["auto"] | None


class Load(NestedTable):
    """How load is generated, in every stage."""

    _location = ("load",)

    arrivals: ArrivalPattern = key("With rate: how requests are spaced.", "constant")
    arrival_cv: _Variation | None = key("With gamma: how much gaps vary. 1 is Poisson.")
    think: fields.DurationRange = key("A user's pause after a reply, or [low, high].", (0.0, 0.0))
    timeout: fields.PositiveDuration | None = key("For all attempts: 70s, or 8m with streams.")
    retries: _Retries = key("Extra attempts after a throttle, 5xx or connection error.", 0)
    max_in_flight: _InFlight = key("With rate: requests beyond this many are dropped.", 10_000)
    seed: _Seed | None = key("Fixes arrivals, models and bodies; by default, one is drawn.")
    processes: _Processes = key('How many processes send, or "auto" for one to each core.', 1)

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[LoadDict]) -> None: ...


class ClusterDict(TypedDict, total=False):
    ray: str | None
    exclude_head: bool | None
    per_node: bool | None


class Cluster(NestedTable):
    """The Ray cluster that sends the load."""

    _location = ("cluster",)

    ray: fields.OneLine | None = key('The head\'s address, or "auto".', repr=False)
    exclude_head: StrictBool = key("Whether to keep workers off the head node.", False)
    per_node: StrictBool = key("Whether each node sends the whole load.", False)

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[ClusterDict]) -> None: ...
