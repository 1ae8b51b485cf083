"""Adds up a run's readings of the server's metrics, for the whole run and for each stage."""

import math
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asyncbench.monitors.exposition import Floats, SeriesColumns
from asyncbench.results.extras import GaugeFigures, ScrapeFigures

# A reading is taken just after its second has ended, and stands for the middle of that second.
HALF_SECOND = 0.5


class _Unplaced(NamedTuple):
    """A reading whose stage is not known yet."""

    rises: Floats
    rose_at_s: float  # halfway since the reading before
    levels: Floats
    level_at_s: float


class _SeriesSums:
    """For each column: how much it rose, and the sum, number and highest of its levels."""

    def __init__(self) -> None:
        self._rises = self._sums = self._counts = self._highest = np.zeros(0)

    def add_rises(self, rises: Floats) -> None:
        self._rises = _padded(self._rises, len(rises), 0) + rises

    def add_levels(self, levels: Floats) -> None:
        width, is_known = len(levels), ~np.isnan(levels)
        self._sums = _padded(self._sums, width, 0) + np.where(is_known, levels, 0)
        self._counts = _padded(self._counts, width, 0) + is_known
        self._highest = np.fmax(_padded(self._highest, width, math.nan), levels)

    def figures(self, name: str, columns: SeriesColumns) -> ScrapeFigures:
        counters, gauges = {}, {}
        rises = _padded(self._rises, len(columns.places), 0)
        for series, place in columns.places.items():
            if columns.is_counter[place]:
                if len(self._rises):  # else no reading fell to this stage
                    counters[series] = _tidy(rises[place])
            elif place < len(self._counts) and self._counts[place]:
                mean = _tidy(self._sums[place] / self._counts[place])
                gauges[series] = GaugeFigures(mean=mean, max=float(self._highest[place]))
        return ScrapeFigures(name=name, counters=counters, gauges=gauges)


class ScrapeTotals:
    """Takes readings in order of time. Stages are numbered from 0, and the warm-up is -1."""

    def __init__(self, columns: SeriesColumns) -> None:
        self._columns = columns
        self._run = _SeriesSums()
        self._stages: dict[int, _SeriesSums] = defaultdict(_SeriesSums)
        self._unplaced: deque[_Unplaced] = deque()
        self._latest: Floats | None = None  # each column's last known value
        self._latest_s = 0.0

    def add(self, t_s: float, values: Floats, *, is_under_load: bool) -> None:
        """Adds a reading. Its gauges count only if it was taken under load."""
        levels = values if is_under_load else np.full(len(values), math.nan)
        if self._latest is None:
            self._latest, rises = values, np.zeros(len(values))
            if not is_under_load:
                return
        else:
            # A server lists a labelled counter only once it has counted something.
            before = _padded(self._latest, len(values), 0)
            # One that has fallen has started again from 0.
            rises = np.nan_to_num(np.where(values < before, values, values - before))
            self._latest = np.where(np.isnan(values), before, values)
        self._run.add_rises(rises)
        self._run.add_levels(levels)
        halfway_s = (self._latest_s + t_s) / 2
        self._unplaced.append(
            _Unplaced(rises, halfway_s, levels, max(halfway_s, t_s - HALF_SECOND))
        )
        self._latest_s = t_s

    def place(self, starts_s: Sequence[float], until_s: float, end_s: float = math.inf) -> None:
        """Gives the readings before `until_s` to the stages, which start and end at these times.

        What rose in the drain counts for the last stage, but the gauges' levels then do not.
        """
        while self._unplaced and self._unplaced[0].level_at_s < until_s:
            reading = self._unplaced.popleft()
            self._stages[bisect_right(starts_s, reading.rose_at_s) - 1].add_rises(reading.rises)
            if reading.level_at_s < end_s:
                stage = bisect_right(starts_s, reading.level_at_s) - 1
                self._stages[stage].add_levels(reading.levels)

    def of_run(self) -> ScrapeFigures:
        return self._run.figures("run", self._columns)

    def of_stage(self, number: int, name: str) -> ScrapeFigures:
        return self._stages[number].figures(name, self._columns)


def _padded(values: Floats, width: int, filler: float) -> Floats:
    if len(values) == width:
        return values
    return np.pad(values, (0, width - len(values)), constant_values=filler)


def _tidy(value: float) -> float:
    """Without the noise that adding up fractions leaves. A whole number stays exact."""
    return float(value if value == int(value) else f"{value:.12g}")
