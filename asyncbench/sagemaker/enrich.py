"""Adds CloudWatch's figures and the cost to a copy of a result. A failure is only a warning."""

from typing import Any

from asyncbench.core.errors import Note, ResultError, StartError
from asyncbench.outputs.prompts import Prompts
from asyncbench.planning.target import COMPONENT_HEADER
from asyncbench.results.extras import Extras
from asyncbench.results.result import Result, extended
from asyncbench.sagemaker import cloudwatch, cost
from asyncbench.sagemaker.client import Aws, access_for, target_section
from asyncbench.sagemaker.hosting import Hosting, hostings_of
from asyncbench.sagemaker.names import VARIANT
from asyncbench.sagemaker.prices import FROM_USER, Prices
from asyncbench.spec.model import Spec
from asyncbench.spec.secrets import MASK
from asyncbench.spec.sections import Target


def deployed_hosting(result: Result) -> Hosting | None:
    """What the endpoint ran on, if the run deployed it."""
    return Hosting.saved(facts) if (facts := result.extras.get("deploy")) else None


async def with_cost(result: Result, hosting: Hosting | None, prices: Prices) -> Result:
    """The result with its cost. With no `hosting`, it takes the user's price and count."""
    report = result.spec.get("report", {})
    own_price = report.get("price_per_hour")
    if not hosting and own_price is None:
        return result
    hosting = hosting or Hosting(instance_count=report.get("instances", 1))
    if hosting.memory_mb:
        return await _with_serverless_cost(result, hosting, prices)
    if not hosting.instances and own_price is None:
        message = f"No cost is shown, since the instances' types are not known. Give {FROM_USER}."
        return extended(result, warnings=[Note("no_price", message)])
    counts = hosting.instances or {"": hosting.instance_count}
    found = {}
    for name in counts:
        if not (price := await prices.per_hour(name, own_price)):
            return extended(result, warnings=prices.warnings(None))
        found[name] = price
    notes = [note for price in found.values() for note in prices.warnings(price)]
    return extended(result, Extras(cost=cost.instance_cost(result, counts, found)), notes)


async def _with_serverless_cost(result: Result, hosting: Hosting, prices: Prices) -> Result:
    assert hosting.memory_mb
    price, notes = await prices.per_second(hosting.memory_mb), []
    if hosting.provisioned_concurrency:
        message = "The cost is at on-demand rates, and leaves out provisioned concurrency."
        notes.append(Note("price_on_demand", message))
    extras = Extras(cost=cost.serverless_cost(result, hosting, price))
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
    components = _components(result, target)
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
    async with Aws(access_for(spec), prompts) as aws:
        result, hosting = await with_cloudwatch(result, aws, target_section(spec), prompts)
        if hosting and (hosting.memory_mb or "cost" not in result.extras):
            return await with_cost(result, hosting, Prices(aws))
    return result


def _components(result: Result, target: Target) -> list[str]:
    """The inference components that the run called."""
    mixes = (table.get("models", {}) for table in (result.spec, *result.spec.get("stage", ())))
    if any(mix.get("send_as") == "inference_component" for mix in mixes):
        return list(result.by_model)
    if result.inference_components:
        return result.inference_components
    # A result of 0.1.0 has only its spec to tell by.
    in_headers = [
        value
        for request in result.spec.get("request", ())
        for name, value in request.get("headers", {}).items()
        if name.lower() == COMPONENT_HEADER
    ]
    return sorted(set(filter(None, in_headers or [target.inference_component])))


async def _hostings(aws: Aws, endpoint: str, only_variant: str | None) -> list[Hosting]:
    found = await aws.call("sagemaker", "describe_endpoint", EndpointName=endpoint)
    return [each for each in await hostings_of(aws, found) if only_variant in (None, each.variant)]
