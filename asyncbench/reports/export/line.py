"""The one-line CSV of the TensorFlow Serving perf script: a header, and a row for each run."""

from asyncbench.core.units import KIB, MIB
from asyncbench.reports.export.csv import csv_text
from asyncbench.results.experiment import Experiment, ExperimentRun
from asyncbench.results.model import ResultData

_HEADER = "model,workers,r/s,ms/req,mb/s,total s,requests,errors,payload kb\n"


def render_result(result: ResultData) -> str:
    return _HEADER + csv_text([_row(ExperimentRun.of(result))])


def render_experiment(experiment: Experiment) -> str:
    return _HEADER + csv_text(map(_row, experiment.runs))


def _row(run: ExperimentRun) -> list[object]:
    total, users = run.total, run.users or 0
    seconds, requests, sent = total.duration_s, total.requests, total.lag_ms.count
    # An open loop has no users, so its ms/req is the mean latency.
    each_ms = seconds * 1000 * users / requests if users and requests else total.latency_ms.mean
    mib_per_s = total.bytes_sent / MIB / seconds if seconds else 0
    body_kib = total.bytes_sent / KIB / sent if sent else 0
    measures = (f"{figure:.3f}" for figure in (total.offered, each_ms or 0, mib_per_s, seconds))
    return [run.name, users, *measures, requests, total.errors, f"{body_kib:.3f}"]
