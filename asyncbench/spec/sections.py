"""The tables of a spec, key by key. What one key means for another is in `checks`.

Each table has a class, whose attributes hold checked values, and a TypedDict of what may be
written for them. The TypedDict types both the constructor's keywords and a plain dict.
"""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Literal,
    Never,
    TypedDict,
    Unpack,
    get_args,
)

from pydantic import BeforeValidator, Field, StrictBool, StrictInt, ValidationError, WithJsonSchema

from asyncbench.core import limits
from asyncbench.core.slo import PER_TAG
from asyncbench.spec import fields
from asyncbench.spec.expectations import checked_json, checked_pattern
from asyncbench.spec.fields import FiniteNumber, OneOrMore, matching, numeric, real, whole
from asyncbench.spec.problems import BadValue, Problems, show, suggest
from asyncbench.spec.validation import Location, SpecTable, explain, plain_value

DurationLike = float | str | timedelta
StrPath = str | PathLike[str]
# A dict[str, Any] fits this type. A dict literal does not, so it is held to the table's TypedDict.
UntypedDict = Mapping[str, Never]

TransportName = Literal["native", "aiobotocore"]
Datatype = Literal[
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64",
    "FP16", "FP32", "FP64", "BYTES",
]  # fmt: skip
ModelPick = Literal["uniform", "round-robin", "zipf"]
SendAs = Literal["target_model", "inference_component", "body"]
BodyOrder = Literal["random", "shuffle", "in-order"]
ArrivalPattern = Literal["constant", "poisson"]
SLO_SCOPES = ("run", "stage", "model", "request", "variant")
MemorySize = Literal[1024, 2048, 3072, 4096, 5120, 6144]

BODY_SOURCES = ("body", "json", "file", "lines", "invoke_args", "random", "tensors")
MODEL_SOURCES = ("names", "file", "pattern")
LOADS = ("rate", "users", "replay")
ENDINGS = ("duration", "requests", "requests_per_user")
ENDPOINT_ONLY = (
    "region",
    "profile",
    "endpoint_url",
    "variant",
    "inference_component",
    "container",
    "transport",
)
OWN_ROUTING = ("endpoint", "variant", "inference_component")  # a request may have these too
NEW_MODEL = (
    "image",
    "model_data",
    "role",
    "environment",
    "multi_model",
    "container",
    "model_options",
)
ON_INSTANCES = ("instance_type", "instance_count")
SERVERLESS = ("memory_mb", "max_concurrency", "provisioned_concurrency")
MEMORY_SIZES_MB: tuple[int, ...] = get_args(MemorySize)

_region = matching(r"[a-z0-9]+(-[a-z0-9]+)*", "must be an AWS region", 'write it like "us-east-1"')
_instance_type = matching(
    r"ml\.[a-z0-9-]+\.[a-z0-9-]+",
    "must be a SageMaker instance type",
    'write it like "ml.g5.xlarge"',
)
_Region = Annotated[str, BeforeValidator(_region)]
_Method = Annotated[str, BeforeValidator(fields.method)]
_InstanceType = Annotated[str, BeforeValidator(_instance_type)]
_Pattern = Annotated[str, BeforeValidator(checked_pattern)]
_WantedJson = Annotated[dict[str, Any], BeforeValidator(checked_json)]
_StatusCode = Annotated[StrictInt, Field(ge=200, le=599), whole(200)]
_ModelCount = Annotated[StrictInt, Field(ge=1, le=limits.MODELS), whole(50)]
_Skew = Annotated[FiniteNumber, Field(ge=0, le=50), real(1.2)]
_CallsToEach = Annotated[StrictInt, Field(ge=0, le=10**9), whole(1)]
_CallsAtOnce = Annotated[StrictInt, Field(ge=1, le=limits.USERS), whole(4)]
_Retries = Annotated[StrictInt, Field(ge=0, le=limits.RETRIES), whole(2)]
_InFlight = Annotated[StrictInt, Field(ge=1, le=limits.IN_FLIGHT), whole(10_000)]
_Seed = Annotated[StrictInt, Field(ge=0, le=2**63 - 1), whole(42)]
_Processes = Annotated[
    Annotated[StrictInt, Field(ge=1, le=limits.PROCESSES)] | Literal["auto"],
    numeric('write a whole number, or "auto" for one to each core'),
]
_HourlyPrice = Annotated[FiniteNumber, Field(ge=0, le=10**9), real(0.94)]
_Memory = Annotated[MemorySize, BeforeValidator(fields.int_if_whole)]
_Concurrency = Annotated[StrictInt, Field(ge=1, le=200), whole(10)]
_GpuShare = Annotated[FiniteNumber, Field(gt=0, le=1), numeric("write a share, such as 0.9")]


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


