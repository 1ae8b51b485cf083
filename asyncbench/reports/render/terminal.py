"""Sections and lines for a terminal, within 100 columns and the console's own encoding."""

import io
from collections.abc import Iterator, Sequence

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from asyncbench.reports.document import Marked, Section
from asyncbench.reports.figures import printable

WIDTH = 100
_INDENT = 2
_STYLES = {"good": "green", "bad": "red", "doubtful": "yellow", "quiet": "dim", "strong": "bold"}


class Line:
    """Raw text, in parts that may be `Marked`. It wraps under its own start, past the `bullet`."""

    def __init__(self, *parts: str, indent: int = 0, bullet: str = "") -> None:
        self.parts, self.indent, self.bullet = parts, indent, bullet


class Printout:
    """A rich renderable. Sections are set apart by a blank line."""

    def __init__(self, blocks: Sequence[Section | Line]) -> None:
        self._blocks = blocks

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        options = options.update_width(min(WIDTH, options.max_width))
        pen = _Pen(options)
        for block in self._blocks:
            for part in pen.section(block) if isinstance(block, Section) else [pen.line(block)]:
                for segments in console.render_lines(part, options, pad=False):
                    line = Text.assemble(*((each.text, each.style or "") for each in segments))
                    line.rstrip()
                    yield line

    def __str__(self) -> str:
        file = io.StringIO()
        Console(
            file=file, width=WIDTH, color_system=None, force_jupyter=False, legacy_windows=False
        ).print(self)
        return file.getvalue()


class _Pen:
    def __init__(self, options: ConsoleOptions) -> None:
        self._encoding, self._width = options.encoding, options.max_width

    def text(self, *parts: str) -> Text:
        text = Text(overflow="fold")
        for part in parts:
            safe = printable(part).encode(self._encoding, "backslashreplace").decode(self._encoding)
            text.append(safe, _STYLES[part.tone] if isinstance(part, Marked) else None)
        return text

    def line(self, line: Line) -> RenderableType:
        body: RenderableType = self.text(*line.parts)
        if line.bullet:
            grid = Table.grid(padding=(0, 1))
            grid.add_column(no_wrap=True)
            grid.add_row(self.text(line.bullet), body)
            body = grid
        return Padding.indent(body, line.indent) if line.indent else body

    def section(self, section: Section) -> Iterator[RenderableType]:
        yield Text()
        yield self.text(Marked(section.title, "strong"))
        if section.rows:
            yield Padding.indent(self._table(section), _INDENT)
        if section.note:
            yield self.line(Line(Marked(section.note, "quiet"), indent=_INDENT))

    def _table(self, section: Section) -> Table:
        headings = [self.text(heading) for heading in section.headings]
        rows = [[self.text(cell) for cell in row] for row in section.rows]
        columns = list(zip(*rows, strict=True))
        figures = section.figure_columns()
        # Names and headings wrap before any figure does, and the gaps narrow before that.
        widths = [max(cell.cell_len for cell in column) for column in columns]
        wanted = [max(width, head.cell_len) for width, head in zip(widths, headings, strict=True)]
        gap = 2 if _INDENT + sum(wanted) + 2 * (len(wanted) - 1) <= self._width else 1
        table = Table(box=None, padding=(0, gap, 0, 0), pad_edge=False, header_style="dim")
        for heading, is_figure in zip(headings, figures, strict=True):
            table.add_column(heading, justify="right" if is_figure else "left", overflow="fold")
        for row in rows:
            table.add_row(*row)
        return table
