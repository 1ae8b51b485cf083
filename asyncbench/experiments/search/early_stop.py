"""Gives a trial's plan what its early stop needs: the most requests that each phase can make."""

import math
from dataclasses import replace

from asyncbench.core import limits
from asyncbench.core.plan import Phase, Plan
from asyncbench.core.units import SECOND

_POISSON_DEVIATIONS = 8


def with_early_stop(plan: Plan) -> Plan:
    phases = plan.metadata.phases
    users = max(phase.peak_load for phase in phases)
    is_per_node = plan.cluster and plan.cluster.per_node
    counts = [math.inf if is_per_node else _most_in(phase, plan, users) for phase in phases]
    slo = replace(plan.metadata.slo, early_stop=tuple(int(min(n, limits.REQUESTS)) for n in counts))
    return replace(plan, metadata=replace(plan.metadata, slo=slo))


def _most_in(stage: Phase, plan: Plan, users: float) -> float:
    """Infinite for users who never think."""
    if stage.requests or stage.requests_per_user:
        return stage.requests or (stage.requests_per_user or 0) * users
    seconds = (stage.duration_ns or 0) / SECOND
    if stage.is_open:
        mean = float(stage.shape.mean) * seconds
        spread = _POISSON_DEVIATIONS * (math.sqrt(mean) + 2) if plan.poisson else 0
        return mean + 1 + spread
    think_s = plan.think_ns[0] / SECOND
    return users * (seconds / think_s + 1) if think_s else math.inf
