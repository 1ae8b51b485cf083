"""A tally's numbers as compact bytes, for the journal and for a long run's timeline."""

import struct
import zlib

import numpy as np

from asyncbench.results.sparse import Sparse
from asyncbench.results.tally import Tally

_LENGTHS = struct.Struct("<II")


def pack(tally: Tally) -> bytes:
    sums, peaks = tally.sums, tally.peaks
    numbers = np.concatenate(
        [np.diff(sums.keys, prepend=0), sums.values, np.diff(peaks.keys, prepend=0), peaks.values]
    )
    # Key gaps and counts are small, so grouping bytes by their place leaves long runs of zeros.
    by_place = numbers.astype("<i8").view(np.uint8).reshape(-1, 8).T.tobytes()
    return _LENGTHS.pack(len(sums.keys), len(peaks.keys)) + zlib.compress(by_place, 3)


def unpack(packed: bytes) -> Tally:
    sums, peaks = _LENGTHS.unpack_from(packed)
    by_place = np.frombuffer(zlib.decompress(packed[_LENGTHS.size :]), np.uint8)
    numbers = by_place.reshape(8, 2 * (sums + peaks)).T.copy().view("<i8").ravel().astype(np.int64)
    return Tally(
        Sparse(numbers[:sums].cumsum(), numbers[sums : 2 * sums]),
        Sparse(numbers[2 * sums : 2 * sums + peaks].cumsum(), numbers[2 * sums + peaks :]),
    )
