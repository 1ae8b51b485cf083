"""HDR histograms of microseconds, kept sparse. The hdrhistogram library encodes them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Int64s: TypeAlias = NDArray[np.int64]  # declared, since the build reads this without numpy's types

_HOUR_US = 3_600_000_000
_THREE_DIGIT_BITS = 11
_TWO_DIGIT_BITS = 8
_HALF = _THREE_DIGIT_BITS - 1


def _spare_bits(values: Int64s, kept: int) -> Int64s:
    bit_lengths = np.frexp(values)[1].astype(np.int64)
    return np.maximum(bit_lengths - kept, 0)


def bucket_of(values: Int64s) -> Int64s:
    """Each value's index in the counts of a standard three-digit HdrHistogram."""
    shift = _spare_bits(values, _THREE_DIGIT_BITS)
    buckets: Int64s = (shift << _HALF) + (values >> shift)
    return buckets


def highest_in(buckets: Int64s) -> Int64s:
    """The highest value that each bucket holds."""
    shift = np.maximum((buckets >> _HALF) - 1, 0)
    highest: Int64s = ((buckets - (shift << _HALF) + 1) << shift) - 1
    return highest


def roundest_in(buckets: Int64s) -> Int64s:
    """The value in each bucket with the fewest decimal digits. One of up to three is so exact."""
    below, found = highest_in(buckets - 1), highest_in(buckets)
    highest = found
    for step in 10 ** np.arange(1, 19):
        rounded = highest - highest % step
        found = np.where(rounded > below, rounded, found)
    return found


def two_digits(values: Int64s) -> Int64s:
    """Rounds up by under 1%, so that the values fill an eighth as many buckets."""
    return values | ((1 << _spare_bits(values, _TWO_DIGIT_BITS)) - 1)


def locust_rounded_ms(values_us: Int64s) -> Int64s:
    """Rounds as Locust does: to 1 ms below 100 ms, then to 10 ms, 100 ms and whole seconds."""
    step = 10 ** np.searchsorted((100_000, 1_000_000, 10_000_000), values_us, side="right")
    rounded: Int64s = np.rint(values_us / (1000 * step)).astype(np.int64) * step
    return rounded


def rank_of(percentile: float, count: int) -> int:
    """The nearest rank, from 1. Rounding first keeps 99.9% of 1,000 at 999."""
    return max(1, math.ceil(round(percentile * count / 100, 6)))


@dataclass(frozen=True)
class Histogram:
    """Counts by bucket. `total`, `lowest` and `highest` are exact, unless it is empty."""

    buckets: Int64s
    counts: Int64s
    total: int = 0
    lowest: int = 0
    highest: int = 0
    is_recorded: bool = False  # a hook's values, which are often round numbers

    @classmethod
    def of(cls, values: Int64s) -> Self:
        buckets, counts = np.unique(bucket_of(values), return_counts=True)
        if not len(values):
            return cls(buckets, counts)
        return cls(buckets, counts, int(values.sum()), int(values.min()), int(values.max()))

    @classmethod
    def repeating(cls, value: int, count: int) -> "Histogram":
        if not count:
            return NO_TIMES
        return cls(bucket_of(np.array([value])), np.array([count]), value * count, value, value)

    @classmethod
    def decode(cls, hdr: str) -> Self:
        """Reads the standard encoding, which keeps the total and extremes to three digits only."""
        from hdrh.histogram import HdrHistogram

        dense = np.ctypeslib.as_array(HdrHistogram.decode(hdr.encode()).counts)
        buckets = np.flatnonzero(dense)
        counts = dense[buckets].astype(np.int64)
        if not len(buckets):
            return cls(buckets, counts)
        values = highest_in(buckets)
        return cls(buckets, counts, int(values @ counts), int(values[0]), int(values[-1]))

    def encode(self) -> str:
        from hdrh.histogram import HdrHistogram

        top = int(highest_in(self.buckets[-1:])[0]) if self.count else 0
        dense = HdrHistogram(1, _HOUR_US if top < 2**32 else top, 3)
        np.ctypeslib.as_array(dense.counts)[self.buckets] = self.counts
        dense.total_count, dense.max_value = self.count, top
        return str(dense.encode().decode())

    @cached_property
    def count(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def values(self) -> Int64s:
        """What each bucket stands for: its highest or roundest value, within the exact extremes."""
        values = roundest_in(self.buckets) if self.is_recorded else highest_in(self.buckets)
        return np.maximum(np.minimum(values, self.highest), self.lowest)

    def at_ranks(self, ranks: list[int]) -> list[int]:
        found: list[int] = self.values[self.counts.cumsum().searchsorted(ranks)].tolist()
        return found

    def percentiles(self, *percentiles: float) -> list[int]:
        return self.at_ranks([rank_of(percentile, self.count) for percentile in percentiles])

    def plus(self, *others: "Histogram") -> "Histogram":
        parts = [part for part in (self, *others) if len(part.buckets)]
        if len(parts) < 2:
            return parts[0] if parts else self
        buckets, slots = np.unique(np.concatenate([p.buckets for p in parts]), return_inverse=True)
        counts = np.bincount(slots, np.concatenate([p.counts for p in parts])).astype(np.int64)
        lowest, highest = min(p.lowest for p in parts), max(p.highest for p in parts)
        return Histogram(buckets, counts, sum(p.total for p in parts), lowest, highest)

    def above(self, value: float) -> "Histogram":
        return self._part(self.counts * (self.values > value))

    def lowest_of(self, count: int) -> "Histogram":
        """The lowest `count` samples."""
        return self._part(np.diff(self.counts.cumsum().clip(max=max(0, count)), prepend=0))

    def _part(self, counts: Int64s) -> "Histogram":
        """Some of the samples. Their total and extremes are then known to three digits only."""
        kept = counts > 0
        if not kept.any():
            return NO_TIMES
        values, counts = self.values[kept], counts[kept]
        total = int(values @ counts)
        return Histogram(self.buckets[kept], counts, total, int(values[0]), int(values[-1]))

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def stddev(self) -> float:
        # Around the buckets' own mean, or their rounding up would count as spread.
        weights = self.counts / self.count
        spread = self.values - (self.values * weights).sum()
        return math.sqrt((spread * spread * weights).sum())


NO_TIMES = Histogram(np.empty(0, np.int64), np.empty(0, np.int64))
