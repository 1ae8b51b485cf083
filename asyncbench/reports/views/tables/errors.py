"""A run's errors: their kinds, their tracebacks, and the failures that were kept."""

from collections.abc import Sequence

from asyncbench.reports.cells import Fields, count, figure
from asyncbench.reports.document import Cell, Code, Content, DataTable
from asyncbench.reports.figures import NONE, clipped
from asyncbench.reports.views.advice import advice_for, error_name
from asyncbench.results.model import ErrorDetail, FailedRequest

_NO_MESSAGE = Cell("(none)", "quiet")
_BODY_CHARACTERS = 300


def error_table(
    errors: Sequence[ErrorDetail], spec: Fields, limit: int | None = None
) -> list[DataTable]:
    rows: list[list[Content]] = [
        [
            error_name(error),
            count(error.count),
            error.message or _NO_MESSAGE,
            advice_for(error, spec),
        ]
        for error in errors[:limit]
    ]
    headings = ("Error", "Count", "First message", "Likely cause and fix")
    note = f"The {limit} commonest of {len(errors)} kinds." if len(rows) < len(errors) else ""
    return [DataTable("Errors", note, headings, rows)] if rows else []


def tracebacks(errors: Sequence[ErrorDetail]) -> list[Code]:
    return [
        Code(f"First traceback of {error_name(error)}", error.traceback.rstrip())
        for error in errors
        if error.traceback
    ]


def failure_table(failures: Sequence[FailedRequest]) -> list[DataTable]:
    """The kept failures, without the columns that none of them fills."""
    if not failures:
        return []
    columns: dict[str, list[Content | None]] = {
        "At s": [figure(each.t_s, "s") for each in failures],
        "Error": [error_name(each) + (", in warm-up" if each.warmup else "") for each in failures],
        "Request": [each.request for each in failures],
        "Model": [each.model for each in failures],
        "Request id": [each.request_id for each in failures],
        "Message": [each.message for each in failures],
        "Start of the reply": [clipped(each.body or "", _BODY_CHARACTERS) for each in failures],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    rows = [[cell or NONE for cell in row] for row in zip(*columns.values(), strict=True)]
    note = "The first few of each kind, as in failures.jsonl."
    return [DataTable("Failed requests", note, list(columns), rows, paged=True)]
