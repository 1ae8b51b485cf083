"""An experiment's report.html: the answer, the curves, and a way into each run."""

from dataclasses import replace

from asyncbench.reports.experiment_charts import experiment_charts
from asyncbench.reports.experiment_findings import conclusion, facts_of
from asyncbench.reports.experiment_tables import INTERVALS, point_table, run_table
from asyncbench.reports.figures import dollars, number
from asyncbench.reports.overview import SIMULATED
from asyncbench.reports.page import Block, Link, Page, Part, render_page
from asyncbench.results.experiment import Experiment, ExperimentRun
from asyncbench.results.files import REPORT


def experiment_html(experiment: Experiment) -> str:
    curves: list[Block] = [*experiment_charts(experiment)]
    if any(run.repeat > 1 for run in experiment.runs):
        curves.append(INTERVALS)
    points = [replace(point_table(experiment), note="")] if experiment.kind == "sweep" else []
    parts = [
        Part("Curves", curves),
        Part("Results", points),
        Part("Runs", [run_table(experiment, "Runs", _link)]),
    ]
    notice = SIMULATED if experiment.simulated else ""
    facts, banner, tiles = facts_of(experiment), conclusion(experiment), _tiles(experiment)
    return render_page(Page(experiment.name, facts, notice, banner, tiles, parts))


def _link(text: str, run: ExperimentRun) -> str:
    return Link(text, f"{run.dir}/{REPORT}") if run.dir else text


def _tiles(experiment: Experiment) -> list[tuple[str, str, str]]:
    tiles = []
    if experiment.best is not None:
        tiles.append((f"Best {experiment.plan['key']}", f"{experiment.best:,}", ""))
    if scaling := experiment.autoscaling:
        tiles.append(("Capacity", number(scaling.capacity), "ok/s"))
        target = number(scaling.target_invocations_per_instance)
        tiles.append(("Autoscaling target", target, "a minute"))
    if fleet := experiment.fleet:
        tiles.append((f"Instances for {number(fleet.peak)}/s", f"{fleet.instances:,}", ""))
        if fleet.cost_per_million is not None:
            tiles.append(("A million requests", dollars(fleet.cost_per_million), ""))
    return tiles
