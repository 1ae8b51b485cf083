"""Makes results that have CloudWatch's figures and the cost too. A failure is only a warning."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from asyncbench.core.errors import Note, ResultError, StartError
from asyncbench.outputs.prompts import Prompts
from asyncbench.results.extras import Extras
from asyncbench.results.result import Result, extended
from asyncbench.sagemaker import cost
from asyncbench.sagemaker.client import Access, Aws, target_section
from asyncbench.sagemaker.cloudwatch import Source, server_figures
from asyncbench.sagemaker.cost import Prices
from asyncbench.sagemaker.deploy.endpoints import Hosting, hostings_of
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
    price = None
    if hosting.memory_mb:
        price = await prices.per_second(hosting.memory_mb)
        extras["cost"] = cost.serverless_cost(result, hosting, price)
        if hosting.provisioned_concurrency:
            message = "The cost is at on-demand rates, and leaves out provisioned concurrency."
            notes.append(Note("price_on_demand", message))
    elif price := await prices.per_hour(hosting.instance_type or "", own_price):
        extras["cost"] = cost.instance_cost(result, hosting, price)
    return extended(result, extras, notes + prices.notes(price))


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
    hostings, notes = ([hosting], []) if hosting else await _hostings(aws, endpoint, target.variant)
    variants = [each.variant for each in hostings] or list(result.by_variant)
    components = [target.inference_component] if target.inference_component else []
    if result.spec.get("models", {}).get("send_as") == "inference_component":
        components = list(result.by_model)
    source = Source(endpoint, tuple(variants or [target.variant or VARIANT]), tuple(components))
    try:
        figures, more = await server_figures(aws, source, result, prompts)
    except StartError as error:
        message = f"{error} Add its figures later with: asyncbench report DIR --cloudwatch"
        figures, more = None, [Note("cloudwatch_failed", f"CloudWatch was not read. {message}")]
    extras = Extras(cloudwatch=figures) if figures else None
    return extended(result, extras, notes + more), hostings[0] if len(hostings) == 1 else None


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
    warnings = [note for note in result.verdict.warnings if not note.code.startswith("cloudwatch")]
    verdict = result.verdict.model_copy(update={"warnings": warnings})
    result = result.model_copy(update={"verdict": verdict})
    async with Aws(Access.of(spec)) as aws:
        result, hosting = await with_cloudwatch(result, aws, target_section(spec), prompts)
        if hosting and (hosting.memory_mb or "cost" not in result.extras):
            return await with_cost(result, hosting, Prices(aws))
    return result


async def _hostings(
    aws: Aws, endpoint: str, variant: str | None
) -> tuple[list[Hosting], list[Note]]:
    try:
        found = await hostings_of(aws, endpoint)
    except StartError as error:
        message = f"What the endpoint runs on is not known, so no price was looked up. {error}"
        return [], [Note("cloudwatch_no_endpoint", message)]
    return [each for each in found if variant in (None, each.variant)], []
