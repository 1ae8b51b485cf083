"""Draws a Document for a terminal, within 100 columns and the console's own encoding."""

import io
from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from asyncbench.reports.document import Cell, Code, Content, DataTable, Document, Paragraph, as_cell
from asyncbench.reports.figures import printable

WIDTH = 100
_INDENT = 2
_STYLES = {"good": "green", "bad": "red", "doubtful": "yellow", "quiet": "dim", "strong": "bold"}


def draw(document: Document) -> str:
    """Plain text, with no colour."""
    file = io.StringIO()
    console = Console(
        file=file, width=WIDTH, color_system=None, force_jupyter=False, legacy_windows=False
    )
    console.print(RichDocument(document))
    return file.getvalue()


@dataclass(frozen=True)
class RichDocument:
    """A Document that a rich console can print."""

    document: Document

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        options = options.update_width(min(WIDTH, options.max_width))
        for part in _Renderables(options.encoding, options.max_width).of(self.document):
            for segments in console.render_lines(part, options, pad=False):
                line = Text.assemble(*((each.text, each.style or "") for each in segments))
                line.rstrip()
                yield line


@dataclass(frozen=True)
class _Renderables:
    encoding: str
    width: int

    def of(self, document: Document) -> Iterator[RenderableType]:
        if document.title:
            facts = Cell(f"  {', '.join(document.facts)}", "quiet")
            yield self._text(Cell(document.title, "strong"), facts)
        if document.notice:
            yield self._text(Cell(document.notice, "doubtful"))
        for block in document.blocks():
            if isinstance(block, Paragraph):
                yield self._paragraph(block)
            elif isinstance(block, DataTable | Code):
                yield Text()
                yield self._text(Cell(block.title, "strong"))
                yield from (Padding.indent(part, _INDENT) for part in self._body(block))
        # The answer comes last, where the eye is when a command ends.
        if banner := document.banner:
            yield Text()
            yield self._text(Cell(banner.word.upper(), banner.tone), f"  {banner.sentence}")
            lines = document.answer_lines()
            width = max((len(label) + 1 for label, _ in lines), default=0)
            for label, text in lines:
                bullet = Cell(f"{label}:".ljust(width), "strong")
                yield self._paragraph(Paragraph([text], _INDENT, bullet))
            for reason in banner.reasons:
                yield self._paragraph(Paragraph([reason], _INDENT, "-"))
            for warning in banner.warnings:
                yield self._paragraph(Paragraph([warning], _INDENT, Cell("Warning:", "doubtful")))

    def _text(self, *parts: Content) -> Text:
        text = Text(overflow="fold")
        for cell in map(as_cell, parts):
            encoded = printable(cell.text).encode(self.encoding, "backslashreplace")
            text.append(encoded.decode(self.encoding), _STYLES[cell.tone] if cell.tone else None)
        return text

    def _paragraph(self, paragraph: Paragraph) -> RenderableType:
        body: RenderableType = self._text(*paragraph.parts)
        if paragraph.bullet:
            grid = Table.grid(padding=(0, 1))
            grid.add_column(no_wrap=True)
            grid.add_row(self._text(paragraph.bullet), body)
            body = grid
        return Padding.indent(body, paragraph.indent) if paragraph.indent else body

    def _body(self, block: DataTable | Code) -> Iterator[RenderableType]:
        if isinstance(block, Code):
            yield from map(self._text, block.text.splitlines())
            return
        if block.rows:
            yield self._table(block)
        if block.note:
            yield self._text(Cell(block.note, "quiet"))

    def _table(self, block: DataTable) -> Table:
        headings = [self._text(heading) for heading in block.headings]
        rows = [[self._text(cell) for cell in row] for row in block.rows]
        # The gaps narrow before any name or heading has to wrap.
        columns = zip(headings, *rows, strict=True)
        widths = [max(cell.cell_len for cell in column) for column in columns]
        gap = 2 if _INDENT + sum(widths) + 2 * (len(widths) - 1) <= self.width else 1
        table = Table(box=None, padding=(0, gap, 0, 0), pad_edge=False, header_style="dim")
        for heading, side in zip(headings, block.alignments(), strict=True):
            table.add_column(heading, justify=side, overflow="fold")
        for row in rows:
            table.add_row(*row)
        return table
