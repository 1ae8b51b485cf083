"""Reads the records of JSON Lines, or of one JSON array."""

from collections.abc import Iterator
from itertools import chain, islice, takewhile
from typing import Any

import orjson

from asyncbench.planning.tables.header import check_titles, name_columns
from asyncbench.planning.tables.table import BATCH_ROWS, DataFile
from asyncbench.planning.tables.text import cells_in, split_lines

_DOCUMENT_OPENINGS = ("[", "[{")


def read_json(table: DataFile, text: str, above: list[str]) -> None:
    # A line with a closing brace is what remains of a record, not a title.
    titles = list(takewhile(lambda line: "}" not in line, above))
    check_titles(table, [cells_in(line, ",") for line in titles], table.format.places, width=2)
    records = _json_records(table, text, len(titles))
    if table.format.header_is_optional:
        values = list(records)
        if all(isinstance(value, str) for value in values):
            table.columns = {next(iter(table.format.headings)): values}
            return
        records = iter(values)
    keys: dict[str, None] = {}
    done = 0
    while batch := list(islice(records, BATCH_ROWS)):
        for row, record in enumerate(batch, done):
            if not isinstance(record, dict):
                cause = f"has something other than an object at line {table.lines[row]:,}"
                raise table.refusal(cause, 'write one object, like {"name": "value"}, on each line')
        keys |= dict.fromkeys(chain.from_iterable(batch))
        _add_records(table, batch, list(keys), done)
        done += len(batch)
        table.check_limits()


def _add_records(
    table: DataFile, records: list[dict[str, Any]], keys: list[str], earlier: int
) -> None:
    """Adds records below some `earlier` ones. `keys` are all that the file has had so far."""
    headings, columns = table.headings, table.columns
    table.columns = {}
    for column, where in name_columns(table, keys).items():
        cells = [record.get(keys[where[0]]) for record in records]
        for spelling in (keys[place] for place in where[1:]):
            cells = [each.get(spelling, cell) for each, cell in zip(records, cells, strict=True)]
        _check_nesting(table, column, cells, earlier)
        is_known = headings.get(column) == table.headings[column]
        table.columns[column] = columns[column] if is_known else [None] * earlier
        table.columns[column] += cells


def _check_nesting(table: DataFile, column: str, cells: list[Any], earlier: int) -> None:
    """Python cannot show or write a value that is nested as deep as JSON may be."""
    if {list, dict}.isdisjoint(map(type, cells)):
        return
    for row, cell in enumerate(cells, earlier):
        try:
            orjson.dumps(cell)
        except orjson.JSONEncodeError:
            cause = f"has a {column} at line {table.lines[row]:,} that is nested too deep"
            raise table.refusal(cause, "keep it within 250 levels, or write it as text") from None


def _json_records(table: DataFile, text: str, skip: int) -> Iterator[Any]:
    """The values of JSON Lines, or of one document over many lines. It notes the line of each."""
    source = split_lines(text)
    for number, line in enumerate(islice(source, skip, None), skip + 1):
        if not (content := line.strip(" \t\n,;")) or content.startswith(("#", "//")):
            continue
        try:
            value = orjson.loads(content)
        except orjson.JSONDecodeError as error:
            try:
                value = orjson.loads("".join([line, *source]))
            except orjson.JSONDecodeError as later:
                if content in _DOCUMENT_OPENINGS:
                    cause = f"is not JSON at line {number + later.lineno - 1:,} ({later.msg})"
                    raise table.refusal(cause, "correct it there") from None
                fix = 'write one JSON object on each line, with plain " quotes'
                raise table.refusal(f"is not JSON at line {number:,} ({error.msg})", fix) from None
        for record in value if isinstance(value, list) else (value,):
            table.lines.append(number)
            if len(table.lines) > table.format.most_rows:
                table.check_rows(len(table.lines))
            yield record
