"""A sample is the flat record of one ended request. This packs them, and reads them as columns."""

from struct import Struct, calcsize

import numpy as np

from asyncbench.core.metrics.base import Samples
from asyncbench.core.plan import Plan
from asyncbench.metrics.histogram import Int64s

# The fields are named after those of Call and CallDetails. Instants are nanoseconds on the worker's
# clock, and 0 if they never came.
_CALL_FIELDS = ("index", "phase", "pick", "variant", "received", "resized")
_TIME_FIELDS = ("due", "waited", "sent", "first_byte", "end")
_DETAIL_FIELDS = ("outcome", "status", "excused", "retries", "earlier_sends", "body_ns")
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
# `own_request` and `own_model` are one more than their numbers, and 0 unless packed whole.
_HOOK_FIELDS = ("input_tokens", "own_request", "own_model", "own_stream", "own_scope")
_PLAIN_FIELDS = _CALL_FIELDS + _TIME_FIELDS  # the others are 0 for a plain success, which most are
_FIELDS = _PLAIN_FIELDS + _DETAIL_FIELDS + _TOKEN_FIELDS + _HOOK_FIELDS
SAMPLE = np.dtype([(name, np.int64) for name in _FIELDS])

_INT64 = "n" if calcsize("n") == 8 else "q"  # the same bytes, but "n" is packed much faster
_BRIEF_FIELDS = _PLAIN_FIELDS + _DETAIL_FIELDS

# Each takes the first so many fields in order, and gives a SAMPLE without its trailing zeros.
pack_plain = Struct(f"{len(_PLAIN_FIELDS)}{_INT64}").pack
pack_brief = Struct(f"{len(_BRIEF_FIELDS)}{_INT64}").pack
# The other fields, which after a brief sample make it whole.
pack_rest = Struct(f"{len(_TOKEN_FIELDS + _HOOK_FIELDS)}{_INT64}").pack


def joined_samples(samples: list[bytes], *, whole: bool) -> tuple[bytes, int]:
    """The samples end to end, all of one size, and that size. `whole` makes it that of SAMPLE."""
    packed = b"".join(samples)
    size = SAMPLE.itemsize if whole else max(map(len, samples))
    if len(packed) < size * len(samples):
        packed = b"".join([sample.ljust(size, b"\0") for sample in samples])
    return packed, size


class SampleReader:
    """Turns packed samples into columns: the fields of SAMPLE, and those that `read` adds."""

    def __init__(self, plan: Plan) -> None:
        self._stride = plan.pick_stride
        self._has_scenario = plan.metadata.has_scenario
        self._slow_after = np.array(plan.slow_after_ns)
        self._is_stream = np.array([kind.stream for kind in plan.requests])
        self._body_sizes, self._body_requests = plan.body_sizes, plan.body_requests

    def read(self, packed: bytes, size: int = SAMPLE.itemsize) -> Samples:
        fields = np.frombuffer(packed, np.int64).reshape(-1, size // 8).T
        zeros = np.zeros(fields.shape[1], np.int64)
        zeros.flags.writeable = False
        # Arithmetic on a contiguous copy is several times faster than on a field in place, but
        # most runs never read the later fields.
        brief = len(_BRIEF_FIELDS)
        present = [*fields[:brief].copy(), *fields[brief:]]
        columns = dict.fromkeys(_FIELDS, zeros) | dict(zip(_FIELDS, present, strict=False))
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
