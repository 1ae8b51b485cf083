"""Reads a column of numbers, whichever decimal mark its author's spreadsheet uses."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncbench.spec.problems import BadValue
from asyncbench.spec.tables import BadCell

_FIX = "write plain numbers, like 1234.5"
_SPACING = re.compile("[\\s'\u2019]")


def _written_with(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d*)"
    return re.compile(rf"[-+]?(?=.?\d){whole}(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?%?")


_POINT, _COMMA = _written_with(".", ","), _written_with(",", ".")


def is_number(cell: Any) -> bool:
    text = _SPACING.sub("", str(cell))
    return bool(_POINT.fullmatch(text) or _COMMA.fullmatch(text))


def numbers(cells: list[Any]) -> NDArray[np.float64]:
    """Finite numbers. Raises BadCell."""
    try:
        values = np.fromiter(map(float, cells), np.float64, len(cells))
    except (ValueError, TypeError):
        values = np.array(_as_written(cells))
    finite = np.isfinite(values)
    if not finite.all():
        row = int(finite.argmin())
        raise BadCell(row, BadValue(cells[row], "must be a number", _FIX))
    return values


def _as_written(cells: list[Any]) -> list[float]:
    """One cell that reads only one way, such as 0,5 or 1,234.5, settles the whole column."""
    texts = [_SPACING.sub("", str(cell)) for cell in cells]
    misfits = [
        next((row for row, text in enumerate(texts) if not form.fullmatch(text)), None)
        for form in (_POINT, _COMMA)
    ]
    if None not in misfits:
        row = max(row or 0 for row in misfits)
        mixed = is_number(cells[row])
        cause = "has another decimal mark than the rows above" if mixed else "must be a number"
        raise BadCell(row, BadValue(cells[row], cause, _FIX))
    with_comma = next((row for row, text in enumerate(texts) if "," in text), None)
    if misfits == [None, None] and with_comma is not None:
        cause = "is ambiguous: the comma may mark thousands or decimals"
        raise BadCell(with_comma, BadValue(cells[with_comma], cause, _FIX))
    marks = str.maketrans({",": None} if misfits[0] is None else {".": None, ",": "."})
    plain = (text.translate(marks) for text in texts)
    return [float(text[:-1]) / 100 if text.endswith("%") else float(text) for text in plain]
