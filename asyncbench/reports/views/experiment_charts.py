"""An experiment's figures against the key that was varied, with a line for each other setting."""

import math
from dataclasses import replace
from typing import NamedTuple

from asyncbench.core.slo import PER_SECOND, SIZES, Rule
from asyncbench.reports.document import PALETTE, Axis, Chart, Mark, Series, fitting_axis
from asyncbench.reports.figures import clipped
from asyncbench.reports.grid import PointGrid
from asyncbench.reports.swept import unit_of
from asyncbench.results.confidence import Estimate
from asyncbench.results.experiment import (
    Experiment,
    FigureName,
    Point,
    shown_rules,
)
from asyncbench.spec.problems import BadValue
from asyncbench.spec.values import parse_rule

_CHARTED_RULES = 4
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
    points = PointGrid(experiment)
    grid = _GridCharts(points, experiment.kind)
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
    rules = shown_rules(experiment)[:_CHARTED_RULES]
    of_rules = [chart for rule in rules for chart in grid.rule_chart(rule)]
    charts = [*of_rules, *charts] if experiment.kind == "search" else [*charts, *of_rules]
    marks = _marks(experiment, points)
    charts = [replace(chart, marks=marks) for chart in charts]
    return [*grid.curve(_TOKEN_CURVE), *charts, *grid.curve(_LATENCY_CURVE)]


def _marks(experiment: Experiment, grid: PointGrid) -> list[Mark]:
    if experiment.kind == "search":
        return [] if experiment.best is None else [Mark("best", experiment.best)]
    return [Mark("knee", knee.at) for knee in grid.knees()] if len(grid.lines) == 1 else []


class _GridCharts:
    """Makes charts of the points. Those that were cut short get a line of their own."""

    def __init__(self, grid: PointGrid, kind: str) -> None:
        self._key, self._ticks = grid.key or "spec", grid.ticks
        self._axis = _key_axis(grid, kind)
        self._lines: dict[str, dict[str, Point]] = {}
        for name, line in grid.lines.items():
            for tick, point in line.items():
                own = f"{name}, cut short" if point.was_cut_short else name
                self._lines.setdefault(own, {})[tick] = point

    def rule_chart(self, text: str) -> list[Chart]:
        """What the rule measured, with its limit."""
        try:
            rule = parse_rule(text)
        except BadValue:  # a later release's
            return []
        unit, scale = _rule_unit(rule), 100 if rule.is_fraction else 1
        limit = Series("Limit", [rule.limit * scale] * len(self._ticks), "red", dashed=True)
        charts = self.chart(f"Rule: {clipped(text)}", unit, ("checks", text, "value"), scale)
        runs = (run for line in self._lines.values() for at in line.values() for run in at.counted)
        has_gaps = any(text in run.checks and run.checks[text].value is None for run in runs)
        note = "It leaves out runs with no figure, such as one above any limit." if has_gaps else ""
        return [replace(chart, series=[*chart.series, limit], note=note) for chart in charts]

    def chart(self, title: str, unit: str, figure: FigureName, scale: float = 1) -> list[Chart]:
        found = {
            name: [line[tick].estimate(figure) if tick in line else None for _, tick in self._ticks]
            for name, line in self._lines.items()
        }
        if not any(map(any, found.values())):
            return []
        series = _all_series(found, scale)
        y = fitting_axis(unit, series) if unit == "ms" else Axis(unit)
        labels = [f"{self._key} = {tick}" for _, tick in self._ticks]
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
        xs, labels = [dot[0] for dot in dots], [f"{self._key} = {dot[2]}" for dot in dots]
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


def _key_axis(grid: PointGrid, kind: str) -> Axis:
    key, ticks = grid.key or "spec", grid.ticks
    if not grid.is_numeric:
        return Axis(key, ticks=ticks)
    is_wide = ticks[-1][0] >= _WIDE_RANGE * ticks[0][0] > 0
    points = (point for line in grid.lines.values() for point in line.values())
    has_text = any(isinstance(point.values[key], str) for point in points)
    # A search's values crowd round its boundary, too close to label one by one.
    if has_text or (is_wide and kind == "sweep" and len(ticks) <= _MOST_TICKS):
        return Axis(key, "log" if is_wide else "linear", ticks)
    label = f"{key} ({unit})" if (unit := unit_of(key)) else key
    return Axis(label, "log" if is_wide else "linear")


def _rule_unit(rule: Rule) -> str:
    if rule.is_in_ms:
        return "ms"
    if rule.is_fraction:
        return "%"
    if rule.is_about_breach or rule.metric == "duration_s":
        return "s"
    if rule.metric in PER_SECOND:
        return "a second"
    if rule.metric in SIZES:
        return "bytes"
    return "as recorded" if rule.recorded_name and rule.statistic != "count" else "in all"
