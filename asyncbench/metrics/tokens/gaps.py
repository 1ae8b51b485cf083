"""The gaps between the pieces of text in a batch of ended streams."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from asyncbench.metrics.histogram import Int64s

# A stream's place in its batch of samples, and when each of its pieces was read.
PieceTimes = tuple[int, "array[int]"]


@dataclass(frozen=True)
class Gaps:
    """An item for each gap. A piece that we read late lengthens one gap, and shortens the next."""

    places: Int64s  # of each gap's stream among the samples
    nanoseconds: Int64s
    at_best: Int64s
    at_worst: Int64s

    @classmethod
    def of(
        cls, streams: list[PieceTimes], sent: Int64s, lost: Callable[[Int64s, Int64s], Int64s | int]
    ) -> "Gaps":
        """`lost` says how much of each wait the generator's stalls may have added."""
        read_at = np.frombuffer(b"".join(times for _, times in streams), np.int64)
        places = np.repeat([place for place, _ in streams], [len(times) for _, times in streams])
        is_first = np.diff(places, prepend=-1) != 0
        before = np.where(is_first, sent[places], np.roll(read_at, 1))
        gaps = read_at - before
        # Pieces that were read together were all waiting since the read before.
        first_of_read = np.maximum.accumulate(np.arange(len(gaps)) * (is_first | (gaps > 0)))
        late = np.broadcast_to(lost(before[first_of_read], read_at), len(gaps))
        best, worst = np.maximum(0, gaps - late), gaps + np.roll(late, 1)
        return cls(*(column[~is_first] for column in (places, gaps, best, worst)))

    def longest(self, samples: int) -> dict[str, Int64s]:
        """The columns of each sample's longest gap, which is 0 if it has none."""
        versions = {"": self.nanoseconds, "_at_best": self.at_best, "_at_worst": self.at_worst}
        columns = {f"longest_gap{name}": np.zeros(samples, np.int64) for name in versions}
        starts = np.flatnonzero(np.diff(self.places, prepend=-1))
        for column, gaps in zip(columns.values(), versions.values(), strict=True):
            column[self.places[starts]] = np.maximum.reduceat(gaps, starts)
        return columns


NO_GAPS = Gaps(*[np.zeros(0, np.int64)] * 4)
