"""What an endpoint's variant runs on, from the spec, from AWS or from a saved result."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self, cast

from asyncbench.results.extras import DeployExtras
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.names import VARIANT
from asyncbench.spec.sections import Deploy


@dataclass(frozen=True)
class Hosting:
    """What one variant runs on: instances of one type, pools of instances, or serverless memory.

    `instance_pools` has the count of each type, which is 0 until AWS has chosen among them.
    """

    variant: str = VARIANT
    instance_type: str | None = None
    instance_count: int = 1
    memory_mb: int | None = None
    provisioned_concurrency: int | None = None
    instance_pools: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, deploy: Deploy) -> Self:
        settings = deploy.variant or {}
        return cls(
            settings.get("VariantName", VARIANT),
            deploy.instance_type,
            deploy.instance_count,
            deploy.memory_mb,
            deploy.provisioned_concurrency,
            {pool["InstanceType"]: 0 for pool in settings.get("InstancePools", ())},
        )

    @classmethod
    def described(cls, variant: Mapping[str, Any], endpoint: Mapping[str, Any]) -> Self:
        """From a variant of an endpoint's config, and DescribeEndpoint's answer."""
        name, serverless = variant["VariantName"], variant.get("ServerlessConfig", {})
        running = {each["VariantName"]: each for each in endpoint.get("ProductionVariants", ())}
        now = running.get(name, {})
        pools = {pool["InstanceType"]: 0 for pool in variant.get("InstancePools", ())}
        for pool in now.get("InstancePools", ()):
            pools[pool["InstanceType"]] = pool["CurrentInstanceCount"]
        count = now.get("CurrentInstanceCount") or variant.get("InitialInstanceCount", 1)
        return cls(
            name,
            variant.get("InstanceType"),
            sum(pools.values()) or count,
            serverless.get("MemorySizeInMB"),
            serverless.get("ProvisionedConcurrency"),
            pools,
        )

    @classmethod
    def saved(cls, facts: Mapping[str, Any]) -> Self:
        return cls(**{each.name: facts[each.name] for each in fields(cls) if each.name in facts})

    @property
    def instances(self) -> dict[str, int]:
        """How many there are of each type. It is empty if the types are not known."""
        if running := {name: count for name, count in self.instance_pools.items() if count}:
            return running
        return {self.instance_type: self.instance_count} if self.instance_type else {}

    def as_extras(self, endpoint: str | None, region: str | None) -> DeployExtras:
        facts = {"endpoint": endpoint, "region": region, **asdict(self)}
        if not self.instance_pools:
            del facts["instance_pools"]
        return cast(DeployExtras, facts)

    def __str__(self) -> str:
        if self.memory_mb:
            return f"serverless, {self.memory_mb} MB"
        if self.instances:
            return " and ".join(f"{count} x {name}" for name, count in self.instances.items())
        return f"{self.instance_count} x {' or '.join(self.instance_pools)}"


async def describe_config(aws: Aws, endpoint: Mapping[str, Any]) -> dict[str, Any]:
    name = endpoint["EndpointConfigName"]
    return await aws.call("sagemaker", "describe_endpoint_config", EndpointConfigName=name)


async def hostings_of(aws: Aws, endpoint: Mapping[str, Any]) -> list[Hosting]:
    """What each variant runs on, given DescribeEndpoint's answer."""
    config = await describe_config(aws, endpoint)
    return [Hosting.described(variant, endpoint) for variant in config["ProductionVariants"]]
