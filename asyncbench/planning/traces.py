"""Loads recorded traffic: when each request came, and for which model."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncbench.core import limits
from asyncbench.core.errors import SpecError
from asyncbench.core.plan import Trace
from asyncbench.planning.inputs import PlanInputs
from asyncbench.planning.models import MODEL_HEADINGS, name_in
from asyncbench.planning.tables.header import plain_heading
from asyncbench.planning.tables.numbers import number_readings
from asyncbench.planning.tables.read import read_table
from asyncbench.planning.tables.table import DataFile, TableFormat
from asyncbench.spec.paths import file_refusal
from asyncbench.spec.problems import BadValue, show
from asyncbench.spec.sections import Stage

_FIX = "write every time as seconds, or in ISO 8601, like 2025-03-04T09:30:00.250Z"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WRITTEN = re.compile(
    r"(?:(?P<day>.{5,40}?)(?:[t:]|,? +))??"
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?P<zone>z|utc|gmt)?(?P<offset>[-+]\d\d(?::?\d\d)?)?"
)
_HALF_DAY_S = 12 * 3600
_SPREADSHEET_DAYS = (40_179, 54_789)  # 2010 to 2050, counted from 1900
_UNIX_TIMES_S = (1e9, 4e9)  # 2001 to 2096
_IN_SECONDS = ("time (s)", "time (seconds)", "seconds")


def _is_trace_row(cells: Mapping[str, str]) -> bool | None:
    time = cells.get("time", "").strip()
    if re.fullmatch(r"[-+.]?\d(?!.*[^\W\d]{4}).*", time):  # figures, and no word longer than UTC
        return True
    return None if re.search(r"\d", time) else False


_FORMAT = TableFormat(
    {
        "time": ("time", "timestamp", *_IN_SECONDS, "datetime"),
        "model": MODEL_HEADINGS,
        "date": ("date",),
    },
    most_rows=limits.TRACE_ROWS,
    example_header="time,model",
    models="model",
    figures="time",
    is_data=_is_trace_row,
)


@dataclass(frozen=True, eq=False)
class _Recording:
    """A trace as its file has it, in order of time."""

    microseconds: NDArray[np.float64]
    models: NDArray[np.int64]
    last_line: int


def load_trace(index: int, stage: Stage, inputs: PlanInputs) -> Trace:
    """The trace of the stage at `index`, with its speed applied."""
    key, path, speed = f"stage.{index}.replay", str(stage.replay), stage.speed or 1
    recording, numbers = inputs.load(key, ("trace", path), partial(_read, key, path))
    once = inputs.cache.once
    if float(recording.microseconds[-1]) * 1e3 / speed > limits.DURATION_NS:
        cause = f"would take over a year to replay, to reach line {recording.last_line:,}"
        raise file_refusal(key, path, cause, "check that the times are in seconds, or raise speed")
    offsets = once(
        (recording, speed), lambda: np.rint(recording.microseconds * 1e3 / speed).astype(np.int64)
    )
    if not numbers:
        return Trace(offsets)
    renumbering = np.array([*numbers, -1], np.int64)  # a row with no model picks the last
    return Trace(offsets, once((recording, numbers), lambda: renumbering[recording.models]))


def _read(key: str, path: str, inputs: PlanInputs) -> _Recording:
    table = read_table(key, path, _FORMAT, inputs)
    if "time" not in table.columns:
        found = ", ".join(map(show, table.other_headings[:8]))
        fix = "start it with the header row time,model, or give each JSON line those keys"
        raise table.refusal("has no time column" + (f", only {found}" if found else ""), fix)
    table.drop_total()
    times = table.columns["time"]
    if "date" in table.columns and ":" in str(times[0])[:4]:  # a time of day, with its date apart
        times[:] = (f"{day} {time}" for day, time in zip(table.columns["date"], times, strict=True))
    read_seconds = _seconds_from_numbers if number_readings(times[0]) else _seconds_from_dates
    seconds = read_seconds(table)
    # A float holds a Unix time to a quarter of a microsecond, so finer digits are only noise.
    with np.errstate(over="ignore"):  # such a trace is refused for its length
        microseconds = np.rint((seconds - seconds.min()) * 1e6)
    order = np.argsort(microseconds, kind="stable")
    models = np.array(_model_numbers(table, order, inputs), np.int64)
    return _Recording(microseconds[order], models, table.lines[order[-1]])


def _model_numbers(table: DataFile, order: NDArray[np.intp], inputs: PlanInputs) -> list[int]:
    """Each row's model, or -1. They are numbered in order of time, whatever the file's order."""
    if not (cells := table.columns.get("model")):
        return []
    known: dict[Any, int] = {None: -1}
    models = []
    for row in order.tolist():
        cell = cells[row]
        if isinstance(cell, list | dict) or cell not in known:
            try:
                name = name_in(cell)
                known[cell] = inputs.model_number(name) if name else -1
            except BadValue as error:
                raise table.bad_cell("model", row, error) from None
        models.append(known[cell])
    return models


def _bad_time(table: DataFile, row: int, cause: str, fix: str = _FIX) -> SpecError:
    return table.bad_cell("time", row, BadValue(table.columns["time"][row], cause, fix))


def _seconds_from_numbers(table: DataFile) -> NDArray[np.float64]:
    values = table.numbers("time")
    # A cell that is not text came from JSON, which no spreadsheet writes.
    may_be_days = (
        isinstance(table.columns["time"][0], str)
        and plain_heading(table.headings["time"]) not in map(plain_heading, _IN_SECONDS)
        and _SPREADSHEET_DAYS[0] <= values.min() <= values.max() <= _SPREADSHEET_DAYS[1]
    )
    if may_be_days and np.ptp(values) < 32 and (values.round(3) != values).any():
        cause = "is ambiguous: it may be seconds, or a spreadsheet's count of days"
        fix = 'format the column as ISO 8601 dates, or head it "seconds" if that is what it holds'
        raise _bad_time(table, 0, cause, fix)
    if values.min() < 1e11:
        return values
    # As seconds these would be thousands of years from now.
    for per_second in (1e3, 1e6, 1e9):
        if _UNIX_TIMES_S[0] <= values.min() / per_second <= _UNIX_TIMES_S[1]:
            return (values - float(values.min())) / per_second
    raise _bad_time(table, 0, "is too large to be seconds or a Unix time")


def _seconds_from_dates(table: DataFile) -> NDArray[np.float64]:
    try:
        moments = list(map(datetime.fromisoformat, table.columns["time"]))
    except (ValueError, TypeError):
        moments = _spreadsheet_dates(table)
    first = moments[0]
    try:
        return np.array([(moment - first).total_seconds() for moment in moments])
    except TypeError:
        zoned = [moment.tzinfo is not None for moment in moments]
        cause = "is ambiguous: some times have a time zone and some have none"
        raise _bad_time(
            table, zoned.index(not zoned[0]), cause, "give all a zone, or none"
        ) from None


def _spreadsheet_dates(table: DataFile) -> list[datetime]:
    ways = [partial(_moment, cache(partial(_day, day_first=each))) for each in (True, False)]
    doubt = "it may be {0.day} {0:%B} or {1.day} {1:%B}"
    moments = table.read_one_way("time", ways, "a time", doubt, _FIX)
    undated = [moment.replace(tzinfo=None) for moment in moments if moment.date() == date.min]
    if undated and (
        len(undated) < len(moments) or (max(undated) - min(undated)).total_seconds() > _HALF_DAY_S
    ):
        row = next(row for row, moment in enumerate(moments) if moment.date() == date.min)
        raise _bad_time(
            table, row, "is ambiguous: it has no date, and the trace may cross midnight"
        )
    return moments


def _moment(read_day: Callable[[str], date], cell: Any) -> datetime:
    text = " ".join(str(cell).split())
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    match = _WRITTEN.fullmatch(text.lower())
    if not match:
        return datetime.fromisoformat(read_day(text.lower()).isoformat())
    if not match["day"] and not match["second"]:
        raise ValueError("hours and minutes, or minutes and seconds")
    day = read_day(match["day"]) if match["day"] else date.min
    hour, second = int(match["hour"]), float((match["second"] or "0").replace(",", "."))
    if hour > 23 or second >= 61:  # 60 is a leap second
        raise ValueError("not a time of day")
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] == "pm" else 0)
    zone = match["offset"] or ("Z" if match["zone"] else "")
    minute = datetime.fromisoformat(f"{day}T{hour:02}:{match['minute']}{zone}")
    return minute + timedelta(seconds=second)


def _day(text: str, *, day_first: bool) -> date:
    if ":" in text or len(text) > 40:
        raise ValueError("not a date")
    figures = re.findall(r"\d+", text)
    words = [word[:3] for word in re.findall(r"[a-z]+", text) if word[:3] in _MONTHS]
    if any(len(figure) > 4 for figure in figures):
        raise ValueError("not a date")
    if words:
        day, year = figures[::-1] if figures and len(figures[0]) == 4 else figures
        month = str(_MONTHS.index(words[0]) + 1)
    elif figures and len(figures[0]) == 4:
        year, month, day = figures
    else:
        day, month, year = figures
        day, month = (day, month) if day_first else (month, day)
    return date(int(year) + (2000 if len(year) == 2 else 0), int(month), int(day))
