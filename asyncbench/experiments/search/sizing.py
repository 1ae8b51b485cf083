"""Works out an autoscaling target and a fleet from the best trial of a search."""

import math
from dataclasses import dataclass
from statistics import median
from typing import Self

from asyncbench.results.experiment import Autoscaling, FleetSize
from asyncbench.results.result import Result

_FEWEST_ROWS = 6
_CLIMB = 1.5
_SCENARIOS_A_TRIAL = 5


@dataclass(frozen=True)
class Capacity:
    """What a trial that passed showed the target to carry."""

    throughput: float
    instances: int | None
    price_per_hour: float | None
    is_serverless: bool
    was_climbing: bool
    was_short: bool  # beside the length of its scenarios

    @classmethod
    def of(cls, result: Result, key: str) -> Self:
        cost, deploy = result.extras.get("cost") or {}, result.spec.get("deploy") or {}
        report = result.spec["report"]
        is_from_aws = cost.get("instance_type") or cost.get("instance_pools")
        return cls(
            throughput=_throughput(result, key),
            instances=deploy.get("instance_count")
            or (cost.get("instance_count") if is_from_aws else report.get("instances")),
            price_per_hour=cost.get("price_per_hour", report.get("price_per_hour")),
            is_serverless=bool(deploy.get("memory_mb") or cost.get("memory_mb")),
            was_climbing=_was_climbing(result),
            was_short=_was_short(result),
        )

    def autoscaling(self, safety_factor: float) -> Autoscaling:
        return Autoscaling(
            capacity=self.throughput,
            instances=self.instances or 1,
            instances_known=self.instances is not None,
            safety_factor=safety_factor,
            target_invocations_per_instance=round(self._safe_rate(safety_factor) * 60, 3),
        )

    def fleet(self, peak: float, safety_factor: float) -> FleetSize:
        instances = max(1, math.ceil(round(peak / self._safe_rate(safety_factor), 9)))
        hourly = None if self.price_per_hour is None else round(self.price_per_hour * instances, 6)
        return FleetSize(
            peak=peak,
            instances=instances,
            price_per_hour=self.price_per_hour,
            cost_per_hour=hourly,
            cost_per_million=None if hourly is None else round(hourly / (peak * 3600) * 1e6, 6),
        )

    def _safe_rate(self, safety_factor: float) -> float:
        return self.throughput / (self.instances or 1) * safety_factor


def _throughput(result: Result, key: str) -> float:
    """The throughput of the stage that the key names, or else of all that were judged."""
    table, _, rest = key.partition(".")
    named = rest.partition(".")[0] if table == "stage" else ""
    stages = [
        stage
        for place, (stage, asked) in enumerate(
            zip(result.stages, result.spec["stage"], strict=False)
        )
        if (place == int(named) if named.isdecimal() else asked["judge"] and stage.requests)
    ]
    seconds = sum(stage.duration_s for stage in stages)
    delivered = sum(stage.throughput * stage.duration_s for stage in stages)
    return round(delivered / seconds, 6) if seconds else 0.0


def _was_short(result: Result) -> bool:
    """Scenarios make their full rate of calls only once the first have ended."""
    if not result.scenarios:
        return False
    ran_s = result.total.duration_s + (result.warmup.duration_s if result.warmup else 0)
    return ran_s < _SCENARIOS_A_TRIAL * (result.scenarios.duration_ms.p50 or 0) / 1000


def _was_climbing(result: Result) -> bool:
    """Whether latency rose all through a steady last stage, as it does while a queue builds."""
    if not result.stages or isinstance((last := result.stages[-1]).users or last.rate, list):
        return False
    end_s = last.start_s + last.duration_s
    times = [
        row.p50_ms for row in result.timeline if row.p50_ms and last.start_s <= row.t_s <= end_s - 1
    ]
    if len(times) < _FEWEST_ROWS:
        return False
    third = len(times) // 3
    early, middle, late = map(median, (times[:third], times[third:-third], times[-third:]))
    return early * _CLIMB < late and early < middle < late
