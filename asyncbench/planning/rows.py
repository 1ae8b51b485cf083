"""Reads a user's CSV or JSON Lines file as columns. A row in doubt is always reported."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple, TypeVar

import numpy as np
import orjson
from numpy.typing import NDArray

from asyncbench.core.errors import Note, Problem, SpecError
from asyncbench.planning.counting import count_csv_rows, count_json_objects, in_utf8
from asyncbench.planning.inputs import PlanInputs
from asyncbench.spec.paths import decode, file_refusal, unfenced, with_plain_line_ends
from asyncbench.spec.problems import BadValue, printable, show

T = TypeVar("T")

SPREADSHEET_ERROR = re.compile(r"#(?:N/A|[A-Z/0]+[!?]|#{3,})")
TOTAL = re.compile(r"(grand total|totals?|sum)\s*:?", re.IGNORECASE)
_DELIMITERS = ";\t,|"
_NO_DELIMITER = "\udfff"  # half of a surrogate pair, which text does not hold
_ROWS_LISTED = 10
_HEAD_ROWS = 50
_HEAD_LINES = 1_000
_LINE = re.compile(r"(?!\Z)[^\r\n]*(?:\r\n?|\n)?")
_SEPARATOR_LINE = re.compile(r"\Asep=.(?=[\r\n])")  # it tells Excel the delimiter
_JSON = re.compile(r'\s*(\{|\[\s*([{"]|$))')
_ENDS_IN_FIGURE = re.compile(r"[;\t,|] *[\d.]+%?\s*$")
_COMMENT = re.compile(rf"\s*(?!{SPREADSHEET_ERROR.pattern})#")
_SPACING = re.compile("[\\s'\u2019]")
_USE_JSON = "save the file as JSON Lines"


@dataclass(frozen=True)
class TableFormat:
    """What one kind of file holds, and how its rows are told from its other lines."""

    headings: Mapping[str, Sequence[str]]  # the spellings of each column, the best first
    most_rows: int
    example_header: str
    spare_rows: int = 0  # how many more may be read, since they may turn out to be titles
    figures: str = ""  # the column of numbers or times
    # Whether cells above the header row are data. None leaves it to the file's layout.
    is_data: Callable[[Mapping[str, str]], bool | None] = lambda _: None
    header_is_optional: bool = False
    has_bodies: bool = False  # then every row is data, byte for byte, and no message quotes one

    @property
    def places(self) -> dict[str, int]:
        """Where each column is, in a file with no header row."""
        return {column: place for place, column in enumerate(self.headings)}

    @property
    def title_fix(self) -> str:
        return f"if it is data, start the file with a header row such as {self.example_header}"


@dataclass
class DataFile:
    """The columns of a file, and the line of each row. A missing cell is None or ""."""

    key: str
    path: str
    format: TableFormat
    warnings: list[Note]
    columns: dict[str, list[Any]] = field(default_factory=dict)
    lines: list[int] = field(default_factory=list)
    headings: dict[str, str] = field(default_factory=dict)  # each column's, as written
    other_headings: list[str] = field(default_factory=list)
    header_line: int = 0
    last_row: Sequence[str] = ()  # every cell of it; empty for JSON
    _doubts: Counter[str] = field(default_factory=Counter)

    def refusal(self, cause: str, fix: str) -> SpecError:
        return file_refusal(self.key, self.path, cause, fix)

    def has(self, text: str, line: int) -> str:
        return f"has {'a row' if self.format.has_bodies else show(text)} at line {line:,}"

    def warn(self, text: str, line: int, doubt: str, code: str = "doubtful_row") -> None:
        """Warns of the first few rows with each doubt. `doubt` reads on from "which"."""
        self._doubts[doubt] += 1
        if self._doubts[doubt] <= _ROWS_LISTED:
            message = f"{printable(self.path)} {self.has(text, line)}, which {doubt}."
            self.warnings.append(Note(code, message))

    def warn_of_title(self, text: str, line: int) -> None:
        self.warn(text, line, f"was taken as a title; {self.format.title_fix}", "title_skipped")

    def keep_rows(self, rows: slice) -> None:
        self.lines = self.lines[rows]
        self.columns = {column: cells[rows] for column, cells in self.columns.items()}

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
                if len(problems) >= _ROWS_LISTED:
                    break
        if problems:
            raise SpecError(problems)
        return made

    def read_one_way(
        self, column: str, ways: Sequence[Callable[[Any], T]], what: str, doubt: str, fix: str
    ) -> list[T]:
        """Reads a column in the only way that fits every cell, as 25/03 fits only day first.

        `doubt` is the message, as a format, for a cell that has two readings.
        """
        cells = self.columns[column]
        attempts: list[list[T]] = []
        for read in ways:
            attempts.append([])
            with suppress(ValueError, OverflowError):
                attempts[-1].extend(map(read, cells))  # it keeps those before a failure
        readings = [values for values in attempts if len(values) == len(cells)]
        if not readings:
            row = max(map(len, attempts))
            cause = f"must be {what}, written like those in the other rows"
            raise self.bad_cell(column, row, BadValue(cells[row], cause, fix))
        for row, (one, other) in enumerate(zip(readings[0], readings[-1], strict=True)):
            if one != other:
                cause = f"is ambiguous: {doubt.format(one, other)}"
                raise self.bad_cell(column, row, BadValue(cells[row], cause, fix))
        return readings[0]

    def numbers(self, column: str) -> NDArray[np.float64]:
        """A column of finite numbers, with decimal points or decimal commas."""
        cells, fix = self.columns[column], "write plain numbers, like 1234.5"
        try:
            values = np.fromiter(map(float, cells), np.float64, len(cells))
        except (ValueError, TypeError):
            has_commas = any("," in str(cell) or str(cell).count(".") > 1 for cell in cells)
            ways = _NUMBER_READERS if has_commas else _NUMBER_READERS[:1]
            doubt = "the comma may mark thousands or decimals"
            values = np.array(self.read_one_way(column, ways, "a number", doubt, fix))
        if not (finite := np.isfinite(values)).all():
            row = int(finite.argmin())
            raise self.bad_cell(column, row, BadValue(cells[row], "must be a number", fix))
        return values

    def drop_total(self) -> None:
        """Drops a closing Total under figures, with a warning if it could be a model."""
        label = next(filter(None, map(str.strip, self.last_row)), "")
        if len(self.lines) < 2 or not TOTAL.fullmatch(label):
            return
        *above, last = self.columns.get(self.format.figures, [""])
        is_total = is_certain = label.startswith(("T", "G"))  # a model is seldom named so
        if not any(above):
            is_total = is_total and any(map(number_readings, self.last_row))
        elif number_readings(above[0]) and (figures := number_readings(last)):
            earlier = replace(self, columns={self.format.figures: above})
            total = earlier.numbers(self.format.figures).sum()
            # The figures may have been rounded, and a trace's total may count its rows.
            adds_up = any(math.isclose(total, each, rel_tol=0.05) for each in figures)
            if adds_up and label == "sum":
                cause = f"{self.has(label, self.lines[-1])}, which may be a total or a model"
                raise self.refusal(cause, "remove a total; move a model above the last row")
            is_certain = is_total and (adds_up or len(above) in figures)
            is_total = is_total or adds_up
        else:  # no row of data has such a cell among its figures
            is_total = is_certain = not re.match(r"\s*\d", last) or bool(number_readings(last))
        if is_total:
            if not is_certain:
                doubt = "was taken as a total; if it is a model, move it above the last row"
                self.warn(label, self.lines[-1], doubt)
            self.keep_rows(slice(-1))


class _HeaderRow(NamedTuple):
    place: int  # among the file's lines, from 0
    delimiter: str
    cells: list[str]


def read_table(key: str, path: str, table_format: TableFormat, inputs: PlanInputs) -> DataFile:
    """The file's wanted columns: none, if it lacks the header row that it needs."""
    table = DataFile(key, path, table_format, inputs.warnings)
    text = unfenced(decode(key, path, read_unless_too_long(key, path, table_format, inputs)))
    text = _SEPARATOR_LINE.sub("", text)
    if not table_format.has_bodies:
        text = with_plain_line_ends(text)
    head = _head(text)
    header, first_json = _find_start(head, table_format)
    if first_json is not None:
        _read_json(table, with_plain_line_ends(text), head[:first_json])
    elif header or table_format.header_is_optional:
        longest_cell = csv.field_size_limit(2**31 - 1)  # the setting is the whole process's
        try:
            _read_csv(table, text, head, header)
        finally:
            csv.field_size_limit(longest_cell)
    if not table.lines and (table.columns or not text.strip()):
        below = f" below the header row at line {table.header_line}" if table.header_line else ""
        raise table.refusal(f"has no rows{below}", "put each row on a line of its own")
    return table


