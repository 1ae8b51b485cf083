"""What a million requests cost."""

from typing import Any

from asyncbench.core.units import GIB
from asyncbench.results.model import Stats
from asyncbench.results.result import Result
from asyncbench.sagemaker.endpoints import Hosting
from asyncbench.sagemaker.prices import DATA_PER_GIB, Price

MILLION = 1_000_000
HOURS_A_MONTH = 720


def serverless_per_million(per_second: float, latency_ms: float, bytes_per_call: float) -> float:
    return MILLION * (latency_ms / 1000 * per_second + bytes_per_call / GIB * DATA_PER_GIB)


def break_even_per_month(instance_per_hour: float, per_million: float) -> int:
    """The calls a month at which serverless costs as much as an instance that is always on."""
    return round(instance_per_hour * HOURS_A_MONTH / per_million * MILLION)


def instance_cost(result: Result, hosting: Hosting, price: Price) -> dict[str, Any]:
    """The instances' time, spread over the requests that succeeded in it."""
    hourly = price.usd * hosting.instance_count

    def per_million(stats: Stats) -> float | None:
        return round(hourly / 3600 / stats.throughput * MILLION, 6) if stats.throughput else None

    return {
        "source": price.source,
        "instance_type": hosting.instance_type,
        "instance_count": hosting.instance_count,
        "price_per_hour": price.usd,
        "per_million": per_million(result.total),
        "stages": [{"name": each.name, "per_million": per_million(each)} for each in result.stages],
    }


def serverless_cost(result: Result, hosting: Hosting, price: Price) -> dict[str, Any]:
    """Each call's time and data. The time is CloudWatch's if the result has it, else ours."""
    total = result.total
    server = result.extras.get("cloudwatch", {}).get("total", {})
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
