"""Reads the rows of a CSV file."""

import csv
import re
from collections.abc import Iterator
from itertools import islice

from asyncbench.planning.tables.header import (
    HeaderRow,
    check_titles,
    name_columns,
)
from asyncbench.planning.tables.table import (
    BATCH_ROWS,
    DataFile,
)
from asyncbench.planning.tables.text import (
    COMMENT,
    DELIMITERS,
    LINE,
    cells_in,
    holds_cells,
    is_comment,
    split_lines,
)
from asyncbench.spec.problems import show

_USE_JSON = "save the file as JSON Lines"


def read_csv(table: DataFile, text: str, head: list[str], header: HeaderRow | None) -> None:
    if header is None:
        rows = list(filter(holds_cells, head)) or head
        delimiter = max(DELIMITERS, key=lambda d: sum(len(cells_in(row, d)) > 1 for row in rows))
        header = HeaderRow(-1, delimiter, [])
        places = table.format.places
        width, is_padded = len(places), True
    else:
        written = next(islice(LINE.finditer(text), header.place, None))[0]  # `head` cuts it short
        header = header._replace(cells=cells_in(written, header.delimiter))
        table.header_line = header.place + 1
        places = {}
        for column, where in name_columns(table, header.cells).items():
            if len(where) > 1:
                raise table.refusal(f"has more than one {column} column", "rename the others")
            places[column] = where[0]
        above = [cells_in(line, header.delimiter) for line in head[: header.place]]
        check_titles(table, above, places, sum(map(bool, header.cells)))
        width = len(header.cells)
        # Spaces before a body are part of it, unless the header row has them too.
        is_padded = not table.format.has_bodies or f"{header.delimiter} " in written
        text = text.replace(f"\ufeff{written}", written)  # joined files keep their byte order marks
    table.columns = {column: [] for column in places}
    appends = [(table.columns[column].append, place) for column, place in places.items()]
    for line, row in _data_rows(table, text, header, is_padded=is_padded):
        if len(row) != width:
            if "".join(row[width:]).strip():
                cause = f"has {len(row)} cells at line {line:,}, but a row may have only {width}"
                fix = f"put quotes round a value that holds {show(header.delimiter)}"
                raise table.refusal(cause, f"{fix}, or name every column in a header row")
            row.extend([""] * (width - len(row)))
        for append, place in appends:
            append(row[place])
        table.lines.append(line)
        table.last_row = row
        if len(table.lines) % BATCH_ROWS == 0:
            table.check_limits()
    table.check_limits()


def _data_rows(
    table: DataFile, text: str, header: HeaderRow, *, is_padded: bool
) -> Iterator[tuple[int, list[str]]]:
    """The line and cells of each row below the header, less empty rows, comments and headers."""
    source = split_lines(text)
    above = list(islice(source, header.place + 1))
    has_bodies, headings = table.format.has_bodies, set(header.cells)
    line = len(above) + 1
    row_lines: list[str] = []  # as they are written

    def remembered(lines: Iterator[str]) -> Iterator[str]:
        for each in lines:
            row_lines.append(each)
            yield each

    def with_plain_comments() -> Iterator[str]:
        """The lines, less the quotes in comments, which would take in the rows that follow."""
        for number, each in enumerate(source, line):
            starts_comment = "#" in each and number == line and COMMENT.match(each)
            yield each.replace('"', "") if starts_comment else each

    lines = with_plain_comments() if table.format.has_comments else source
    lines = remembered(lines) if has_bodies else lines
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=is_padded, strict=True)
    try:
        for row in reader:
            filled = "".join(row).strip()
            if has_bodies:
                written = "".join(row_lines)
                row_lines.clear()
                # Quotes round nothing but spaces make it a body, not an empty row.
                is_data = bool(filled) or ('"' in written and (len(row) == 1 or any(row)))
                if is_padded and is_data and not written.lstrip(" ").startswith('"'):
                    row[0] = written[: len(written) - len(written.lstrip(" "))] + row[0]
            else:
                is_data = bool(filled)
            if table.format.has_comments and filled[:1] == "#":
                is_data = not _skips_comment(table, header, row, line)
            if is_data and not (row[0] in headings and _skips_header(table, header, row, line)):
                yield line, row
            line = len(above) + reader.line_num + 1
    except csv.Error:
        fix = f"put quotes round the whole cell and double those inside it, or {_USE_JSON}"
        raise table.refusal(f"has a stray or unclosed quote at line {line:,}", fix) from None


def _skips_comment(table: DataFile, header: HeaderRow, row: list[str], line: int) -> bool:
    if not is_comment(row):
        return False
    first = row[0].strip()
    starts_with_figures = header.cells[:1] == [table.headings.get(table.format.figures)]
    may_be_name = re.match(r"#[^\s#]", first) and (" " not in first or any(row[1:]))
    if may_be_name and not starts_with_figures:
        table.warn(first, line, f"was taken as a comment; if it is data, {_USE_JSON}")
    return True


def _skips_header(table: DataFile, header: HeaderRow, row: list[str], line: int) -> bool:
    """Joined files repeat their header row. In a single column, it may be data."""
    if set(row) != set(header.cells):
        return False
    if row != header.cells:
        raise table.refusal(f"has its columns in another order at line {line:,}", "use one order")
    if sum(map(bool, row)) == 1:
        if table.format.has_bodies:
            table.warn("", line, "is the same as the header row; remove it unless it is a body")
            return False
        if table.format.header_is_optional:
            table.warn(row[0], line, f"was taken as a repeated header; if it is data, {_USE_JSON}")
    return True
