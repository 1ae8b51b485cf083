"""Checks that what a model or a plan needs is in S3."""

import os
from collections.abc import Collection, Iterable

from asyncbench.sagemaker.check.findings import Findings
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.names import S3Path

SUBJECT = "Model data"

_MOST_NAMED = 3


async def check_stored(aws: Aws, uri: str, key: str, findings: Findings) -> None:
    """Checks an object, or that a prefix is not empty. `key` is the setting that names it."""
    if not uri.startswith("s3://"):
        findings.not_checked(SUBJECT, f"{uri} is not an s3:// address.")
        return
    path = S3Path.parse(uri)
    with findings.checking(SUBJECT):
        if uri.endswith("/"):
            asked = {"Bucket": path.bucket, "Prefix": path.key, "MaxKeys": 1}
            exists = bool((await aws.find("s3", "list_objects_v2", **asked) or {}).get("Contents"))
        else:
            exists = await aws.find("s3", "head_object", **path.parameters) is not None
        if exists:
            findings.ok(SUBJECT, f"{uri} exists.")
        else:
            findings.problem(SUBJECT, f"There is nothing at {uri}. Upload it, or correct {key}.")


async def check_models(
    aws: Aws, prefix: S3Path, names: Collection[str], findings: Findings
) -> None:
    """Checks that a multi-model endpoint's prefix holds each of these models."""
    missing = {prefix.child(name).key: name for name in names}
    common = S3Path(prefix.bucket, os.path.commonprefix(list(missing)))  # noqa: RUF071
    last = max(missing)
    with findings.checking(SUBJECT):
        if await has_bucket(aws, prefix, findings):
            async for found in aws.objects(common):
                missing.pop(found["Key"], None)
                if found["Key"] >= last:  # S3 lists in order
                    break
            if missing:
                lack = f"{prefix} lacks {len(missing):,} of {len(names):,} models"
                fix = "Upload them, or correct [models]."
                findings.problem(SUBJECT, f"{lack}: {some_of(missing.values())}. {fix}")
            else:
                findings.ok(SUBJECT, f"{prefix} holds every model that the plan calls.")


async def has_bucket(aws: Aws, path: S3Path, findings: Findings) -> bool:
    if await aws.find("s3", "list_objects_v2", Bucket=path.bucket, Prefix=path.key, MaxKeys=1):
        return True
    findings.problem(SUBJECT, f"There is no bucket {path.bucket}, for {path}. Check its name.")
    return False


def some_of(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:_MOST_NAMED]) + (" and others" if listed[_MOST_NAMED:] else "")
