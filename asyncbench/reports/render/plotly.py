"""Draws a Document's charts as one plotly figure."""

import math
from html import escape
from typing import Any

from plotly.graph_objects import Figure
from plotly.subplots import make_subplots

from asyncbench.reports.document import COLORS, Axis, Chart, Color, Document, Mark, Series
from asyncbench.reports.figures import printable

_LOG_AXIS = {"type": "log", "dtick": "D2", "tickformat": ",~r"}
_ROW_PIXELS = 320
_MOST_NAMED_BANDS = 24
_CHARACTERS_ACROSS = 110  # of a mark's name, in a plot of the usual width
_BREACH_FILL = "rgba(214,58,58,0.14)"


def draw(document: Document) -> Figure:
    """The charts, one under another."""
    charts = [block for block in document.blocks() if isinstance(block, Chart)]
    title = ": ".join([document.title, *document.facts])
    if document.simulated:
        title += " (simulated)"
    rows = max(1, len(charts))
    titles = [_text(chart.title) for chart in charts]
    figure = make_subplots(rows=rows, subplot_titles=titles, vertical_spacing=0.33 / rows)
    layout: dict[str, Any] = {"shapes": []}
    time_axis = ""
    for row, chart in enumerate(charts, 1):
        suffix = str(row) if row > 1 else ""
        for series in chart.series:
            figure.add_trace(_trace(chart, series) | {"legend": f"legend{suffix}"}, row, 1)
        layout[f"xaxis{suffix}"], layout[f"yaxis{suffix}"] = _axis(chart.x), _axis(chart.y)
        layout[f"legend{suffix}"] = {
            "y": figure.layout[f"yaxis{suffix}"].domain[1],
            "yanchor": "top",
        }
        if chart.bands:
            layout[f"xaxis{suffix}"]["range"] = [chart.bands[0].start, chart.bands[-1].end]
        if chart.x.scale == "time" and time_axis:
            layout[f"xaxis{suffix}"]["matches"] = time_axis
        elif chart.x.scale == "time":
            time_axis = f"x{suffix}"
        layout["shapes"] += _guides(chart, suffix)
    return figure.update_layout(
        layout,
        title=_text(title),
        height=_ROW_PIXELS * rows + 100,
        template="plotly_white",
        barmode="stack",
        hovermode="x unified",
    )


def _trace(chart: Chart, series: Series) -> dict[str, Any]:
    color = COLORS[series.color]
    trace: dict[str, Any] = {
        "name": _text(series.name),
        "x": list(chart.xs),
        "y": list(series.values),
        "hovertext": [_text(label) for label in chart.labels] or None,
        "marker": {"color": color},
    }
    if series.low and series.high:
        spans = list(zip(series.low, series.values, series.high, strict=True))
        trace["error_y"] = {
            "array": [_gap(value, high) for _, value, high in spans],
            "arrayminus": [_gap(low, value) for low, value, _ in spans],
        }
    if chart.kind == "stack":
        return trace | {"type": "bar"}
    return trace | {
        "type": "scatter",
        "mode": "lines+markers" if chart.kind == "points" or len(chart.xs) < 3 else "lines",
        "connectgaps": chart.kind == "points",
        "line": {"color": color, "dash": "dash" if series.dashed else "solid"},
    }


def _gap(low: float | None, high: float | None) -> float | None:
    return None if low is None or high is None else high - low


def _axis(axis: Axis) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "title": _text(axis.label) + (" (s)" if axis.scale == "time" else "")
    }
    settings |= _LOG_AXIS if axis.scale == "log" else {"rangemode": "tozero"}
    if axis.ticks:
        settings["tickvals"] = [value for value, _ in axis.ticks]
        settings["ticktext"] = [_text(text) for _, text in axis.ticks]
    return settings


def _guides(chart: Chart, suffix: str) -> list[dict[str, Any]]:
    """The bands, breaches and marks, as shapes that carry their own labels."""
    vertical = {"xref": f"x{suffix}", "yref": f"y{suffix} domain", "y0": 0, "y1": 1}
    shapes = [
        vertical
        | {"type": "rect", "x0": band.start, "x1": band.end, "layer": "below"}
        | {"fillcolor": f"rgba(128,128,128,{0.12 if band.shaded else 0.0})"}
        | {"line": {"color": "rgba(128,128,128,0.3)", "width": 1}}
        | (_label(band.name, "gray", "top left") if len(chart.bands) <= _MOST_NAMED_BANDS else {})
        for band in chart.bands
    ]
    shapes += [
        vertical
        | {"type": "rect", "x0": breach.start, "x1": breach.end, "layer": "below"}
        | {"fillcolor": _BREACH_FILL, "line": {"width": 0}, "name": breach.name}
        | (_label(breach.name, "red", "bottom left") if breach is chart.breaches[0] else {})
        for breach in chart.breaches
    ]
    named = _marks_with_room(chart)
    shapes += [
        vertical
        | {"type": "line", "x0": mark.at, "x1": mark.at}
        | {"line": {"color": COLORS["red"], "dash": "dash", "width": 1}}
        | (_label(mark.name, "red", "end") if mark in named else {})
        for mark in chart.marks
    ]
    return shapes


def _marks_with_room(chart: Chart) -> list[Mark]:
    """The marks whose names would not overprint that of an earlier one."""
    if chart.x.scale != "time" or not chart.bands:
        return list(chart.marks)
    character_s = (chart.bands[-1].end - chart.bands[0].start) / _CHARACTERS_ACROSS
    named, free_s = [], -math.inf
    for mark in sorted(chart.marks, key=lambda mark: mark.at):
        half_s = len(mark.name) * character_s / 2
        if mark.at - half_s >= free_s:
            named.append(mark)
            free_s = mark.at + half_s
    return named


def _label(name: str, color: Color, position: str) -> dict[str, Any]:
    font = {"size": 10, "color": COLORS[color]}
    return {"label": {"text": _text(name), "textposition": position, "textangle": 0, "font": font}}


def _text(text: str) -> str:
    """Text escaped for plotly, which reads tags, and formulas between dollar signs."""
    return escape(printable(text), quote=False).replace("$", "&#36;")
