"""What the serverless experiment is asked to try, and the spec of each of its runs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

from asyncbench.core.errors import argument
from asyncbench.spec.model import Spec
from asyncbench.spec.problems import Problems, refusal
from asyncbench.spec.sections import MEMORY_SIZES_MB
from asyncbench.spec.values import parse_duration


@dataclass(frozen=True)
class Options:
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

    @classmethod
    def of(cls, *, cold_start_delay: object, slo: Sequence[str], **others: Any) -> Self:
        """Raises SpecError."""
        try:
            seconds = parse_duration(cold_start_delay)
        except ValueError:
            cause = f"cannot be {cold_start_delay}"
            raise refusal(
                argument("cold_start_delay"), cause, "give a duration, such as 10m"
            ) from None
        options = cls(
            cold_start_delay=seconds, slo=[slo] if isinstance(slo, str) else slo, **others
        )
        options._check()
        return options

    def _check(self) -> None:
        problems = Problems()

        def need(name: str, values: Sequence[Any], holds: Callable[[Any], bool], fix: str) -> None:
            wrong = [v for v in values if not isinstance(v, int | float) or not holds(v)]
            if wrong or not values:
                problems.add(argument(name), f"cannot be {wrong[0] if wrong else 'empty'}", fix)

        sizes = ", ".join(map(str, MEMORY_SIZES_MB))
        need("memory", self.memory, MEMORY_SIZES_MB.__contains__, f"choose among {sizes}")
        for name, count in (
            ("requests", self.requests),
            ("max_errors", self.max_errors),
            ("concurrency_requests", self.concurrency_requests),
        ):
            need(name, [count], lambda n: isinstance(n, int) and n > 0, "give a count above 0")
        need(
            "max_concurrency",
            self.max_concurrency,
            range(1, 201).__contains__,
            "give counts from 1 to 200",
        )
        need(
            "clients_multiplier",
            self.clients_multiplier,
            lambda factor: 0 < factor <= 100,
            "give factors above 0 and up to 100, such as 1,1.5,2",
        )
        problems.raise_any()

    def clients(self, max_concurrency: int) -> list[int]:
        # Rounded first, since 10 * 1.1 is a little over 11 in floating point.
        wanted = (round(max_concurrency * factor, 6) for factor in self.clients_multiplier)
        return sorted({max(1, math.ceil(each)) for each in wanted})


def base_spec(
    model: str, invoke_args: str | PathLike[str], options: Options, overrides: Mapping[str, Any]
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
    return spec


def stability_spec(base: Spec, options: Options, memory_mb: int, *, simulated: bool) -> Spec:
    """The first call is the warm-up, so that a cold start is timed apart from the rest."""
    stop_if = [*base.slo.stop_if, f"errors >= {options.max_errors}"]
    spec = _on_endpoint(base, memory_mb, 1, simulated)
    return spec.with_overrides({"warmup": {"users": 1, "requests": 1}, "slo.stop_if": stop_if})


def concurrency_spec(
    base: Spec, options: Options, memory_mb: int, cell: tuple[int, int], *, simulated: bool
) -> Spec:
    max_concurrency, clients = cell
    return _on_endpoint(base, memory_mb, max_concurrency, simulated).with_overrides(
        {
            "warmup": {"users": min(cell), "requests_per_user": 1},
            "stage": [{"users": clients, "requests": options.concurrency_requests}],
        }
    )


def _on_endpoint(base: Spec, memory_mb: int, max_concurrency: int, simulated: bool) -> Spec:
    changes = {
        "deploy.memory_mb": memory_mb,
        "deploy.max_concurrency": max_concurrency,
        "report.cloudwatch": False,  # It is read for all sizes together, to wait for it just once.
    }
    if simulated:
        changes |= {"simulator.workers": max_concurrency, "simulator.queue": 0}
    return base.with_overrides(changes)
