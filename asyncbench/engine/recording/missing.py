"""Tells whether a request in flight has already missed a limit of `slo.good`."""

from asyncbench.core.call import Call
from asyncbench.core.metrics import TIMES
from asyncbench.core.metrics.times import LATENCY, PER_TOKEN, SERVICE_TIME, TOKEN_GAP
from asyncbench.core.plan import PlanMetadata
from asyncbench.core.units import MILLISECOND
from asyncbench.metrics.good import BUSY_ALLOWANCE_NS


def has_missed(metadata: PlanMetadata, call: Call, now: int, own_ns: int) -> bool:
    """`own_ns` is the most that the generator has delayed it."""
    return any(
        _least_ns(limit.metric, call.attempt(), now, has_send="send" in metadata.hooks)
        > limit.limit * MILLISECOND + own_ns + BUSY_ALLOWANCE_NS
        for limit in metadata.slo.good
    )


def _least_ns(metric: str, call: Call, now: int, *, has_send: bool) -> int:
    """The least that one of its times can come to."""
    time, details, since = TIMES[metric], call.details, call.left_at() or now
    if time in (LATENCY, SERVICE_TIME):
        return now - since
    if has_send or time is PER_TOKEN:  # these are known only at the end
        return 0
    if time is TOKEN_GAP:
        return now - details.last_token if details and details.last_token else 0
    if not time.needs_tokens:
        return (call.first_byte or now) - since
    if not (details and details.first_chunk):
        return now - since
    if came_at := getattr(details, metric):
        return int(came_at) - since
    # A stream that has given no text so far may be in a format that we do not read.
    return now - since if details.first_token else 0
