"""Decides a run's status, with its reasons and its warnings."""

from collections.abc import Iterator
from itertools import groupby

from asyncbench.core.errors import Note
from asyncbench.core.plan import PlanMetadata
from asyncbench.metrics.tally import Tally
from asyncbench.results.model import RunInfo, Status, Verdict
from asyncbench.results.model_cache.estimate import CacheEstimate
from asyncbench.results.verdict.breaches.finder import BreachFinder
from asyncbench.results.verdict.judge import TOO_FEW_SAMPLES
from asyncbench.results.verdict.notes.generator import missed_the_load, shortfalls
from asyncbench.results.verdict.notes.hooks import hook_warnings, slow_hooks
from asyncbench.results.verdict.notes.warnings import run_warnings
from asyncbench.results.verdict.rules import RuleResult, judge_rules
from asyncbench.results.verdict.stages import PhaseTotals

_REASONS_PER_RULE = 3


def decide(
    metadata: PlanMetadata,
    tally: Tally,
    stages: list[PhaseTotals],
    run_info: RunInfo,
    cache: CacheEstimate | None,
    breaches: BreachFinder,
) -> Verdict:
    """The verdict of a run. `stages` are its phases without the warm-up."""
    results = judge_rules(metadata, tally, stages, run_info.cause, cache, breaches)
    misses = list(_rule_reasons(results, "failed"))
    doubts = [
        *_rule_reasons(results, "inconclusive"),
        *run_info.doubts,
        *_nothing_judged(metadata, stages, results),
    ]
    warnings = [
        *metadata.warnings,
        *run_info.warnings,
        *run_warnings(tally, stages, results, cache),
    ]
    warnings += hook_warnings(metadata, tally, stages)
    if not _judges_a_stage(metadata) and any(stage.row.requests for stage in stages):
        warnings.append(_unjudged_warning(stages))
    if run_info.cause == "planned":
        warnings += _skipped_warning(metadata, stages)
    has_missed_load = any(missed_the_load(stage) for stage in stages if stage.planned.is_judged)
    if has_missed_load or any(doubt.code.startswith("generator") for doubt in doubts):
        slow = slow_hooks(metadata, tally, stages, is_in_doubt=True)
        doubts = [*slow, *shortfalls(tally, stages), *doubts]
    else:
        warnings += slow_hooks(metadata, tally, stages, is_in_doubt=False)
        warnings += shortfalls(tally, stages)
    status: Status
    if run_info.cause == "interrupted":
        status, reasons = "interrupted", run_info.reasons
        warnings += shortfalls(tally, stages)
    elif misses or run_info.cause == "stop_if":
        status, reasons = "failed", run_info.reasons + misses
        warnings += doubts
    elif doubts or run_info.cause != "planned":
        status, reasons = "inconclusive", run_info.reasons + doubts
    else:
        status, reasons = "passed", []
    return Verdict(
        status=status,
        reasons=list(dict.fromkeys(reasons)),
        warnings=list(dict.fromkeys(warnings)),
        rules=[result.check for result in results],
    )


def _judges_a_stage(metadata: PlanMetadata) -> bool:
    return any(phase.is_judged for phase in metadata.phases)


def _rule_reasons(results: list[RuleResult], status: str) -> Iterator[Note]:
    for rule, group in groupby(results, lambda result: result.check.rule):
        notes = [each.reason for each in group if each.reason and each.check.status == status]
        yield from notes[:_REASONS_PER_RULE]
        if more := notes[_REASONS_PER_RULE:]:
            message = f"The same goes for {rule} in {len(more):,} more cases; see the rules."
            yield Note(more[0].code, message)


def _nothing_judged(
    metadata: PlanMetadata, stages: list[PhaseTotals], results: list[RuleResult]
) -> Iterator[Note]:
    """Reasons not to pass a run with no requests to judge, or with a rule judged in no scope."""
    judged = [stage for stage in stages if stage.planned.is_judged or not _judges_a_stage(metadata)]
    if not any(stage.row.requests for stage in judged):
        yield Note(
            TOO_FEW_SAMPLES,
            "No request was due in a judged stage, so there is nothing to judge. Raise the load, "
            "or run for longer.",
        )
        return
    slo = metadata.slo
    has_scope = any(each.kind in ("variant", "tag") for each in results)
    if slo.is_scoped_by_reply and _judges_a_stage(metadata) and not has_scope:
        yield Note(
            TOO_FEW_SAMPLES,
            f'slo.per is "{slo.per}", but no request had one. Check its spelling, and that the '
            "replies, report.group_by or a hook give it.",
        )
    for rule, group in groupby(results, lambda result: result.check.rule):
        if all(each.check.status == "not_judged" and not each.check.default for each in group):
            message = f"{rule} could be judged nowhere. Run for longer, or judge a stage."
            yield Note(TOO_FEW_SAMPLES, message)


def _skipped_warning(metadata: PlanMetadata, stages: list[PhaseTotals]) -> Iterator[Note]:
    begun = {stage.index for stage in stages}
    names = [
        phase.name
        for at, phase in enumerate(metadata.phases)
        if phase.is_judged and not phase.is_steered and at not in begun
    ]
    if names:
        more = f" and {len(names) - 1:,} more of the stages" if names[1:] else ""
        yield Note(
            "stages_skipped",
            f"The load was changed or finished during the run, so {names[0]!r}{more} never ran. "
            "The verdict covers only what did.",
        )


def _unjudged_warning(stages: list[PhaseTotals]) -> Note:
    requests = sum(stage.row.requests for stage in stages)
    errors = sum(stage.row.errors for stage in stages)
    return Note(
        "not_judged",
        f"Every stage with load has judge = false, so nothing was judged. {errors:,} of "
        f"{requests:,} requests failed. For a verdict, take judge = false off a stage.",
    )
