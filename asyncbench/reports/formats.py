"""Every format of `asyncbench report`, by name."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asyncbench.core.errors import Problem, SpecError

if TYPE_CHECKING:
    from plotly.graph_objects import Figure
    from rich.console import RenderableType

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
Format = str
FORMATS = (*_RENDERERS, "locust")


def render(result: Any, format: str = "text") -> str:  # noqa: A002
    """A result, an experiment or a comparison in one of the formats."""
    from asyncbench.reports.experiment_formats import render_experiment
    from asyncbench.reports.render.notebook import notebook_html
    from asyncbench.reports.views.comparison import render_comparison
    from asyncbench.results.comparison import Comparison
    from asyncbench.results.experiment import Experiment

    if format == "notebook" and isinstance(result, Experiment | Comparison):
        from html import escape

        return f"<pre>{escape(render(result))}</pre>"
    if format == "assertion":
        return render(result)
    if isinstance(result, Experiment):
        return render_experiment(result, format)
    if isinstance(result, Comparison):
        return render_comparison(result, format)
    if format == "notebook":
        return notebook_html(result)
    if format == "locust":
        fix = "give them a prefix: asyncbench report DIR --format locust --output PREFIX"
        raise SpecError(Problem("format", "is 'locust', which is four files and not one text", fix))
    if format not in _RENDERERS:
        fix = f"use one of {', '.join(FORMATS)}"
        raise SpecError(Problem("format", f"is {format!r}, which is not a report format", fix))
    module, function = _RENDERERS[format]
    text: str = getattr(import_module(f"asyncbench.reports.{module}"), function)(result)
    return text


def write_report(result: Any, format: str, output: Path) -> None:  # noqa: A002
    """For "locust", `output` is the prefix of four files."""
    from asyncbench.reports.export.locust import write_locust
    from asyncbench.reports.writing import write_output

    if format == "locust" and hasattr(result, "total"):
        write_locust(result, output)
    else:
        write_output(output, render(result, format))


def for_terminal(subject: Any) -> "RenderableType":
    """A result, an experiment, a comparison or a plan, for a console to print in colour."""
    from asyncbench.core.plan import Plan
    from asyncbench.reports.experiment_formats import summary_of
    from asyncbench.reports.views.comparison import comparison_summary
    from asyncbench.reports.views.plan import describe_plan
    from asyncbench.reports.views.run import summary
    from asyncbench.results.comparison import Comparison
    from asyncbench.results.experiment import Experiment

    if isinstance(subject, Plan):
        return describe_plan(subject)
    if isinstance(subject, Comparison):
        return comparison_summary(subject)
    return summary_of(subject) if isinstance(subject, Experiment) else summary(subject)


def plot(result: Any) -> "Figure":
    """The charts of a result's or an experiment's report, as a plotly figure."""
    from asyncbench.reports.experiment_formats import plot_experiment
    from asyncbench.reports.render import plotly
    from asyncbench.results.experiment import Experiment

    return plot_experiment(result) if isinstance(result, Experiment) else plotly.plot(result)
