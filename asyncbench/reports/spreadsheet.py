"""CSV in which no name or message can become a formula."""

import csv
import io
from collections.abc import Callable, Iterable, Mapping
from itertools import chain

from asyncbench.reports.escaping import for_spreadsheet
from asyncbench.results.model import ResultData
from asyncbench.results.result import flat_rows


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