def _key(description: str, default: Any = None, **options: Any) -> Any:
    """A key of a table. The description goes into the JSON Schema."""
    return Field(default, description=description, **options)


class _NestedTable(SpecTable):
    """A table below the top of a spec. Made alone, it checks each of its keys."""

    _location: ClassVar[Location]

    def __init__(self, /, **keys: Any) -> None:
        data = plain_value(keys, self._location)
        problems = Problems()
        try:
            checked = self.model_validate(data, context={"base_dir": None})
        except ValidationError as failure:
            for error in failure.errors():
                problems.found.append(explain(SpecRoot, self._location + error["loc"], error))
        problems.raise_any()
        self.__setstate__(checked.__getstate__())

    # Without this mark, pydantic would call __init__ for each table that it validates.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]


class TargetDict(TypedDict, total=False):
    endpoint: str | None
    url: str | None
    region: str | None
    profile: str | None
    endpoint_url: str | None
    variant: str | None
    inference_component: str | None
    container: str | None
    transport: TransportName | None
    ca_bundle: StrPath | None
    verify: bool | None
    proxy: str | None
    keep_alive: bool | None


class Target(_NestedTable):
    """Where requests go: a SageMaker endpoint, or an HTTP address."""

    _location = ("target",)

    endpoint: fields.ResourceName | None = _key("A SageMaker endpoint's name.")
    url: fields.HttpAddress | None = _key("An HTTP or HTTPS address to call.", repr=False)
    region: _Region | None = _key("The endpoint's region; by default, what boto3 would use.")
    profile: fields.OneLine | None = _key("The AWS profile whose keys sign requests.")
    endpoint_url: fields.HttpAddress | None = _key("The SageMaker runtime's address.", repr=False)
    variant: fields.ResourceName | None = _key("The production variant to call.")
    inference_component: fields.ResourceName | None = _key("The inference component to call.")
    container: fields.ResourceName | None = _key("The container to call, if there are several.")
    transport: TransportName = _key("The client that calls the endpoint.", "native")
    ca_bundle: fields.FilePath | None = _key("A file of certificates to trust.")
    verify: StrictBool = _key("Whether to check the server's certificate.", True)
    proxy: fields.ProxyAddress | None = _key("A proxy's address.", repr=False)
    keep_alive: StrictBool | None = _key("If false, each request opens a connection.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[TargetDict]) -> None: ...


class TensorDict(TypedDict):
    name: str
    shape: Sequence[int]
    datatype: Datatype


class Tensor(_NestedTable):
    """One input of a Triton request, filled with seeded values."""

    _location = ("request", "tensors")

    name: fields.OneLine = Field(description="The input's name in the model.")
    shape: list[fields.Count] = Field(description="The size of each dimension.")
    datatype: Datatype = Field(description="The type of its elements.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[TensorDict]) -> None: ...


class ExpectDict(TypedDict, total=False):
    status: int | Sequence[int] | None
    contains: str | None
    matches: str | None
    json: Mapping[str, Any] | None


class Expect(_NestedTable):
    """What a response must be like to count as ok."""

    _location = ("request", "expect")

    status: OneOrMore[_StatusCode] = _key("The statuses to accept; by default, any 2xx.", [])
    contains: fields.FilledText | None = _key("Text that the response's body must hold.")
    matches: _Pattern | None = _key("A regular expression to find in the body.")
    json_value: _WantedJson | None = _key("The wanted value at each JMESPath.", alias="json")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[ExpectDict]) -> None: ...


class RequestDict(TypedDict, total=False):
    name: str | None
    weight: float | None
    body: str | bytes | Mapping[Literal["base64"], str] | None
    json: Any
    file: StrPath | None
    lines: StrPath | None
    invoke_args: StrPath | None
    random: int | str | None
    tensors: Sequence[Tensor | TensorDict | UntypedDict] | None
    binary: bool | None
    content_type: str | None
    accept: str | None
    custom_attributes: str | None
    headers: Mapping[str, str | float] | None
    expect: Expect | ExpectDict | UntypedDict | None
    stream: bool | None
    unique: str | None
    method: str | None
    path: str | None
    order: BodyOrder | None
    endpoint: str | None
    variant: str | None
    inference_component: str | None


class RequestSpec(_NestedTable):
    """One kind of request: its bodies, its headers and its share of the load."""

    _location = ("request",)

    name: fields.OneLine | None = _key("The name of its row in the results.")
    weight: fields.Weight = _key("Its share of the load, relative to other requests.", 1.0)
    body: fields.TextOrBytes | None = _key("The body: text, or bytes in base64.", repr=False)
    json_value: fields.AnyJson = _key("The body, sent as JSON.", alias="json", repr=False)
    file: fields.FilePath | None = _key("A file or a glob; each file is one body.")
    lines: fields.FilePath | None = _key("A file or a glob; each line is one body.")
    invoke_args: fields.FilePath | None = _key("A file of InvokeEndpoint arguments, a call a row.")
    random: fields.BodySize | None = _key('The size of a body of random bytes, such as "64KiB".')
    tensors: list[Tensor] | None = _key("The inputs of a Triton request.")
    binary: StrictBool = _key("Whether to send tensors in Triton's binary form.", False)
    content_type: fields.OneLine | None = _key("The Content-Type header.")
    accept: fields.OneLine | None = _key("The Accept header.")
    custom_attributes: fields.OneLine | None = _key("SageMaker's CustomAttributes.", repr=False)
    headers: dict[str, fields.HeaderValue] = _key("More headers; may use ${NAME}.", {}, repr=False)
    expect: Expect | None = _key("What a response must be like.")
    stream: StrictBool = _key("Whether to read the response as a stream of tokens.", False)
    unique: fields.FilledText | None = _key("A marker in each body, replaced by new text.")
    method: _Method | None = _key("With url: the method; POST with a body, else GET.")
    path: fields.OneLine | None = _key("With url: added to its path.", repr=False)
    order: BodyOrder | None = _key("How its bodies follow one another; by default, at random.")
    endpoint: fields.ResourceName | None = _key("Its own endpoint, in place of the target's.")
    variant: fields.ResourceName | None = _key("Its own production variant.")
    inference_component: fields.ResourceName | None = _key("Its own inference component.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[RequestDict]) -> None: ...


class ModelsDict(TypedDict, total=False):
    names: Sequence[str] | None
    file: StrPath | None
    pattern: str | None
    count: int | None
    start: int | None
    pick: ModelPick | None
    skew: float | None
    weights: Sequence[float] | None
    send_as: SendAs | None


class Models(_NestedTable):
    """The models to call, and how one is picked for each request."""

    _location = ("models",)

    names: list[fields.ModelName] | None = _key("The models' names.")
    file: fields.FilePath | None = _key("A file that lists the models.")
    pattern: fields.ModelName | None = _key('A name with {i}, such as "m-{i:03}.tar.gz".')
    count: _ModelCount | None = _key("With pattern: the number of models.")
    start: fields.CountFromZero = _key("With pattern: the first i.", 0)
    pick: ModelPick = _key("How each request's model is picked.", "uniform")
    skew: _Skew = _key("With zipf: how strongly the first models are favoured.", 1.0)
    weights: list[fields.Weight] | None = _key("In place of pick: one weight for each model.")
    send_as: SendAs = _key("How the target is told the model.", "target_model")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[ModelsDict]) -> None: ...


class StageEndDict(TypedDict, total=False):
    duration: DurationLike | None
    requests: int | None
    requests_per_user: int | None


class StageEnd(_NestedTable):
    """The ways in which a stage or the warm-up can end."""

    duration: fields.PositiveDuration | None = _key('End after this long, such as "30s".')
    requests: fields.Count | None = _key("End after this many requests.")
    requests_per_user: fields.Count | None = _key("End after this many requests from each user.")


class StageDict(StageEndDict, total=False):
    name: str | None
    rate: float | Sequence[float] | Mapping[str, float | Sequence[float]] | None
    users: int | Sequence[int] | None
    spawn_rate: float | None
    replay: StrPath | None
    speed: float | None
    judge: bool | None


class Stage(StageEnd):
    """One stretch of the run: its load, and when it ends."""

    _location = ("stage",)

    name: fields.OneLine | None = _key("Its label in the results.")
    rate: fields.ShapedRate | None = _key("Requests a second, [from, to], or a table by request.")
    users: fields.ShapedUsers | None = _key("Callers that each await a response, or [from, to].")
    spawn_rate: fields.Factor | None = _key("With users: how many come or go each second.")
    replay: fields.FilePath | None = _key("A trace to send again, with its own timing.")
    speed: fields.Factor | None = _key("With replay: how many times as fast to send it.")
    judge: StrictBool = _key("Whether slo.require applies to this stage.", True)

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

    duration: fields.Duration | None = _key("End after this long; 0 turns it off.")
    each_model: _CallsToEach = _key("First call every model this many times.", 0)
    each_model_concurrency: _CallsAtOnce = _key("How many of those calls go at once.", 1)
    rate: fields.SteadyRate | None = _key("Requests a second; by default, the first stage's.")
    users: fields.SteadyUsers | None = _key("The number of users; by default, the first stage's.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[WarmupDict]) -> None: ...


class LoadDict(TypedDict, total=False):
    arrivals: ArrivalPattern | None
    think: DurationLike | Sequence[DurationLike] | None
    timeout: DurationLike | None
    retries: int | None
    max_in_flight: int | None
    seed: int | None
    processes: int | Literal["auto"] | None


class Load(_NestedTable):
    """How load is generated, in every stage."""

    _location = ("load",)

    arrivals: ArrivalPattern = _key("With rate: how requests are spaced.", "constant")
    think: fields.DurationRange = _key("A user's pause after a reply, or [low, high].", (0.0, 0.0))
    timeout: fields.PositiveDuration | None = _key("For all attempts: 70s, or 8m with streams.")
    retries: _Retries = _key("Extra attempts after a throttle, 5xx or connection error.", 0)
    max_in_flight: _InFlight = _key("With rate: requests beyond this many are dropped.", 10_000)
    seed: _Seed | None = _key("Fixes arrivals, models and bodies; by default, one is drawn.")
    processes: _Processes = _key('How many processes send, or "auto" for one to each core.', 1)

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[LoadDict]) -> None: ...


class SloDict(TypedDict, total=False):
    require: str | Sequence[str] | None
    stop_if: str | Sequence[str] | None
    per: str | None
    window: DurationLike | None


class Slo(_NestedTable):
    """The rules that a run must pass, and those that end it early."""

    _location = ("slo",)

    require: OneOrMore[fields.RuleText] = _key('Rules to pass, such as "p99 < 200ms".', [])
    stop_if: OneOrMore[fields.RuleText] = _key("Rules that end the run as failed.", [])
    per: _SloScope = _key("What must pass: the run, or each stage, model and so on.", "run")
    window: fields.PositiveDuration = _key("How far back stop_if looks.", 10.0)

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[SloDict]) -> None: ...


