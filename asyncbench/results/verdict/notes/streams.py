"""Warnings about streams with no text or no ending, prompts' lengths, and stages too short."""

from collections.abc import Iterator

from asyncbench.core.call import OTHER_FORMAT
from asyncbench.core.errors import Note
from asyncbench.core.metrics.counters import (
    ASKED_INPUT,
    SIZED_INPUT,
    SIZED_PROMPTS,
    STREAMS_WITHOUT_ENDING,
    TEXTLESS_STREAMS,
    TOKENLESS_STREAMS,
)
from asyncbench.core.units import SECOND
from asyncbench.metrics.tally import Tally
from asyncbench.results.verdict.stages import PhaseTotals

_LENGTH_TOLERANCE = 0.03
_FEWEST_LATENCIES = 10
_QUEUEING = 10  # a median this many times the fastest request is mostly a wait


def stream_warnings(tally: Tally, stages: list[PhaseTotals]) -> Iterator[Note]:
    yield from _length_warnings(stages)
    if tokenless := sum(stage.row.count(TOKENLESS_STREAMS.number) for stage in stages):
        first = tally.notices.get(OTHER_FORMAT)
        yield Note(
            "no_tokens",
            f"{tokenless:,} streams held no generated text in a format that asyncbench reads, "
            "so they have chunk times but no token times. Check that the body asks for a stream "
            '("stream": true), and look at one with `asyncbench check --probe`.'
            + (first.message if first else ""),
        )
    if textless := sum(stage.row.count(TEXTLESS_STREAMS.number) for stage in stages):
        yield Note(
            "no_tokens",
            f"{textless:,} streams ended properly, but none of their tokens had text, so they have "
            "no token times. The model may have stopped at once: allow it more tokens, or set "
            "min_tokens or ignore_eos.",
        )
    unended = sum(stage.row.count(STREAMS_WITHOUT_ENDING.number) for stage in stages)
    with_text = sum(stage.row.histogram("first_token").count for stage in stages)
    if 0 < unended < with_text:  # some servers never mark the end
        yield Note(
            "no_finish_reason",
            f"{unended:,} of {with_text:,} streams closed without the finish_reason or "
            "generated_text that the others had. They count as ok, but may have been cut short by "
            "an error that the server did not report. Read its log.",
        )
    if short := [stage for stage in stages if _is_short(stage)]:
        yield _short_stage_warning(short)


def _length_warnings(stages: list[PhaseTotals]) -> Iterator[Note]:
    prompts, asked, found = (
        sum(stage.row.count(counter.number) for stage in stages)
        for counter in (SIZED_PROMPTS, ASKED_INPUT, SIZED_INPUT)
    )
    if abs(found - asked) > max(_LENGTH_TOLERANCE * asked, prompts):
        cause = "The server may cut long prompts, or its tokens for a word may vary widely."
        if found > asked:
            cause = "Its template and any prefix may take more, or its tokens for a word may vary."
        yield Note(
            "input_length",
            f"The prompts had {found / prompts:,.0f} tokens on average by the server's count, "
            f"where {asked / prompts:,.0f} were asked for. {cause}",
        )


def _short_stage_warning(short: list[PhaseTotals]) -> Note:
    first, others = short[0], f" (and {len(short) - 1:,} more)" if short[1:] else ""
    return Note(
        "short_stage",
        f"Stage {first.planned.name!r}{others} lasted {first.duration_s:,.4g} s, under ten times "
        f"its median request of {_median_s(first):,.3g} s. Many requests ended outside it, so its "
        "throughput is not that of a steady load. Make it longer.",
    )


def _is_short(stage: PhaseTotals) -> bool:
    planned = stage.planned
    if planned.duration_ns is None or not planned.is_judged:
        return False
    if stage.end_us - stage.start_us < planned.duration_ns // 1000 - 1:
        return False  # it was cut short, and a longer one would have been too
    fastest_s = stage.row.histogram("service_time").lowest / 1e6
    if planned.is_open and _median_s(stage) > _QUEUEING * fastest_s:
        return False  # the queue of an overloaded target grows with the stage
    return planned.duration_ns / SECOND < _FEWEST_LATENCIES * _median_s(stage)


def _median_s(stage: PhaseTotals) -> float:
    times = stage.row.histogram("service_time")
    return times.percentiles(50)[0] / 1e6 if times.count else 0.0
