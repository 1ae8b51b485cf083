"""A chart as data. assets/charts.js draws it in a page, and plot.py hands it to plotly."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

# Each has a light and a dark shade in assets/page.css.
Color = Literal["blue", "orange", "teal", "purple", "red", "gold", "pink", "brown", "green", "gray"]
PALETTE: tuple[Color, ...] = (
    *("blue", "orange", "teal", "purple", "red"),
    *("gold", "pink", "brown", "green", "gray"),
)
Kind = Literal["lines", "points", "stack"]
_WIDE_RANGE = 40


@dataclass(frozen=True)
class Axis:
    """`label` holds the unit. "time" is in seconds. `ticks` name places, as for categories."""

    label: str
    scale: Literal["linear", "log", "time"] = "linear"
    ticks: Sequence[tuple[float, str]] = ()


@dataclass(frozen=True)
class Series:
    """A value for each of the chart's `xs`, or None. `low` and `high` give error bars."""

    name: str
    values: Sequence[float | None]
    color: Color = "blue"
    dashed: bool = False
    low: Sequence[float | None] = ()
    high: Sequence[float | None] = ()


@dataclass(frozen=True)
class Band:
    """A named span of the x axis, such as a stage."""

    name: str
    start: float
    end: float
    shaded: bool = False


@dataclass(frozen=True)
class Mark:
    """A named line across the chart."""

    name: str
    at: float
    axis: Literal["x", "y"] = "x"


@dataclass(frozen=True)
class Chart:
    """Its "lines" break at a None, "points" are dots joined past it, and "stack" is bars.

    Values are joined in the order of `xs`, which must ascend for a time axis and for bars.
    `labels`, one for each x, head the read-out under the pointer.
    """

    title: str
    x: Axis
    y: Axis
    xs: Sequence[float]
    series: Sequence[Series]
    kind: Kind = "lines"
    note: str = ""
    labels: Sequence[str] = ()
    bands: Sequence[Band] = ()
    marks: Sequence[Mark] = ()
    wide: bool = False  # takes a whole row of the page; others share theirs


def fitting_axis(label: str, series: Iterable[Series]) -> Axis:
    """Logarithmic when a straight scale would flatten the small values."""
    values = [value for each in series for value in each.values if value]
    is_wide = bool(values) and max(values) > _WIDE_RANGE * min(values) > 0
    return Axis(f"{label}, log scale", "log") if is_wide else Axis(label)
