"""The counters that are computed from samples. docs/measuring.md says what each means."""

from asyncbench.core.metrics.base import OUTCOME_NUMBERS, CounterMetric, TallyTable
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
# Tokens that came with the end of their reply. `metrics/token_rates.py` adds those of streams.
TOKENS_PER_S = CounterMetric(
    "tokens_per_s",
    38,
    "per_second",
    lambda s: OUTPUT_TOKENS.amount(s) * (s["first_token"] == 0),
    needs_tokens=True,
)
# The same for `stop_if`, which cannot wait for streams to end.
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
    lambda s: s["ok"] & s["is_stream"] & (s["last_token"] == 0),
    needs_tokens=True,
    internal=True,
)
TEXTLESS_STREAMS = CounterMetric(
    "textless_streams",
    1101,
    "count",
    lambda s: s["ok"] & (s["last_token"] > 0) & (s["first_token"] == 0),
    tables=(TallyTable.PHASE,),
    needs_tokens=True,
    internal=True,
)
STREAMS_WITHOUT_ENDING = CounterMetric(
    "streams_without_ending",
    1102,
    "count",
    lambda s: s["ok"] & (s["first_token"] > 0) & (s["has_ending"] == 0),
    tables=(TallyTable.PHASE,),
    needs_tokens=True,
    internal=True,
)
