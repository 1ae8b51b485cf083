"""A short display of a result for Jupyter. It has no script, and takes the notebook's colours."""

from html import escape

from asyncbench.reports.document import STATUS_TONES, Marked, Section
from asyncbench.reports.figures import printable
from asyncbench.reports.views import overview, run_tables
from asyncbench.results.model import ResultData

_STYLES = {
    "good": "color:#2a9d55;font-weight:600",
    "bad": "color:#e04545;font-weight:600",
    "doubtful": "color:#c4850c;font-weight:600",
    "quiet": "opacity:.65",
    "strong": "font-weight:600",
}
_ERRORS_SHOWN = 3


def notebook_html(result: ResultData) -> str:
    verdict = result.verdict
    status = Marked(verdict.status, STATUS_TONES[verdict.status])
    notes = overview.remarks(result)
    sections = [
        *run_tables.stage_table(result),
        *run_tables.token_table(result),
        *run_tables.error_table(result.error_details, _ERRORS_SHOWN),
    ]
    # The classes keep MathJax from reading dollar signs as formulas.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><b>{_span(result.name)}</b>: {_span(status)}. {overview.verdict_meaning(result)}</p>"
        f"<ul>{''.join(f'<li>{_span(note)}</li>' for note in notes)}</ul>"
        f"{''.join(map(_table, sections))}</div>"
    )


def _table(section: Section) -> str:
    sides = ["right" if is_figure else "left" for is_figure in section.figure_columns()]
    rows = (
        "".join(
            f'<{tag} style="text-align:{side}">{_span(cell)}</{tag}>'
            for cell, side in zip(row, sides, strict=True)
        )
        for tag, row in (("th", section.headings), *(("td", row) for row in section.rows))
    )
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def _span(text: str) -> str:
    safe = escape(printable(text))
    return f'<span style="{_STYLES[text.tone]}">{safe}</span>' if isinstance(text, Marked) else safe
