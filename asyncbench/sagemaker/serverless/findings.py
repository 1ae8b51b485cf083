"""Turns the runs of a serverless sizing into its rows and its recommendations."""

from typing import Any

from asyncbench.results.result import Result
from asyncbench.sagemaker.cost import HOURS_A_MONTH, break_even_per_month
from asyncbench.sagemaker.prices import Price

SizingRow = dict[str, Any]

# A first call counts as cold if it was this much slower than the median, by both measures.
_COLD_FACTOR, _COLD_MARGIN_MS = 2, 250
_NEARLY_AS_FAST = 0.9
_CLEARLY_FASTER = 0.95
_FROM_CLOUDWATCH = (
    "model_latency_ms", "overhead_latency_ms", "cold_starts", "setup_ms", "memory_max_percent"
)  # fmt: skip


def comparable_instance(memory_mb: int) -> str:
    if memory_mb <= 2048:
        return "ml.t2.medium"
    return "ml.c5.large" if memory_mb <= 5120 else "ml.c5.xlarge"


def run_row(result: Result) -> SizingRow:
    total, latency = result.total, result.total.latency_ms
    status: str = result.verdict.status
    reason = " ".join(note.message for note in result.verdict.reasons)
    if status == "failed" and result.error_details:
        memory = [e for e in result.error_details if "insufficient memory" in e.message.lower()]
        top = result.error_details[0]
        reason += f" The commonest error: {top.message or top.code or top.outcome}"
        if memory:
            status, reason = "out_of_memory", memory[0].message
    return {
        "status": status,
        "reason": reason,
        "requests": total.requests,
        "errors": total.errors,
        "throttled": total.outcomes.get("throttled", 0),
        "throughput": total.throughput,
        "mean_ms": latency.mean,
        "p50_ms": latency.p50,
        "p99_ms": latency.p99,
        "max_ms": latency.max,
    }


def cost_columns(result: Result) -> SizingRow:
    cost = result.extras["cost"] if result.total.ok else {}
    server = result.extras["cloudwatch"]["total"] if "cloudwatch" in result.extras else {}
    return {
        **{name: server.get(name) for name in _FROM_CLOUDWATCH},
        "cost_per_million": cost.get("per_million"),
        "cost_latency_ms": cost.get("latency_ms"),
        "latency_source": cost.get("latency_source"),
        "price_source": cost.get("source"),
    }


def first_call_columns(result: Result) -> SizingRow:
    warmup, median = result.warmup, result.total.latency_ms.p50
    if not warmup or not warmup.requests:
        return {"first_call": None, "first_call_ms": None}
    first = warmup.latency_ms.max
    if first is None:
        return {"first_call": "failed", "first_call_ms": warmup.failed_latency_ms.max}
    label = None if median is None else first_call_label(first, median)
    return {"first_call": label, "first_call_ms": first}


def first_call_label(first_ms: float, median_ms: float) -> str:
    stands_out = first_ms > max(median_ms * _COLD_FACTOR, median_ms + _COLD_MARGIN_MS)
    return "cold" if stands_out else "warm"


def cheapest_passing(sizes: list[SizingRow]) -> SizingRow | None:
    passing = (size for size in sizes if size["status"] == "passed")
    return min(passing, key=lambda size: size["cost_per_million"], default=None)


def faster_than(chosen: SizingRow, sizes: list[SizingRow]) -> list[int]:
    passing = (size for size in sizes if size["status"] == "passed")
    under_ms = _CLEARLY_FASTER * chosen["p50_ms"]
    return [size["memory_mb"] for size in passing if size["p50_ms"] < under_ms]


def break_even(chosen: SizingRow, price: Price) -> dict[str, Any]:
    instance = {
        "instance_type": comparable_instance(chosen["memory_mb"]),
        "price_per_hour": price.usd,
        "cost_per_month": round(price.usd * HOURS_A_MONTH, 2),
        "source": price.source,
    }
    calls = break_even_per_month(price.usd, chosen["cost_per_million"])
    return {"break_even_per_month": calls, "comparable_instance": instance}


def best_max_concurrency(cells: list[SizingRow]) -> int | None:
    """The lowest limit that passed with nearly the best throughput. More only takes up quota."""
    passing = [cell for cell in cells if cell["status"] == "passed"]
    enough = _NEARLY_AS_FAST * max((cell["throughput"] for cell in passing), default=0)
    return min((c["max_concurrency"] for c in passing if c["throughput"] >= enough), default=None)
