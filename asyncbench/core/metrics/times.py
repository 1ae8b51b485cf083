"""The distributions of times. docs/measuring.md says what each is for."""

from asyncbench.core.metrics.base import BREAKDOWNS, OUTCOME_NUMBERS, TallyTable, TimeMetric
from asyncbench.core.request import Outcome

_OF_TOKENS = (TallyTable.PHASE, *(each for each in BREAKDOWNS if each is not TallyTable.WORKER))

LATENCY = TimeMetric(
    "latency",
    0,
    lambda s: s["end"] - s["due"],
    tables=(TallyTable.SECOND, TallyTable.PHASE, *BREAKDOWNS),
    from_due=True,
)
SERVICE_TIME = TimeMetric("service_time", 1, lambda s: s["end"] - s["sent"])
FIRST_BYTE = TimeMetric(
    "first_byte",
    2,
    lambda s: s["first_byte"] - s["sent"],
    lambda s: s["ok"] & (s["first_byte"] > 0),
    until="first_byte",
)
FAILED_LATENCY = TimeMetric(
    "failed_latency",
    3,
    LATENCY.nanoseconds,
    lambda s: s["was_sent"] & ~s["ok"] & (s["outcome"] != OUTCOME_NUMBERS[Outcome.CANCELLED]),
    until=None,
)
CONNECT = TimeMetric("connect", 4, until=None)
LAG = TimeMetric(
    "lag",
    5,
    lambda s: s["sent"] - s["due"] - s["waited"] + s["body_ns"],
    lambda s: s["was_sent"],
    until=None,
)
LOOP_DELAY = TimeMetric("loop_delay", 6, until=None)
FIRST_CHUNK = TimeMetric(
    "first_chunk",
    7,
    lambda s: s["first_chunk"] - s["due"],
    lambda s: s["ok"] & (s["first_chunk"] > 0),
    needs_tokens=True,
    until="first_chunk",
    from_due=True,
)
FIRST_TOKEN = TimeMetric(
    "first_token",
    8,
    lambda s: s["first_token"] - s["due"],
    lambda s: s["ok"] & (s["first_token"] > 0),
    tables=_OF_TOKENS,
    needs_tokens=True,
    until="first_token",
    from_due=True,
)
PER_TOKEN = TimeMetric(
    "per_token",
    9,
    lambda s: (s["last_token"] - s["first_token"]) // s["later_tokens"].clip(min=1),
    lambda s: FIRST_TOKEN.where(s) & (s["later_tokens"] > 0),
    tables=_OF_TOKENS,
    needs_tokens=True,
)
# A stream has many. `metrics/tokens/gaps.py` finds them.
TOKEN_GAP = TimeMetric("token_gap", 10, needs_tokens=True)
FIRST_ANSWER = TimeMetric(
    "first_answer",
    11,
    lambda s: s["first_answer"] - s["due"],
    lambda s: s["ok"] & (s["first_answer"] > 0),
    needs_tokens=True,
    until="first_answer",
    from_due=True,
)