def read_unless_too_long(
    key: str, path: str, table_format: TableFormat, inputs: PlanInputs
) -> bytes:
    """The file's bytes, once a quick count has found no more rows than the limit."""

    def check(pieces: Iterator[bytes]) -> None:
        most = table_format.most_rows + table_format.spare_rows
        if any(count > most for count in _count_rows(in_utf8(pieces), table_format)):
            raise _too_long(DataFile(key, path, table_format, []))

    return inputs.cache.read(key, path, check)


def _count_rows(pieces: Iterator[bytes], table_format: TableFormat) -> Iterator[int]:
    text = next(pieces, b"").decode(errors="ignore")
    text = with_plain_line_ends(_SEPARATOR_LINE.sub("", text))
    head = _head(text)
    header, first_json = _find_start(head, table_format)

    def from_line(place: int) -> Iterator[bytes]:
        return chain(["".join(text.split("\n", place)[place:]).encode()], pieces)

    if first_json is not None:
        return count_json_objects(from_line(first_json))
    has_comments = not table_format.has_bodies
    if header:
        written = head[header.place].encode()
        return count_csv_rows(from_line(header.place + 1), written, has_comments=has_comments)
    if table_format.header_is_optional:
        return count_csv_rows(from_line(0), b"", has_comments=True)
    return iter(())


