"""The cost of a run, in US dollars."""

from asyncbench.core.units import GIB
from asyncbench.results.extras import CostExtras
from asyncbench.results.model import Stats
from asyncbench.results.result import Result
from asyncbench.sagemaker.hosting import Hosting
from asyncbench.sagemaker.prices import Price

HOURS_A_MONTH = 720

_MILLION = 1_000_000
_DATA_PER_GIB = 0.016


def serverless_per_million(per_second: float, latency_ms: float, bytes_per_call: float) -> float:
    return _MILLION * (latency_ms / 1000 * per_second + bytes_per_call / GIB * _DATA_PER_GIB)


def break_even_per_month(instance_per_hour: float, per_million: float) -> int:
    """The calls a month at which serverless costs as much as an instance that is always on."""
    return round(instance_per_hour * HOURS_A_MONTH / per_million * _MILLION)


def instance_cost(result: Result, counts: dict[str, int], prices: dict[str, Price]) -> CostExtras:
    """The cost of the instances' time, divided among the requests that succeeded.

    Both tables are by instance type, with an empty name for a type that is not known.
    """
    hourly = sum(prices[name].usd * count for name, count in counts.items())

    def costs(stats: Stats) -> CostExtras:
        rates = (stats.throughput, stats.tokens_per_s, stats.input_tokens_per_s)
        return _per_million(hourly / 3600, *rates)

    first, *others = counts
    total = sum(counts.values())
    cost: CostExtras = {
        "source": " and ".join(dict.fromkeys(price.source for price in prices.values())),
        "instance_type": None if others else first or None,
        "instance_count": total,
        "price_per_hour": round(hourly / total, 6) if others else prices[first].usd,
        **costs(result.total),
        "stages": [{"name": each.name, **costs(each)} for each in result.stages],
    }
    if others:
        cost["instance_pools"] = [
            {"instance_type": name, "instance_count": count, "price_per_hour": prices[name].usd}
            for name, count in counts.items()
        ]
    return cost


def serverless_cost(result: Result, hosting: Hosting, price: Price) -> CostExtras:
    """The cost of each call's time and data. The time is CloudWatch's, or else the client's."""
    total = result.total
    server = result.extras["cloudwatch"]["total"] if "cloudwatch" in result.extras else {}
    latency_ms, latency_source = total.service_time_ms.mean, "client"
    if server.get("model_latency_ms") is not None:
        latency_ms = server["model_latency_ms"] + (server["overhead_latency_ms"] or 0)
        latency_source = "cloudwatch"
    spent, requests = 0.0, 0
    if latency_ms is not None and total.ok:
        size = (total.bytes_sent + total.bytes_received) / total.requests
        requests = total.ok
        spent = serverless_per_million(price.usd, latency_ms, size) * requests / _MILLION
    return {
        "source": price.source,
        "memory_mb": hosting.memory_mb,
        "price_per_second": price.usd,
        "latency_ms": latency_ms,
        "latency_source": latency_source,
        **_per_million(spent, requests, total.output_tokens, total.input_tokens),
    }


def _per_million(
    dollars: float, requests: float, output_tokens: float | None, input_tokens: float | None
) -> CostExtras:
    """The cost of a million of each thing that these dollars bought."""

    def cost_of(amount: float) -> float | None:
        return round(dollars / amount * _MILLION, 6) if amount else None

    costs: CostExtras = {"per_million": cost_of(requests)}
    if output_tokens is not None:
        costs["per_million_output_tokens"] = cost_of(output_tokens)
        both = 0 if input_tokens is None else input_tokens + output_tokens
        costs["per_million_tokens"] = cost_of(both)
    return costs
