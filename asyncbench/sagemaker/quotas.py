"""The account's quotas for endpoints, and how much of them is in use."""

import asyncio
from collections import Counter
from collections.abc import Collection
from typing import Any

from asyncbench.core.errors import Note
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.errors import AwsError
from asyncbench.sagemaker.hosting import hostings_of

_CONCURRENCY_QUOTA = {"ServiceCode": "sagemaker", "QuotaCode": "L-96300102"}
_LOWEST_KNOWN_QUOTA = 10
_INSTANCE_QUOTA_ENDING = " for endpoint usage"


async def concurrency_quota(aws: Aws) -> int:
    """The limit on the sum of every serverless endpoint's MaxConcurrency."""
    answer = await aws.call("service-quotas", "get_service_quota", **_CONCURRENCY_QUOTA)
    return int(answer["Quota"]["Value"])


async def concurrency_in_use(aws: Aws) -> int:
    return sum(
        variant.get("CurrentServerlessConfig", {}).get("MaxConcurrency", 0)
        for endpoint in await _every_endpoint(aws)
        for variant in endpoint.get("ProductionVariants", ())
    )


async def spare_concurrency(aws: Aws) -> tuple[int, list[Note]]:
    """The serverless concurrency that is free, with a warning for each part that is a guess."""
    notes, quota, taken = [], _LOWEST_KNOWN_QUOTA, 0
    try:
        quota = await concurrency_quota(aws)
    except AwsError as error:
        message = f"The account's serverless concurrency is taken to be {quota}. {error}"
        notes.append(Note("quota_unknown", message))
    try:
        async with asyncio.timeout(polling.COUNT_S):
            taken = await concurrency_in_use(aws)
    except (AwsError, TimeoutError) as error:
        cause = str(error) or "AWS did not answer in time."
        message = f"The concurrency that other endpoints hold is not counted. {cause}"
        notes.append(Note("quota_use_unknown", message))
    return max(0, quota - taken), notes


async def instance_quotas(aws: Aws, instance_types: Collection[str]) -> dict[str, int]:
    """The quota of each of these types that AWS lists. Each has its own code, so it is searched."""
    wanted = {f"{name}{_INSTANCE_QUOTA_ENDING}": name for name in instance_types}
    found: dict[str, int] = {}
    asked: dict[str, Any] = {"ServiceCode": "sagemaker", "MaxResults": 100}
    async for quota in aws.items("service-quotas", "list_service_quotas", "Quotas", **asked):
        if name := wanted.get(quota.get("QuotaName")):
            found[name] = int(quota["Value"])
            if len(found) == len(wanted):
                break
    return found


async def instances_in_use(aws: Aws) -> Counter[str]:
    taken: Counter[str] = Counter()

    async def count(endpoint: dict[str, Any]) -> None:
        try:
            for hosting in await hostings_of(aws, endpoint):
                taken.update(hosting.instances)
        except AwsError as error:
            if not error.is_missing:  # an endpoint can outlive its config
                raise

    await polling.for_each(await _every_endpoint(aws), count)
    return taken


async def _every_endpoint(aws: Aws) -> list[dict[str, Any]]:
    """The description of each endpoint that holds some quota."""
    described = []

    async def describe(name: str) -> None:
        found = await aws.find("sagemaker", "describe_endpoint", EndpointName=name)
        if found and found["EndpointStatus"] != "Failed":
            described.append(found)

    listing = aws.items("sagemaker", "list_endpoints", "Endpoints", MaxResults=100)
    await polling.for_each([each["EndpointName"] async for each in listing], describe)
    return described
