"""The types of `Result.extras`: what SageMaker's steps add to a run's figures."""

from typing import Any, NotRequired, TypedDict


class DeployExtras(TypedDict):
    """The endpoint that `[deploy]` made. A simulated run has no endpoint or region."""

    endpoint: str | None
    region: str | None
    variant: str
    instance_type: str | None
    instance_count: int
    memory_mb: int | None
    provisioned_concurrency: int | None
    instance_pools: NotRequired[dict[str, int]]  # the count of each type


class GpuFitExtras(TypedDict):
    """How many copies of a model fitted on the GPU, with a reading after each was loaded."""

    count: int
    idle: dict[str, float] | None
    share: float
    cap: int
    limited_by: str
    failure: str | None
    loads: list[dict[str, Any]]


class CloudWatchExtras(TypedDict):
    """The server's own figures, for the whole run and for each stage."""

    endpoint: str
    variants: list[str]
    period_s: int
    complete: bool
    total: dict[str, Any]
    stages: list[dict[str, Any]]


class CostExtras(TypedDict, total=False):
    """What a million requests cost, in US dollars."""

    source: str
    per_million: float | None
    per_million_output_tokens: float | None  # these two only in a run that counted tokens
    per_million_tokens: float | None  # of input and output; None if the input was not counted
    # On instances:
    instance_type: str | None
    instance_count: int
    price_per_hour: float  # of one instance; the mean, if there are several types
    instance_pools: list[dict[str, Any]]  # each type's count and price, if there are several
    stages: list[dict[str, Any]]
    # Serverless:
    memory_mb: int | None
    price_per_second: float
    latency_ms: float | None
    latency_source: str


class Extras(TypedDict, total=False):
    """Each key is there only if the spec asked for it. Keys that a program adds are saved too."""

    deploy: DeployExtras
    gpu_fit: GpuFitExtras
    readings: list[dict[str, Any]]
    cloudwatch: CloudWatchExtras
    cost: CostExtras
