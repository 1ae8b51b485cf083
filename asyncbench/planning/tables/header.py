"""Finds a file's header row, and looks at the lines above it."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from asyncbench.planning.tables.numbers import number_readings
from asyncbench.planning.tables.table import DataFile, TableFormat
from asyncbench.planning.tables.text import DELIMITERS, LINE, cells_in, holds_cells, is_comment

_NO_DELIMITER = "\udfff"  # half of a surrogate pair, which text does not hold
_HEAD_ROWS = 50
_HEAD_LINES = 1_000
_JSON = re.compile(r'\s*(\{|\[\s*([{"]|$))')
_ENDS_IN_FIGURE = re.compile(r"[;\t,|] *[\d.]+%?\s*$")


class HeaderRow(NamedTuple):
    place: int  # among the file's lines, from 0
    delimiter: str
    cells: list[str]


def head_lines(text: str) -> list[str]:
    """The start of each line among which the header row and the delimiter are looked for."""
    lines = [line[0][:10_000] for line in islice(LINE.finditer(text), _HEAD_LINES)]
    rows = [place for place, line in enumerate(lines) if holds_cells(line)]
    return lines[: rows[_HEAD_ROWS]] if len(rows) > _HEAD_ROWS else lines


def find_start(head: list[str], table_format: TableFormat) -> tuple[HeaderRow | None, int | None]:
    """The header row, if there is one, and the first line of JSON, if the file is JSON."""
    first_json = next((place for place, line in enumerate(head) if _JSON.match(line)), None)
    header = _find_header(head[:first_json], table_format)
    # Under a header row, JSON is just the first cell of a row.
    is_csv = (
        header
        and not is_comment(header.cells)
        and (table_format.has_bodies or len(header.cells) > 1)
    )
    return header, None if is_csv else first_json


def plain_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold()


def _match(found: Sequence[str], table_format: TableFormat) -> dict[str, list[int]]:
    """Where each wanted column is, under the best of its spellings that is there."""
    plain = [plain_heading(heading) for heading in found]
    places = {}
    for column, spellings in table_format.headings.items():
        if best := next((each for each in map(plain_heading, spellings) if each in plain), None):
            places[column] = [place for place, heading in enumerate(plain) if heading == best]
    return places


def name_columns(table: DataFile, found: Sequence[str]) -> dict[str, list[int]]:
    places = _match(found, table.format)
    used = {place for where in places.values() for place in where}
    table.headings = {column: found[where[0]] for column, where in places.items()}
    table.other_headings = [
        each for at, each in enumerate(found) if at not in used and each.strip()
    ]
    return places


def _find_header(head: list[str], table_format: TableFormat) -> HeaderRow | None:
    """The first of the lines that name the most columns. It may start with #, as NumPy's does."""
    one_column = _NO_DELIMITER if table_format.has_bodies else DELIMITERS[0]
    candidates: list[tuple[list[int], HeaderRow]] = []
    for place, line in enumerate(head):
        for delimiter in [each for each in DELIMITERS if each in line] or [one_column]:
            cells = cells_in(line, delimiter)
            if not (named := _match(cells, table_format)):
                continue
            is_commented = is_comment(cells) and cells[0] != "#"
            has_main_column = next(iter(table_format.headings)) in named
            could_be_list = (
                is_commented
                or not has_main_column
                or any(map(number_readings, cells))
                or (not any(cells[1:]) and _all_end_in_figures(head[place + 1 :]))
            )
            if table_format.header_is_optional and len(named) == 1 and could_be_list:
                continue
            is_plural = cells[0].endswith("s")  # as a title such as "Models" is
            rank = [
                has_main_column,
                len(named),
                not is_commented,
                sum(map(bool, cells)),
                not is_plural,
            ]
            if table_format.has_bodies:  # a later line may be a body, whatever it names
                rank = [not is_commented, -place, len(named)]
            candidates.append((rank, HeaderRow(place, delimiter, cells)))
    return max(candidates, key=lambda each: each[0])[1] if candidates else None


def _all_end_in_figures(lines: Sequence[str]) -> bool:
    """Whether the rows are like `a,3`, so that one heading above them cannot name their columns."""
    rows = list(filter(holds_cells, lines))
    return bool(rows) and all(map(_ENDS_IN_FIGURE.search, rows))


def check_titles(
    table: DataFile, rows: list[list[str]], places: Mapping[str, int], width: int
) -> None:
    """Looks at the rows above the header, since any of them may be data that would be lost."""
    is_set_apart = bool(rows) and not "".join(rows[-1]).strip()
    titles = {
        line: filled
        for line, row in enumerate(rows, 1)
        if (filled := [cell.strip() for cell in row if cell.strip()])
        and not (is_comment(row) or filled[0].startswith("//"))
    }
    # In a list of bare names, what looks like the header row may be a name like those above it.
    is_list = table.format.header_is_optional and width == 1
    may_be_names = is_list and not (is_set_apart and len(titles) == 1)
    for line, (text, *others) in titles.items():
        cells = {column: "".join(rows[line - 1][at : at + 1]) for column, at in places.items()}
        is_data = table.format.is_data(cells)
        is_alone = width > 1 and not others
        looks_like_title = sum([is_set_apart, is_alone, " " in text]) > 1
        is_name = may_be_names and " " not in text and not _match([text], table.format)
        if is_name or (is_data and not (is_alone and looks_like_title)):
            header = f", if line {table.header_line} is the header row" if table.header_line else ""
            cause = f"{table.has(text, line)}, which may be data, or a title{header}"
            fix = f"if it is a title, start it with #; {table.format.title_fix}"
            raise table.refusal(cause, fix)
        if is_data or (is_data is None and not looks_like_title):
            table.warn_of_title(text, line)
