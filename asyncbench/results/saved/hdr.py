"""Checks the `hdr` of a saved result before the hdrhistogram library is given it.

The library trusts a header's sizes, and takes too long for the thousands in a sweep.
"""

import base64
import struct
import zlib

import numpy as np

from asyncbench.metrics.histogram import bucket_of

_OUTER = struct.Struct(">II")  # cookie, length
_INNER = struct.Struct(">IIIIQQd")  # cookie, length, offset, digits, lowest, highest, ratio
_COMPRESSED_V2, _V2 = 0x1C849314, 0x1C849313
_HIGHEST = 2**62
_MOST_BYTES = 2**20
_LONGEST_NUMBER = 8  # bytes, of 7 bits each


def inflate(compressed: bytes, most: int) -> bytes:
    """The whole of a zlib stream. Raises zlib.error if it is damaged, or over `most` bytes."""
    stream = zlib.decompressobj()
    data = stream.decompress(compressed, most)
    if not stream.eof:
        raise zlib.error("cut short, or too long")
    return data


def samples_in(hdr: str) -> int | None:
    """The number of samples in the histogram, or None if it is damaged."""
    try:
        raw = base64.b64decode(hdr, validate=True)
        outer = _OUTER.unpack_from(raw)
        data = inflate(raw[_OUTER.size :], _MOST_BYTES)
        *inner, highest, _ = _INNER.unpack_from(data)
    except (ValueError, struct.error, zlib.error):
        return None
    counts = np.frombuffer(data, np.uint8, offset=_INNER.size).astype(np.int64)
    expected = ((_COMPRESSED_V2, len(raw) - _OUTER.size), [_V2, len(counts), 0, 3, 1])
    if (outer, inner) != expected or not 1 < highest < _HIGHEST:
        return None

    # The counts are ZigZag LEB128 numbers. A negative one stands for that many empty buckets.
    ends = np.flatnonzero(counts < 0x80) + 1
    sizes = np.diff(ends, prepend=0)
    if not len(ends) or ends[-1] != len(counts) or sizes.max() > _LONGEST_NUMBER:
        return None
    starts = ends - sizes
    places = np.arange(len(counts)) - starts.repeat(sizes)
    numbers = np.add.reduceat((counts & 0x7F) << 7 * places, starts)
    is_gap = numbers % 2 == 1
    buckets = np.where(is_gap, (numbers + 1) // 2, 1).sum(dtype=float)
    if buckets > bucket_of(np.array(2 ** highest.bit_length())):
        return None
    return sum((numbers[~is_gap] // 2).tolist())
