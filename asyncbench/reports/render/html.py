"""Draws a Document as one HTML file that loads nothing."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import orjson
from markupsafe import Markup

from asyncbench.core.version import VERSION
from asyncbench.reports.document import (
    PAGE_ROWS,
    Content,
    Document,
    Link,
    Quantity,
    SweptValue,
    as_cell,
)
from asyncbench.reports.figures import printable

_SCRIPTS = ("nodes", "axes", "guides", "zoom", "readout", "charts", "overflow", "tables", "start")


def render_page(document: Document, *, live: bool = False, preface: str = "") -> str:
    """The whole page. A `live` one follows a run that is in progress."""
    names = [f"scripts/{name}.js" for name in _SCRIPTS]
    if live:
        names.append("live.js")
    script = "\n".join(map(_asset, names))
    return template("page.html").render(
        document=document,
        sections=[section for section in document.sections if section.blocks],
        live=live,
        preface=preface,
        version=VERSION,
        style=Markup(_asset("page.css") + (_asset("live.css") if live else "")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


draw = render_page


def render_piece(macro: str, *arguments: Any) -> str:
    """One macro of assets/blocks.html, for a page that is already open."""
    return str(getattr(template("blocks.html").module, macro)(*arguments))


@cache
def _asset(name: str) -> str:
    return (files("asyncbench.reports") / "assets" / name).read_text(encoding="utf-8")


@cache
def template(name: str) -> jinja2.Template:
    """A template of assets/, which escapes whatever it is given."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.filters.update(json=_embedded_json, lines=_printable_lines, cell=as_cell)
    environment.filters.update(script_row=lambda row: list(map(_script_cell, row)))
    environment.globals.update(kind_of=lambda block: type(block).__name__, page_rows=PAGE_ROWS)
    return environment.get_template(name)


def _shown(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _printable_lines(text: str) -> Markup:
    return Markup("\n").join(map(printable, text.split("\n")))


def _embedded_json(value: Any) -> Markup:
    """JSON with no "<" in it, so that nothing in the data can end its script element."""
    text = orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return Markup(text.replace("<", "\\u003c"))


def _script_cell(content: Content) -> str | list[Any]:
    """A cell for assets/scripts/tables.js: its text, or [text, value or path, tone, is swept]."""
    if isinstance(content, str):
        return printable(content)
    fields: list[Any] = [printable(content.text), None]
    if isinstance(content, Quantity):
        fields[1] = content.value
    elif isinstance(content, Link):
        fields[1] = content.path
    if isinstance(content, SweptValue):
        return [*fields, content.tone, True]
    return [*fields, content.tone] if content.tone else fields
