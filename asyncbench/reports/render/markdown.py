"""Draws a Document in Markdown, with the answer first, for a pull request or a CI job's page."""

from collections.abc import Iterable, Iterator

from asyncbench.reports.document import Code, Content, DataTable, Document, Paragraph, as_cell
from asyncbench.reports.figures import for_markdown, printable

_RULERS = {"left": ":---", "right": "---:"}


def draw(document: Document) -> str:
    return "\n\n".join(filter(None, _paragraphs(document))) + "\n"


def _paragraphs(document: Document) -> Iterator[str]:
    if banner := document.banner:
        yield f"## {for_markdown(document.title)}: {banner.word.lower()}"
        yield for_markdown(banner.sentence)
    elif document.title:
        yield f"## {for_markdown(document.title)}"
    answer = [f"**{label}:** {for_markdown(text)}" for label, text in document.answer_lines()]
    yield "\n".join(f"- {item}" for item in (*answer, *map(for_markdown, document.remarks())))
    yield for_markdown(", ".join(document.facts))
    for block in document.blocks():
        if isinstance(block, Paragraph):
            yield f"{_text(block.bullet)} {''.join(map(_text, block.parts))}".strip()
        elif isinstance(block, Code):
            yield f"### {for_markdown(block.title)}"
            yield "\n".join(f"    {printable(line)}" for line in block.text.splitlines())
        elif isinstance(block, DataTable):
            yield f"### {for_markdown(block.title)}"
            if block.rows:
                ruler = _row(_RULERS[side] for side in block.alignments())
                yield "\n".join([_row(block.headings), ruler, *map(_row, block.rows)])
            yield for_markdown(block.note)


def _row(cells: Iterable[Content]) -> str:
    return f"| {' | '.join(map(_text, cells))} |"


def _text(content: Content) -> str:
    return for_markdown(as_cell(content).text)
