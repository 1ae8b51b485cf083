"""Reads numbers as spreadsheets write them, with decimal points or decimal commas."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_SPACING = re.compile("[\\s'\u2019]")


def _number_reader(decimal: str, group: str) -> Callable[[Any], float]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d*)"
    form = re.compile(rf"[-+]?(?=.?\d){whole}(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?%?")

    def read(cell: Any) -> float:
        text = _SPACING.sub("", str(cell))
        if not form.fullmatch(text):
            raise ValueError(text)
        text = text.replace(group, "").replace(decimal, ".")
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)

    return read


NUMBER_READERS = (_number_reader(".", ","), _number_reader(",", "."))


def number_readings(cell: Any) -> list[float]:
    """Each number that a cell may stand for: two for 1,234, and none for a word."""
    readings = []
    for read in NUMBER_READERS:
        with suppress(ValueError):
            readings.append(read(cell))
    return readings
