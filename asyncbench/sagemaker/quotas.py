"""How much serverless concurrency the account has to spare."""

import asyncio

from asyncbench.core.errors import Note
from asyncbench.sagemaker import patience
from asyncbench.sagemaker.aws import Aws, AwsError

_TOTAL_CONCURRENCY = "L-96300102"
_LOWEST_KNOWN = 10


async def spare_concurrency(aws: Aws) -> tuple[int, list[Note]]:
    notes = []
    try:
        answer = await aws.call(
            "service-quotas",
            "get_service_quota",
            ServiceCode="sagemaker",
            QuotaCode=_TOTAL_CONCURRENCY,
        )
        quota = int(answer["Quota"]["Value"])
    except AwsError as error:
        quota = _LOWEST_KNOWN
        message = f"The account's serverless concurrency is taken to be {quota}. {error}"
        notes.append(Note("quota_unknown", message))
    taken: list[int] = []
    try:
        async with asyncio.timeout(patience.LOOK_UP_S):
            await _count_taken(aws, taken)
    except (AwsError, TimeoutError) as error:
        cause = str(error) or "AWS did not answer in time."
        message = f"The concurrency that other endpoints hold may not all be counted. {cause}"
        notes.append(Note("quota_use_unknown", message))
    return max(0, quota - sum(taken)), notes


async def _count_taken(aws: Aws, taken: list[int]) -> None:
    async def count(name: str) -> None:
        found = await aws.find("sagemaker", "describe_endpoint", EndpointName=name) or {}
        for variant in found.get("ProductionVariants", ()):
            taken.append(variant.get("CurrentServerlessConfig", {}).get("MaxConcurrency", 0))

    listing = aws.items("sagemaker", "list_endpoints", "Endpoints", MaxResults=100)
    await patience.each([each["EndpointName"] async for each in listing], count)