class ReportDict(TypedDict, total=False):
    slow_after: DurationLike | None
    samples: bool | None
    cloudwatch: bool | None
    price_per_hour: float | None
    instances: int | None
    group_by: str | Sequence[str] | None


class Report(_NestedTable):
    """What the result holds, beyond the usual figures."""

    _location = ("report",)

    slow_after: fields.PositiveDuration = _key("A request that takes longer is slow.", 1.0)
    samples: StrictBool = _key("Whether to keep a row for every request.", False)
    cloudwatch: StrictBool = _key("Whether to add the endpoint's CloudWatch metrics.", False)
    price_per_hour: _HourlyPrice | None = _key("The hourly price to use for costs.")
    instances: fields.Count | None = _key("The endpoint's instances, where AWS is not asked.")
    group_by: OneOrMore[fields.OneLine] | None = _key("Response headers to tag requests by.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[ReportDict]) -> None: ...


class HooksDict(TypedDict, total=False):
    scenario: str | None
    on_response: str | None
    body: str | None
    send: str | None


class Hooks(_NestedTable):
    """Your own functions, each named as "file.py:function" or "module:function"."""

    _location = ("hooks",)

    scenario: fields.HookName | None = _key("Makes one user's calls, which depend on each other.")
    on_response: fields.HookName | None = _key("Sees each response before it is counted.")
    body: fields.HookName | None = _key("Makes each request's body.")
    send: fields.HookName | None = _key("Takes the place of the target.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[HooksDict]) -> None: ...


class SimulatorDict(TypedDict, total=False):
    latency: DurationLike | Sequence[DurationLike] | None
    workers: int | None
    queue: int | None
    cache: int | None
    load_time: DurationLike | None
    error_rate: float | None
    tokens: int | None
    token_time: DurationLike | None


class Simulator(_NestedTable):
    """How the simulated endpoint behaves."""

    _location = ("simulator",)

    latency: fields.DurationRange | None = _key("The time to serve a request, or [low, high].")
    workers: fields.Count | None = _key("How many requests are served at once.")
    queue: fields.CountFromZero | None = _key("How many may wait; more are throttled.")
    cache: fields.Count | None = _key("How many models stay loaded.")
    load_time: fields.Duration | None = _key("The time to load a model.")
    error_rate: fields.Proportion | None = _key("The fraction of requests that fail.")
    tokens: fields.Count | None = _key("The number of tokens in a streamed response.")
    token_time: fields.Duration | None = _key("The time between two tokens.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[SimulatorDict]) -> None: ...


class ClusterDict(TypedDict, total=False):
    ray: str | None
    exclude_head: bool | None
    per_node: bool | None


class Cluster(_NestedTable):
    """The Ray cluster that sends the load."""

    _location = ("cluster",)

    ray: fields.OneLine | None = _key('The head\'s address, or "auto".', repr=False)
    exclude_head: StrictBool = _key("Whether to keep workers off the head node.", False)
    per_node: StrictBool = _key("Whether each node sends the whole load.", False)

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[ClusterDict]) -> None: ...


class DeployDict(TypedDict, total=False):
    model: str | None
    image: str | None
    model_data: str | None
    role: str | None
    environment: Mapping[str, str | float] | None
    multi_model: bool | None
    instance_type: str | None
    instance_count: int | None
    memory_mb: int | None
    max_concurrency: int | None
    provisioned_concurrency: int | None
    copies_of: str | None
    metrics_model: str | None
    fit_gpu_memory: float | None
    variant: Mapping[str, Any] | None
    endpoint_config: Mapping[str, Any] | None
    container: Mapping[str, Any] | None
    model_options: Mapping[str, Any] | None
    tags: Mapping[str, str | float] | None


class Deploy(_NestedTable):
    """An endpoint that is created for the run, then deleted."""

    _location = ("deploy",)

    model: fields.ResourceName | None = _key("An existing SageMaker model.")
    image: fields.OneLine | None = _key("A new model's container image.")
    model_data: fields.S3Uri | None = _key("A new model's archive in S3, or a multi-model prefix.")
    role: fields.OneLine | None = _key("The ARN of a new model's execution role.")
    environment: dict[str, fields.VariableValue] = _key("A new model's variables.", {}, repr=False)
    multi_model: StrictBool = _key("Whether a new model serves all under model_data.", False)
    instance_type: _InstanceType | None = _key('What it runs on, such as "ml.g5.xlarge".')
    instance_count: fields.Count = _key("The number of instances.", 1)
    memory_mb: _Memory | None = _key("The memory of a serverless endpoint.")
    max_concurrency: _Concurrency | None = _key("Serverless: the most requests at once.")
    provisioned_concurrency: _Concurrency | None = _key("Serverless: the concurrency kept warm.")
    copies_of: fields.S3Uri | None = _key("An archive in S3, copied to each name in [models].")
    metrics_model: fields.S3Uri | None = _key("An archive in S3 that reports GPU and CPU use.")
    fit_gpu_memory: _GpuShare | None = _key("The share of GPU memory to fill with copies.")
    variant: fields.AwsSettings | None = _key("AWS's settings for the ProductionVariant.")
    endpoint_config: fields.AwsSettings | None = _key("AWS's settings for CreateEndpointConfig.")
    container: fields.AwsSettings | None = _key("AWS's settings for PrimaryContainer.", repr=False)
    model_options: fields.AwsSettings | None = _key("AWS's settings for CreateModel.", repr=False)
    tags: dict[str, fields.VariableValue] | None = _key("Tags for the model, config and endpoint.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[DeployDict]) -> None: ...


def _flattened(table: Any) -> Any:
    """A table with dotted keys. TOML reads an unquoted `stage.rate = [...]` as nested tables."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{rest}": values for rest, values in _flattened(value).items()}
        else:
            flat[key] = value
    return flat


_ValuesByKey = Annotated[
    dict[str, list[Annotated[fields.AnyJson, BeforeValidator(fields.written_body)]]],
    BeforeValidator(_flattened),
    WithJsonSchema({"type": "object", "additionalProperties": {"type": ["array", "object"]}}),
]


class SweepDict(TypedDict, total=False):
    vary: Mapping[str, Any] | None
    repeat: int | None
    cooldown: DurationLike | None


class Sweep(_NestedTable):
    """The keys that a sweep varies, and how it repeats its runs."""

    _location = ("sweep",)

    vary: _ValuesByKey = _key("The values to try for each dotted key.", {}, repr=False)
    repeat: fields.Count = _key("How many times each combination runs.", 1)
    cooldown: fields.Duration = _key("The pause between two runs.", 0.0)

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[SweepDict]) -> None: ...


RequestLike = RequestSpec | RequestDict | UntypedDict
StageLike = Stage | StageDict | UntypedDict


class SpecDict(TypedDict, total=False):
    name: str | None
    target: Target | TargetDict | UntypedDict | None
    request: RequestLike | Sequence[RequestLike] | None
    models: Models | ModelsDict | UntypedDict | None
    stage: StageLike | Sequence[StageLike] | None
    warmup: Warmup | WarmupDict | UntypedDict | None
    load: Load | LoadDict | UntypedDict | None
    slo: Slo | SloDict | UntypedDict | None
    report: Report | ReportDict | UntypedDict | None
    hooks: Hooks | HooksDict | UntypedDict | None
    simulator: Simulator | SimulatorDict | UntypedDict | None
    cluster: Cluster | ClusterDict | UntypedDict | None
    deploy: Deploy | DeployDict | UntypedDict | None
    sweep: Sweep | SweepDict | UntypedDict | None


class SpecRoot(SpecTable):
    """The top-level keys of a spec, which `checks` reads and `Spec` inherits."""

    name: fields.OneLine = _key("The run's name; by default, the spec file's stem.", "run")
    target: Target | None = _key("Where requests go.")
    request: OneOrMore[RequestSpec] = _key("What to send: one request, or a weighted mix.", [])
    models: Models | None = _key("The models to call.")
    stage: OneOrMore[Stage] = _key("The load: one stage, or several that run in order.", [])
    warmup: Warmup | None = _key("Load before the first stage, which is never judged.")
    load: Load = Field(default_factory=Load, description="How load is generated.")
    slo: Slo = Field(default_factory=Slo, description="What counts as passing.")
    report: Report = Field(default_factory=Report, description="What the result holds.")
    hooks: Hooks | None = _key("Your own functions.")
    simulator: Simulator = Field(default_factory=Simulator, description="The simulated endpoint.")
    cluster: Cluster | None = _key("A Ray cluster to send the load from.")
    deploy: Deploy | None = _key("An endpoint to create for the run.")
    sweep: Sweep = Field(default_factory=Sweep, description="The keys that a sweep varies.")
