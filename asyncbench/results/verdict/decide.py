"""Decides a run's status, with its reasons and its warnings."""

from collections.abc import Iterator
from itertools import groupby

from asyncbench.core.drops import MORE_WORKERS, OWN_DROPS
from asyncbench.core.errors import Note
from asyncbench.core.plan import PlanMetadata
from asyncbench.metrics.tally import Tally
from asyncbench.results.model import RunInfo, Status, Verdict
from asyncbench.results.verdict.rules import BUSY_LIMIT, RuleResult, judge_rules
from asyncbench.results.verdict.stages import PhaseTotals
from asyncbench.results.verdict.streams import stream_warnings
from asyncbench.wire.failures import CLOCK_ADVICE, is_clock_skew

_REASONS_PER_RULE = 3
_LONG_DELAY_US = 50_000
_STALL_US = 500_000


def decide(
    metadata: PlanMetadata, tally: Tally, stages: list[PhaseTotals], run_info: RunInfo
) -> Verdict:
    """The verdict of a run. `stages` are its phases without the warm-up."""
    results = judge_rules(metadata, tally, stages, generator_stopped=run_info.cause == "generator")
    failed_reasons = list(_rule_reasons(results, "failed"))
    inconclusive_reasons = [
        *_generator_reasons(tally, stages),
        *_rule_reasons(results, "inconclusive"),
        *_unjudged_rules(results),
    ]
    warnings = [*metadata.warnings, *run_info.warnings, *_warnings(tally, stages, results)]
    status: Status
    if run_info.cause == "interrupted":
        status, reasons = "interrupted", run_info.reasons
        warnings += _generator_reasons(tally, stages)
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


def _generator_reasons(tally: Tally, stages: list[PhaseTotals]) -> Iterator[Note]:
    for code, cause in OWN_DROPS.items():
        dropped = sum(
            group.requests
            for error, group in tally.errors.items()
            if (error.outcome, error.code, error.warmup) == ("dropped", code, False)
        )
        if dropped:
            message = f"{dropped:,} requests were never sent, because the generator {cause}"
            yield Note("generator_dropped", message)
    if behind := [stage for stage in stages if stage.fell_behind]:
        [lag_us] = behind[0].row.histogram("lag").percentiles(90)
        others = f" and {len(behind) - 1} more" if len(behind) > 1 else ""
        yield Note(
            "generator_behind",
            f"The generator fell behind in {behind[0].planned.name!r}{others}: a tenth of the "
            f"requests left at least {lag_us / 1000:,.0f} ms late. {MORE_WORKERS}",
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


def _warnings(tally: Tally, stages: list[PhaseTotals], results: list[RuleResult]) -> Iterator[Note]:
    yield from _about_the_generator([phase for phase in stages if not phase.is_generator_limited])
    yield from _about_errors(tally)
    if stalled := next(filter(_stalled, stages), None):
        yield Note(
            "target_stalled",
            f"The target stalled in {stalled.planned.name!r}. Waiting users send nothing, so a "
            "closed loop's percentiles hide a stall. Use a `rate` to see what callers would meet.",
        )
    for rule in dict.fromkeys(result.check.rule for result in results if result.has_few_samples):
        message = f"{rule} rests on fewer than ten samples in its tail. Run longer to trust it."
        yield Note("few_samples", message)
    yield from stream_warnings(stages)
    for code, group in sorted(tally.notices.items()):
        times = "Once" if group.requests == 1 else f"{group.requests:,} times"
        yield Note(code, f"{times}: {group.message}")


def _about_the_generator(stages: list[PhaseTotals]) -> Iterator[Note]:
    worst = max(stages, key=lambda phase: phase.worst_delay_us, default=None)
    if worst and worst.worst_delay_us > _LONG_DELAY_US:
        yield Note(
            "generator_hiccup",
            f"The generator was held up for {worst.worst_delay_us / 1000:,.0f} ms in "
            f"{worst.planned.name!r}, which the highest latencies include. Use a quieter machine "
            "if those matter.",
        )
    busiest = max(stages, key=lambda phase: phase.busy, default=None)
    if busiest and busiest.busy > BUSY_LIMIT:
        yield Note(
            "generator_busy",
            f"A worker was {busiest.busy:.0%} busy in {busiest.planned.name!r}, so the target may "
            f"be faster than it looks. {MORE_WORKERS}",
        )


def _about_errors(tally: Tally) -> Iterator[Note]:
    if any(is_clock_skew(group.message) for group in tally.errors.values()):
        yield Note("clock_skew", CLOCK_ADVICE)
    if any(error.code == "max_in_flight" and not error.warmup for error in tally.errors):
        yield Note(
            "max_in_flight",
            "Requests were dropped because load.max_in_flight were already waiting for the "
            "target. Lower the rate, or raise that limit.",
        )
    if in_warmup := {error: group for error, group in tally.errors.items() if error.warmup}:
        count = sum(group.requests for group in in_warmup.values())
        commonest = max(in_warmup, key=lambda error: in_warmup[error].requests)
        yield Note(
            "warmup_errors",
            f"{count:,} warm-up requests failed, mostly as {commonest.code or commonest.outcome}. "
            "The target may not have been warm; check it with `asyncbench check --probe`.",
        )


def _stalled(phase: PhaseTotals) -> bool:
    times = phase.row.histogram("service_time")
    if phase.planned.is_open or not times.count:
        return False
    [median] = times.percentiles(50)
    longest = max(times.highest, phase.row.histogram("failed_latency").highest)
    return longest > max(_STALL_US, 10 * median, 2 * phase.worst_delay_us)
