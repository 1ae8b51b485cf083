"""The flat record of one ended request."""

from collections.abc import Sequence
from struct import Struct

import numpy as np

from asyncbench.core.plan import Plan
from asyncbench.metrics.histogram import Ints

# Instants are nanoseconds on the worker's clock; `sent` and `first_byte` are 0 if they never came.
_COMMON_FIELDS = 10
# Most requests are plain successes, for which the rest are 0 and need not be packed.
_RARE_FIELDS = 8
pack_plain = Struct(f"{_COMMON_FIELDS}q{8 * _RARE_FIELDS}x").pack
pack_whole = Struct(f"{_COMMON_FIELDS + _RARE_FIELDS}q").pack


class Samples:
    """A batch of records, as columns, in the order that they are packed."""

    def __init__(self, records: bytes) -> None:
        table = np.frombuffer(records, np.int64).reshape(-1, _COMMON_FIELDS + _RARE_FIELDS)
        columns: Sequence[Ints] = list(np.ascontiguousarray(table.T))
        self.index, self.phase, self.pick, self.variant, self.received = columns[:5]
        self.due, self.waited, self.sent, self.first_byte, self.end = columns[5:10]
        self.outcome, self.status, self.retries, self.resized, self.tokens = columns[10:15]
        self.first_chunk, self.first_token, self.last_token = columns[15:]


class PickTable:
    """Reads picks in bulk. A pick is `body * stride + model`; the last model slot means none."""

    def __init__(self, plan: Plan) -> None:
        self.stride = plan.pick_stride
        self.request_of_body = np.repeat(
            np.arange(len(plan.requests)), [len(kind.bodies) for kind in plan.requests]
        )
        self.size_of_body = np.array([len(body.data) for _, body in plan.bodies], np.int64)

    def read(self, picks: Ints) -> tuple[Ints, Ints, Ints]:
        """Each pick's request, model and body size."""
        body = picks // self.stride
        return self.request_of_body[body], picks - body * self.stride, self.size_of_body[body]


def microseconds(nanoseconds: Ints) -> Ints:
    rounded: Ints = (np.maximum(nanoseconds, 0) + 500) // 1000
    return rounded
