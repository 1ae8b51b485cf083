"""An experiment's figures against the key that was varied, with a line for each other setting."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from asyncbench.reports.document import PALETTE, Axis, Chart, Mark, Series, fitting_axis
from asyncbench.reports.figures import clipped
from asyncbench.results.confidence import Estimate
from asyncbench.results.experiment import (
    Experiment,
    ExperimentRun,
    FigureName,
    Point,
    points_of,
    show_value,
    show_values,
)

_ROOM_FOR_KEYS = 30
_WIDE_RANGE = 16
_MOST_TICKS = 12
_CHARTED_METRICS = 4
_P99 = "latency_ms.p99"


class _Curve(NamedTuple):
    """A chart of one figure against another."""

    title: str
    x_figure: str
    x_label: str
    y_figure: str
    y_label: str
    note: str


_LATENCY_CURVE = _Curve(
    "Latency against throughput",
    "throughput",
    "Throughput (ok/s)",
    _P99,
    "p99 ms",
    "Where the curve turns upward, more load buys only waiting.",
)
_TOKEN_CURVE = _Curve(
    "Tokens a second for each user against tokens a second in all",
    "tokens_per_s",
    "Tokens/s in all",
    "tokens_per_s_per_user",
    "tokens/s for each user",
    "A user's speed is that of the median stream after its first token. Where the curve drops "
    "straight down, more load buys no more tokens.",
)


def experiment_charts(experiment: Experiment) -> list[Chart]:
    if not experiment.runs:
        return []
    grid = _Grid(experiment)
    has_errors = any(run.total.errors for run in experiment.runs)
    has_limits = any(run.good for run in experiment.runs)
    charts = [
        *grid.chart("Tokens", "tokens/s", "tokens_per_s"),
        *grid.chart("Time to first token, p50", "ms", "first_token_ms.p50"),
        *grid.chart("Time to first token, p99", "ms", "first_token_ms.p99"),
        *(grid.chart("Good requests", "%", "good_rate", scale=100) if has_limits else ()),
        *(grid.chart("Goodput", "good/s", "goodput") if has_limits else ()),
        *grid.chart("Throughput", "ok/s", "throughput"),
        *grid.chart("Latency p99", "ms", _P99),
        *grid.chart("Latency p50", "ms", "latency_ms.p50"),
        *(grid.chart("Errors", "%", "error_rate", scale=100) if has_errors else ()),
        *grid.chart("Cold calls, estimated", "%", "cold_share", scale=100),
        *grid.chart("Cost", "$ a million requests", "cost_per_million"),
        *grid.chart(
            "Cost of tokens", "$ a million output tokens", "cost_per_million_output_tokens"
        ),
        *grid.chart("Scenario duration p50", "ms", ("scenarios", "duration_ms", "p50")),
    ]
    metrics = sorted({name for run in experiment.runs for name in run.metrics})
    for name in metrics[:_CHARTED_METRICS]:
        charts += grid.chart(
            f"Metric {clipped(name)}, mean", "as recorded", ("metrics", name, "mean")
        )
    if experiment.best is not None:
        charts = [replace(chart, marks=[Mark("best", experiment.best)]) for chart in charts]
    return [*grid.curve(_TOKEN_CURVE), *charts, *grid.curve(_LATENCY_CURVE)]


class _Grid:
    """The points as lines. Along x goes the key with the most values, a numeric one if any is."""

    def __init__(self, experiment: Experiment) -> None:
        points, keys = points_of(experiment.runs), varied_keys(experiment.runs)
        self._key = max(reversed(keys), key=lambda key: _fitness(points, key), default=None)
        places = {self._tick(point): point.values.get(self._key or "") for point in points}
        numbers = {tick: value for tick, value in places.items() if is_number(value)}
        if len(numbers) == len(places):
            ticks = sorted((float(value or 0), tick) for tick, value in numbers.items())
            is_wide = ticks[-1][0] >= _WIDE_RANGE * ticks[0][0] > 0
            # A search's values crowd round its boundary, too close to label one by one.
            named = is_wide and experiment.kind == "sweep" and len(ticks) <= _MOST_TICKS
            labelled = ticks if named else ()
            self._axis = Axis(self._key or "", "log" if is_wide else "linear", labelled)
        else:
            ticks = [(float(place), tick) for place, tick in enumerate(places)]
            self._axis = Axis(self._key or "spec", ticks=ticks)
        self._ticks = ticks
        several = self._key is not None and len({point.name for point in points}) > 1
        short = short_keys(keys)
        self._lines: dict[str, dict[str, Point]] = {}
        for point in points:
            others = {short[key]: value for key, value in point.values.items() if key != self._key}
            name = f"{point.name if several else ''} {show_values(others)}".strip()
            name = (name or experiment.name) + (", cut short" if point.was_cut_short else "")
            self._lines.setdefault(name, {})[self._tick(point)] = point

    def _tick(self, point: Point) -> str:
        return show_value(point.values.get(self._key, "not set")) if self._key else point.name

    def chart(self, title: str, unit: str, figure: FigureName, scale: float = 1) -> list[Chart]:
        found = {
            name: [line[tick].estimate(figure) if tick in line else None for _, tick in self._ticks]
            for name, line in self._lines.items()
        }
        if not any(map(any, found.values())):
            return []
        series = _all_series(found, scale)
        y = fitting_axis(unit, series) if unit == "ms" else Axis(unit)
        labels = [f"{self._axis.label} = {tick}" for _, tick in self._ticks]
        xs = [x for x, _ in self._ticks]
        return [Chart(title, self._axis, y, xs, series, "points", labels=labels)]

    def curve(self, curve: _Curve) -> list[Chart]:
        """The dots are joined in the key's order, since the figure along x can fall."""
        dots = [
            (along.value, name, tick, up)
            for name, line in self._lines.items()
            for _, tick in self._ticks
            if (point := line.get(tick))
            and (along := point.estimate(curve.x_figure))
            and (up := point.estimate(curve.y_figure))
        ]
        if len(dots) < 2:
            return []
        found = {
            name: [up if owner == name else None for _, owner, _, up in dots]
            for name in self._lines
        }
        series = _all_series(found, 1)
        xs, labels = [dot[0] for dot in dots], [f"{self._axis.label} = {dot[2]}" for dot in dots]
        x, y = Axis(curve.x_label), fitting_axis(curve.y_label, series)
        return [Chart(curve.title, x, y, xs, series, "points", curve.note, labels)]


