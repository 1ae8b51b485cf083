"""The parameters of CreateModel and CreateEndpointConfig: ours, with the spec's merged in."""

from collections.abc import Mapping
from typing import Any

from asyncbench.sagemaker.names import VARIANT
from asyncbench.spec.sections import Deploy


def model_request(deploy: Deploy) -> dict[str, Any]:
    container = _merged(_container(deploy), deploy.container)
    ours = {"ExecutionRoleArn": deploy.role, "PrimaryContainer": container}
    return _merged(ours, deploy.model_options)


def config_request(deploy: Deploy, name: str) -> dict[str, Any]:
    ours = {"VariantName": VARIANT, "ModelName": deploy.model or name, **_capacity(deploy)}
    return _merged({"ProductionVariants": [_merged(ours, deploy.variant)]}, deploy.endpoint_config)


def _container(deploy: Deploy) -> dict[str, Any]:
    container: dict[str, Any] = {"Environment": deploy.environment}
    if deploy.image:
        container["Image"] = deploy.image
    if deploy.multi_model:
        container |= {"Mode": "MultiModel", "ModelDataUrl": deploy.model_data}
    elif deploy.model_data and deploy.model_data.endswith("/"):
        source = {"S3Uri": deploy.model_data, "S3DataType": "S3Prefix", "CompressionType": "None"}
        container["ModelDataSource"] = {"S3DataSource": source}
    elif deploy.model_data:
        container["ModelDataUrl"] = deploy.model_data
    return container


def _capacity(deploy: Deploy) -> dict[str, Any]:
    if deploy.memory_mb:
        limits = {"MemorySizeInMB": deploy.memory_mb, "MaxConcurrency": deploy.max_concurrency or 1}
        if deploy.provisioned_concurrency:
            limits["ProvisionedConcurrency"] = deploy.provisioned_concurrency
        return {"ServerlessConfig": limits}
    named = {"InstanceType": deploy.instance_type} if deploy.instance_type else {}
    return {**named, "InitialInstanceCount": deploy.instance_count}


def _merged(ours: dict[str, Any], theirs: Mapping[str, Any] | None) -> dict[str, Any]:
    merged = dict(ours)
    for name, value in (theirs or {}).items():
        is_table = isinstance(value, dict) and isinstance(ours.get(name), dict)
        merged[name] = _merged(ours[name], value) if is_table else value
    return merged
