"""The one-line CSV of the TensorFlow Serving perf script."""

from collections.abc import Iterable

from asyncbench.core.units import KIB, MIB
from asyncbench.reports.spreadsheet import csv_text
from asyncbench.results.experiment import ExperimentRun
from asyncbench.results.model import ResultData

_HEADER = "model,workers,r/s,ms/req,mb/s,total s,requests,errors,payload kb"


def render_line(result: ResultData) -> str:
    return line_table([ExperimentRun.of(result)])


def line_table(runs: Iterable[ExperimentRun]) -> str:
    return f"{_HEADER}\n{csv_text(map(_row, runs))}"


def _row(run: ExperimentRun) -> list[object]:
    """An open loop has no users, so its ms/req is the mean latency."""
    total, users = run.total, run.users or 0
    seconds, requests, sent = total.duration_s, total.requests, total.lag_ms.count
    each_ms = seconds * 1000 * users / requests if users and requests else total.latency_ms.mean
    mib_per_s = total.bytes_sent / MIB / seconds if seconds else 0
    body_kib = total.bytes_sent / KIB / sent if sent else 0
    measures = (f"{figure:.3f}" for figure in (total.offered, each_ms or 0, mib_per_s, seconds))
    return [run.name, users, *measures, requests, total.errors, f"{body_kib:.3f}"]
