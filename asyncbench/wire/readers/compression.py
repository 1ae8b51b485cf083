"""Decompresses a reply's body for its reader."""

import zlib

from asyncbench.core.call import Call, Failure
from asyncbench.core.request import Outcome
from asyncbench.core.units import KIB
from asyncbench.wire.readers.base import BodyReader, check_size

_KNOWN = ("gzip", "x-gzip", "deflate")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_PIECE_BYTES = 256 * KIB


def decompressing(
    reader: BodyReader, encoding: str, status: int, *, is_checked: bool
) -> BodyReader:
    """A reader of a body in this Content-Encoding. One that `is_checked` fails if unreadable."""
    if encoding == "identity" or (encoding not in _KNOWN and not is_checked):
        return reader
    return _Decompressor(reader, encoding, status, is_checked=is_checked)


class _Decompressor:
    def __init__(self, inner: BodyReader, encoding: str, status: int, *, is_checked: bool) -> None:
        self._inner, self._encoding, self._status = inner, encoding, status
        self._is_checked = is_checked
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._has_data = False
        self._size = 0
        self._fault = "" if encoding in _KNOWN else "only gzip and deflate can be read"

    def feed(self, data: bytes, now: int) -> None:
        self._has_data = True
        while data and not self._fault:
            if self._stream.eof:  # gzip allows several members
                self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                piece = self._stream.decompress(data, _PIECE_BYTES)
            except zlib.error as error:
                self._fault = f"it is damaged ({error})"
                return
            data = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            self._size += len(piece)
            check_size(self._size)
            self._inner.feed(piece, now)

    def finish(self, call: Call, *, whole: bool) -> Failure | None:
        fault = self._fault or ("" if self._stream.eof else "it is cut short")
        if not (whole and fault and self._has_data and self._is_checked):
            return self._inner.finish(call, whole=whole)
        self._inner.finish(call, whole=False)
        message = f"The reply is in {self._encoding[:40]}, but {fault}. Check Accept-Encoding"
        return Failure(Outcome.BAD_RESPONSE, self._status, "encoding", message)
