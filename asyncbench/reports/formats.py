"""Every format of `asyncbench report`, by name."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from asyncbench.core.errors import Problem, SpecError

if TYPE_CHECKING:
    from asyncbench.results.model import ResultData

# Imported on use, so that naming the formats in --help loads nothing heavy.
_RENDERERS = {
    "text": ("views.run", "render_text"),
    "html": ("views.run_page", "render_html"),
    "markdown": ("render.markdown", "render_markdown"),
    "junit": ("export.junit", "render_junit"),
    "csv": ("export.csv", "render_csv"),
    "hlog": ("export.hlog", "render_hlog"),
    "line": ("export.csv", "render_line"),
    "cluster-json": ("export.cluster_json", "render_cluster_json"),
}
FORMATS = (*_RENDERERS, "locust")


def render(result: "ResultData", format: str = "text") -> str:  # noqa: A002
    """A result as text, html, markdown, junit, csv, hlog, line or cluster-json."""
    if format == "locust":
        fix = "give them a prefix: asyncbench report DIR --format locust --output PREFIX"
        raise SpecError(Problem("format", "is 'locust', which is four files and not one text", fix))
    if format not in _RENDERERS:
        fix = f"use one of {', '.join(FORMATS)}"
        raise SpecError(Problem("format", f"is {format!r}, which is not a report format", fix))
    module, function = _RENDERERS[format]
    text: str = getattr(import_module(f"asyncbench.reports.{module}"), function)(result)
    return text


def write_report(result: "ResultData", format: str, output: Path) -> None:  # noqa: A002
    """For "locust", `output` is the prefix of four files."""
    from asyncbench.reports.export.locust import write_locust
    from asyncbench.reports.writing import write_output

    if format == "locust":
        write_locust(result, output)
    else:
        write_output(output, render(result, format))
