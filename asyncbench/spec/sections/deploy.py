"""The [deploy] table."""

from collections.abc import Mapping
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    TypedDict,
    Unpack,
    get_args,
)

from pydantic import BeforeValidator, Field, StrictBool, StrictInt

from asyncbench.spec import fields
from asyncbench.spec.fields import FiniteNumber, matching, numeric, whole
from asyncbench.spec.sections.base import NestedTable, key

MemorySize = Literal[1024, 2048, 3072, 4096, 5120, 6144]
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
_instance_type = matching(
    r"ml\.[a-z0-9-]+\.[a-z0-9-]+",
    "must be a SageMaker instance type",
    'write it like "ml.g5.xlarge"',
)
_InstanceType = Annotated[str, BeforeValidator(_instance_type)]
_Memory = Annotated[MemorySize, BeforeValidator(fields.int_if_whole)]
_Concurrency = Annotated[StrictInt, Field(ge=1, le=200), whole(10)]
_GpuShare = Annotated[FiniteNumber, Field(gt=0, le=1), numeric("write a share, such as 0.9")]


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


class Deploy(NestedTable):
    """An endpoint that is created for the run, then deleted."""

    _location = ("deploy",)

    model: fields.ResourceName | None = key("An existing SageMaker model.")
    image: fields.OneLine | None = key("A new model's container image.")
    model_data: fields.S3Uri | None = key("A new model's archive in S3, or a multi-model prefix.")
    role: fields.OneLine | None = key("The ARN of a new model's execution role.")
    environment: dict[str, fields.VariableValue] = key("A new model's variables.", {}, repr=False)
    multi_model: StrictBool = key("Whether a new model serves all under model_data.", False)
    instance_type: _InstanceType | None = key('What it runs on, such as "ml.g5.xlarge".')
    instance_count: fields.Count = key("The number of instances.", 1)
    memory_mb: _Memory | None = key("The memory of a serverless endpoint.")
    max_concurrency: _Concurrency | None = key("Serverless: the most requests at once.")
    provisioned_concurrency: _Concurrency | None = key("Serverless: the concurrency kept warm.")
    copies_of: fields.S3Uri | None = key("An archive in S3, copied to each name in [models].")
    metrics_model: fields.S3Uri | None = key("An archive in S3 that reports GPU and CPU use.")
    fit_gpu_memory: _GpuShare | None = key("The share of GPU memory to fill with copies.")
    variant: fields.AwsSettings | None = key("AWS's settings for the ProductionVariant.")
    endpoint_config: fields.AwsSettings | None = key("AWS's settings for CreateEndpointConfig.")
    container: fields.AwsSettings | None = key("AWS's settings for PrimaryContainer.", repr=False)
    model_options: fields.AwsSettings | None = key("AWS's settings for CreateModel.", repr=False)
    tags: dict[str, fields.VariableValue] | None = key("Tags for the model, config and endpoint.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[DeployDict]) -> None: ...
