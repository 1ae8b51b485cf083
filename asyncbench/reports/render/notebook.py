"""Draws a Document for Jupyter: HTML and SVG with no script, in the notebook's own colours."""

import math
from collections.abc import Iterable

from asyncbench.reports.document import COLORS, Axis, Chart, Document
from asyncbench.reports.figures import number
from asyncbench.reports.render.html import template

_TICKS = 5


def draw(document: Document) -> str:
    return template("notebook.html").render(document=document, colors=COLORS, scales=_scales)


class _Scale:
    """Places values along an axis, from 0 at one end to 1 at the other."""

    def __init__(self, axis: Axis, values: Iterable[float | None]) -> None:
        self._is_log = axis.scale == "log"
        known = [value for value in values if value is not None]
        ends = [value for value in known if value > 0] if self._is_log else [0, *known]
        self._low = min(ends, default=1)
        high = max(ends, default=1)
        self._span = (math.log(high / self._low) if self._is_log else high - self._low) or 1
        steps = (self._span * step / (_TICKS - 1) for step in range(_TICKS))
        ticks = (self._low * math.exp(step) if self._is_log else self._low + step for step in steps)
        self.ticks = axis.ticks or [(value, number(value)) for value in ticks]

    def __call__(self, value: float) -> float:
        value = max(value, self._low)
        return (math.log(value / self._low) if self._is_log else value - self._low) / self._span


def _scales(chart: Chart) -> tuple[_Scale, _Scale]:
    heights = (value for each in chart.series for value in (*each.values, *each.low, *each.high))
    return _Scale(chart.x, chart.xs), _Scale(chart.y, heights)
