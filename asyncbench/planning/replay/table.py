"""Reads a trace that is a table, in CSV or JSON Lines."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from asyncbench.core import limits
from asyncbench.core.errors import Note
from asyncbench.planning.bodies import body_in
from asyncbench.planning.inputs import PlanInputs
from asyncbench.planning.models import MODEL_HEADINGS, name_in
from asyncbench.planning.replay.lengths import LENGTH_HEADINGS, read_lengths
from asyncbench.planning.replay.parts import FileRows, ReadOptions
from asyncbench.planning.replay.store import RowWriter
from asyncbench.planning.replay.times import IN_SECONDS, read_times
from asyncbench.planning.tables.header import plain_heading
from asyncbench.planning.tables.read import csv_headings, parse_table, table_text
from asyncbench.planning.tables.table import DataFile, TableFormat
from asyncbench.spec.fields import line
from asyncbench.spec.problems import BadValue, printable, show
from asyncbench.spec.sections import ROW_ARGUMENTS, ROW_BODIES

_HEADINGS: dict[str, tuple[str, ...]] = {
    "time": ("time", "timestamp", *IN_SECONDS, "datetime"),
    "model": MODEL_HEADINGS,
    "date": ("date",),
}
# Public traces, by the headings that only they have.
_MOONCAKE, _BURSTGPT = "Mooncake", "BurstGPT"
_LENGTHS = {"timestamp", "inputlength", "outputlength"}
_PUBLIC_FORMATS = {
    _MOONCAKE: {*_LENGTHS, "hashids"},
    "Azure LLM": {"timestamp", "contexttokens", "generatedtokens"},
    _BURSTGPT: {"timestamp", "model", "requesttokens", "responsetokens"},
}
_UNIT_IN_HEADING = re.compile(
    r"(?<![A-Za-z])(?i:[mnu]s|(?:milli|micro|nano)(?:s|secs?|seconds)?)(?![a-z])"
    r"|(?<=[a-z])(?:[MNU]s|Millis|Micros|Nanos)"
)
_UNDER_STAGE = "under [[stage]]"


def _is_trace_row(cells: Mapping[str, str]) -> bool | None:
    time = cells.get("time", "").strip()
    if re.fullmatch(r"[-+.]?\d(?!.*[^\W\d]{4}).*", time):  # figures, and no word longer than UTC
        return True
    return None if re.search(r"\d", time) else False


def times_format(options: ReadOptions) -> TableFormat:
    """The format of a trace, less the columns that depend on its having bodies."""
    headings = _HEADINGS | (LENGTH_HEADINGS if options.wants_lengths else {})
    headings |= {column: (heading,) for column, heading in options.named.items()}
    return TableFormat(
        {column: each for column, each in headings.items() if not options.leaves_out(column)},
        most_rows=limits.TRACE_ROWS,
        example_header="time,model",
        models="model",
        figures="time",
        is_data=_is_trace_row,
    )


def read_trace_table(
    name: str, data: bytes, options: ReadOptions, inputs: PlanInputs, writer: RowWriter
) -> FileRows:
    text = table_text(options.replay_key, name, data)
    del data
    table = parse_table(options.replay_key, name, _format_of(text, options), text, inputs.warnings)
    del text
    _require_columns(table, options)
    if table.format.has_comments:
        table.drop_total()
    found = {plain_heading(each) for each in (*table.headings.values(), *table.other_headings)}
    public = next((each for each, keys in _PUBLIC_FORMATS.items() if keys <= found), None)
    _drop_unsent(table, options)
    if inputs.are_components and "InferenceComponentName" in table.columns:
        table.columns["model"] = table.columns.pop("InferenceComponentName")
        table.headings["model"] = table.headings.pop("InferenceComponentName")
    times = read_times(table, _time_unit(table, options, public))
    _warn_of_doubts(
        table, options, public, lacks_unit=found >= _LENGTHS and times.unit == "seconds"
    )
    if table.columns.keys() - _HEADINGS.keys():
        _store_rows(table, writer)
    return FileRows(
        name,
        public or ("CSV" if table.header_line else "JSON Lines"),
        times,
        table.lines[len(table.lines) - 1 - int(times.seconds[::-1].argmax())],
        table.headings,
        table.other_headings,
        _model_names(table, inputs),
    )


def _format_of(text: str, options: ReadOptions) -> TableFormat:
    plain = times_format(options)
    rest = {name: (name,) for name in (*ROW_BODIES, *ROW_ARGUMENTS) if not options.leaves_out(name)}
    headings = rest | dict(plain.headings)
    of_bodies = {plain_heading(headings[name][0]) for name in ROW_BODIES if name in headings}
    cells = csv_headings(text, plain)
    is_body = [plain_heading(cell) in of_bodies for cell in cells or ()]
    if options.wants_bodies and (cells is None or any(is_body)):
        wanted = {**plain.headings, **headings}  # the time stays first
        plain = replace(plain, headings=wanted, has_bodies=any(is_body))
    # A row that starts with its body may start with # too.
    return replace(plain, has_bodies=True, has_comments=False) if any(is_body[:1]) else plain


def _require_columns(table: DataFile, options: ReadOptions) -> None:
    found = ", ".join(map(show, (*table.headings.values(), *table.other_headings)[:8]))
    for column, heading in options.named.items():
        if column not in table.columns:
            cause = f"has no column {show(heading)}" + (f", only {found}" if found else "")
            raise table.refusal(cause, f"correct {options.key}.columns.{column}")
    if "time" not in table.columns:
        found = ", ".join(map(show, table.other_headings[:8]))
        fix = (
            "start it with the header row time,model, or give each JSON line those keys; or name "
            f'its own column {_UNDER_STAGE}, as in columns = {{ time = "arrival" }}'
        )
        raise table.refusal("has no time column" + (f", only {found}" if found else ""), fix)


def _drop_unsent(table: DataFile, options: ReadOptions) -> None:
    """An argument is sent only beside the row's body, or if it is named."""
    has_bodies = options.wants_bodies and not table.columns.keys().isdisjoint(ROW_BODIES)
    unsent = [] if options.wants_lengths else [*LENGTH_HEADINGS]
    if not has_bodies:
        unsent += [*ROW_BODIES, *(each for each in ROW_ARGUMENTS if each not in options.named)]
    for column in (each for each in unsent if each in table.columns):
        del table.columns[column]
        table.other_headings.append(table.headings.pop(column))


