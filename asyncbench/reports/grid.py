"""An experiment's points as lines along one varied key, and where a line stops rising."""

from typing import NamedTuple

from asyncbench.reports.saturation import GENERATOR_CODES, MORE_LOAD, SHORTFALL
from asyncbench.reports.swept import (
    LOAD_KEY,
    magnitude,
    short_keys,
    value_text,
    varied_keys,
)
from asyncbench.results.experiment import Experiment, Point, points_of, show_value


class Knee(NamedTuple):
    """The lowest value of a line that gives nearly its highest throughput."""

    line: str
    at: float
    tick: str
    throughput: float  # the highest


class PointGrid:
    """The points as lines. Along x goes the key with the most values, a numeric one if any is.

    `ticks` are each value's place and text, in order. `lines` has the points by line and by tick.
    """

    def __init__(self, experiment: Experiment) -> None:
        points, keys = points_of(experiment.runs), varied_keys(experiment.runs)
        self.key = max(reversed(keys), key=lambda key: _fitness(points, key), default="")
        sizes = {self.tick(point): magnitude(point.values.get(self.key)) for point in points}
        self.is_numeric = None not in sizes.values()
        if self.is_numeric:
            self.ticks = sorted((size or 0.0, tick) for tick, size in sizes.items())
        else:
            self.ticks = [(float(place), tick) for place, tick in enumerate(sizes)]
        several = bool(self.key) and len({point.name for point in points}) > 1
        short = short_keys(keys)
        self.lines: dict[str, dict[str, Point]] = {}
        for point in points:
            others = " ".join(
                f"{short[key]}={value_text(key, value)}"
                for key, value in point.values.items()
                if key != self.key
            )
            name = f"{point.name if several else ''} {others}".strip() or experiment.name
            self.lines.setdefault(name, {})[self.tick(point)] = point

    def tick(self, point: Point) -> str:
        if not self.key:
            return point.name
        return value_text(self.key, point.values.get(self.key, "not set"))

    def along(self, line: str) -> list[tuple[float, Point]]:
        """A line's points in the key's order, each with its place."""
        points = self.lines[line]
        return [(at, points[tick]) for at, tick in self.ticks if tick in points]

    def knees(self) -> list[Knee]:
        found = map(self._knee, self.lines) if self.is_numeric else ()
        return [knee for knee in found if knee]

    def _knee(self, line: str) -> Knee | None:
        rates = [
            (at, point, estimate.value)
            for at, point in self.along(line)
            if _shows_the_target(point) and (estimate := point.estimate("throughput"))
        ]
        if not (peak := max((rate for _, _, rate in rates), default=0)):
            return None
        at, point, _ = next(each for each in rates if each[2] >= (1 - SHORTFALL) * peak)
        last_at = rates[-1][0]
        # Only of a load is it news that throughput never rose.
        is_news = at > rates[0][0] or LOAD_KEY.fullmatch(self.key)
        if not is_news or last_at <= at or last_at < MORE_LOAD * at:
            return None
        return Knee(line, at, self.tick(point), peak)


def _shows_the_target(point: Point) -> bool:
    """False if the generator was at its own limit, or a run ended too soon to show its rate."""
    notes = (note for run in point.counted for note in (*run.reasons, *run.warnings))
    is_whole = not point.was_cut_short and point.counted[0].status != "interrupted"
    return is_whole and not any(note.code in GENERATOR_CODES for note in notes)


def _fitness(points: list[Point], key: str) -> tuple[bool, bool, int]:
    values = [point.values.get(key) for point in points]
    count = len(set(map(show_value, values)))
    return count > 1, all(magnitude(value) is not None for value in values), count
