"""Decodes AWS's binary event stream, checking every checksum and length."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from zlib import crc32

from asyncbench.core import limits
from asyncbench.core.request import Outcome
from asyncbench.core.units import KIB

_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
_LONGEST_HEADERS = 128 * KIB
_STRING, _BYTES = 7, 6
_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class BrokenStream(Exception):
    """Its arguments are a code and a message."""

    outcome = Outcome.BAD_RESPONSE


class FailedStream(BrokenStream):
    """The stream is sound, and says that the model failed. The server may never end it."""

    outcome = Outcome.MODEL_ERROR


class FrameDecoder:
    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._missing = 0

    @property
    def is_inside_frame(self) -> bool:
        return bool(self._pieces)

    def feed(self, data: bytes) -> Iterator[tuple[dict[str, str], bytes]]:
        """Each whole frame's text headers and payload."""
        if self._pieces:
            self._pieces.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return
            data, self._pieces = b"".join(self._pieces), []
        start = 0
        while start < len(data):
            payload_at, end = _bounds(data, start)
            if end > len(data):
                self._pieces, self._missing = [data[start:]], end - len(data)
                return
            checksum_at = end - _CHECKSUM_BYTES
            if crc32(data[start:checksum_at]) != int.from_bytes(data[checksum_at:end]):
                raise BrokenStream("checksum", "A frame of the stream failed its checksum")
            yield _headers(data[start + _PRELUDE.size : payload_at]), data[payload_at:checksum_at]
            start = end


def _bounds(data: bytes, start: int) -> tuple[int, int]:
    """Where the frame's payload begins and where it ends; or the prelude's end, if that is cut."""
    if len(data) - start < _PRELUDE.size:
        return 0, start + _PRELUDE.size
    length, headers_length, checksum = _PRELUDE.unpack_from(data, start)
    if crc32(data[start : start + 8]) != checksum:
        raise BrokenStream("checksum", "A frame's prelude failed its checksum; is this a stream?")
    payload_length = length - headers_length - _PRELUDE.size - _CHECKSUM_BYTES
    if headers_length > _LONGEST_HEADERS or not 0 <= payload_length <= limits.STREAM_FRAME_BYTES:
        raise BrokenStream("frame_size", f"A frame claims {length:,} bytes, which is out of bounds")
    return start + _PRELUDE.size + headers_length, start + length


@lru_cache(maxsize=16)  # nearly every frame of a stream has the same headers
def _headers(block: bytes) -> dict[str, str]:
    headers, at = {}, 0
    try:
        while at < len(block):
            name_end = at + 1 + block[at]
            name, kind, at = block[at + 1 : name_end], block[name_end], name_end + 1
            if kind in (_STRING, _BYTES):
                value_at, at = at + 2, at + 2 + int.from_bytes(block[at : at + 2])
                headers[name.decode(errors="replace")] = block[value_at:at].decode(errors="replace")
            else:
                at += _VALUE_BYTES[kind]
    except (IndexError, KeyError):
        at = -1
    if at != len(block):
        raise BrokenStream("frame_headers", "A frame of the stream has malformed headers")
    return headers
