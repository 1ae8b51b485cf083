"""Decodes AWS's binary event stream, checking every checksum and length."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import ClassVar, Final
from zlib import crc32

from asyncbench.core import limits
from asyncbench.core.request import Outcome
from asyncbench.core.units import KIB

_PRELUDE, _CHECKSUM = struct.Struct(">III"), struct.Struct(">I")
_PRELUDE_BYTES: Final = 12
_CHECKSUM_BYTES: Final = 4
_LONGEST_KNOWN: Final = 2 * KIB
_LONGEST_HEADERS = 128 * KIB
_STRING, _BYTES = 7, 6
_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class BrokenStream(Exception):
    """A stream that cannot be read any further. Its arguments are a code and a message."""

    outcome: ClassVar[Outcome] = Outcome.BAD_RESPONSE


class FailedStream(BrokenStream):
    """A well-formed stream that reports a model's failure. The server may never end it."""

    outcome: ClassVar[Outcome] = Outcome.MODEL_ERROR


class _PartOpening:
    """The prelude and the headers of a PayloadPart, and the frame's checksum that far."""

    __slots__ = ("checksum", "start")

    def __init__(self, start: bytes) -> None:
        self.start, self.checksum = start, crc32(start)


_OPENINGS: Final[dict[int, _PartOpening]] = {}  # by the frame's length


def is_failure(headers: dict[str, str]) -> bool:
    return headers.get(":message-type") in ("exception", "error")


def is_part(headers: dict[str, str]) -> bool:
    return headers.get(":event-type") == "PayloadPart" and not is_failure(headers)


class FrameDecoder:
    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._missing = 0

    @property
    def is_inside_frame(self) -> bool:
        return bool(self._pieces)

    def lone_part(self, data: bytes) -> bytes:
        """The payload, if the bytes are one sound PayloadPart like an earlier one, or else b"".

        Nearly every read of a stream is such a frame. `feed` must be given any other.
        """
        known = _OPENINGS.get(len(data))
        if known is None or self._pieces or not data.startswith(known.start):
            return b""
        payload = data[len(known.start) : -_CHECKSUM_BYTES]
        checksum = data[-4] << 24 | data[-3] << 16 | data[-2] << 8 | data[-1]
        return payload if crc32(payload, known.checksum) == checksum else b""

    def feed(self, data: bytes) -> Iterator[tuple[dict[str, str], bytes]]:
        """Yields the text headers and the payload of each frame that is now complete."""
        if self._pieces:
            self._pieces.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return
            data, self._pieces = b"".join(self._pieces), []
        start, size = 0, len(data)
        while start < size:
            headers_at = start + _PRELUDE_BYTES
            headers_length, length = _lengths(data[start:headers_at])
            if (end := start + length) > size:
                self._pieces, self._missing = [data[start:]], end - size
                return
            payload_at, checksum_at = headers_at + headers_length, end - _CHECKSUM_BYTES
            if crc32(data[start:checksum_at]) != _CHECKSUM.unpack_from(data, checksum_at)[0]:
                raise BrokenStream("checksum", "A frame of the stream failed its checksum")
            headers = _headers(data[headers_at:payload_at])
            if length <= _LONGEST_KNOWN and length not in _OPENINGS and is_part(headers):
                _OPENINGS[length] = _PartOpening(data[start:payload_at])
            yield headers, data[payload_at:checksum_at]
            start = end


@lru_cache(maxsize=256)  # tokens come in few lengths
def _lengths(prelude: bytes) -> tuple[int, int]:
    """The lengths of a frame's headers and of the whole. A cut prelude gives its own length."""
    if len(prelude) < _PRELUDE_BYTES:
        return 0, _PRELUDE_BYTES
    length, headers_length, checksum = _PRELUDE.unpack(prelude)
    if crc32(prelude[:8]) != checksum:
        raise BrokenStream("checksum", "A frame's prelude failed its checksum; is this a stream?")
    payload_length = length - headers_length - _PRELUDE_BYTES - _CHECKSUM_BYTES
    if headers_length > _LONGEST_HEADERS or not 0 <= payload_length <= limits.STREAM_FRAME_BYTES:
        raise BrokenStream("frame_size", f"A frame claims {length:,} bytes, which is out of bounds")
    return headers_length, length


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
