"""Arrivals whose gaps have a gamma distribution, and so come in bursts or almost evenly."""

import sys

import numpy as np
from numpy.typing import NDArray

from asyncbench.schedule.rates import RateCurve
from asyncbench.schedule.seeds import Stream, generator
from asyncbench.schedule.turns import Turns

_BLOCK = 4096


class GammaTimes:
    """One worker's due times among a curve's, with gaps whose coefficient of variation is `cv`.

    Independent workers' bursts would even out, so all draw the same times and take turns at them.
    The times are drawn in blocks, the end of each first, so that one can be skipped unmade.
    """

    def __init__(
        self, curve: RateCurve, turns: Turns, cv: float, seed: int, place: tuple[int, ...]
    ) -> None:
        self._curve, self._turns, self._shape = curve, turns, 1 / cv**2
        self._seed, self._place = seed, place
        self._ends = generator(seed, Stream.ARRIVALS, *place)
        self._whole_area = curve.area_at(curve.duration_ns)
        # The latest block: its requests among all the workers', and the area that they cover.
        self._start = self._stop = 0
        self._start_area = self._stop_area = 0.0
        self._offsets = np.empty(0, np.int64)  # of its own that are yet to be taken

    def take(self, most: int) -> NDArray[np.int64]:
        while not len(self._offsets) and self._next_block():
            self._offsets = self._draw_block()
        taken, self._offsets = self._offsets[:most], self._offsets[most:]
        return taken

    def skip(self, until_ns: int) -> int:
        area, skipped = self._curve.area_at(min(until_ns, self._curve.duration_ns)), 0
        while True:
            passed = int(self._offsets.searchsorted(until_ns))
            skipped, self._offsets = skipped + passed, self._offsets[passed:]
            if len(self._offsets) or not self._next_block():
                return skipped
            if self._stop_area < area:
                skipped += len(self._own_turns())
            else:
                self._offsets = self._draw_block()

    def _next_block(self) -> bool:
        if not (left := self._curve.count - self._stop):
            return False
        size = min(left, _BLOCK)
        part = self._ends.beta(self._shape * size, self._shape * (left - size + 1))
        self._start, self._stop = self._stop, self._stop + size
        self._start_area = self._stop_area
        self._stop_area += (self._whole_area - self._stop_area) * part
        return True

    def _own_turns(self) -> range:
        first = self._curve.first
        return range(self._turns.among(first + self._start), self._turns.among(first + self._stop))

    def _draw_block(self) -> NDArray[np.int64]:
        random = generator(self._seed, Stream.GAPS, *self._place, self._start)
        gaps = random.standard_gamma(self._shape, self._stop - self._start).cumsum()
        turns = self._own_turns()
        own = self._turns.numbers(turns.start, turns.stop) - self._curve.first - self._start
        parts = gaps[own] / max(gaps[-1], sys.float_info.min)
        return self._curve.offsets_at(
            self._start_area + (self._stop_area - self._start_area) * parts
        )
