"""A report as data: sections, tables and charts. Views make a Document, and renderers draw it.

All of its text is raw, and each renderer does its own escaping.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

Layout = Literal["text", "markdown", "html", "notebook", "plot"]  # what a Document is made for
Tone = Literal["good", "bad", "doubtful", "quiet", "strong"]
Alignment = Literal["left", "right"]
Color = Literal["blue", "orange", "teal", "purple", "red", "gold", "pink", "brown", "green", "gray"]
# The page takes its light and dark shades from assets/page.css.
COLORS: dict[Color, str] = {
    "blue": "#2166d9",
    "orange": "#e07b12",
    "teal": "#0d9488",
    "purple": "#8447d6",
    "red": "#d63a3a",
    "gold": "#b99a06",
    "pink": "#d1478f",
    "brown": "#8d6242",
    "green": "#3f9a35",
    "gray": "#6f7989",
}
PALETTE = tuple(COLORS)
PAGE_ROWS = 20  # how many rows of a paged table the page shows at once
_SIMULATED = "Simulated: these figures describe the built-in simulator, not a real endpoint."
_WIDE_RANGE = 40


@dataclass(frozen=True, slots=True)
class Cell:
    """A piece of text. Its tone shows wherever there is colour."""

    text: str
    tone: Tone | None = None


@dataclass(frozen=True, slots=True)
class Quantity(Cell):
    """A figure. `text` shows it, and `value`, in `unit`, is what it sorts by."""

    value: float | None = None
    unit: str = ""


@dataclass(frozen=True, slots=True)
class SweptValue(Quantity):
    """A value of a key that was varied. It sorts as a figure, and is searched as a name."""


@dataclass(frozen=True, slots=True)
class Link(Cell):
    """Text that leads to a file near the page, such as "run-3/report.html"."""

    path: str = ""


Content = str | Cell


def as_cell(content: Content) -> Cell:
    return Cell(content) if isinstance(content, str) else content


@dataclass(frozen=True)
class DataTable:
    """A titled table with a note. With no rows, it is the title and the note alone."""

    title: str
    note: str = ""
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[Content]] = ()
    paged: bool = False  # in the page, where it is also searched, if it is long

    def alignments(self) -> list[Alignment]:
        """Right for a column of only figures, unless it is the first, which names the rows."""
        sides: list[Alignment] = ["left"]
        for column in range(1, len(self.headings)):
            cells = (as_cell(row[column]) for row in self.rows)
            has_words = any(cell.text and not isinstance(cell, Quantity) for cell in cells)
            sides.append("left" if has_words else "right")
        return sides


@dataclass(frozen=True)
class Paragraph:
    """Running text. In a terminal it is indented, and wraps past its bullet."""

    parts: Sequence[Content]
    indent: int = 0
    bullet: Content = ""


@dataclass(frozen=True)
class Code:
    """Preformatted text, which the page folds away under its title."""

    title: str
    text: str


@dataclass(frozen=True)
class Axis:
    """One axis of a chart. A "time" axis is in seconds, and `ticks` label chosen places."""

    label: str
    scale: Literal["linear", "log", "time"] = "linear"
    ticks: Sequence[tuple[float, str]] = ()
    unit: str = ""  # only where the label says more than the unit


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
    """A named vertical line."""

    name: str
    at: float


@dataclass(frozen=True)
class Chart:
    """Series over shared `xs`, which must ascend for a time axis and for bars.

    "lines" break at a None, "points" are dots joined past it, and "stack" is stacked bars.
    `labels`, one for each x, head the read-out under the pointer.
    """

    title: str
    x: Axis
    y: Axis
    xs: Sequence[float]
    series: Sequence[Series]
    kind: Literal["lines", "points", "stack"] = "lines"
    note: str = ""
    labels: Sequence[str] = ()
    bands: Sequence[Band] = ()
    marks: Sequence[Mark] = ()
    wide: bool = False  # takes a whole row of the page; others share theirs
    breaches: Sequence[Band] = ()  # shaded as out of SLO


def fitting_axis(unit: str, series: Iterable[Series]) -> Axis:
    """An axis that is logarithmic if a linear one would flatten the small values."""
    values = [value for each in series for value in each.values if value]
    is_wide = bool(values) and max(values) > _WIDE_RANGE * min(values) > 0
    return Axis(f"{unit}, log scale", "log", unit=unit) if is_wide else Axis(unit)


Block = DataTable | Chart | Paragraph | Code


@dataclass(frozen=True)
class Section:
    """A group of blocks. Only the page shows its title, and leaves it out if it is empty."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class ReportAnswer:
    """What was tested, what held, where it stopped holding, and what to do next."""

    tested: str
    held: str = ""
    fell_short: str = ""
    next_step: str = ""
    best: str = ""  # these two are of several settings
    knee: str = ""

    def lines(self) -> list[tuple[str, str]]:
        """The label and the text of each part that has any."""
        parts = {
            "Tested": self.tested,
            "Held": self.held,
            "Best": self.best,
            "Knee": self.knee,
            "Fell short": self.fell_short,
            "Next": self.next_step,
        }
        return [(label, text) for label, text in parts.items() if text]


@dataclass(frozen=True)
class Banner:
    """A report's conclusion: a word and a sentence, the answer, and its reasons and warnings."""

    word: str
    tone: Tone
    sentence: str = ""
    reasons: Sequence[str] = ()
    warnings: Sequence[str] = ()
    answer: ReportAnswer | None = None


@dataclass(frozen=True)
class Tile:
    """A key figure, which the page shows large at its top."""

    label: str
    figure: Quantity
    aside: str | None = None  # shown after the figure, in place of its unit


@dataclass(frozen=True)
class Document:
    """One report. A renderer leaves out what its medium cannot show, such as a chart in text."""

    title: str
    facts: Sequence[str] = ()  # in small print by the title
    simulated: bool = False
    banner: Banner | None = None
    sections: Sequence[Section] = ()
    tiles: Sequence[Tile] = ()
    parent: Link | None = None  # to the page of the experiment that a run is part of

    @property
    def notice(self) -> str:
        return _SIMULATED if self.simulated else ""

    def blocks(self) -> Iterator[Block]:
        for section in self.sections:
            yield from section.blocks

    def answer_lines(self) -> list[tuple[str, str]]:
        return self.banner.answer.lines() if self.banner and self.banner.answer else []

    def remarks(self) -> list[str]:
        """The banner's reasons and warnings, and the notice, as one list."""
        remarks = []
        if banner := self.banner:
            remarks = [*banner.reasons, *(f"Warning: {message}" for message in banner.warnings)]
        return [*remarks, self.notice] if self.simulated else remarks
