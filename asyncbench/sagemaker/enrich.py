"""Adds CloudWatch's figures and the cost to a copy of a result. A failure is only a warning."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from asyncbench.core.errors import Note, ResultError, StartError
from asyncbench.outputs.prompts import Prompts
from asyncbench.results.extras import Extras
from asyncbench.results.result import Result, extended
from asyncbench.sagemaker import cloudwatch, cost
from asyncbench.sagemaker.client import Access, Aws, target_section
from asyncbench.sagemaker.cost import Hosting, Prices
from asyncbench.sagemaker.names import VARIANT
from asyncbench.spec.model import Spec
from asyncbench.spec.secrets import MASK
from asyncbench.spec.sections import Target


def deployed_hosting(result: Result) -> Hosting | None:
    """What the endpoint ran on, if the run deployed it."""
    facts: Mapping[str, Any] = result.extras.get("deploy") or {}
    return Hosting(**{each.name: facts[each.name] for each in fields(Hosting)}) if facts else None


async def with_cost(result: Result, hosting: Hosting | None, prices: Prices) -> Result:
    """The result with its cost. With no `hosting`, the user's price is of one instance."""
    own_price = result.spec.get("report", {}).get("price_per_hour")
    if not hosting and own_price is None:
        return result
    hosting = hosting or Hosting()
    extras, notes = Extras(), []
    price: cost.Price | None
    if hosting.memory_mb:
        price = await prices.per_second(hosting.memory_mb)
        extras["cost"] = cost.serverless_cost(result, hosting, price)
        if hosting.provisioned_concurrency:
            message = "The cost is at on-demand rates, and leaves out provisioned concurrency."
            notes.append(Note("price_on_demand", message))
    elif price := await prices.per_hour(hosting.instance_type or "", own_price):
        extras["cost"] = cost.instance_cost(result, hosting, price)
    return extended(result, extras, notes + prices.warnings(price))


async def with_cloudwatch(
    result: Result, aws: Aws, target: Target, prompts: Prompts
) -> tuple[Result, Hosting | None]:
    """The result with CloudWatch's figures, and what the endpoint runs on if that is one thing."""
    hosting = deployed_hosting(result)
    endpoint = result.extras["deploy"]["endpoint"] if hosting else target.endpoint
    if not endpoint or not result.stages:
        cause = "no stage was run" if endpoint else "the target is not a SageMaker endpoint"
        skipped = Note("cloudwatch_skipped", f"CloudWatch was not read, since {cause}.")
        return extended(result, warnings=[skipped]), hosting
    try:
        hostings = [hosting] if hosting else await _hostings(aws, endpoint, target.variant)
    except StartError as error:
        hostings = []
        message = f"What the endpoint runs on is not known, so no price was looked up. {error}"
        result = extended(result, warnings=[Note("cloudwatch_no_endpoint", message)])
    variants = [each.variant for each in hostings] or list(result.by_variant)
    components = [target.inference_component] if target.inference_component else []
    if result.spec.get("models", {}).get("send_as") == "inference_component":
        components = list(result.by_model)
    source = cloudwatch.MetricSource(endpoint, variants or [target.variant or VARIANT], components)
    try:
        result = await cloudwatch.CloudWatchReader(aws, source, result).read(prompts)
    except StartError as error:
        message = f"{error} Add its figures later with: {cloudwatch.REPORT_COMMAND}"
        failed = Note("cloudwatch_failed", f"CloudWatch was not read. {message}")
        result = extended(result, warnings=[failed])
    return result, hostings[0] if len(hostings) == 1 else None


async def with_cloudwatch_later(result: Result, prompts: Prompts) -> Result:
    """A saved result with CloudWatch's figures. Its endpoint may be gone by now."""
    if result.simulated:
        raise ResultError("This run was simulated, so CloudWatch knows nothing of it.")
    saved: dict[str, Any] = result.spec.get("target", {})
    wanted = ("endpoint", "region", "profile", "variant", "inference_component", "proxy", "verify")
    target = {key: saved[key] for key in wanted if key in saved and MASK not in str(saved[key])}
    if "deploy" in result.extras and (region := result.extras["deploy"]["region"]):
        target["region"] = region
    spec = Spec.model_construct(target=Target(**target))
    # The warnings of an earlier attempt are out of date.
    kept = [note for note in result.verdict.warnings if note.code not in cloudwatch.WARNING_CODES]
    verdict = result.verdict.model_copy(update={"warnings": kept})
    result = result.model_copy(update={"verdict": verdict})
    async with Aws(Access.of(spec)) as aws:
        result, hosting = await with_cloudwatch(result, aws, target_section(spec), prompts)
        if hosting and (hosting.memory_mb or "cost" not in result.extras):
            return await with_cost(result, hosting, Prices(aws))
    return result


async def _hostings(aws: Aws, endpoint: str, only_variant: str | None) -> list[Hosting]:
    found = await aws.call("sagemaker", "describe_endpoint", EndpointName=endpoint)
    name = found["EndpointConfigName"]
    config = await aws.call("sagemaker", "describe_endpoint_config", EndpointConfigName=name)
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
        if only_variant in (None, variant["VariantName"])
    ]
