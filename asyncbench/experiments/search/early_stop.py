"""Stops a trial once it has had more bad requests than any passing run of it could hold."""

import math

from asyncbench.core.errors import Note
from asyncbench.core.plan import Phase, Plan
from asyncbench.core.request import Outcome
from asyncbench.core.slo import Rule
from asyncbench.core.units import SECOND
from asyncbench.planning.planner import plan
from asyncbench.results.model import Verdict
from asyncbench.results.result import Result
from asyncbench.results.verdict.rules import samples_needed
from asyncbench.spec.model import Spec

_FAILURES = {"errors", *(outcome.value for outcome in Outcome)} - {"ok", "cancelled"}
_POISSON_DEVIATIONS = 8


class EarlyStop:
    """`spec` is the trial's, with `stop_if` rules that are proofs and not forecasts."""

    def __init__(self, spec: Spec) -> None:
        planned = plan(spec, simulated=True)
        overrides: dict[str, object] = {}
        budgets = _budgets(planned)
        if "errors" in budgets and (rule := _tail_rule(planned)):
            # `slow` is the only running count of long waits, so its limit is borrowed if free.
            rules = (*planned.metadata.slo.require, *planned.metadata.slo.stop_if)
            if not spec.report.given("slow_after") and all(r.metric != "slow" for r in rules):
                overrides["report.slow_after"] = rule.limit / 1000
            if overrides or spec.report.slow_after >= rule.limit / 1000:
                # Failures can be slow too, without counting against the percentile.
                slow = _tail_budget(rule, planned) + budgets["errors"]
                budgets["slow"] = min(slow, budgets.get("slow", math.inf))
        self._rules = [f"{name} > {int(most)}" for name, most in budgets.items() if most < 1e15]
        if not any(rule.startswith("slow") for rule in self._rules):
            overrides.clear()
        overrides["slo.stop_if"] = [*spec.slo.stop_if, *self._rules]
        self.spec = spec.with_overrides(overrides)

    def amend(self, result: Result) -> None:
        """Our own stop proves nothing by itself: the generator may have caused what it counted."""
        verdict = result.verdict
        ours = [note for note in verdict.reasons if self._is_ours(note)]
        if ours and ours == verdict.reasons:
            result.verdict = Verdict(
                status="inconclusive",
                reasons=[*verdict.warnings, *ours],
                warnings=[],
                rules=verdict.rules,
            )

    def _is_ours(self, note: Note) -> bool:
        return note.code == "stop_if" and any(f" {rule}:" in note.message for rule in self._rules)


def _budgets(planned: Plan) -> dict[str, float]:
    """The most that each count can reach in a run that passes."""
    slo, stages = planned.metadata.slo, _stages(planned)
    # A running count covers everything, so it says nothing where a part goes unjudged.
    if slo.per == "model" or not all(stage.judge for stage in stages):
        return {}
    budgets: dict[str, float] = {}
    for rule in filter(_is_upper_limit, slo.require):
        name = "errors" if rule.metric == "error_rate" else rule.metric
        if name not in (*_FAILURES, "slow"):
            continue
        if rule.share or rule.metric == "error_rate":
            most = rule.limit and rule.limit * _most_requests(planned)
        else:
            most = rule.limit * (len(stages) if slo.per == "stage" else 1)
        budgets[name] = min(max(most, 0), budgets.get(name, math.inf))
    return budgets


def _tail_rule(planned: Plan) -> Rule | None:
    """Of the latency rules, the one that lets the fewest requests past its limit."""
    rules = [
        rule
        for rule in planned.metadata.slo.require
        if rule.metric == "latency" and rule.op in ("<", "<=") and rule.limit >= 1
        if rule.percentile is not None or rule.statistic == "max"
    ]
    return max(rules, key=lambda rule: rule.percentile or 100, default=None)


def _tail_budget(rule: Rule, planned: Plan) -> float:
    if rule.percentile is None:
        return 0
    return (1 - rule.percentile / 100) * (max(_most_requests(planned), samples_needed(rule)) + 1)


def _is_upper_limit(rule: Rule) -> bool:
    return rule.op in ("<", "<=", "==")


def _stages(planned: Plan) -> list[Phase]:
    return [phase for phase in planned.metadata.phases if not phase.warmup]


def _most_requests(planned: Plan) -> float:
    """Infinite where nothing bounds it, as for users who never think."""
    if planned.cluster and planned.cluster.per_node:
        return math.inf
    users = max(phase.peak_load for phase in planned.metadata.phases)
    return sum(_most_in(stage, planned, users) for stage in _stages(planned))


def _most_in(stage: Phase, planned: Plan, users: float) -> float:
    if stage.requests or stage.requests_per_user:
        return stage.requests or (stage.requests_per_user or 0) * users
    seconds = (stage.duration_ns or 0) / SECOND
    if stage.is_open:
        mean = float(stage.shape.mean) * seconds
        return mean + 1 + planned.poisson * _POISSON_DEVIATIONS * (math.sqrt(mean) + 2)
    think_s = planned.think_ns[0] / SECOND
    return users * (seconds / think_s + 1) if think_s else math.inf