def _all_series(lines: dict[str, list[Estimate | None]], scale: float) -> list[Series]:
    series = []
    for place, (name, estimates) in enumerate(lines.items()):
        values = [each.value * scale if each else None for each in estimates]
        line = Series(name, values, PALETTE[place % len(PALETTE)], dashed=place >= len(PALETTE))
        bounded = [each if each and math.isfinite(each.high) else None for each in estimates]
        low = [max(each.low, 0) * scale if each else None for each in bounded]
        high = [each.high * scale if each else None for each in bounded]
        series.append(replace(line, low=low, high=high) if any(bounded) else line)
    return series


def _fitness(points: list[Point], key: str) -> tuple[bool, bool, int]:
    values = [point.values.get(key) for point in points]
    count = len(set(map(show_value, values)))
    return count > 1, all(map(is_number, values)), count


def is_number(value: object) -> bool:
    return type(value) in (int, float)


def varied_keys(runs: Sequence[ExperimentRun]) -> list[str]:
    return list(dict.fromkeys(key for run in runs for key in run.values))


def short_keys(keys: Sequence[str]) -> dict[str, str]:
    """A heading for each key: its last part, if the keys are long and those parts differ."""
    ends = {key: key.rpartition(".")[2] for key in keys}
    is_crowded = sum(map(len, keys)) > _ROOM_FOR_KEYS
    is_clear = len(set(ends.values())) == len(keys) and not any(map(str.isdecimal, ends.values()))
    return ends if is_crowded and is_clear else {key: key for key in keys}
