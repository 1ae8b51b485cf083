"""The IAM policies in the docs, and the permissions that recorded calls need by AWS's reference."""

import json
import re
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

DOCS = Path(__file__).parents[2] / "docs"

_SAGEMAKER = "arn:aws:sagemaker:us-east-1:123456789012"
_KEY = "arn:aws:kms:us-east-1:123456789012:key/KEY"
_SERVICES = {"GetMetricData": "cloudwatch", "GetProducts": "pricing"}
_SERVICES["DescribeScalingActivities"] = "application-autoscaling"
_SERVICES |= dict.fromkeys(("GetServiceQuota", "ListServiceQuotas"), "servicequotas")
# As in a bucket that keeps versions, and that a KMS key encrypts.
_S3 = {
    "HeadObject": ["s3:GetObject"],
    "GetObject": ["s3:GetObject", "kms:Decrypt"],
    "PutObject": ["s3:PutObject", "kms:GenerateDataKey"],
    "CopyObject": ["s3:PutObject", "s3:PutObjectTagging", "kms:Decrypt", "kms:GenerateDataKey"],
    "GetObjectTagging": ["s3:GetObjectTagging"],
    "DeleteObject": ["s3:DeleteObject"],
}
_KINDS = {
    "Endpoint": "endpoint",
    "EndpointConfig": "endpoint-config",
    "Model": "model",
    "ProcessingJob": "processing-job",
    "InferenceComponent": "inference-component",
}


def documented(page, number=0, **names):
    """The pairs of action and resource that a page's policy allows, with its capitals filled in."""
    text = re.findall(r"```json\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)[number]
    for name, value in (names | {"ACCOUNT": "123456789012"}).items():
        text = text.replace(name.replace("_", "-"), value)
    return {
        (action, resource)
        for statement in json.loads(text)["Statement"]
        for action in _listed(statement["Action"])
        for resource in _listed(statement["Resource"])
    }


def _listed(value):
    return [value] if isinstance(value, str) else value


def needed(log):
    return {pair for call in log for pair in _needs(call)}


def not_allowed(needs, policy):
    return {
        (action, resource)
        for action, resource in needs
        if not any(action == allowed and fnmatchcase(resource, on) for allowed, on in policy)
    }


def unused(needs, policy):
    return {action for action, _ in policy} - {action for action, _ in needs}


def _needs(call):
    operation, (path, _, query) = call.operation, unquote(call.path).partition("?")
    if operation == "GetCallerIdentity":  # which needs no permission
        return
    if operation in _SERVICES:
        yield f"{_SERVICES[operation]}:{operation}", "*"
    elif operation == "InvokeEndpoint":
        yield "sagemaker:InvokeEndpoint", f"{_SAGEMAKER}:endpoint/{path.split('/')[2]}"
    elif operation == "ListObjectsV2":
        yield "s3:ListBucket", f"arn:aws:s3:::{path.strip('/')}"
    elif operation in _S3:
        for action in ["s3:DeleteObjectVersion"] if "versionId" in query else _S3[operation]:
            yield action, _KEY if action.startswith("kms") else f"arn:aws:s3:::{path[1:]}"
        if source := call.headers.get("x-amz-copy-source"):
            yield "s3:GetObject", f"arn:aws:s3:::{unquote(source)}"
    else:
        yield from _sagemaker_needs(operation, json.loads(call.body))


def _sagemaker_needs(operation, asked):
    noun = re.sub(r"^[A-Z][a-z]+", "", operation)
    resource = asked.get("ResourceArn", "*")
    if noun in _KINDS:
        resource = f"{_SAGEMAKER}:{_KINDS[noun]}/{asked[f'{noun}Name']}"
    yield f"sagemaker:{operation}", resource
    if "Tags" in asked:
        yield "sagemaker:AddTags", resource
    if role := asked.get("ExecutionRoleArn") or asked.get("RoleArn"):
        yield "iam:PassRole", role
