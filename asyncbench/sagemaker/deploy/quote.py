"""Says what a deployment will create and what it will cost, before the user agrees to it."""

from asyncbench.sagemaker.deploy.deployment import deploy_section
from asyncbench.sagemaker.hosting import Hosting
from asyncbench.sagemaker.prices import Prices
from asyncbench.spec.model import Spec


async def quote(spec: Spec, region: str, prices: Prices) -> str:
    deploy = deploy_section(spec)
    hosting = Hosting.of(deploy)
    cost = await _cost(hosting, prices, spec.report.price_per_hour)
    also = "its config" if deploy.model else "its config and model"
    also += ", and copies in S3" if deploy.copies_of or deploy.metrics_model else ""
    return f"an endpoint in {region} with {also}: {hosting}, {cost}"


async def _cost(hosting: Hosting, prices: Prices, own_price: float | None) -> str:
    if hosting.memory_mb:
        each_call = await prices.per_second(hosting.memory_mb)
        cost = f"${each_call.usd:.5f} a second of each call ({each_call.source})"
        if hosting.provisioned_concurrency:
            cost += ", and provisioned concurrency by the second"
        return cost
    types = hosting.instance_pools or hosting.instances
    found = [price for name in types if (price := await prices.per_hour(name, own_price))]
    if len(found) < len(types):
        return "at a price that is not known"
    dearest = max(found)
    hourly = f"${dearest.usd * hosting.instance_count:,.2f} an hour ({dearest.source})"
    return f"up to {hourly}" if len(types) > 1 else hourly