def _find_start(head: list[str], table_format: TableFormat) -> tuple[_HeaderRow | None, int | None]:
    """The header row, if there is one, and the first line of JSON, if the file is JSON."""
    first_json = next((place for place, line in enumerate(head) if _JSON.match(line)), None)
    header = _find_header(head[:first_json], table_format)
    # Under a header row, JSON is just the first cell of a row.
    is_csv = (
        header
        and not _is_comment(header.cells)
        and (table_format.has_bodies or len(header.cells) > 1)
    )
    return header, None if is_csv else first_json


def _head(text: str) -> list[str]:
    """The start of each line among which the header row and the delimiter are looked for."""
    lines = [line[0][:10_000] for line in islice(_LINE.finditer(text), _HEAD_LINES)]
    rows = [place for place, line in enumerate(lines) if _holds_cells(line)]
    return lines[: rows[_HEAD_ROWS]] if len(rows) > _HEAD_ROWS else lines


def _holds_cells(line: str) -> bool:
    return bool(line.strip(f"{_DELIMITERS} \r\n")) and not _COMMENT.match(line.lstrip('"'))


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


def _name_columns(table: DataFile, found: Sequence[str]) -> dict[str, list[int]]:
    places = _match(found, table.format)
    used = {place for where in places.values() for place in where}
    table.headings = {column: found[where[0]] for column, where in places.items()}
    table.other_headings = [
        each for at, each in enumerate(found) if at not in used and each.strip()
    ]
    return places


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _is_comment(row: Sequence[str]) -> bool:
    """Whether a row starts with #, other than as a spreadsheet's error such as #N/A."""
    text = "".join(row).strip()
    return text.startswith("#") and not (
        text.strip("# ") and any(SPREADSHEET_ERROR.fullmatch(cell.strip()) for cell in row)
    )


