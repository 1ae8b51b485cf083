"""Every format of an experiment, by name."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from asyncbench.core.errors import Problem, SpecError
from asyncbench.reports.export.csv import line_table
from asyncbench.reports.render.brief import Brief
from asyncbench.reports.render.plotly import figure_of
from asyncbench.reports.render.terminal import Printout
from asyncbench.reports.views.experiment import (
    conclusion,
    experiment_html,
    facts_of,
    point_table,
    run_table,
    summary_csv,
)
from asyncbench.reports.views.experiment_charts import experiment_charts
from asyncbench.reports.views.serverless import Findings, serverless_charts, serverless_html
from asyncbench.results.experiment import Experiment

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


def summary_of(experiment: Experiment) -> Printout:
    return _brief(experiment).printout()


def page_of(experiment: Experiment) -> str:
    return (serverless_html if experiment.kind == "serverless" else experiment_html)(experiment)


_RENDERERS: dict[str, Callable[[Experiment], object]] = {
    "text": summary_of,
    "html": page_of,
    "markdown": lambda experiment: _brief(experiment).markdown(),
    "csv": summary_csv,
    "line": lambda experiment: line_table(experiment.runs),
}


def render_experiment(experiment: Experiment, format: str) -> str:  # noqa: A002
    if format not in _RENDERERS:
        fix = f"use one of {', '.join(_RENDERERS)}, or name the folder of one of its runs"
        raise SpecError(Problem("format", f"is {format!r}, which an experiment does not have", fix))
    return str(_RENDERERS[format](experiment))


def plot_experiment(experiment: Experiment) -> "Figure":
    simulated = " (simulated)" if experiment.simulated else ""
    charts = serverless_charts if experiment.kind == "serverless" else experiment_charts
    return figure_of(f"{experiment.name}: {experiment.kind}{simulated}", charts(experiment))


def _brief(experiment: Experiment) -> Brief:
    if experiment.kind == "serverless":
        findings = Findings(experiment)
        answer = findings.conclusion()
        tables = [*findings.size_tables(), *findings.concurrency_table()]
    else:
        answer, is_search = conclusion(experiment), experiment.kind == "search"
        tables = [run_table(experiment, "Trials") if is_search else point_table(experiment)]
    return Brief(experiment.name, facts_of(experiment), experiment.simulated, answer, tables)
