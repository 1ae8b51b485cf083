"""Splits a file's text into lines and cells."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from asyncbench.planning.tables.table import (
    SPREADSHEET_ERROR,
)

DELIMITERS = ";\t,|"
LINE = re.compile(r"(?!\Z)[^\r\n]*(?:\r\n?|\n)?")
COMMENT = re.compile(rf"\s*(?!{SPREADSHEET_ERROR.pattern})#")
_PIECE_CHARACTERS = 1_000_000


def split_lines(text: str) -> Iterator[str]:
    """The lines, with their ends. It goes piece by piece, as StringIO takes 4 bytes a character."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _PIECE_CHARACTERS) + 1 or len(text)
        yield from io.StringIO(text[start:end], newline="")
        start = end


def cells_in(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def holds_cells(line: str) -> bool:
    return bool(line.strip(f"{DELIMITERS} \r\n")) and not COMMENT.match(line.lstrip('"'))


def is_comment(row: Sequence[str]) -> bool:
    """Whether a row starts with #, other than as a spreadsheet's error such as #N/A."""
    text = "".join(row).strip()
    return text.startswith("#") and not (
        text.strip("# ") and any(SPREADSHEET_ERROR.fullmatch(cell.strip()) for cell in row)
    )
