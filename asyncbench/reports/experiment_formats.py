"""Every format of an experiment, by name."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from asyncbench.core.errors import Problem, SpecError
from asyncbench.reports.experiment_charts import experiment_charts
from asyncbench.reports.experiment_html import experiment_html
from asyncbench.reports.experiment_tables import summary_csv
from asyncbench.reports.experiment_text import (
    experiment_lines,
    experiment_markdown,
    experiment_summary,
)
from asyncbench.reports.plot import figure_of
from asyncbench.reports.serverless_html import serverless_html
from asyncbench.reports.serverless_text import serverless_summary
from asyncbench.reports.terminal import Printout
from asyncbench.results.experiment import Experiment

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


def summary_of(experiment: Experiment) -> Printout:
    return (serverless_summary if experiment.kind == "serverless" else experiment_summary)(
        experiment
    )


def render_experiment(experiment: Experiment, format: str) -> str:  # noqa: A002
    renderers: dict[str, Callable[[Experiment], object]] = {
        "text": summary_of,
        "html": serverless_html if experiment.kind == "serverless" else experiment_html,
        "markdown": experiment_markdown,
        "csv": summary_csv,
        "line": experiment_lines,
    }
    if format not in renderers:
        fix = f"use one of {', '.join(renderers)}, or name the folder of one of its runs"
        raise SpecError(Problem("format", f"is {format!r}, which an experiment does not have", fix))
    return str(renderers[format](experiment))


def plot_experiment(experiment: Experiment) -> "Figure":
    simulated = " (simulated)" if experiment.simulated else ""
    title = f"{experiment.name}: {experiment.kind}{simulated}"
    return figure_of(title, experiment_charts(experiment))
