"""The options of a serverless sizing, and the spec of each of its runs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from asyncbench.core.errors import argument
from asyncbench.spec.model import Spec
from asyncbench.spec.problems import Problems, refusal
from asyncbench.spec.sections import MEMORY_SIZES_MB, StrPath
from asyncbench.spec.values import parse_duration


@dataclass(frozen=True)
class SizingOptions:
    memory: Sequence[int] = MEMORY_SIZES_MB
    requests: int = 1000
    max_errors: int = 3
    cold_start_delay: float = 0.0
    max_concurrency: Sequence[int] = (2, 4, 8)
    clients_multiplier: Sequence[float] = (1, 1.5, 1.75, 2)
    concurrency_requests: int = 1000
    concurrency: bool = True
    cloudwatch: bool = True
    slo: Sequence[str] = ()

    def __post_init__(self) -> None:
        problems = Problems()

        def need(name: str, values: Sequence[Any], holds: Callable[[Any], bool], fix: str) -> None:
            wrong = [v for v in values if not isinstance(v, int | float) or not holds(v)]
            if wrong or not values:
                problems.add(argument(name), f"cannot be {wrong[0] if wrong else 'empty'}", fix)

        fix = f"choose among {', '.join(map(str, MEMORY_SIZES_MB))}"
        need("memory", self.memory, lambda size: size in MEMORY_SIZES_MB, fix)
        fix = "give a count above 0"
        for name in ("requests", "max_errors", "concurrency_requests"):
            need(name, [getattr(self, name)], lambda n: isinstance(n, int) and n > 0, fix)
        fix = "give counts from 1 to 200"
        need("max_concurrency", self.max_concurrency, lambda n: n in range(1, 201), fix)
        fix = "give factors above 0 and up to 100, such as 1,1.5,2"
        need("clients_multiplier", self.clients_multiplier, lambda factor: 0 < factor <= 100, fix)
        problems.raise_any()

    def clients(self, max_concurrency: int) -> list[int]:
        # Rounded first, since 10 * 1.1 is a little over 11 in floating point.
        wanted = (round(max_concurrency * factor, 6) for factor in self.clients_multiplier)
        return sorted({max(1, math.ceil(each)) for each in wanted})


def parse_delay(delay: float | str) -> float:
    try:
        return parse_duration(delay)
    except ValueError:
        fix = "give a duration, such as 10m"
        raise refusal(argument("cold_start_delay"), f"cannot be {delay}", fix) from None


def base_spec(
    model: str, invoke_args: StrPath, options: SizingOptions, overrides: Mapping[str, Any]
) -> Spec:
    spec = Spec.from_dict(
        {
            "name": f"{model}-serverless",
            "deploy": {"model": model, "memory_mb": options.memory[0]},
            "request": {"invoke_args": str(invoke_args)},
            "stage": {"users": 1, "requests": options.requests},
            "slo": {"require": [f"errors < {options.max_errors}", "ok > 0", *options.slo]},
        }
    ).with_overrides(overrides)
    if not spec.deploy or not spec.deploy.memory_mb:
        fix = "leave out target.endpoint, target.url and deploy.instance_type"
        raise refusal("serverless", "makes its own serverless endpoints", fix)
    if spec.hooks:
        raise refusal("serverless", "runs no hooks", "leave them out, or sweep deploy.memory_mb")
    return spec


def stability_overrides(base: Spec, options: SizingOptions) -> dict[str, Any]:
    """One client. Its first call is the warm-up, so that a cold start is timed by itself."""
    stop_if = [*base.slo.stop_if, f"errors >= {options.max_errors}"]
    return {"warmup": {"users": 1, "requests": 1}, "slo.stop_if": stop_if}


def concurrency_overrides(options: SizingOptions, limit: int, clients: int) -> dict[str, Any]:
    return {
        "warmup": {"users": min(limit, clients), "requests_per_user": 1},
        "stage": [{"users": clients, "requests": options.concurrency_requests}],
    }


def endpoint_spec(base: Spec, memory_mb: int, max_concurrency: int, *, simulated: bool) -> Spec:
    changes = {
        "deploy.memory_mb": memory_mb,
        "deploy.max_concurrency": max_concurrency,
        "report.cloudwatch": False,  # It is read for all sizes together, to wait for it just once.
    }
    if simulated:
        changes |= {"simulator.workers": max_concurrency, "simulator.queue": 0}
    return base.with_overrides(changes)
