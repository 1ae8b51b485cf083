"""The summary of a run in Markdown, for a pull request or a CI job's page."""

from collections.abc import Iterable

from asyncbench.reports.document import Section
from asyncbench.reports.figures import for_markdown
from asyncbench.reports.views import overview, run_tables
from asyncbench.results.model import ResultData

_ERRORS_SHOWN = 10


def render_markdown(result: ResultData) -> str:
    verdict = result.verdict
    sections = [
        *run_tables.brief_tables(result),
        *run_tables.error_table(result.error_details, _ERRORS_SHOWN),
        *run_tables.rule_table(result),
    ]
    blocks = [
        f"## {for_markdown(result.name)}: {verdict.status}",
        overview.verdict_meaning(result),
        "\n".join(f"- {for_markdown(note)}" for note in overview.remarks(result)),
        for_markdown(", ".join(overview.identity(result))),
        *map(markdown_section, sections),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def markdown_section(section: Section) -> str:
    blocks = [f"### {for_markdown(section.title)}"]
    if section.rows:
        sides = ("---:" if is_figure else ":---" for is_figure in section.figure_columns())
        rows = (_row(map(for_markdown, row)) for row in section.rows)
        blocks.append("\n".join([_row(map(for_markdown, section.headings)), _row(sides), *rows]))
    if section.note:
        blocks.append(for_markdown(section.note))
    return "\n\n".join(blocks)


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
