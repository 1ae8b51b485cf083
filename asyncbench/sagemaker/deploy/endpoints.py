"""Creates a model, its config and its endpoint."""

from collections.abc import Mapping
from typing import Any

from asyncbench.core.errors import StartError
from asyncbench.outputs.prompts import Prompts
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.deploy.manifest import Manifest, Resource, ResourceKind
from asyncbench.sagemaker.deploy.requests import config_request, model_request
from asyncbench.sagemaker.deploy.teardown import describe, operation, parameter
from asyncbench.sagemaker.errors import AwsError
from asyncbench.sagemaker.hosting import Hosting
from asyncbench.sagemaker.names import METRICS_TAG, S3Path, tags_for, to_tag_value
from asyncbench.spec.sections import Deploy

_PROGRESS_EVERY_S = 30


class EndpointFailed(StartError):
    """An endpoint was created, but never came into service."""


async def existing_model(aws: Aws, name: str) -> dict[str, Any]:
    if found := await describe(aws, Resource("model", name)):
        return found
    raise StartError(
        f"There is no SageMaker model named {name} in {aws.region}. Check the name and the region."
    )


def models_prefix(model: Mapping[str, Any]) -> S3Path | None:
    """Where a multi-model endpoint looks for its models, from DescribeModel's answer."""
    for container in (model.get("PrimaryContainer", {}), *model.get("Containers", ())):
        if container.get("Mode") == "MultiModel" and container.get("ModelDataUrl"):
            return S3Path.parse(container["ModelDataUrl"])
    return None


async def create_endpoint(
    aws: Aws, manifest: Manifest, deploy: Deploy, prompts: Prompts
) -> Hosting:
    """Creates the three resources, waits until they are in service, and says on what."""
    name = manifest.name
    prompts.say(f"Creating {name} ({Hosting.of(deploy)})")
    tags = tags_for(name, deploy.tags)
    if not deploy.model:
        await _create(aws, manifest, "model", **model_request(deploy), Tags=tags)
    config = config_request(deploy, name)
    await _create(aws, manifest, "endpoint-config", **config, Tags=tags)
    if deploy.metrics_model:
        metrics_model = S3Path.parse(deploy.metrics_model).file_name
        tags.append({"Key": METRICS_TAG, "Value": to_tag_value(metrics_model)})
    await _create(aws, manifest, "endpoint", EndpointConfigName=name, Tags=tags)
    in_service = await _wait_for_service(aws, name, prompts)
    return Hosting.described(config["ProductionVariants"][0], in_service)


async def _create(aws: Aws, manifest: Manifest, kind: ResourceKind, **parameters: Any) -> None:
    resource = Resource(kind, manifest.name)
    parameters[parameter(kind, "Name")] = manifest.name
    manifest.add([resource])
    async for _ in polling.polls(polling.VISIBLE_S):
        try:
            with manifest.creating(resource):
                await aws.call("sagemaker", operation("create", kind), **parameters)
            return
        except AwsError as error:
            if error.is_duplicate and error.in_doubt:  # an attempt whose answer was lost made it
                return
            # The resource created just before may not be visible yet.
            if not (error.is_missing and manifest.name in error.text):
                raise
            failure = error
    raise failure


async def _wait_for_service(aws: Aws, name: str, prompts: Prompts) -> dict[str, Any]:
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
            return found
        if status != "Creating":
            reason = found.get("FailureReason", "AWS gave no reason").strip().rstrip(".")
            raise EndpointFailed(
                f"The endpoint {name} did not start ({status}): {reason}. Its container's log is "
                f"in CloudWatch Logs, under /aws/sagemaker/Endpoints/{name}."
            )
        if waited - reported_at >= _PROGRESS_EVERY_S:
            reported_at = waited
            prompts.say(f"{name} is still being created ({waited:,.0f} s)")
    raise EndpointFailed(
        f"The endpoint {name} was not in service after {polling.CREATE_S / 60:,.0f} minutes. "
        "AWS may be short of this instance type; try another, or another region."
    )
