"""A sample is the flat record of one ended request. This packs them, and reads them as columns."""

from struct import Struct

import numpy as np

from asyncbench.core.metrics.base import Samples
from asyncbench.core.plan import Plan
from asyncbench.metrics.histogram import Int64s

# The fields are named after those of Call and CallDetails. Instants are nanoseconds on the worker's
# clock, and 0 if they never came.
_CALL_FIELDS = ("index", "phase", "pick", "variant", "received")
_TIME_FIELDS = ("due", "waited", "sent", "first_byte", "end")
_DETAIL_FIELDS = ("outcome", "status", "excused", "retries", "earlier_sends", "resized", "body_ns")
_TOKEN_FIELDS = (
    "tokens",
    "later_tokens",
    "has_ending",
    "first_chunk",
    "first_token",
    "first_answer",
    "last_token",
    "cached",  # one more than the cached tokens, or 0 if the server did not say
    "asked_input",
    "finish_reason",  # the number of its Label, or 0
)
# `own_request` and `own_model` are one more than their numbers, and 0 in a plain success.
_HOOK_FIELDS = ("input_tokens", "own_request", "own_model", "own_stream", "own_scope")
_PLAIN_FIELDS = _CALL_FIELDS + _TIME_FIELDS  # the others are 0 for a plain success, which most are
_FIELDS = _PLAIN_FIELDS + _DETAIL_FIELDS + _TOKEN_FIELDS + _HOOK_FIELDS
SAMPLE = np.dtype([(name, np.int64) for name in _FIELDS])

# Each takes its fields in order, and gives the bytes of one SAMPLE.
pack_whole = Struct(f"{len(_FIELDS)}q").pack
pack_plain = Struct(f"{len(_PLAIN_FIELDS)}q{SAMPLE.itemsize - 8 * len(_PLAIN_FIELDS)}x").pack


class SampleReader:
    """Turns packed samples into columns: the fields of SAMPLE, and those that `read` adds."""

    def __init__(self, plan: Plan) -> None:
        self._stride = plan.pick_stride
        self._has_scenario = plan.metadata.has_scenario
        self._slow_after = np.array(plan.slow_after_ns)
        self._is_stream = np.array([kind.stream for kind in plan.requests])
        self._body_sizes, self._body_requests = plan.body_sizes, plan.body_requests

    def read(self, packed: bytes) -> Samples:
        records = np.frombuffer(packed, SAMPLE)
        # Arithmetic on a contiguous copy is several times faster than on a field in place.
        columns = {name: records[name].copy() for name in _PLAIN_FIELDS + _DETAIL_FIELDS}
        # Most runs never read these.
        columns |= {name: records[name] for name in _TOKEN_FIELDS + _HOOK_FIELDS}
        body, model = self.split_picks(columns["pick"])
        request = self.requests_of(body)
        is_stream = self._is_stream[request]
        if self._has_scenario:
            is_own = columns["own_request"] > 0
            request = np.where(is_own, columns["own_request"] - 1, request)
            model = np.where(is_own, columns["own_model"] - 1, model)
            is_stream = np.where(is_own, columns["own_stream"] > 0, is_stream)
        return columns | {
            "request": request,
            "model": model,
            "body_size": self._body_sizes[body] + columns["resized"],
            "ok": columns["outcome"] == 0,
            "was_sent": columns["sent"] > 0,
            "is_stream": is_stream,
            "slow_after": self._slow_after,
        }

    def requests_of(self, bodies: Int64s) -> Int64s:
        return self._body_requests[bodies].astype(np.int64)

    def split_picks(self, picks: Int64s) -> tuple[Int64s, Int64s]:
        """Each pick's body and model. The model one past the last means none."""
        body = picks // self._stride
        return body, picks - body * self._stride


def microseconds(nanoseconds: Int64s) -> Int64s:
    rounded: Int64s = (np.maximum(nanoseconds, 0) + 500) // 1000
    return rounded
