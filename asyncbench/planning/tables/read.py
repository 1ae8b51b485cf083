"""Reads a user's CSV or JSON Lines file as columns. A row in doubt is always reported."""

import csv
import re
from collections.abc import Iterator
from itertools import chain

from asyncbench.core import limits
from asyncbench.core.bodies.base import Sliceable
from asyncbench.core.errors import Note
from asyncbench.planning.inputs import PlanInputs
from asyncbench.planning.tables.counting import count_csv_rows, count_json_records, in_utf8
from asyncbench.planning.tables.csv_rows import read_csv
from asyncbench.planning.tables.header import (
    find_start,
    head_lines,
)
from asyncbench.planning.tables.json_rows import read_json
from asyncbench.planning.tables.table import (
    DataFile,
    TableFormat,
)
from asyncbench.spec.paths import SizeCheck, decode, unfenced, with_plain_line_ends

_LONGEST_LIST_LINE = 100_000
_SEPARATOR_LINE = re.compile(r"\Asep=.(?=[\r\n])")  # it tells Excel the delimiter


def read_table(key: str, path: str, table_format: TableFormat, inputs: PlanInputs) -> DataFile:
    """The file's wanted columns: none, if it lacks the header row that it needs."""
    text = table_text(key, path, read_unless_too_long(key, path, table_format, inputs)[:])
    return parse_table(key, path, table_format, text, inputs.warnings)


def table_text(key: str, path: str, data: bytes) -> str:
    return _SEPARATOR_LINE.sub("", unfenced(decode(key, path, data)))


def csv_headings(text: str, table_format: TableFormat) -> list[str] | None:
    """The cells of the header row, or None if the file is JSON."""
    header, first_json = find_start(head_lines(text), table_format)
    return None if first_json is not None else header.cells if header else []


def parse_table(
    key: str, path: str, table_format: TableFormat, text: str, warnings: list[Note]
) -> DataFile:
    table = DataFile(key, path, table_format, warnings)
    if not table_format.has_bodies:
        text = with_plain_line_ends(text)
    head = head_lines(text)
    header, first_json = find_start(head, table_format)
    if first_json is not None:
        read_json(table, with_plain_line_ends(text), head[:first_json])
    elif header or table_format.header_is_optional:
        longest_cell = csv.field_size_limit(2**31 - 1)  # the setting is the whole process's
        try:
            read_csv(table, text, head, header)
        finally:
            csv.field_size_limit(longest_cell)
    if not table.lines and (table.columns or not text.strip()):
        below = f" below the header row at line {table.header_line}" if table.header_line else ""
        raise table.refusal(f"has no rows{below}", "put each row on a line of its own")
    return table


def read_unless_too_long(
    key: str, path: str, table_format: TableFormat, inputs: PlanInputs
) -> Sliceable:
    """The file's bytes, once a quick count has found no more rows than the limit."""
    return inputs.cache.keep(key, path, row_limit(key, path, table_format))


def row_limit(key: str, path: str, table_format: TableFormat) -> SizeCheck:
    def check(pieces: Iterator[bytes]) -> None:
        table = DataFile(key, path, table_format, [])
        for count in _count_rows(table, in_utf8(pieces)):
            table.check_rows(count)

    return check


def _count_rows(table: DataFile, pieces: Iterator[bytes]) -> Iterator[int]:
    table_format = table.format
    text = next(pieces, b"").decode(errors="ignore")
    text = with_plain_line_ends(_SEPARATOR_LINE.sub("", text))
    head = head_lines(text)
    header, first_json = find_start(head, table_format)

    def from_line(place: int) -> Iterator[bytes]:
        return chain(["".join(text.split("\n", place)[place:]).encode()], pieces)

    if first_json is not None:
        return count_json_records(from_line(first_json))
    has_comments = table_format.has_comments
    if header:
        written = head[header.place].encode()
        return count_csv_rows(from_line(header.place + 1), written, has_comments=has_comments)
    if table_format.header_is_optional:
        return count_csv_rows(_with_short_lines(table, from_line(0)), b"", has_comments=True)
    return iter(())


def _with_short_lines(table: DataFile, pieces: Iterator[bytes]) -> Iterator[bytes]:
    """The pieces of a list with no header row, whose lines hold only a name and a weight."""
    for piece in pieces:
        if len(piece) > _LONGEST_LIST_LINE and b"\n" not in piece and b"\r" not in piece:
            limit = f"a name has a limit of {limits.MODEL_NAME_CHARACTERS:,} characters"
            cause = f"has a line of over {_LONGEST_LIST_LINE:,} bytes, but {limit}"
            raise table.refusal(cause, "put each name on a line of its own")
        yield piece
