"""The record that a worker keeps of each request that it sent to a model."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asyncbench.core.metrics.base import Samples
from asyncbench.metrics.samples import microseconds

# `sent_ns` counts from the start of the run. `took_us` runs from then to the end of the reply, or
# to a stream's first token, since the length of the text says nothing about loading.
MODEL_CALL = np.dtype(
    [
        ("sent_ns", np.int64),
        ("took_us", np.int32),
        ("model", np.int32),
        ("phase", np.int16),
        ("request", np.int16),
        ("outcome", np.int8),
    ],
    align=True,
)
CallRecords = NDArray[np.void]
_LONGEST_US = np.iinfo(np.int32).max


class ModelCalls(NamedTuple):
    """The calls that one worker has seen end since its last snapshot."""

    packed: bytes
    complete_until_ns: int  # every call that it sent before this is here, or came earlier

    def records(self, new_numbers: Mapping[int, int]) -> CallRecords:
        """The calls, with the run's numbers for those models that a scenario named."""
        records = np.frombuffer(self.packed, MODEL_CALL)
        if not (new_numbers and len(records)):
            return records
        numbers = np.arange(max(int(records["model"].max()), *new_numbers) + 1)
        numbers[list(new_numbers)] = list(new_numbers.values())
        records = records.copy()
        records["model"] = numbers[records["model"]]
        return records


def pack_calls(samples: Samples, has_model: NDArray[np.bool_], origin_ns: int) -> bytes:
    """The records of those samples that were sent to a model."""
    sent, end = samples["sent"], samples["end"]
    if samples["retries"].any():  # the first attempt is the one that started a load
        sent = np.where(samples["retries"] > 0, sent - samples["waited"], sent)
    if samples["is_stream"].any():
        end = np.where(samples["first_token"] > 0, samples["first_token"], end)
    records = np.empty(len(sent), MODEL_CALL)
    records["sent_ns"] = sent - origin_ns
    records["took_us"] = np.minimum(microseconds(end - sent), _LONGEST_US)
    for name in ("model", "phase", "request", "outcome"):
        records[name] = samples[name]
    wanted = has_model & samples["was_sent"]
    return (records if wanted.all() else records.compress(wanted)).tobytes()


def joined(parts: list[CallRecords]) -> CallRecords:
    """The parts end to end. Joining their bytes is several times quicker than np.concatenate."""
    return np.frombuffer(b"".join(part.data for part in parts), MODEL_CALL)


def in_order_sent(records: CallRecords) -> CallRecords:
    return records.take(records["sent_ns"].argsort(kind="stable"))
