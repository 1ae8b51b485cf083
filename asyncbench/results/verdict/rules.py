"""Has each `require` rule judged in each scope, and words the results."""

import math
from dataclasses import dataclass

from asyncbench.core.errors import Note
from asyncbench.core.metrics.counters import MISSED
from asyncbench.core.plan import PlanMetadata
from asyncbench.core.slo import Rule
from asyncbench.metrics.tally import Tally
from asyncbench.results.model import Cause, RuleCheck, RuleStatus
from asyncbench.results.model_cache.estimate import CacheEstimate, ColdShare
from asyncbench.results.verdict.bounds import samples_needed
from asyncbench.results.verdict.breaches.finder import BreachFinder
from asyncbench.results.verdict.judge import TOO_FEW_SAMPLES, Judgement, judge, judge_cold_share
from asyncbench.results.verdict.scopes import Scope, scopes_of
from asyncbench.results.verdict.stages import PhaseTotals


@dataclass(frozen=True, slots=True)
class RuleResult:
    """One rule judged in one scope, with the reason to give if it did not pass."""

    check: RuleCheck
    kind: str  # of its scope
    reason: Note | None = None
    has_few_samples: bool = False  # judged, but on under ten times the samples that it needs

    @property
    def is_thin(self) -> bool:
        """Whether it was not judged for lack of samples."""
        return self.check.status == "not_judged" and self.kind not in ("run", "stage")


def judge_rules(
    metadata: PlanMetadata,
    tally: Tally,
    stages: list[PhaseTotals],
    cause: Cause,
    cache: CacheEstimate | None,
    breaches: BreachFinder,
) -> list[RuleResult]:
    """The results, rule by rule. `cause` is why the run ended."""
    rules = metadata.slo.require
    results: list[list[RuleResult]] = [[] for _ in rules]

    def judged(rule: Rule, scope: Scope) -> Judgement:
        if rule.is_about_breach:
            return breaches.judge(rule, scope.phases, is_over=cause == "planned")
        if rule.is_about_cache:
            share = cache.cold_share(scope.phases) if cache and scope.phases else ColdShare()
            return judge_cold_share(rule, share)
        return judge(rule, scope.evidence)

    # Scope by scope, so that only one of many thousand models is held at a time.
    last, judgements = None, []
    for scope in scopes_of(metadata, tally, stages):
        if scope.evidence is not last:
            last, judgements = scope.evidence, [judged(rule, scope) for rule in rules]
        for found, judgement in zip(results, judgements, strict=True):
            if scope.takes(judgement.rule, judgement.bounds.samples):
                found.append(_result(judgement, scope, cause))
    return [result for found in results for result in found]


def _result(judgement: Judgement, scope: Scope, cause: Cause) -> RuleResult:
    rule, value, doubt = judgement.rule, judgement.value, judgement.doubt
    samples, needed = judgement.bounds.samples, samples_needed(rule)

    def result(status: RuleStatus, note: str = "", reason: Note | None = None) -> RuleResult:
        check = RuleCheck(
            rule=rule.text,
            scope=scope.name,
            status=status,
            value=value if value is not None and math.isfinite(value) else None,
            shown=judgement.shown,
            note=note,
            default=rule.default,
        )
        is_decided = status in ("passed", "failed")
        has_few_samples = is_decided and rule.percentile is not None and samples < 10 * needed
        return RuleResult(check, scope.kind, reason, has_few_samples)

    if scope.skipped:
        return result("not_judged", scope.skipped)
    has_no_miss = not (samples and judgement.looks_missed)
    # A rare model or tag is no fault, nor is a request that never has the figure.
    may_be_thin = scope.kind in ("model", "tag") or rule.default
    if scope.kind in ("request", "variant") and not samples:
        may_be_thin |= rule.needs_samples or not scope.evidence.row.requests
    if may_be_thin and samples < needed and has_no_miss:
        return result("not_judged", f"{samples:,} samples, and it needs {needed:,}")
    if judgement.status == "passed":
        return result("passed")
    if doubt and doubt.code == TOO_FEW_SAMPLES:
        return result("inconclusive", doubt.message, _lack(judgement, scope, doubt))
    if cause == "generator":
        return result("inconclusive", "the generator stopped the run")
    if cause != "planned" and rule.is_total and not rule.is_ceiling:
        return result("inconclusive", "the run was cut short")
    if doubt and value is None and rule.is_about_cache:
        message = f"{rule.text} is undecided{scope.where}: {doubt.message}. {judgement.advice}"
        return result("inconclusive", doubt.message, Note(doubt.code, message))
    measured = f"{scope.where}: it measured {judgement.shown}"
    if doubt:
        message = f"{rule.text} is undecided{measured}, but {doubt.message}. {judgement.advice}"
        return result("inconclusive", doubt.message, Note(doubt.code, message))
    message = f"{rule.text} was missed{measured}. {_advice(rule, value, scope)}"
    return result("failed", reason=Note("rule_missed", message))


def _lack(judgement: Judgement, scope: Scope, doubt: Note) -> Note:
    rule, row = judgement.rule, scope.evidence.row
    advice = judgement.advice
    if judgement.looks_missed:
        advice = f"So far it measured {judgement.shown}. {advice}"
    elif rule.recorded_name and not judgement.bounds.samples:
        advice = f"No hook recorded {rule.recorded_name!r}; check its spelling and letter case."
    elif rule.metric != "failed_latency" and row.errors > row.outcomes["ok"]:
        advice = "Most requests failed, and failures are left out of it. Look at the errors."
    elif row.requests and not judgement.bounds.samples:
        advice = f"None of the {row.requests:,} requests had that figure; see any warning."
    return Note(
        doubt.code, f"{rule.text} cannot be judged{scope.where}: it has {doubt.message}. {advice}"
    )


def _advice(rule: Rule, value: float | None, scope: Scope) -> str:
    if rule.is_about_cache:
        return "Use instances that hold more models; the report shows what each size would give."
    if rule.is_about_breach and value == math.inf:
        return "Add capacity, or go on for long enough to recover, and then for slo.settle."
    if rule.is_about_breach:
        return "Scale out sooner, keep more spare capacity, or relax the rule."
    if rule.is_about_good and (late := scope.evidence.row.count(MISSED.number)):
        row = scope.evidence.row
        return (
            f"Of {row.requests:,} requests, {late:,} missed a limit of slo.good and {row.errors:,} "
            "failed. Lower the load, add capacity, or relax the limits."
        )
    if value == math.inf and not scope.evidence.row.errors:
        return "See whether the target hangs."
    if scope.evidence.row.errors and (
        not (rule.is_in_ms or rule.recorded_name) or value == math.inf
    ):
        return "Look at the errors for the cause."
    return "Lower the load, add capacity, or relax the rule."