def _find_header(head: list[str], table_format: TableFormat) -> _HeaderRow | None:
    """The first of the lines that name the most columns. It may start with #, as NumPy's does."""
    one_column = _NO_DELIMITER if table_format.has_bodies else _DELIMITERS[0]
    candidates: list[tuple[list[int], _HeaderRow]] = []
    for place, line in enumerate(head):
        for delimiter in [each for each in _DELIMITERS if each in line] or [one_column]:
            cells = _cells(line, delimiter)
            if not (named := _match(cells, table_format)):
                continue
            is_comment = _is_comment(cells) and cells[0] != "#"
            has_main_column = next(iter(table_format.headings)) in named
            could_be_list = (
                is_comment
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
                not is_comment,
                sum(map(bool, cells)),
                not is_plural,
            ]
            if table_format.has_bodies:  # a later line may be a body, whatever it names
                rank = [not is_comment, -place, len(named)]
            candidates.append((rank, _HeaderRow(place, delimiter, cells)))
    return max(candidates, key=lambda each: each[0])[1] if candidates else None


def _all_end_in_figures(lines: Sequence[str]) -> bool:
    """Whether the rows are like `a,3`, so that one heading above them cannot name their columns."""
    rows = list(filter(_holds_cells, lines))
    return bool(rows) and all(map(_ENDS_IN_FIGURE.search, rows))


def _check_titles(
    table: DataFile, rows: list[list[str]], places: Mapping[str, int], width: int
) -> None:
    """Looks at the rows above the header, since any of them may be data that would be lost."""
    is_set_apart = bool(rows) and not "".join(rows[-1]).strip()
    titles = {
        line: filled
        for line, row in enumerate(rows, 1)
        if (filled := [cell.strip() for cell in row if cell.strip()])
        and not (_is_comment(row) or filled[0].startswith("//"))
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


def _read_csv(table: DataFile, text: str, head: list[str], header: _HeaderRow | None) -> None:
    if header is None:
        rows = list(filter(_holds_cells, head)) or head
        delimiter = max(_DELIMITERS, key=lambda d: sum(len(_cells(row, d)) > 1 for row in rows))
        header = _HeaderRow(-1, delimiter, [])
        places = table.format.places
        width, is_padded = len(places), True
    else:
        written = next(islice(_LINE.finditer(text), header.place, None))[0]  # `head` cuts it short
        header = header._replace(cells=_cells(written, header.delimiter))
        table.header_line = header.place + 1
        places = {}
        for column, where in _name_columns(table, header.cells).items():
            if len(where) > 1:
                raise table.refusal(f"has more than one {column} column", "rename the others")
            places[column] = where[0]
        above = [_cells(line, header.delimiter) for line in head[: header.place]]
        _check_titles(table, above, places, sum(map(bool, header.cells)))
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
        if len(table.lines) > table.format.most_rows + table.format.spare_rows:
            raise _too_long(table)


def _data_rows(
    table: DataFile, text: str, header: _HeaderRow, *, is_padded: bool
) -> Iterator[tuple[int, list[str]]]:
    """The line and cells of each row below the header, less empty rows, comments and headers."""
    source = io.StringIO(text, newline="")
    skipped = len(list(islice(source, header.place + 1)))
    has_bodies, headings = table.format.has_bodies, set(header.cells)
    line, start = skipped + 1, source.tell()

    def with_plain_comments() -> Iterator[str]:
        """The lines, less the quotes in comments, which would take in the rows that follow."""
        for number, each in enumerate(source, line):
            is_comment = "#" in each and number == line and _COMMENT.match(each)
            yield each.replace('"', "") if is_comment else each

    lines = source if has_bodies else with_plain_comments()
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=is_padded, strict=True)
    try:
        for row in reader:
            filled = "".join(row).strip()
            if has_bodies:
                written = text[start : source.tell()]
                start += len(written)
                # Quotes round nothing but spaces make it a body, not an empty row.
                is_data = bool(filled) or ('"' in written and (len(row) == 1 or any(row)))
                if is_padded and is_data and not written.lstrip(" ").startswith('"'):
                    row[0] = written[: len(written) - len(written.lstrip(" "))] + row[0]
            else:
                is_data = bool(filled) and (
                    filled[0] != "#" or not _skips_comment(table, header, row, line)
                )
            if is_data and not (row[0] in headings and _skips_header(table, header, row, line)):
                yield line, row
            line = skipped + reader.line_num + 1
    except csv.Error:
        fix = f"put quotes round the whole cell and double those inside it, or {_USE_JSON}"
        raise table.refusal(f"has a stray or unclosed quote at line {line:,}", fix) from None


