"""The one-line CSV of the TensorFlow Serving perf script."""

from asyncbench.core.units import KIB, MIB
from asyncbench.reports.spreadsheet import csv_text
from asyncbench.results.model import ResultData

LINE_HEADER = "model,workers,r/s,ms/req,mb/s,total s,requests,errors,payload kb"


def render_line(result: ResultData) -> str:
    return f"{LINE_HEADER}\n{line_row(result)}\n"


def line_row(result: ResultData) -> str:
    """With no line ending. An open loop has no users, so its ms/req is the mean latency."""
    total = result.total
    loads = [stage.users or 0 for stage in result.stages]
    users = max((max(load) if isinstance(load, list) else load for load in loads), default=0)
    seconds, requests, sent = total.duration_s, total.requests, total.lag_ms.count
    each_ms = seconds * 1000 * users / requests if users and requests else total.latency_ms.mean
    mib_per_s = total.bytes_sent / MIB / seconds if seconds else 0
    body_kib = total.bytes_sent / KIB / sent if sent else 0
    measures = (f"{figure:.3f}" for figure in (total.offered, each_ms or 0, mib_per_s, seconds))
    row = [result.name, users, *measures, requests, total.errors, f"{body_kib:.3f}"]
    return csv_text([row]).removesuffix("\n")
