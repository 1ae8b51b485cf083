"""Warnings about a run's streams and tokens."""

from collections.abc import Iterator

from asyncbench.core.errors import Note
from asyncbench.core.metrics.counters import TOKENLESS_STREAMS
from asyncbench.results.verdict.stages import PhaseTotals


def stream_warnings(stages: list[PhaseTotals]) -> Iterator[Note]:
    if tokenless := sum(phase.row.count(TOKENLESS_STREAMS.number) for phase in stages):
        yield Note(
            "no_tokens",
            f"{tokenless:,} streams held no generated text in a known format (OpenAI, TGI or LMI), "
            "so they have chunk times but no token figures. Check that the body asks for a stream "
            '("stream": true), and look at one with `asyncbench check --probe`.',
        )
