"""The tables of a spec, key by key. What one key means for another is in `checks`."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic import BeforeValidator as Checked

from asyncbench.core import limits
from asyncbench.spec import fields as kind
from asyncbench.spec.fields import choice, count, listed, matching, number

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
NEW_MODEL = ("image", "model_data", "role", "environment", "multi_model")
ON_INSTANCES = ("instance_type", "instance_count")
SERVERLESS = ("memory_mb", "max_concurrency", "provisioned_concurrency")
MEMORY_SIZES_MB = (1024, 2048, 3072, 4096, 5120, 6144)
DATATYPES = (
    *("BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64"),
    *("FP16", "FP32", "FP64", "BYTES"),
)

_region = matching(r"[a-z0-9]+(-[a-z0-9]+)*", "must be an AWS region", 'write it like "us-east-1"')
_method = matching(r"[A-Za-z]+", "must be an HTTP method", 'write it like "PUT"', variables=False)
_instance_type = matching(
    r"ml\.[a-z0-9-]+\.[a-z0-9-]+",
    "must be a SageMaker instance type",
    'write it like "ml.g5.xlarge"',
)
_Concurrency = Annotated[int, Checked(count(1, 200, 10))]


class SpecTable(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True
    )

    @model_validator(mode="before")
    @classmethod
    def _none_is_absent(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data

    def given(self, *keys: str) -> list[str]:
        """Those of these TOML keys that hold something other than their default."""
        changed = {
            field.alias or name
            for name, field in type(self).model_fields.items()
            if getattr(self, name) != field.default
        }
        return [key for key in keys if key in changed]


class Target(SpecTable):
    endpoint: kind.ResourceName | None = None
    url: kind.Address | None = Field(default=None, repr=False)
    region: Annotated[str, Checked(_region)] | None = None
    profile: kind.Line | None = None
    endpoint_url: kind.Address | None = Field(default=None, repr=False)
    variant: kind.ResourceName | None = None
    inference_component: kind.ResourceName | None = None
    container: kind.ResourceName | None = None
    transport: Annotated[
        Literal["native", "aiobotocore"], Checked(choice("native", "aiobotocore"))
    ] = "native"
    ca_bundle: kind.FilePath | None = None
    verify: kind.Flag = True
    proxy: kind.Proxy | None = Field(default=None, repr=False)


class Tensor(SpecTable):
    name: kind.Line
    shape: list[kind.Count]
    datatype: Annotated[str, Checked(choice(*DATATYPES))]


class Expect(SpecTable):
    status: Annotated[list[Annotated[int, Checked(count(200, 599, 200))]], Checked(listed)] = []
    contains: kind.FilledText | None = None


class RequestSpec(SpecTable):
    name: kind.Line | None = None
    weight: kind.Weight = 1.0
    body: kind.Text | None = Field(default=None, repr=False)
    json_value: kind.Json = Field(default=None, alias="json", repr=False)
    file: kind.FilePath | None = None
    lines: kind.FilePath | None = None
    invoke_args: kind.FilePath | None = None
    random: kind.BodySize | None = None
    tensors: list[Tensor] | None = None
    binary: kind.Flag = False
    content_type: kind.Line | None = None
    accept: kind.Line | None = None
    custom_attributes: kind.Line | None = Field(default=None, repr=False)
    headers: dict[str, kind.HeaderValue] = Field(default={}, repr=False)
    expect: Expect | None = None
    stream: kind.Flag = False
    unique: kind.FilledText | None = None
    method: Annotated[str, Checked(lambda value: _method(value).upper())] | None = None
    path: kind.Line | None = Field(default=None, repr=False)


class Models(SpecTable):
    names: list[kind.ModelName] | None = None
    file: kind.FilePath | None = None
    pattern: kind.ModelName | None = None
    count: Annotated[int, Checked(kind.count(1, limits.MODELS, 50))] | None = None
    start: kind.CountFromZero = 0
    pick: Annotated[
        Literal["uniform", "round-robin", "zipf"], Checked(choice("uniform", "round-robin", "zipf"))
    ] = "uniform"
    skew: Annotated[float, Checked(number(0, 50, "write a number, such as 1.2"))] = 1.0
    weights: list[kind.Weight] | None = None
    send_as: Annotated[
        Literal["target_model", "inference_component"],
        Checked(choice("target_model", "inference_component")),
    ] = "target_model"


class StageEnd(SpecTable):
    """The ways in which a stage or the warm-up can end."""

    duration: kind.Span | None = None
    requests: kind.Count | None = None
    requests_per_user: kind.Count | None = None


class Stage(StageEnd):
    name: kind.Line | None = None
    rate: kind.Rate | None = None
    users: kind.Users | None = None
    spawn_rate: kind.Factor | None = None
    replay: kind.FilePath | None = None
    speed: kind.Factor | None = None
    judge: kind.Flag = True


class Warmup(StageEnd):
    duration: kind.Duration | None = None  # 0 turns it off, as in --warmup 0
    each_model: Annotated[int, Checked(count(0, 10**9, 1))] = 0
    each_model_concurrency: Annotated[int, Checked(count(1, limits.USERS, 4))] = 1
    rate: kind.SteadyRate | None = None
    users: kind.SteadyUsers | None = None


class Load(SpecTable):
    arrivals: Annotated[Literal["constant", "poisson"], Checked(choice("constant", "poisson"))] = (
        "constant"
    )
    think: kind.DurationRange = (0.0, 0.0)
    timeout: kind.Span | None = None
    retries: Annotated[int, Checked(count(0, limits.RETRIES, 2))] = 0
    max_in_flight: Annotated[int, Checked(count(1, limits.IN_FLIGHT, 10_000))] = 10_000
    seed: Annotated[int, Checked(count(0, 2**63 - 1, 42))] | None = None
    processes: Annotated[int | Literal["auto"], Checked(kind.processes)] = 1


class Slo(SpecTable):
    require: kind.Rules = []
    stop_if: kind.Rules = []
    per: Annotated[Literal["run", "stage", "model"], Checked(choice("run", "stage", "model"))] = (
        "run"
    )
    window: kind.Span = 10.0


class Report(SpecTable):
    slow_after: kind.Span = 1.0
    samples: kind.Flag = False
    cloudwatch: kind.Flag = False
    price_per_hour: (
        Annotated[float, Checked(number(0, 10**9, "write a number, such as 0.94"))] | None
    ) = None


class Simulator(SpecTable):
    latency: kind.DurationRange | None = None
    workers: kind.Count | None = None
    queue: kind.CountFromZero | None = None
    cache: kind.Count | None = None
    load_time: kind.Duration | None = None
    error_rate: kind.Fraction | None = None
    tokens: kind.Count | None = None
    token_time: kind.Duration | None = None


class Cluster(SpecTable):
    ray: kind.Line | None = Field(default=None, repr=False)
    exclude_head: kind.Flag = False
    per_node: kind.Flag = False


class Deploy(SpecTable):
    model: kind.ResourceName | None = None
    image: kind.Line | None = None
    model_data: kind.S3Uri | None = None
    role: kind.Line | None = None
    environment: dict[str, kind.Setting] = Field(default={}, repr=False)
    multi_model: kind.Flag = False
    instance_type: Annotated[str, Checked(_instance_type)] | None = None
    instance_count: kind.Count = 1
    memory_mb: Annotated[int, Checked(choice(*MEMORY_SIZES_MB))] | None = None
    max_concurrency: _Concurrency | None = None
    provisioned_concurrency: _Concurrency | None = None
    copies_of: kind.S3Uri | None = None
    metrics_model: kind.S3Uri | None = None
    fit_gpu_memory: (
        Annotated[float, Checked(number(0, 1, "write a share, such as 0.9", above=True))] | None
    ) = None


def _dotted(table: Any) -> Any:
    """TOML reads an unquoted `stage.rate = [...]` as nested tables."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{rest}": values for rest, values in _dotted(value).items()}
        else:
            flat[key] = value
    return flat


class Sweep(SpecTable):
    vary: Annotated[dict[str, list[kind.Json]], Checked(_dotted)] = Field(default={}, repr=False)
    repeat: kind.Count = 1
    cooldown: kind.Duration = 0.0
