"""The shell of every HTML report: one file that loads nothing. Give it raw text; it escapes."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import orjson
from markupsafe import Markup

from asyncbench.core.version import VERSION
from asyncbench.reports.document import Chart, Section, Tone
from asyncbench.reports.figures import printable

PAGE_ROWS = 20


@dataclass(frozen=True)
class Banner:
    """The answer, in a word and a sentence, with what led to it."""

    word: str
    tone: Tone
    sentence: str = ""
    reasons: Sequence[str] = ()
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Code:
    """Preformatted text, folded away under its title."""

    title: str
    text: str


class Link(str):
    """A cell that leads to a file near the page, such as "run-3/report.html"."""

    path: str

    def __new__(cls, text: str, path: str) -> "Link":
        link = super().__new__(cls, text)
        link.path = path
        return link


Block = Chart | Section | Code | str


@dataclass(frozen=True)
class Part:
    """A heading and what is under it. One with no blocks is left out."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    title: str
    facts: Sequence[str] = ()  # in small print under the title
    notice: str = ""
    banner: Banner | None = None
    tiles: Sequence[tuple[str, str, str]] = ()  # label, figure, unit
    parts: Sequence[Part] = ()


def render_page(page: Page, *, live: bool = False) -> str:
    names = ("charts.js", "tables.js", *(["live.js"] if live else []))
    script = "\n".join(map(_asset, names))
    return _template("page.html").render(
        page=page,
        parts=[part for part in page.parts if part.blocks],
        live=live,
        version=VERSION,
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def render_piece(macro: str, *arguments: Any) -> str:
    """One macro of assets/blocks.html, for a page that is already open."""
    return str(getattr(_template("blocks.html").module, macro)(*arguments))


@cache
def _asset(name: str) -> str:
    return (files("asyncbench.reports") / "assets" / name).read_text(encoding="utf-8")


def _template(name: str) -> jinja2.Template:
    return _environment().get_template(name)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.filters.update(json=_embedded_json, lines=_printable_lines, cells=_cells)
    environment.globals.update(kind_of=lambda block: type(block).__name__, page_rows=PAGE_ROWS)
    return environment


def _shown(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _printable_lines(text: str) -> Markup:
    return Markup("\n").join(map(printable, text.split("\n")))


def _embedded_json(value: Any) -> Markup:
    """With no "<" in it, nothing in the data can end its script element."""
    text = orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return Markup(text.replace("<", "\\u003c"))


def _cells(section: Section) -> list[list[Any]]:
    """For assets/tables.js: a cell is its text, or its text, tone and link."""
    return [
        [
            printable(cell)
            if type(cell) is str
            else [printable(cell), getattr(cell, "tone", ""), getattr(cell, "path", "")]
            for cell in row
        ]
        for row in section.rows
    ]
