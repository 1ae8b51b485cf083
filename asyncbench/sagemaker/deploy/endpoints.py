"""Creates a model, its config and its endpoint, and tells what an endpoint runs on."""

from dataclasses import asdict, dataclass
from typing import Any, Self, cast

from asyncbench.core.errors import StartError
from asyncbench.outputs.prompts import Prompts
from asyncbench.results.extras import DeployExtras
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws, AwsError
from asyncbench.sagemaker.deploy.manifest import Kind, Manifest, Resource
from asyncbench.sagemaker.deploy.teardown import describe, parameter
from asyncbench.sagemaker.names import METRICS_TAG, VARIANT, S3Path, tags_for, to_tag_value
from asyncbench.spec.sections import Deploy

DEFAULT_MAX_CONCURRENCY = 1

_PROGRESS_EVERY_S = 30


@dataclass(frozen=True)
class Hosting:
    """What one variant runs on: instances, or serverless memory."""

    variant: str = VARIANT
    instance_type: str | None = None
    instance_count: int = 1
    memory_mb: int | None = None
    provisioned_concurrency: int | None = None

    @classmethod
    def of(cls, deploy: Deploy) -> Self:
        return cls(
            VARIANT,
            deploy.instance_type,
            deploy.instance_count,
            deploy.memory_mb,
            deploy.provisioned_concurrency,
        )

    def as_extras(self, endpoint: str | None, region: str | None) -> DeployExtras:
        return cast(DeployExtras, {"endpoint": endpoint, "region": region, **asdict(self)})

    def __str__(self) -> str:
        if self.memory_mb:
            return f"serverless, {self.memory_mb} MB"
        return f"{self.instance_count} x {self.instance_type}"


async def hostings_of(aws: Aws, endpoint: str) -> list[Hosting]:
    found = await aws.call("sagemaker", "describe_endpoint", EndpointName=endpoint)
    config = await aws.call(
        "sagemaker", "describe_endpoint_config", EndpointConfigName=found["EndpointConfigName"]
    )
    running = {each["VariantName"]: each for each in found.get("ProductionVariants", ())}
    return [
        Hosting(
            variant["VariantName"],
            variant.get("InstanceType"),
            running.get(variant["VariantName"], {}).get("CurrentInstanceCount")
            or variant.get("InitialInstanceCount", 1),
            variant.get("ServerlessConfig", {}).get("MemorySizeInMB"),
            variant.get("ServerlessConfig", {}).get("ProvisionedConcurrency"),
        )
        for variant in config["ProductionVariants"]
    ]


async def existing_model(aws: Aws, name: str) -> dict[str, Any]:
    if found := await describe(aws, Resource("model", name)):
        return found
    raise StartError(
        f"There is no SageMaker model named {name} in {aws.region}. Check the name and the region."
    )


def models_prefix(model: dict[str, Any]) -> S3Path | None:
    """Where a multi-model endpoint looks for its models, from DescribeModel's answer."""
    for container in (model.get("PrimaryContainer", {}), *model.get("Containers", ())):
        if container.get("Mode") == "MultiModel" and container.get("ModelDataUrl"):
            return S3Path.parse(container["ModelDataUrl"])
    return None


async def create_endpoint(aws: Aws, record: Manifest, deploy: Deploy, prompts: Prompts) -> None:
    """Returns once it is in service."""
    name = record.name
    prompts.say(f"Creating {name} ({Hosting.of(deploy)})")
    if not deploy.model:
        await _create(
            aws, record, "model", ExecutionRoleArn=deploy.role, PrimaryContainer=_container(deploy)
        )
    variant = {"VariantName": VARIANT, "ModelName": deploy.model or name, **_capacity(deploy)}
    await _create(aws, record, "endpoint-config", ProductionVariants=[variant])
    tags = tags_for(name)
    if deploy.metrics_model:
        metrics_model = S3Path.parse(deploy.metrics_model).file_name
        tags.append({"Key": METRICS_TAG, "Value": to_tag_value(metrics_model)})
    await _create(aws, record, "endpoint", EndpointConfigName=name, Tags=tags)
    await _wait_for_service(aws, name, prompts)


def _container(deploy: Deploy) -> dict[str, Any]:
    container: dict[str, Any] = {"Image": deploy.image, "Environment": deploy.environment}
    if deploy.multi_model:
        container |= {"Mode": "MultiModel", "ModelDataUrl": deploy.model_data}
    elif deploy.model_data and deploy.model_data.endswith("/"):
        source = {"S3Uri": deploy.model_data, "S3DataType": "S3Prefix", "CompressionType": "None"}
        container["ModelDataSource"] = {"S3DataSource": source}
    elif deploy.model_data:
        container["ModelDataUrl"] = deploy.model_data
    return container


def _capacity(deploy: Deploy) -> dict[str, Any]:
    if not deploy.memory_mb:
        return {"InstanceType": deploy.instance_type, "InitialInstanceCount": deploy.instance_count}
    serverless = {
        "MemorySizeInMB": deploy.memory_mb,
        "MaxConcurrency": deploy.max_concurrency or DEFAULT_MAX_CONCURRENCY,
    }
    if deploy.provisioned_concurrency:
        serverless["ProvisionedConcurrency"] = deploy.provisioned_concurrency
    return {"ServerlessConfig": serverless}


async def _create(aws: Aws, record: Manifest, kind: Kind, **parameters: Any) -> None:
    resource = Resource(kind, record.name)
    parameters = {parameter(kind, "Name"): record.name, "Tags": tags_for(record.name), **parameters}

    async def call() -> None:
        record.in_doubt.add(resource)
        try:
            await aws.call("sagemaker", f"create_{kind.replace('-', '_')}", **parameters)
        except AwsError as error:
            if not error.may_pass:
                record.in_doubt.discard(resource)
            raise
        record.confirmed.add(resource)

    record.write_down([resource])
    async for _ in polling.polls(polling.VISIBLE_S):
        try:
            # A call that is dropped halfway could land after the teardown has looked for it.
            return await polling.shielded(call)
        except AwsError as error:
            # What the step before made may not be visible yet.
            if not (error.is_missing and record.name in error.text):
                raise
            failure = error
    raise failure


async def _wait_for_service(aws: Aws, name: str, prompts: Prompts) -> None:
    answered = told = 0.0
    async for waited in polling.polls(polling.CREATE_S):
        try:
            found = await aws.call("sagemaker", "describe_endpoint", EndpointName=name)
        except AwsError as error:
            allowed = polling.VISIBLE_S if error.is_missing else polling.OUTAGE_S * error.may_pass
            if waited - answered >= allowed:
                raise
            continue
        answered, status = waited, found["EndpointStatus"]
        if status == "InService":
            prompts.say(f"{name} is in service after {waited:,.0f} s")
            return
        if status != "Creating":
            reason = found.get("FailureReason", "AWS gave no reason").strip().rstrip(".")
            raise StartError(
                f"The endpoint {name} did not start ({status}): {reason}. Its container's log is "
                f"in CloudWatch Logs, under /aws/sagemaker/Endpoints/{name}."
            )
        if waited - told >= _PROGRESS_EVERY_S:
            told = waited
            prompts.say(f"{name} is still being created ({waited:,.0f} s)")
    raise StartError(
        f"The endpoint {name} was not in service after {polling.CREATE_S / 60:,.0f} minutes. "
        "AWS may be short of this instance type; try another, or another region."
    )