def _skips_comment(table: DataFile, header: _HeaderRow, row: list[str], line: int) -> bool:
    if not _is_comment(row):
        return False
    first = row[0].strip()
    starts_with_figures = header.cells[:1] == [table.headings.get(table.format.figures)]
    may_be_name = re.match(r"#[^\s#]", first) and (" " not in first or any(row[1:]))
    if may_be_name and not starts_with_figures:
        table.warn(first, line, f"was taken as a comment; if it is data, {_USE_JSON}")
    return True


def _skips_header(table: DataFile, header: _HeaderRow, row: list[str], line: int) -> bool:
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


def _too_long(table: DataFile) -> SpecError:
    cause = f"has more rows than the limit of {table.format.most_rows:,}"
    return table.refusal(cause, "use a part of it")


def _read_json(table: DataFile, text: str, above: list[str]) -> None:
    # A line with a closing brace is what remains of a record, not a title.
    titles = list(takewhile(lambda line: "}" not in line, above))
    _check_titles(table, [_cells(line, ",") for line in titles], table.format.places, width=2)
    records = _json_records(table, text, len(titles))
    if table.format.header_is_optional and all(isinstance(record, str) for record in records):
        table.columns = {next(iter(table.format.headings)): records}
        return
    keys: dict[str, Any] = {}
    for line, record in zip(table.lines, records, strict=True):
        if not isinstance(record, dict):
            fix = 'write one object, like {"name": "value"}, on each line'
            raise table.refusal(f"has something other than an object at line {line:,}", fix)
        keys.update(record)
    found = list(keys)
    for column, where in _name_columns(table, found).items():
        cells = [record.get(found[where[0]]) for record in records]
        for spelling in (found[place] for place in where[1:]):
            cells = [each.get(spelling, cell) for each, cell in zip(records, cells, strict=True)]
        table.columns[column] = cells


def _json_records(table: DataFile, text: str, skip: int) -> list[Any]:
    """The values of JSON Lines, or of one document that is laid out over many lines."""
    records: list[Any] = []
    source = io.StringIO(text)
    for number, line in enumerate(islice(source, skip, None), skip + 1):
        if not (content := line.strip(" \t\n,;")) or content.startswith(("#", "//")):
            continue
        try:
            record = orjson.loads(content)
        except orjson.JSONDecodeError as error:
            try:
                record = orjson.loads(line + source.read())
            except orjson.JSONDecodeError:
                fix = 'write one JSON object on each line, with plain " quotes'
                raise table.refusal(f"is not JSON at line {number:,} ({error.msg})", fix) from None
        found = record if isinstance(record, list) else (record,)
        records += found
        table.lines += [number] * len(found)
        if len(records) > table.format.most_rows + table.format.spare_rows:
            raise _too_long(table)
    return records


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


_NUMBER_READERS = (_number_reader(".", ","), _number_reader(",", "."))


def number_readings(cell: Any) -> list[float]:
    """Each number that a cell may stand for: two for 1,234, and none for a word."""
    readings = []
    for read in _NUMBER_READERS:
        with suppress(ValueError):
            readings.append(read(cell))
    return readings
