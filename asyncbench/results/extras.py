"""The types of `Result.extras`: what SageMaker's steps and the monitors add to a run's figures."""

from typing import Any, Literal, NotRequired, TypedDict

ScalingKind = Literal["initial", "desired", "current", "status", "activity", "not_scaled"]
ScalingUnit = Literal["instances", "copies", "workers"]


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


class GaugeFigures(TypedDict):
    """The mean and the highest of a gauge's readings."""

    mean: float
    max: float


class ScrapeFigures(TypedDict):
    """The server's metrics over a part of a run. Each key is a series, as in `name{label="a"}`."""

    name: str
    counters: dict[str, float]  # by how much each rose; also the sums and counts of histograms
    gauges: dict[str, GaugeFigures]


class QueueTimeline(TypedDict):
    """The most requests that the server had waiting and running in each step of the timeline."""

    server: str  # whose names for the gauges were found, such as "vLLM"
    step_s: int
    waiting: list[float | None]  # None where there was no reading
    running: list[float | None]


class ScrapeExtras(TypedDict):
    """What `report.scrape` read. `run` is from before the warm-up until after the drain."""

    url: str
    readings: int
    run: ScrapeFigures
    stages: list[ScrapeFigures]
    queue: QueueTimeline | None


class ScalingEvent(TypedDict):
    """A count as first seen, a change of a count or of the status, or a scaling activity."""

    t_s: float
    kind: ScalingKind
    current: int | None  # None where the event tells nothing of the counts
    desired: int | None
    message: str
    resource: str  # "endpoint/NAME/variant/VARIANT", "inference-component/NAME" or "simulator"
    unit: ScalingUnit


class ScalingExtras(TypedDict):
    """What `report.scaling` saw, in order of time."""

    events: list[ScalingEvent]


class Extras(TypedDict, total=False):
    """Each key is there only if the spec asked for it. Keys that a program adds are saved too."""

    deploy: DeployExtras
    gpu_fit: GpuFitExtras
    readings: list[dict[str, Any]]
    cloudwatch: CloudWatchExtras
    cost: CostExtras
    scrape: ScrapeExtras
    scaling: ScalingExtras
