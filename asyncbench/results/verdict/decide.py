"""Decides a run's status, with its reasons and warnings."""

from collections.abc import Iterator
from itertools import groupby

from asyncbench.core.errors import Note
from asyncbench.core.plan import PlanMetadata
from asyncbench.metrics.tally import Tally
from asyncbench.results.model import RunInfo, Status, Verdict
from asyncbench.results.verdict.rules import MORE_WORKERS, RuleResult, judge_rules
from asyncbench.results.verdict.stages import PhaseTotals
from asyncbench.results.verdict.warnings import find_warnings

_REASONS_PER_RULE = 3
_OWN_DROPS = {
    "behind": f"was over 2 s behind. {MORE_WORKERS}",
    "descriptors": "ran out of file descriptors. Raise the limit (ulimit -n) or load.processes.",
    "ports": "ran out of local ports. Lower load.max_in_flight, or use more machines.",
    "threads": "could start no more threads for `send`. Lower the load, or make it a coroutine.",
}


def decide(
    metadata: PlanMetadata, tally: Tally, phases: list[PhaseTotals], run_info: RunInfo
) -> Verdict:
    results = judge_rules(metadata, tally, phases, generator_stopped=run_info.cause == "generator")
    failed_reasons = list(_rule_reasons(results, "failed"))
    inconclusive_reasons = [
        *_generator_reasons(tally, phases),
        *_rule_reasons(results, "inconclusive"),
        *_unjudged_rules(results),
    ]
    warnings = [*metadata.warnings, *run_info.warnings, *find_warnings(tally, phases, results)]
    status: Status
    if run_info.cause == "interrupted":
        status, reasons = "interrupted", run_info.reasons
        warnings += _generator_reasons(tally, phases)
    elif failed_reasons or run_info.cause == "stop_if":
        status, reasons = "failed", run_info.reasons + failed_reasons
        warnings += inconclusive_reasons
    elif run_info.cause == "early_stop":
        # With no rule missed, the generator may have caused what the early stop counted.
        status, reasons = "inconclusive", warnings + inconclusive_reasons + run_info.reasons
        warnings = []
    elif inconclusive_reasons or run_info.cause == "generator":
        status, reasons = "inconclusive", run_info.reasons + inconclusive_reasons
    else:
        status, reasons = "passed", []
    return Verdict(
        status=status,
        reasons=list(dict.fromkeys(reasons)),
        warnings=list(dict.fromkeys(warnings)),
        rules=[result.check for result in results],
    )


def _rule_reasons(results: list[RuleResult], status: str) -> Iterator[Note]:
    for rule, group in groupby(results, lambda result: result.check.rule):
        notes = [each.reason for each in group if each.reason and each.check.status == status]
        yield from notes[:_REASONS_PER_RULE]
        if more := notes[_REASONS_PER_RULE:]:
            message = f"The same goes for {rule} in {len(more):,} more cases; see the rules."
            yield Note(more[0].code, message)


def _unjudged_rules(results: list[RuleResult]) -> Iterator[Note]:
    """A reason for each rule that was judged in no scope, so that the run does not pass."""
    for rule, group in groupby(results, lambda result: result.check.rule):
        if all(each.check.status == "not_judged" and not each.check.default for each in group):
            message = f"{rule} could be judged nowhere. Run for longer, or judge a stage."
            yield Note("too_few_samples", message)


def _generator_reasons(tally: Tally, phases: list[PhaseTotals]) -> Iterator[Note]:
    for code, cause in _OWN_DROPS.items():
        dropped = sum(
            group.requests
            for error, group in tally.errors.items()
            if (error.outcome, error.code, error.warmup) == ("dropped", code, False)
        )
        if dropped:
            message = f"{dropped:,} requests were never sent, because the generator {cause}"
            yield Note("generator_dropped", message)
    if behind := [phase for phase in phases if not phase.planned.warmup and phase.fell_behind]:
        [lag_us] = behind[0].row.histogram("lag").percentiles(90)
        others = f" and {len(behind) - 1} more" if len(behind) > 1 else ""
        yield Note(
            "generator_behind",
            f"The generator fell behind in {behind[0].planned.name!r}{others}: a tenth of the "
            f"requests left at least {lag_us / 1000:,.0f} ms late. {MORE_WORKERS}",
        )
