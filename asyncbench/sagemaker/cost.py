"""What an endpoint is billed for, on-demand prices in US dollars, and the cost of a run."""

import json
from dataclasses import asdict, dataclass, fields
from typing import NamedTuple, Self, cast

from asyncbench.core.errors import Note, StartError
from asyncbench.core.units import GIB
from asyncbench.results.extras import CostExtras, DeployExtras
from asyncbench.results.model import Stats
from asyncbench.results.result import Result
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.names import VARIANT
from asyncbench.spec.sections import Deploy

FROM_USER = "report.price_per_hour"
FROM_AWS = "AWS Price List API"
FROM_TABLE = "built-in table (us-east-1, compiled 2026-12)"
HOURS_A_MONTH = 720

_MILLION = 1_000_000
_DATA_PER_GIB = 0.016
_SERVERLESS_PER_GB_SECOND = 0.00002
_PER_HOUR = {
    "ml.t2.medium": 0.056,
    "ml.c5.large": 0.102,
    "ml.c5.xlarge": 0.204,
    "ml.c5.2xlarge": 0.408,
    "ml.m5.large": 0.115,
    "ml.m5.xlarge": 0.23,
    "ml.g4dn.xlarge": 0.736,
    "ml.g4dn.2xlarge": 0.94,
    "ml.g5.xlarge": 1.408,
    "ml.g5.2xlarge": 1.515,
    "ml.g5.12xlarge": 7.09,
}


@dataclass(frozen=True)
class Hosting:
    """What one variant runs on: instances, or serverless memory."""

    variant: str = VARIANT
    instance_type: str | None = None
    instance_count: int = 1
    memory_mb: int | None = None
    provisioned_concurrency: int | None = None

    @classmethod
    def of(cls, deploy: Deploy) -> Self:
        return cls(**deploy.model_dump(include={field.name for field in fields(cls)}))

    def as_extras(self, endpoint: str | None, region: str | None) -> DeployExtras:
        return cast(DeployExtras, {"endpoint": endpoint, "region": region, **asdict(self)})

    def __str__(self) -> str:
        if self.memory_mb:
            return f"serverless, {self.memory_mb} MB"
        return f"{self.instance_count} x {self.instance_type}"


class Price(NamedTuple):
    usd: float
    source: str


class Prices:
    """Looks up each price once. With no `aws`, or after a failure, it uses the built-in table."""

    def __init__(self, aws: Aws | None) -> None:
        self._aws = aws
        self._lists: dict[tuple[str, str], dict[str, float]] = {}
        self._failure: str | None = None

    async def per_hour(self, instance_type: str, own: float | None = None) -> Price | None:
        """The price of one instance. `own` is the user's, which comes first."""
        if own is not None:
            return Price(own, FROM_USER)
        listed = await self._listed("instanceName", instance_type, f"Host:{instance_type}")
        if not listed and instance_type in _PER_HOUR:
            return Price(_PER_HOUR[instance_type], FROM_TABLE)
        return listed

    async def per_second(self, memory_mb: int) -> Price:
        """The price of a second of one serverless call."""
        gb = memory_mb // 1024
        listed = await self._listed("productFamily", "ML Serverless", f"ServerlessInf:Mem-{gb}GB")
        return listed or Price(round(gb * _SERVERLESS_PER_GB_SECOND, 10), FROM_TABLE)

    def warnings(self, price: Price | None) -> list[Note]:
        """A warning if the price is missing, or came from the table because a look-up failed."""
        if price and (price.source != FROM_TABLE or not self._aws):
            return []
        cause = self._failure or ("AWS lists no such price." if self._aws else "AWS was not asked.")
        if price:
            message = f"The price is from the {FROM_TABLE}, and may be out of date. {cause}"
            fix = f"An instance's can be given as {FROM_USER}."
            return [Note("price_from_table", f"{message} {fix}")]
        return [Note("no_price", f"No cost is shown. {cause} Give {FROM_USER}.")]

    async def _listed(self, attribute: str, value: str, usage: str) -> Price | None:
        if self._aws and not self._failure and (attribute, value) not in self._lists:
            try:
                self._lists[attribute, value] = await _on_demand(self._aws, attribute, value)
            except StartError as error:
                self._failure = str(error)
            except (ValueError, LookupError, TypeError):
                self._failure = "The Price List API's answer was not understood."
        for usage_type, usd in self._lists.get((attribute, value), {}).items():
            # A usage type begins with a code for its region, as in USE1-Host:ml.m5.large.
            if f"-{usage_type}".endswith(f"-{usage}"):
                return Price(usd, FROM_AWS)
        return None


async def _on_demand(aws: Aws, attribute: str, value: str) -> dict[str, float]:
    terms = {attribute: value, "regionCode": aws.region}
    filters = [{"Type": "TERM_MATCH", "Field": key, "Value": term} for key, term in terms.items()]
    listing = aws.items(
        "pricing", "get_products", "PriceList", ServiceCode="AmazonSageMaker", Filters=filters
    )
    products = [json.loads(text) async for text in listing]
    return {
        product["product"]["attributes"]["usagetype"]: usd
        for product in products
        for term in product["terms"].get("OnDemand", {}).values()
        for dimension in term["priceDimensions"].values()
        if (usd := float(dimension["pricePerUnit"]["USD"])) > 0
    }


def serverless_per_million(per_second: float, latency_ms: float, bytes_per_call: float) -> float:
    return _MILLION * (latency_ms / 1000 * per_second + bytes_per_call / GIB * _DATA_PER_GIB)


def break_even_per_month(instance_per_hour: float, per_million: float) -> int:
    """The calls a month at which serverless costs as much as an instance that is always on."""
    return round(instance_per_hour * HOURS_A_MONTH / per_million * _MILLION)


def instance_cost(result: Result, hosting: Hosting, price: Price) -> CostExtras:
    """The cost of the instances' time, divided among the requests that succeeded."""
    hourly = price.usd * hosting.instance_count

    def per_million(stats: Stats) -> float | None:
        return round(hourly / 3600 / stats.throughput * _MILLION, 6) if stats.throughput else None

    return {
        "source": price.source,
        "instance_type": hosting.instance_type,
        "instance_count": hosting.instance_count,
        "price_per_hour": price.usd,
        "per_million": per_million(result.total),
        "stages": [{"name": each.name, "per_million": per_million(each)} for each in result.stages],
    }


def serverless_cost(result: Result, hosting: Hosting, price: Price) -> CostExtras:
    """The cost of each call's time and data. The time is CloudWatch's, or else the client's."""
    total = result.total
    server = result.extras["cloudwatch"]["total"] if "cloudwatch" in result.extras else {}
    latency_ms, latency_source = total.service_time_ms.mean, "client"
    if server.get("model_latency_ms") is not None:
        latency_ms = server["model_latency_ms"] + (server["overhead_latency_ms"] or 0)
        latency_source = "cloudwatch"
    per_million = None
    if latency_ms is not None and total.ok:
        size = (total.bytes_sent + total.bytes_received) / total.requests
        per_million = round(serverless_per_million(price.usd, latency_ms, size), 6)
    return {
        "source": price.source,
        "memory_mb": hosting.memory_mb,
        "price_per_second": price.usd,
        "latency_ms": latency_ms,
        "latency_source": latency_source,
        "per_million": per_million,
    }
