"""The counters that are computed from samples. docs/measuring.md says what each means."""

from asyncbench.core.metrics.base import OUTCOME_NUMBERS, CounterMetric, Formula, TallyTable
from asyncbench.core.request import Outcome

SLOW = CounterMetric(
    "slow",
    32,
    "count",
    lambda s: (
        (s["was_sent"] & (s["end"] - s["due"] > s["slow_after"]))
        | (s["outcome"] == OUTCOME_NUMBERS[Outcome.TIMEOUT])
        | (s["outcome"] == OUTCOME_NUMBERS[Outcome.NOT_READY])
    ),
)
THROUGHPUT = CounterMetric("throughput", 37, "per_second", lambda s: s["ok"])
RETRIES = CounterMetric("retries", 33, "count", lambda s: s["retries"])
BYTES_SENT = CounterMetric(
    "bytes_sent", 34, "bytes", lambda s: s["body_size"] * (s["was_sent"] + s["earlier_sends"])
)
BYTES_RECEIVED = CounterMetric("bytes_received", 35, "bytes", lambda s: s["received"])
OUTPUT_TOKENS = CounterMetric(
    "output_tokens", 36, "count", lambda s: s["tokens"] * s["ok"], needs_tokens=True
)
INPUT_TOKENS = CounterMetric(
    "input_tokens", 47, "count", lambda s: s["input_tokens"] * s["ok"], needs_tokens=True
)
CACHED_TOKENS = CounterMetric(
    "cached_tokens", 48, "count", lambda s: (s["cached"] - 1).clip(0) * s["ok"], needs_tokens=True
)
# Tokens that came with the end of their reply. `metrics/tokens/rates.py` adds those of streams.
TOKENS_PER_S = CounterMetric(
    "tokens_per_s",
    38,
    "per_second",
    lambda s: OUTPUT_TOKENS.amount(s) * (s["first_token"] == 0),
    needs_tokens=True,
)
INPUT_TOKENS_PER_S = CounterMetric(
    "input_tokens_per_s",
    49,
    "per_second",
    lambda s: INPUT_TOKENS.amount(s) * (s["first_token"] == 0),
    needs_tokens=True,
)
# TOKENS_PER_S for `stop_if`, which cannot wait for streams to end.
ARRIVED_TOKENS = CounterMetric(
    "arrived_tokens",
    1100,
    "per_second",
    TOKENS_PER_S.amount,
    tables=(TallyTable.PHASE,),
    needs_tokens=True,
    internal=True,
)
TOKENLESS_STREAMS = CounterMetric(
    "tokenless_streams",
    46,
    "count",
    # A `send` function has no chunks, and may count tokens that it did not time.
    lambda s: (
        s["ok"]
        & s["is_stream"]
        & (s["last_token"] == 0)
        & ((s["first_chunk"] > 0) | (s["tokens"] == 0))
    ),
    needs_tokens=True,
    internal=True,
)


def _of_phases(name: str, number: int, amount: Formula) -> CounterMetric:
    """A count of tokens or streams that only a warning, or a null, depends on."""
    return CounterMetric(
        name, number, "count", amount, (TallyTable.PHASE,), needs_tokens=True, internal=True
    )


TEXTLESS_STREAMS = _of_phases(
    "textless_streams", 1101, lambda s: s["ok"] & (s["last_token"] > 0) & (s["first_token"] == 0)
)
STREAMS_WITHOUT_ENDING = _of_phases(
    "streams_without_ending",
    1102,
    lambda s: s["ok"] & (s["first_token"] > 0) & (s["has_ending"] == 0),
)
# Streams that gave text, and never began their answer.
ONLY_REASONING = CounterMetric(
    "only_reasoning",
    1111,
    "count",
    lambda s: s["ok"] & (s["first_chunk"] > 0) & (s["first_token"] > 0) & (s["first_answer"] == 0),
    needs_tokens=True,
    internal=True,
)
WITH_INPUT = _of_phases("with_input", 1112, lambda s: s["ok"] & (s["input_tokens"] > 0))
WITH_OUTPUT = _of_phases("with_output", 1113, lambda s: s["ok"] & (s["tokens"] > 0))
CACHE_COUNTS = CounterMetric(
    "cache_counts",
    1103,
    "count",
    lambda s: s["ok"] & (s["cached"] > 0),
    needs_tokens=True,
    internal=True,
)
# The prompts that were made to a length and counted by the server, and those two lengths.
SIZED_PROMPTS = _of_phases(
    "sized_prompts", 1104, lambda s: s["ok"] & (s["asked_input"] > 0) & (s["input_tokens"] > 0)
)
ASKED_INPUT = _of_phases("asked_input", 1105, lambda s: s["asked_input"] * SIZED_PROMPTS.amount(s))
SIZED_INPUT = _of_phases("sized_input", 1106, lambda s: s["input_tokens"] * SIZED_PROMPTS.amount(s))

# The ok requests that were not good, so that a run with no `slo.good` counts nothing.
# `metrics/good.py` describes the columns.
MISSED = CounterMetric("missed", 1107, "count", lambda s: s["missed"], internal=True)
MISSED_PER_S = CounterMetric("missed_per_s", 1108, "per_second", MISSED.amount, internal=True)
MISSED_NARROWLY = CounterMetric(
    "missed_narrowly", 1109, "count", lambda s: s["missed_narrowly"], internal=True
)
UNTIMED = CounterMetric("untimed", 1110, "count", lambda s: s["untimed"], internal=True)
MISSES = (MISSED, MISSED_NARROWLY, UNTIMED)
