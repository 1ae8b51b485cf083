"""On-demand prices in US dollars: the user's, AWS's, or those of a built-in table."""

import json
from typing import NamedTuple

from asyncbench.core.errors import Note, StartError
from asyncbench.sagemaker.client import Aws

FROM_USER = "report.price_per_hour"
FROM_AWS = "AWS Price List API"
FROM_TABLE = "built-in table (us-east-1, compiled 2026-12)"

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
    if not aws.price_list_region:
        raise StartError(f"AWS has no Price List API for {aws.region}.")
    terms = {attribute: value, "regionCode": aws.region}
    filters = [{"Type": "TERM_MATCH", "Field": key, "Value": term} for key, term in terms.items()]
    listing = aws.items(
        "pricing", "get_products", "PriceList", ServiceCode="AmazonSageMaker", Filters=filters
    )
    products = [json.loads(text) async for text in listing]
    rates = [
        (product["product"]["attributes"]["usagetype"], dimension["pricePerUnit"])
        for product in products
        for term in product["terms"].get("OnDemand", {}).values()
        for dimension in term["priceDimensions"].values()
    ]
    if others := {currency for _, rate in rates if "USD" not in rate for currency in rate}:
        raise StartError(f"AWS prices {aws.region} in {min(others)}, and costs are in US dollars.")
    return {usage: usd for usage, rate in rates if (usd := float(rate["USD"])) > 0}
