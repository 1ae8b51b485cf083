"""Warnings: things that change no rule's answer, but that a reader of the figures should know."""

from collections.abc import Iterator

from asyncbench.core.errors import Note
from asyncbench.core.metrics.counters import TOKENLESS_STREAMS
from asyncbench.metrics.tally import Tally
from asyncbench.results.verdict.rules import BUSY_LIMIT, MORE_WORKERS, RuleResult
from asyncbench.results.verdict.stages import PhaseTotals
from asyncbench.wire.failures import CLOCK_ADVICE, is_clock_skew

_LONG_DELAY_US = 50_000
_STALL_US = 500_000


def find_warnings(
    tally: Tally, phases: list[PhaseTotals], results: list[RuleResult]
) -> Iterator[Note]:
    stages = [phase for phase in phases if not phase.planned.warmup]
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
    if tokenless := sum(phase.row.count(TOKENLESS_STREAMS.number) for phase in stages):
        yield Note(
            "no_tokens",
            f"{tokenless:,} streams held no generated text in a known format (OpenAI, TGI or LMI), "
            "so they have chunk times but no token figures. Check that the body asks for a stream "
            '("stream": true), and look at one with `asyncbench check --probe`.',
        )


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
