"""Makes the typed cells of a table from values."""

from collections.abc import Mapping, Sequence
from typing import Any

from asyncbench.reports.document import Cell, Content, DataTable, Quantity, Tone
from asyncbench.reports.figures import NONE, amount, dollars, number, percent

Fields = Mapping[str, Any]
WORST_FIRST = ("failed", "inconclusive", "interrupted", "passed", "not_judged")
_STATUS_TONES: dict[str, Tone] = {
    "passed": "good",
    "failed": "bad",
    "not_judged": "quiet",
    "out_of_memory": "bad",
    "not_deployed": "bad",
}


def figure(value: float | None, unit: str = "") -> Quantity:
    return Quantity(number(value), value=value, unit=unit)


def ms(value: float | None) -> Quantity:
    return figure(value, "ms")


def recorded(value: float | None) -> Quantity:
    """A figure of a metric that a hook recorded."""
    return Quantity(amount(value), value=value)


def count(value: int, tone: Tone | None = None) -> Quantity:
    return Quantity(f"{value:,}", tone, value)


def share(fraction: float | None) -> Quantity:
    if fraction is None:
        return Quantity(NONE, unit="%")
    return Quantity(percent(fraction), value=fraction * 100, unit="%")


def money(cost: float | None) -> Quantity:
    return Quantity(dollars(cost), value=cost, unit="$")


def tone_of(status: str) -> Tone:
    return _STATUS_TONES.get(status, "doubtful")


def status_cell(status: str) -> Cell:
    return Cell(status.replace("_", " "), tone_of(status))


def cell_of(value: Any) -> Content:
    """The cell that suits the value's type."""
    if isinstance(value, str | Cell):
        return value
    if isinstance(value, float) or value is None:
        return figure(value)
    return count(value) if type(value) is int else str(value)


def table_of(
    title: str, note: str, columns: Mapping[str, str], rows: Sequence[Fields]
) -> list[DataTable]:
    """A table of the keys that `columns` gives headings for, or none if under two have values."""
    kept = [key for key in columns if any(row.get(key) is not None for row in rows)]
    cells = [[cell_of(row.get(key)) for key in kept] for row in rows]
    return [DataTable(title, note, [columns[key] for key in kept], cells)] if len(kept) > 1 else []
