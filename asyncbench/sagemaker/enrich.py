"""Adds CloudWatch's figures and the cost to a result. A failure is a warning, never a lost run."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from asyncbench.core.errors import Note, ResultError, StartError
from asyncbench.outputs.prompts import Prompts
from asyncbench.results.result import Result
from asyncbench.sagemaker import cost
from asyncbench.sagemaker.client import Access, Aws, target_section
from asyncbench.sagemaker.cloudwatch import Source, server_figures
from asyncbench.sagemaker.cost import Prices
from asyncbench.sagemaker.deploy.endpoints import Hosting, hostings_of
from asyncbench.sagemaker.names import VARIANT
from asyncbench.spec.model import Spec
from asyncbench.spec.secrets import MASK
from asyncbench.spec.sections import Target


def warn(result: Result, notes: list[Note]) -> None:
    result.verdict.warnings += [note for note in notes if note not in result.verdict.warnings]


def deployed_hosting(result: Result) -> Hosting | None:
    facts: Mapping[str, Any] = result.extras.get("deploy") or {}
    return Hosting(**{each.name: facts[each.name] for each in fields(Hosting)}) if facts else None


async def add_cost(result: Result, hosting: Hosting | None, prices: Prices) -> None:
    """`hosting` is None where it is not known; the user's price is then for one instance."""
    own = result.spec.get("report", {}).get("price_per_hour")
    if not hosting and own is None:
        return
    hosting = hosting or Hosting()
    price = None
    if hosting.memory_mb:
        price = await prices.per_second(hosting.memory_mb)
        result.extras["cost"] = cost.serverless_cost(result, hosting, price)
        if hosting.provisioned_concurrency:
            message = "The cost is at on-demand rates, and leaves out provisioned concurrency."
            warn(result, [Note("price_on_demand", message)])
    elif price := await prices.per_hour(hosting.instance_type or "", own):
        result.extras["cost"] = cost.instance_cost(result, hosting, price)
    warn(result, prices.notes(price))


async def add_cloudwatch(
    result: Result, aws: Aws, target: Target, prompts: Prompts
) -> Hosting | None:
    """Returns what the endpoint runs on, if that is one thing and could be learnt."""
    hosting = deployed_hosting(result)
    endpoint = result.extras["deploy"]["endpoint"] if hosting else target.endpoint
    verdict = result.verdict
    verdict.warnings = [note for note in verdict.warnings if not note.code.startswith("cloudwatch")]
    if not endpoint or not result.stages:
        cause = "no stage was run" if endpoint else "the target is not a SageMaker endpoint"
        warn(result, [Note("cloudwatch_skipped", f"CloudWatch was not read, since {cause}.")])
        return hosting
    hostings = [hosting] if hosting else await _hostings(result, aws, endpoint, target.variant)
    variants = [each.variant for each in hostings] or list(result.by_variant)
    components = [target.inference_component] if target.inference_component else []
    if result.spec.get("models", {}).get("send_as") == "inference_component":
        components = list(result.by_model)
    source = Source(endpoint, tuple(variants or [target.variant or VARIANT]), tuple(components))
    try:
        figures, notes = await server_figures(aws, source, result, prompts)
    except StartError as error:
        message = f"{error} Add its figures later with: asyncbench report DIR --cloudwatch"
        figures, notes = None, [Note("cloudwatch_failed", f"CloudWatch was not read. {message}")]
    if figures:
        result.extras["cloudwatch"] = figures
    warn(result, notes)
    return hostings[0] if len(hostings) == 1 else None


async def add_cloudwatch_later(result: Result, prompts: Prompts) -> None:
    """For a saved result, whose endpoint may be gone by now."""
    if result.simulated:
        raise ResultError("This run was simulated, so CloudWatch knows nothing of it.")
    saved: dict[str, Any] = result.spec.get("target", {})
    wanted = ("endpoint", "region", "profile", "variant", "inference_component", "proxy", "verify")
    target = {key: saved[key] for key in wanted if key in saved and MASK not in str(saved[key])}
    if region := result.extras.get("deploy", {}).get("region"):
        target["region"] = region
    spec = Spec.model_construct(target=Target.model_validate(target))
    async with Aws(Access.of(spec)) as aws:
        hosting = await add_cloudwatch(result, aws, target_section(spec), prompts)
        if hosting and (hosting.memory_mb or "cost" not in result.extras):
            await add_cost(result, hosting, Prices(aws))


async def _hostings(result: Result, aws: Aws, endpoint: str, variant: str | None) -> list[Hosting]:
    try:
        found = await hostings_of(aws, endpoint)
    except StartError as error:
        message = f"What the endpoint runs on is not known, so no price was looked up. {error}"
        warn(result, [Note("cloudwatch_no_endpoint", message)])
        return []
    return [each for each in found if variant in (None, each.variant)]
