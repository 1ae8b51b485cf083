"""Stops a trial once it has had more bad requests than any passing run of it could hold."""

import math
from dataclasses import replace

from asyncbench.core import limits
from asyncbench.core.plan import Phase, Plan
from asyncbench.core.request import Outcome
from asyncbench.core.slo import Rule
from asyncbench.core.units import SECOND
from asyncbench.results.verdict.rules import samples_needed
from asyncbench.spec.model import Spec
from asyncbench.spec.values import parse_rule

_FAILURES = {"errors", *(outcome.value for outcome in Outcome)} - {"ok", "cancelled"}
_POISSON_DEVIATIONS = 8


def with_early_stop(plan: Plan, spec: Spec) -> Plan:
    """The plan, with `stop_if` rules that end it once no passing run could have its counts."""
    slo, budgets = plan.metadata.slo, _budgets(plan)
    slow_after_s = spec.report.slow_after
    if "errors" in budgets and (rule := _tail_rule(plan)):
        # `slow` is the only running count of long waits, so its limit is borrowed if it is free.
        is_used = any(each.metric == "slow" for each in (*slo.require, *slo.stop_if))
        limit_s = slow_after_s if is_used or spec.report.given("slow_after") else rule.limit / 1000
        # Failures can be slow too, without counting against the percentile.
        most = min(_tail_budget(rule, plan) + budgets["errors"], budgets.get("slow", math.inf))
        if limit_s >= rule.limit / 1000 and most < limits.REQUESTS:
            budgets["slow"], slow_after_s = most, limit_s
    texts = [f"{name} > {int(most)}" for name, most in budgets.items() if most < limits.REQUESTS]
    added = [replace(parse_rule(text), early_stop=True) for text in texts]
    saved = plan.metadata.spec
    as_run = saved | {
        "report": saved["report"] | {"slow_after": slow_after_s},
        "slo": saved["slo"] | {"stop_if": [*spec.slo.stop_if, *texts]},
    }
    metadata = replace(plan.metadata, spec=as_run, slo=replace(slo, stop_if=(*slo.stop_if, *added)))
    return replace(plan, metadata=metadata, slow_after_ns=round(slow_after_s * SECOND))


def _budgets(plan: Plan) -> dict[str, float]:
    """The most that each count can reach in a run that passes."""
    slo, stages = plan.metadata.slo, _stages(plan)
    # A running count covers everything, so it says nothing where a part goes unjudged.
    if slo.per == "model" or not all(stage.judge for stage in stages):
        return {}
    budgets: dict[str, float] = {}
    for rule in slo.require:
        name = "errors" if rule.metric == "error_rate" else rule.metric
        if name not in (*_FAILURES, "slow") or rule.op not in ("<", "<=", "=="):
            continue
        if rule.share or rule.metric == "error_rate":
            most = rule.limit and rule.limit * _most_requests(plan)
        else:
            most = rule.limit * (len(stages) if slo.per == "stage" else 1)
        budgets[name] = min(max(most, 0), budgets.get(name, math.inf))
    return budgets


def _tail_rule(plan: Plan) -> Rule | None:
    """Of the latency rules, the one that lets the fewest requests past its limit."""
    rules = [
        rule
        for rule in plan.metadata.slo.require
        if rule.metric == "latency" and rule.op in ("<", "<=") and rule.limit >= 1
        if rule.percentile is not None or rule.statistic == "max"
    ]
    return max(rules, key=lambda rule: rule.percentile or 100, default=None)


def _tail_budget(rule: Rule, plan: Plan) -> float:
    if rule.percentile is None:
        return 0
    return (1 - rule.percentile / 100) * (max(_most_requests(plan), samples_needed(rule)) + 1)


def _stages(plan: Plan) -> list[Phase]:
    return [phase for phase in plan.metadata.phases if not phase.warmup]


def _most_requests(plan: Plan) -> float:
    """The most requests that the stages can make: infinite for users who never think."""
    if plan.cluster and plan.cluster.per_node:
        return math.inf
    users = max(phase.peak_load for phase in plan.metadata.phases)
    return sum(_most_in(stage, plan, users) for stage in _stages(plan))


def _most_in(stage: Phase, plan: Plan, users: float) -> float:
    if stage.requests or stage.requests_per_user:
        return stage.requests or (stage.requests_per_user or 0) * users
    seconds = (stage.duration_ns or 0) / SECOND
    if stage.is_open:
        mean = float(stage.shape.mean) * seconds
        spread = _POISSON_DEVIATIONS * (math.sqrt(mean) + 2) if plan.poisson else 0
        return mean + 1 + spread
    think_s = plan.think_ns[0] / SECOND
    return users * (seconds / think_s + 1) if think_s else math.inf
