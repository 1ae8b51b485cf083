"""Reads a user's CSV or JSON Lines file as columns."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import orjson
from numpy.typing import NDArray

from asyncbench.core.errors import Problem, SpecError
from asyncbench.spec.paths import decode, file_refusal, unfenced
from asyncbench.spec.problems import BadValue, show

# Each column that is wanted, with the headings that mean it, the best first.
Headings = Mapping[str, Sequence[str]]

T = TypeVar("T")

_DELIMITERS = ";\t,|"
_BAD_ROWS_LISTED = 10
_LINES_BEFORE_DATA = 50
_JSON = re.compile(r'\s*(\{|\[\s*([{"]|$))')
SPREADSHEET_ERROR = re.compile(r"#(?:N/A|[A-Z/0]+[!?]|#{3,})")
_FOOTER = re.compile(r"\s*(grand total|totals?|sum)\s*:?\s*", re.IGNORECASE)


_FIX = "write plain numbers, like 1234.5"
_SPACING = re.compile("[\\s'\u2019]")


class BadCell(Exception):
    """A value that cannot be used, by its place in its column."""

    def __init__(self, row: int, error: BadValue) -> None:
        self.row, self.error = row, error


@dataclass(frozen=True)
class DataFile:
    """A missing cell is None or "". With no header row, the columns are "0", "1" and "2"."""

    key: str
    path: str
    columns: dict[str, list[Any]]
    lines: Sequence[int]
    headings: Mapping[str, str] = field(default_factory=dict)  # each column's, as written
    other_headings: Sequence[str] = ()
    has_header: bool = True

    def refusal(self, cause: str, fix: str) -> SpecError:
        return file_refusal(self.key, self.path, cause, fix)

    def bad_cell(
        self, column: str, row: int, error: BadValue, *, secret: bool = False
    ) -> SpecError:
        place = f"at line {self.lines[row]:,}"
        if error.value in (None, ""):
            return self.refusal(f"has no {column} {place}", "fill it in, or remove the row")
        value = "" if secret else f" {show(error.value)}"
        return self.refusal(f"has the {column}{value} {place}, but it {error.cause}", error.fix)

    def read_rows(self, read: Callable[[int], T]) -> list[T]:
        """What `read` makes of each row. Its SpecErrors are gathered, up to a few."""
        made: list[T] = []
        problems: list[Problem] = []
        for row in range(len(self.lines)):
            try:
                made.append(read(row))
            except SpecError as error:
                problems += error.problems
                if len(problems) >= _BAD_ROWS_LISTED:
                    break
        if problems:
            raise SpecError(problems)
        return made

    def convert(self, column: str, whole: Callable[[list[Any]], Any]) -> Any:
        """What `whole` makes of the column. It raises BadCell."""
        try:
            return whole(self.columns[column])
        except BadCell as bad:
            raise self.bad_cell(column, bad.row, bad.error) from None


def read_table(key: str, path: str, data: bytes, headings: Headings, most_rows: int) -> DataFile:
    return parse_table(key, path, decode(key, path, data), headings, most_rows)


def parse_table(key: str, path: str, text: str, headings: Headings, most_rows: int) -> DataFile:
    blank, text = DataFile(key, path, {}, ()), unfenced(text)
    head = [line[:10_000] for line in islice(_lines(text), _LINES_BEFORE_DATA)]
    header = _find_header(head, headings)
    first_json = next((number for number, line in enumerate(head) if _JSON.match(line)), None)
    # Under a header row of several columns, JSON is just the first cell of a row.
    if first_json is not None and not (
        header and header[0] < first_json and header[1] in head[header[0]]
    ):
        table = _json_table(blank, text, first_json, headings, most_rows)
    else:
        table = _csv_table(
            blank, text, header or (None, _guess_delimiter(head)), headings, most_rows
        )
    if not table.lines:
        raise table.refusal("has no rows", "add at least one, or name another file")
    return table


def _lines(text: str) -> Iterator[str]:
    # Not splitlines, which also breaks at characters that JSON text may hold.
    return (match[0] for match in re.finditer(r"[^\n]*\n|[^\n]+", text))


def is_among(heading: str, spellings: Sequence[str]) -> bool:
    return _plain(heading) in map(_plain, spellings)


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold()


def _match(found: Sequence[str], headings: Headings) -> dict[str, list[int]]:
    """Where each wanted column is, under the best of its headings that is there."""
    plain = [_plain(heading) for heading in found]
    places = {}
    for column, spellings in headings.items():
        if best := next((each for each in map(_plain, spellings) if each in plain), None):
            places[column] = [place for place, heading in enumerate(plain) if heading == best]
    return places


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _find_header(head: list[str], headings: Headings) -> tuple[int, str] | None:
    """The line and delimiter that give the most wanted columns, so that a title is passed over."""
    best, most = None, (0, 0)
    for number, line in enumerate(head):
        for delimiter in _DELIMITERS:
            cells = _cells(line, delimiter)
            if delimiter in line or not any(other in line for other in _DELIMITERS):
                score = (len(_match(cells, headings)), sum(map(bool, cells)))
                if score[0] and score > most:
                    best, most = (number, delimiter), score
    return best


def _guess_delimiter(head: list[str]) -> str:
    return max(_DELIMITERS, key=lambda each: sum(len(_cells(line, each)) > 1 for line in head))


def _check_length(table: DataFile, rows: int, most_rows: int) -> None:
    if rows > most_rows:
        raise table.refusal(f"has more rows than the limit of {most_rows:,}", "use a part of it")


def _csv_rows(
    table: DataFile, text: str, delimiter: str, skip: int
) -> Iterator[tuple[int, list[str]]]:
    source = islice(io.StringIO(text), skip, None)
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skip + 1
    try:
        for row in reader:
            filled = "".join(row).strip()
            if filled and (filled[0] != "#" or _is_failed_formula(row)):
                yield line, row
            line = skip + reader.line_num + 1
    except csv.Error as error:
        fix = "close the quote that opens there, or save the file as JSON Lines"
        raise table.refusal(f"is not valid CSV at line {line:,} ({error})", fix) from None


def _is_failed_formula(row: list[str]) -> bool:
    """Such a row starts like a comment, but dropping it would lose a request or a model."""
    return any(SPREADSHEET_ERROR.fullmatch(cell.strip()) for cell in row) and bool(
        "".join(row).strip("# ")
    )


def _csv_table(
    blank: DataFile, text: str, header: tuple[int | None, str], headings: Headings, most_rows: int
) -> DataFile:
    at, delimiter = header
    found = [] if at is None else _cells(next(islice(_lines(text), at, None)), delimiter)
    places = {"0": [0], "1": [1], "2": [2]} if at is None else _match(found, headings)
    for column, where in places.items():
        if len(where) > 1:
            raise blank.refusal(f"has more than one {column} column", "rename or remove the others")
    width = len(found) or len(places)
    columns: dict[str, list[Any]] = {column: [] for column in places}
    fills = [(columns[column].append, where[0]) for column, where in places.items()]
    lines: list[int] = []
    row: list[str] = []
    for line, row in _csv_rows(blank, text, delimiter, 0 if at is None else at + 1):
        if len(row) != width:
            if found and "".join(row[width:]).strip():
                cause = f"has {len(row)} cells at line {line:,}, but {width} in its header row"
                raise blank.refusal(cause, f"put quotes round a value that holds {show(delimiter)}")
            row += [""] * (width - len(row))
        if row == found:  # joined files repeat their header row
            continue
        for append, place in fills:
            append(row[place])
        lines.append(line)
        if len(lines) > most_rows:
            _check_length(blank, len(lines), most_rows)
    if len(lines) > 1 and _FOOTER.fullmatch(next(filter(None, row), "")):
        for cells in (lines, *columns.values()):
            cells.pop()
    table = replace(blank, columns=columns, lines=lines, has_header=at is not None)
    return _headed(table, found, places) if table.has_header else table


def _headed(table: DataFile, found: Sequence[str], places: Mapping[str, list[int]]) -> DataFile:
    used = {place for where in places.values() for place in where}
    return replace(
        table,
        headings={column: found[where[0]] for column, where in places.items()},
        other_headings=[each for at, each in enumerate(found) if at not in used and each.strip()],
    )


def _json_table(
    blank: DataFile, text: str, skip: int, headings: Headings, most_rows: int
) -> DataFile:
    lines, records = _json_records(blank, text, skip, most_rows)
    if all(isinstance(record, str) for record in records):
        return replace(blank, columns={"0": records}, lines=lines, has_header=False)
    keys: dict[str, Any] = {}
    for line, record in zip(lines, records, strict=True):
        if not isinstance(record, dict):
            fix = 'write one object, like {"name": "value"}, on each line'
            raise blank.refusal(f"has something other than an object at line {line:,}", fix)
        keys.update(record)
    found = list(keys)
    places = _match(found, headings)
    columns = {}
    for column, where in places.items():
        cells = [record.get(found[where[0]]) for record in records]
        for spelling in (found[place] for place in where[1:]):
            cells = [each.get(spelling, cell) for each, cell in zip(records, cells, strict=True)]
        columns[column] = cells
    return _headed(replace(blank, columns=columns, lines=lines), found, places)


def _json_records(blank: DataFile, text: str, skip: int, most: int) -> tuple[list[int], list[Any]]:
    lines: list[int] = []
    records: list[Any] = []
    for number, line in enumerate(io.StringIO(text), 1):
        # A line above the first object is a title, unless it is what remains of a record.
        is_title = number <= skip and "}" not in line
        if is_title or not (content := line.strip(" \t\n,;")) or content.startswith(("#", "//")):
            continue
        try:
            record = orjson.loads(content)
        except orjson.JSONDecodeError as error:
            if records or (record := _whole_json(text, skip)) is None:
                fix = 'write one JSON object on each line, with plain " quotes'
                raise blank.refusal(f"is not JSON at line {number:,} ({error.msg})", fix) from None
            records = record if isinstance(record, list) else [record]
            _check_length(blank, len(records), most)
            return [number] * len(records), records
        found = record if isinstance(record, list) else (record,)
        records += found
        lines += [number] * len(found)
        _check_length(blank, len(records), most)
    return lines, records


def _whole_json(text: str, skip: int) -> Any:
    """A file that is one JSON document, laid out over many lines."""
    try:
        return orjson.loads(text.split("\n", skip)[-1])
    except orjson.JSONDecodeError:
        return None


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
