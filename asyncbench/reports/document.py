"""Tables and charts as data, which the renderers draw."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from asyncbench.reports.figures import number

Row = Mapping[str, Any]
Tone = Literal["good", "bad", "doubtful", "quiet", "strong"]
STATUS_TONES: dict[str, Tone] = {
    "passed": "good",
    "failed": "bad",
    "inconclusive": "doubtful",
    "interrupted": "doubtful",
    "not_judged": "quiet",
}
_FIGURE = re.compile(r"-?$|[-+<>$]{0,2}\d(?:[^a-zA-Z]| to )*[a-zA-Z/]{0,8}\)?$")


# Each has a light and a dark shade in assets/page.css.
Color = Literal["blue", "orange", "teal", "purple", "red", "gold", "pink", "brown", "green", "gray"]
PALETTE: tuple[Color, ...] = (
    *("blue", "orange", "teal", "purple", "red"),
    *("gold", "pink", "brown", "green", "gray"),
)
Kind = Literal["lines", "points", "stack"]
_WIDE_RANGE = 40


class Marked(str):
    """A cell that stands out where there is colour, and is plain text elsewhere."""

    tone: Tone

    def __new__(cls, text: str, tone: Tone) -> Self:
        marked = super().__new__(cls, text)
        marked.tone = tone
        return marked


def marked_status(status: str) -> Marked:
    return Marked(status.replace("_", " "), STATUS_TONES.get(status, "doubtful"))


@dataclass(frozen=True)
class Section:
    """Give it raw text: whatever draws it does the escaping. It may be a note alone."""

    title: str
    note: str = ""
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    sortable: bool = False  # in the page, where it is also paged and searched if it is long

    def figure_columns(self) -> list[bool]:
        """Which columns hold only figures, and so line up on the right."""
        return [
            column > 0 and all(_FIGURE.match(row[column]) for row in self.rows)
            for column in range(len(self.headings))
        ]


def as_cell(value: Any) -> str:
    if isinstance(value, str):
        return value  # It may be marked, or a link.
    if isinstance(value, float) or value is None:
        return number(value)
    return f"{value:,}" if type(value) is int else str(value)


def table(
    title: str, note: str, columns: Mapping[str, str], rows: Sequence[Row]
) -> Iterator[Section]:
    """`columns` gives each key's heading. Empty ones are left out, and so is a table of one."""
    kept = [key for key in columns if any(row.get(key) is not None for row in rows)]
    if kept[1:]:
        cells = [[as_cell(row.get(key)) for key in kept] for row in rows]
        yield Section(title, note, [columns[key] for key in kept], cells)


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
