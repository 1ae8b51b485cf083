"""Creates a model, its config and its endpoint."""

from typing import Any

from asyncbench.core.errors import StartError
from asyncbench.outputs.prompts import Prompts
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws, AwsError
from asyncbench.sagemaker.cost import Hosting
from asyncbench.sagemaker.deploy.manifest import Manifest, Resource, ResourceKind
from asyncbench.sagemaker.deploy.teardown import describe, operation, parameter
from asyncbench.sagemaker.names import METRICS_TAG, VARIANT, S3Path, tags_for, to_tag_value
from asyncbench.spec.sections import Deploy

_PROGRESS_EVERY_S = 30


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


async def create_endpoint(aws: Aws, manifest: Manifest, deploy: Deploy, prompts: Prompts) -> None:
    """Creates the three resources, and waits until the endpoint is in service."""
    name = manifest.name
    prompts.say(f"Creating {name} ({Hosting.of(deploy)})")
    if not deploy.model:
        model = {"ExecutionRoleArn": deploy.role, "PrimaryContainer": _container(deploy)}
        await _create(aws, manifest, "model", **model)
    variant = {"VariantName": VARIANT, "ModelName": deploy.model or name, **_capacity(deploy)}
    await _create(aws, manifest, "endpoint-config", ProductionVariants=[variant])
    tags = tags_for(name)
    if deploy.metrics_model:
        metrics_model = S3Path.parse(deploy.metrics_model).file_name
        tags.append({"Key": METRICS_TAG, "Value": to_tag_value(metrics_model)})
    await _create(aws, manifest, "endpoint", EndpointConfigName=name, Tags=tags)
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
    serverless = {"MemorySizeInMB": deploy.memory_mb, "MaxConcurrency": deploy.max_concurrency or 1}
    if deploy.provisioned_concurrency:
        serverless["ProvisionedConcurrency"] = deploy.provisioned_concurrency
    return {"ServerlessConfig": serverless}


async def _create(aws: Aws, manifest: Manifest, kind: ResourceKind, **parameters: Any) -> None:
    resource = Resource(kind, manifest.name)
    parameters = {
        parameter(kind, "Name"): manifest.name,
        "Tags": tags_for(manifest.name),
        **parameters,
    }

    async def call() -> None:
        manifest.in_doubt.add(resource)
        try:
            await aws.call("sagemaker", operation("create", kind), **parameters)
        except AwsError as error:
            if not error.is_transient:
                manifest.in_doubt.discard(resource)
            raise
        manifest.confirmed.add(resource)

    manifest.add([resource])
    async for _ in polling.polls(polling.VISIBLE_S):
        try:
            # A call that is dropped halfway could land after the teardown has looked for it.
            return await polling.shielded(call)
        except AwsError as error:
            # The resource created just before may not be visible yet.
            if not (error.is_missing and manifest.name in error.text):
                raise
            failure = error
    raise failure


async def _wait_for_service(aws: Aws, name: str, prompts: Prompts) -> None:
    answered_at = reported_at = 0.0
    async for waited in polling.polls(polling.CREATE_S):
        try:
            found = await aws.call("sagemaker", "describe_endpoint", EndpointName=name)
        except AwsError as error:
            allowed_s = polling.VISIBLE_S if error.is_missing else polling.OUTAGE_S
            if not (error.is_missing or error.is_transient) or waited - answered_at >= allowed_s:
                raise
            continue
        answered_at = waited
        status = found["EndpointStatus"]
        if status == "InService":
            prompts.say(f"{name} is in service after {waited:,.0f} s")
            return
        if status != "Creating":
            reason = found.get("FailureReason", "AWS gave no reason").strip().rstrip(".")
            raise StartError(
                f"The endpoint {name} did not start ({status}): {reason}. Its container's log is "
                f"in CloudWatch Logs, under /aws/sagemaker/Endpoints/{name}."
            )
        if waited - reported_at >= _PROGRESS_EVERY_S:
            reported_at = waited
            prompts.say(f"{name} is still being created ({waited:,.0f} s)")
    raise StartError(
        f"The endpoint {name} was not in service after {polling.CREATE_S / 60:,.0f} minutes. "
        "AWS may be short of this instance type; try another, or another region."
    )
