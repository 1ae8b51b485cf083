"""A table of text, which the terminal, Markdown and the page each draw in their own way."""

import re
from collections.abc import Iterator, Mapping, Sequence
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
