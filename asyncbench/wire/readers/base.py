"""The interface of a reader of reply bodies."""

from typing import Protocol

from asyncbench.core import limits
from asyncbench.core.call import Call, Failure
from asyncbench.core.units import MIB
from asyncbench.wire.eventstream import BrokenStream


class BodyReader(Protocol):
    """Inspects one reply's body as it arrives."""

    def feed(self, data: bytes, now: int) -> None:
        """Reads the next bytes. Raises BrokenStream if there is no point in reading on."""

    def finish(self, call: Call, *, whole: bool) -> Failure | None:
        """Fills in the call, and returns any failure in the body, even if it was cut short."""


def end_stream(reader: BodyReader, call: Call, status: int, error: BrokenStream) -> Failure:
    """Keeps the figures of a stream up to where it broke, and returns the failure."""
    reader.finish(call, whole=False)
    return Failure(error.outcome, status, *error.args)


def keep_start(kept: bytearray, data: bytes, most: int = limits.ERROR_BODY_BYTES) -> None:
    kept += data[: most - len(kept)]


def keep_whole(kept: bytearray, data: bytes) -> None:
    check_size(len(kept) + len(data))
    kept += data


def check_size(size: int) -> None:
    if size > limits.READ_BODY_BYTES:
        most = limits.READ_BODY_BYTES // MIB
        raise BrokenStream(
            "reply_size", f"The reply is over {most} MiB, which is too large to read"
        )
