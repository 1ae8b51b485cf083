"""CSV reports, in which no name or message can become a formula."""

import csv
import io
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any, cast

from asyncbench.reports.figures import for_spreadsheet
from asyncbench.results.experiment import Experiment, run_row
from asyncbench.results.model import ResultData
from asyncbench.results.result import Result, flat_rows


class MultilineText(str):
    """Text that keeps its line ends in a CSV cell, such as a traceback."""


def render_result(result: ResultData) -> str:
    if not result.stages:  # It was stopped in its warm-up, and a reader still needs a header.
        return csv_text([["name", *flat_rows(result, "total")[0]]])
    return _csv_table(lambda: flat_rows(result, "stages"))


def render_experiment(experiment: Experiment) -> str:
    return _csv_table(lambda: map(run_row, experiment.runs))


def render_table(subject: Result | Experiment, table: str) -> str:
    """Any table that `rows` has. It is empty if that has no rows."""
    rows = subject.rows(cast(Any, table))
    return _csv_table(lambda: rows) if rows else ""


def _csv_table(rows: Callable[[], Iterable[Mapping[str, object]]]) -> str:
    """CSV with a column for every key of any row. The rows are made twice, to save memory."""
    columns = list(dict.fromkeys(key for row in rows() for key in row))
    return csv_text(chain([columns], (map(row.get, columns) for row in rows())))


def csv_text(rows: Iterable[Iterable[object]], ending: str = "\n") -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator=ending).writerows(map(_guarded, row) for row in rows)
    return text.getvalue()


def _guarded(cell: object) -> object:
    if isinstance(cell, MultilineText):
        return "\n".join(map(for_spreadsheet, cell.split("\n")))
    return for_spreadsheet(cell) if isinstance(cell, str) else cell