def _time_unit(table: DataFile, options: ReadOptions, public: str | None) -> str | None:
    if options.time_unit:
        return options.time_unit
    heading = table.headings["time"]
    if _UNIT_IN_HEADING.search(heading):
        cause = f"has its times under {show(heading)}, so they may not be in seconds"
        raise table.refusal(cause, f'say which with time_unit, such as "ms", {_UNDER_STAGE}')
    if public != _MOONCAKE or plain_heading(heading) != "timestamp":
        return None
    if options.has_speed:
        cause = "is a Mooncake trace, in milliseconds, and speed may be there to make up for that"
        fix = f'add time_unit = "ms" {_UNDER_STAGE}, and remove speed if it was'
        raise table.refusal(cause, fix)
    return "ms"


def _warn_of_doubts(
    table: DataFile, options: ReadOptions, public: str | None, *, lacks_unit: bool
) -> None:
    """These files have always been read this way, so a doubt does not stop the run."""

    def warn(doubt: str, fix: str) -> None:
        message = f"{printable(options.source)} {doubt}. {fix} {_UNDER_STAGE}."
        table.warnings.append(Note("doubtful_column", message))

    for column in ("time", "model", "input_tokens", "output_tokens"):
        spellings = set(map(plain_heading, (_HEADINGS | LENGTH_HEADINGS)[column]))
        rivals = [each for each in table.other_headings if plain_heading(each) in spellings]
        if rivals and column in table.columns and column not in options.named:
            taken, other = show(table.headings[column]), show(rivals[0])
            doubt = f"has both {taken} and {other}, and the {column} is taken from {taken}"
            warn(doubt, f"Say which is meant with columns = {{ {column} = {other} }}")
    if public == _BURSTGPT and "model" in table.columns and "model" not in options.named:
        doubt = f"is a BurstGPT trace, whose column {show(table.headings['model'])} names OpenAI's "
        doubt += "models, and those are sent"
        warn(doubt, "To leave it out, set columns = { model = false }")
    if (heading := table.headings.get("Body", "Body")) != "Body" and "Body" not in options.named:
        doubt = f"has a column {show(heading)}, which is sent as each row's Body"
        warn(
            doubt, f"Confirm that with columns = {{ Body = {show(heading)} }}, or set it to false,"
        )
    if lacks_unit and not options.time_unit:
        doubt = "is like a Mooncake trace, which is in milliseconds, but is read in seconds"
        warn(doubt, 'Say which is meant with time_unit = "ms" or "s"')


def _model_names(table: DataFile, inputs: PlanInputs) -> list[str] | None:
    if not (cells := table.columns.get("model")):
        return None
    known: dict[object, str] = {}
    for row, cell in enumerate(cells):
        if isinstance(cell, list | dict) or cell not in known:
            try:
                name = name_in(cell)
                known[cell] = name and inputs.checked_name(name)
            except BadValue as error:
                raise table.bad_cell("model", row, error) from None
    return [known[cell] for cell in cells]


def _store_rows(table: DataFile, writer: RowWriter) -> None:
    bodies = {name: table.columns[name] for name in ROW_BODIES if name in table.columns}
    arguments = {name: table.columns[name] for name in ROW_ARGUMENTS if name in table.columns}
    writer.has_bodies |= bool(bodies)
    has_lengths = not table.columns.keys().isdisjoint(LENGTH_HEADINGS)
    checked = lru_cache(maxsize=1024)(line)

    def store(row: int) -> None:
        body, given = None, []
        for name, cells in (bodies | arguments).items():
            if (cell := cells[row]) is None or (cell == "" and name != "Body"):
                continue
            try:
                if name in bodies:
                    body = body_in(name, cell, body)
                else:
                    given.append((name, checked(cell) if isinstance(cell, str) else line(cell)))
            except BadValue as error:
                fix = f"{error.fix}; or leave it out with columns = {{ {name} = false }}"
                error = BadValue(error.value, error.cause, fix)
                raise table.bad_cell(name, row, error, secret=True) from None
        if bodies and body is None:
            doubt = "has no body, and is sent with an empty one"
            table.warn("", table.lines[row], doubt)
        lengths = read_lengths(table, row) if has_lengths else None
        writer.add(table.path, table.lines[row], tuple(given), body or b"", None, lengths)

    for _ in table.read_rows(store):
        pass
