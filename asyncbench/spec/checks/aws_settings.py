"""Checks the tables of [deploy] that are in AWS's own names, and its tags."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from asyncbench.core.errors import Problem
from asyncbench.spec.checks.aws_shapes import aws_shape, paths_to, shape_problems
from asyncbench.spec.problems import show
from asyncbench.spec.secrets import VARIABLE
from asyncbench.spec.sections import Deploy
from asyncbench.spec.validation import dotted

_SHAPES = {
    "variant": "ProductionVariant",
    "endpoint_config": "CreateEndpointConfigInput",
    "container": "ContainerDefinition",
    "model_options": "CreateModelInput",
}
_NAMED_BY_US = ("is set by asyncbench, which must know what to delete", "remove it")
_NO_PIPELINE = "make the model yourself, and name it with deploy.model"


def _has_own_key(key: str) -> tuple[str, str]:
    return "has a key of its own", f"use {key}"


# The cause and the fix for each setting that cannot be passed through.
_REFUSED = {
    "variant.ModelName": _has_own_key("deploy.model"),
    "variant.InstanceType": _has_own_key("deploy.instance_type"),
    "variant.InitialInstanceCount": _has_own_key("deploy.instance_count"),
    "variant.ServerlessConfig": _has_own_key(
        "deploy.memory_mb, max_concurrency and provisioned_concurrency"
    ),
    "endpoint_config.EndpointConfigName": _NAMED_BY_US,
    "endpoint_config.ProductionVariants": _has_own_key("deploy.variant"),
    "endpoint_config.Tags": _has_own_key("deploy.tags"),
    "endpoint_config.ShadowProductionVariants": (
        "would add instances that are billed, but left out of every price",
        "make the endpoint yourself, and name it with target.endpoint",
    ),
    "endpoint_config.AsyncInferenceConfig": (
        "makes an endpoint that InvokeEndpoint cannot call",
        "remove it",
    ),
    "container.Image": _has_own_key("deploy.image"),
    "container.Mode": _has_own_key("deploy.multi_model"),
    "container.ModelDataUrl": _has_own_key("deploy.model_data"),
    "model_options.ModelName": _NAMED_BY_US,
    "model_options.ExecutionRoleArn": _has_own_key("deploy.role"),
    "model_options.PrimaryContainer": _has_own_key("deploy.container"),
    "model_options.Containers": ("cannot go beside the one container of [deploy]", _NO_PIPELINE),
    "model_options.Tags": _has_own_key("deploy.tags"),
}
_NOT_FOR_SERVERLESS = (
    ("model_options", "VpcConfig"),
    ("model_options", "EnableNetworkIsolation"),
    ("endpoint_config", "DataCaptureConfig"),
)
_MOST_TAGS = 47  # of AWS's 50, since asyncbench adds up to three
_TAG_TEXT = re.compile(r"[\w .:/=+@-]*")


def aws_setting_problems(deploy: Deploy) -> Iterator[Problem]:
    """What AWS would refuse. A value with ${NAME} is left until it has been expanded."""
    for table in deploy.given(*_SHAPES):
        settings = dict(getattr(deploy, table))
        for name in [name for name in settings if f"{table}.{name}" in _REFUSED]:
            del settings[name]
            yield Problem(f"deploy.{table}.{name}", *_REFUSED[f"{table}.{name}"])
        shape, supplied = aws_shape(_SHAPES[table]), _supplied(deploy)
        yield from map(_with_its_home, shape_problems(settings, shape, ("deploy", table), supplied))
    yield from _model_data_problems(deploy)
    yield from _serverless_problems(deploy)
    yield from _tag_problems(deploy.tags or {})


def role_problems(deploy: Deploy) -> Iterator[Problem]:
    """For a real deployment only, since a simulated one may have any placeholder."""
    if deploy.role and any(shape_problems(deploy.role, aws_shape("RoleArn"), ("deploy", "role"))):
        fix = "write it like arn:aws:iam::123456789012:role/Name"
        yield Problem("deploy.role", f"is {show(deploy.role)}, not a role's ARN", fix)


def _supplied(deploy: Deploy) -> dict[str, Any]:
    """The settings that AWS requires, and that come from the other keys of [deploy]."""
    supplied: dict[str, Any] = dict.fromkeys(
        ("ModelName", "EndpointConfigName", "ProductionVariants", "VariantName")
    )
    if deploy.model_data:
        source = dict.fromkeys(("S3Uri", "S3DataType", "CompressionType"))
        supplied["ModelDataSource"] = {"S3DataSource": source}
    return supplied


def _with_its_home(problem: Problem) -> Problem:
    """The problem with a better fix, if it is about a real setting in the wrong table."""
    if problem.code != "unknown_setting":
        return problem
    parent, _, name = problem.key.removeprefix("deploy.").rpartition(".")
    homes = [
        f"{table}.{path}"
        for table, shape in _SHAPES.items()
        for path in paths_to(name, aws_shape(shape))
        # Deep in another table, a common name such as Status is only a coincidence.
        if "." not in path or f"{table}.{path}".startswith(f"{parent}.")
    ]
    if not homes:
        return problem
    key = min(homes, key=lambda home: (home.count("."), not home.startswith(parent)))
    _, fix = _REFUSED.get(key, ("", f"did you mean deploy.{key}?"))
    return replace(problem, fix=fix)


def _model_data_problems(deploy: Deploy) -> Iterator[Problem]:
    data = deploy.model_data or ""
    has_source = "ModelDataSource" in (deploy.container or {})
    is_prefix = data.endswith("/") and not deploy.multi_model
    if deploy.memory_mb and (is_prefix or has_source):
        key = "deploy.model_data" if is_prefix else "deploy.container.ModelDataSource"
        fix = "name a .tar.gz with model_data, or use instance_type in place of memory_mb"
        yield Problem(key, "is for uncompressed files, which serverless cannot use", fix)
    elif has_source and data and not is_prefix and not data.endswith("}"):
        message = "goes only with a model_data prefix of one model's uncompressed files"
        yield Problem("deploy.container.ModelDataSource", message, "remove one of the two")


def _serverless_problems(deploy: Deploy) -> Iterator[Problem]:
    for table, name in _NOT_FOR_SERVERLESS if deploy.memory_mb else ():
        if (getattr(deploy, table) or {}).get(name):
            fix = "remove it, or use instance_type in place of memory_mb"
            yield Problem(f"deploy.{table}.{name}", "is not offered on serverless endpoints", fix)


def _tag_problems(tags: dict[str, str]) -> Iterator[Problem]:
    if len(tags) > _MOST_TAGS:
        yield Problem("deploy.tags", f"has {len(tags):,} tags", f"keep to {_MOST_TAGS}")
    for name, value in tags.items():
        key, written = dotted(("deploy", "tags", name)), VARIABLE.sub("", value)
        if name.lower().startswith(("aws:", "asyncbench:")):
            yield Problem(key, "has a prefix that is reserved", "give it another name")
        elif not 0 < len(name) <= 128 or len(written) > 256:
            fix = "keep its name to between 1 and 128 characters, and its value to 256"
            yield Problem(key, "is not of a length that AWS takes", fix)
        elif not _TAG_TEXT.fullmatch(name + written):
            fix = "use letters, digits, spaces and _ . : / = + - @"
            yield Problem(key, "holds a character that AWS does not take in a tag", fix)
