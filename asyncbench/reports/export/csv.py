"""CSV reports, in which no name or message can become a formula."""

import csv
import io
from collections.abc import Callable, Iterable, Mapping
from itertools import chain

from asyncbench.core.units import KIB, MIB
from asyncbench.reports.figures import for_spreadsheet
from asyncbench.results.experiment import ExperimentRun
from asyncbench.results.model import ResultData
from asyncbench.results.result import flat_rows

_HEADER = "model,workers,r/s,ms/req,mb/s,total s,requests,errors,payload kb"


def csv_text(rows: Iterable[Iterable[object]], ending: str = "\n") -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator=ending).writerows(
        [for_spreadsheet(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def csv_table(rows: Callable[[], Iterable[Mapping[str, object]]]) -> str:
    """With a column for every key that any row has. The rows are made twice, and never held."""
    columns = list(dict.fromkeys(key for row in rows() for key in row))
    return csv_text(chain([columns], (map(row.get, columns) for row in rows())))


def render_csv(result: ResultData) -> str:
    if not result.stages:  # It was stopped in its warm-up, and a reader still needs a header.
        return csv_text([["name", *flat_rows(result, "total")[0]]])
    return csv_table(lambda: flat_rows(result, "stages"))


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
