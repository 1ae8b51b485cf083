"""A run's warnings: what its reader should know, although it changed no rule's answer."""

from collections import Counter
from collections.abc import Iterator

from asyncbench.core.call import OTHER_FORMAT
from asyncbench.core.errors import Note
from asyncbench.metrics.tally import Tally
from asyncbench.results.model_cache.estimate import CacheEstimate
from asyncbench.results.verdict.notes.generator import generator_warnings
from asyncbench.results.verdict.notes.streams import stream_warnings
from asyncbench.results.verdict.rules import RuleResult
from asyncbench.results.verdict.stages import PhaseTotals
from asyncbench.wire.failures import CLOCK_ADVICE, is_clock_skew

_STALL_US = 500_000


def run_warnings(
    tally: Tally, stages: list[PhaseTotals], results: list[RuleResult], cache: CacheEstimate | None
) -> Iterator[Note]:
    yield from generator_warnings(stages)
    yield from _about_errors(tally)
    if stalled := next((stage for stage in stages if _stalled(stage, cache)), None):
        yield Note(
            "target_stalled",
            f"The target stalled in {stalled.planned.name!r}. Waiting users send nothing, so a "
            "closed loop's percentiles hide a stall. Use a `rate` to see what callers would meet.",
        )
    yield from _about_samples(results)
    yield from stream_warnings(tally, stages)
    for code in sorted(tally.notices.keys() - {OTHER_FORMAT}):
        group = tally.notices[code]
        times = "Once" if group.requests == 1 else f"{group.requests:,} times"
        yield Note(code, f"{times}: {group.message}")


def _about_samples(results: list[RuleResult]) -> Iterator[Note]:
    for rule in dict.fromkeys(result.check.rule for result in results if result.has_few_samples):
        message = f"{rule} rests on fewer than ten samples in its tail. Run longer to trust it."
        yield Note("few_samples", message)
    thin = [result for result in results if result.is_thin]
    firsts = {result.check.rule: result for result in reversed(thin)}
    for rule, count in Counter(result.check.rule for result in thin).items():
        kind, name = firsts[rule].kind, firsts[rule].check.scope
        others = f" and {count - 1:,} more" if count > 1 else ""
        fix = ', or use pick = "round-robin"' if kind == "model" else ""
        yield Note(
            "not_judged",
            f"{rule} was not judged for {kind} {name!r}{others}: too few samples, "
            f"and no miss among them. Run for longer{fix}.",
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


def _stalled(phase: PhaseTotals, cache: CacheEstimate | None) -> bool:
    times = phase.row.histogram("service_time")
    if phase.planned.is_open or not times.count:
        return False
    [median] = times.percentiles(50)
    longest = max(times.highest, phase.row.histogram("failed_latency").highest)
    cold = cache.cold_times([phase.index]) if cache else None
    [cold_median] = cold.percentiles(50) if cold and cold.count else [0]
    return longest > max(
        _STALL_US, 10 * median, 3 * cold_median, 2 * phase.conditions.worst_delay_us
    )
