"""A user's file as columns, and what one kind of file holds."""

import math
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from asyncbench.core import limits
from asyncbench.core.errors import Note, Problem, SpecError
from asyncbench.planning.tables.numbers import NUMBER_READERS, number_readings
from asyncbench.spec.paths import file_refusal
from asyncbench.spec.problems import BadValue, printable, show

T = TypeVar("T")
SPREADSHEET_ERROR = re.compile(r"#(?:N/A|[A-Z/0]+[!?]|#{3,})")
TOTAL = re.compile(r"(grand total|totals?|sum)\s*:?", re.IGNORECASE)
BATCH_ROWS = 20_000  # read between two checks of the limits
_ROWS_LISTED = 10


@dataclass(frozen=True)
class TableFormat:
    """What one kind of file holds, and how its rows are told from its other lines."""

    headings: Mapping[str, Sequence[str]]  # the spellings of each column, the best first
    most_rows: int
    example_header: str
    spare_rows: int = 0  # how many more may be read, since they may turn out to be titles
    models: str = ""  # the column that may name a model in each row
    figures: str = ""  # the column of numbers or times
    # Whether cells above the header row are data. None leaves it to the file's layout.
    is_data: Callable[[Mapping[str, str]], bool | None] = lambda _: None
    header_is_optional: bool = False
    has_bodies: bool = False  # then every row is data, byte for byte, and no message quotes one
    has_comments: bool = True  # rows that start with #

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
    lines: "array[int]" = field(default_factory=lambda: array("I"))
    headings: dict[str, str] = field(default_factory=dict)  # each column's, as written
    other_headings: list[str] = field(default_factory=list)
    header_line: int = 0
    last_row: Sequence[str] = ()  # every cell of it; empty for JSON
    _models: set[str] = field(default_factory=set)
    _checked_rows: int = 0
    _doubts: Counter[str] = field(default_factory=Counter)

    def refusal(self, cause: str, fix: str) -> SpecError:
        return file_refusal(self.key, self.path, cause, fix)

    def has(self, text: str, line: int) -> str:
        return (
            f"has {'a row' if self.format.has_bodies or not text else show(text)} at line {line:,}"
        )

    def warn(self, text: str, line: int, doubt: str, code: str = "doubtful_row") -> None:
        """Warns of the first few rows with each doubt. `doubt` reads on from "which"."""
        self._doubts[doubt] += 1
        if self._doubts[doubt] <= _ROWS_LISTED:
            message = f"{printable(self.path)} {self.has(text, line)}, which {doubt}."
            self.warnings.append(Note(code, message))

    def warn_of_title(self, text: str, line: int) -> None:
        self.warn(text, line, f"was taken as a title; {self.format.title_fix}", "title_skipped")

    def check_rows(self, count: int) -> None:
        if count > self.format.most_rows + self.format.spare_rows:
            cause = f"has more rows than the limit of {self.format.most_rows:,}"
            raise self.refusal(cause, "use a part of it")

    def check_limits(self) -> None:
        """Refuses the file if what has been read of it is already past a limit."""
        self.check_rows(len(self.lines))
        cells = self.columns.get(self.format.models, [])[self._checked_rows :]
        self._checked_rows += len(cells)
        self._models.update(str(cell).strip() for cell in cells if isinstance(cell, str | int))
        if len(self._models) > limits.MODELS + 2:  # an empty cell and a Total are no models
            cause = f"names more models than the limit of {limits.MODELS:,}"
            raise self.refusal(cause, "use a part of it")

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

    def read_rows(self, read: Callable[[int], T]) -> Iterator[T]:
        """What `read` makes of each row. Its SpecErrors are gathered, up to a few."""
        problems: list[Problem] = []
        for row in range(len(self.lines)):
            try:
                yield read(row)
            except SpecError as error:
                problems += error.problems
                if len(problems) >= _ROWS_LISTED:
                    break
        if problems:
            raise SpecError(problems)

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
            ways = NUMBER_READERS if has_commas else NUMBER_READERS[:1]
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
            total = sum(earlier.numbers(self.format.figures).tolist())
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
