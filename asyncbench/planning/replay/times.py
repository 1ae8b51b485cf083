"""Reads a table's times: numbers in some unit, or dates as programs and spreadsheets write them."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import cache, partial
from typing import Any

import numpy as np

from asyncbench.core.errors import SpecError
from asyncbench.planning.replay.parts import RowTimes, unix_time
from asyncbench.planning.tables.header import plain_heading
from asyncbench.planning.tables.numbers import number_readings
from asyncbench.planning.tables.table import DataFile
from asyncbench.spec.problems import BadValue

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
IN_SECONDS = ("time (s)", "time (seconds)", "seconds")
_UNITS = {
    "s": ("seconds", 1.0),
    "ms": ("milliseconds", 1e3),
    "us": ("microseconds", 1e6),
    "ns": ("nanoseconds", 1e9),
}


def read_times(table: DataFile, unit: str | None) -> RowTimes:
    """The time of each row. Without a `unit`, numbers are seconds or a Unix time."""
    times = table.columns["time"]
    if "date" in table.columns and ":" in str(times[0])[:4]:  # a time of day, with its date apart
        times[:] = (f"{day} {time}" for day, time in zip(table.columns["date"], times, strict=True))
    elif "date" in table.columns and table.headings["date"] != table.headings["time"]:
        table.other_headings.append(table.headings.pop("date"))
    if number_readings(times[0]):
        return _from_numbers(table, unit)
    found = _from_dates(table)
    if unit:
        raise table.refusal("has dates for times, so they have no unit", "remove time_unit")
    return found


def _bad_time(table: DataFile, row: int, cause: str, fix: str = _FIX) -> SpecError:
    return table.bad_cell("time", row, BadValue(table.columns["time"][row], cause, fix))


def _from_numbers(table: DataFile, unit: str | None) -> RowTimes:
    values = table.numbers("time")
    least = float(values.min())
    name, per_second = _UNITS[unit or _evident_unit(table, values)]
    is_unix = _UNIX_TIMES_S[0] <= least / per_second <= _UNIX_TIMES_S[1]
    origin = 0.0 if per_second == 1 else least
    with np.errstate(over="ignore"):  # such a trace is refused for its length
        seconds = (values - origin) / per_second
    if is_unix:
        return RowTimes(seconds, origin / per_second, "zoned", f"Unix {name}")
    return RowTimes(seconds, origin / per_second, "relative", name)


def _evident_unit(table: DataFile, values: np.ndarray) -> str:
    # A cell that is not text came from JSON, which no spreadsheet writes.
    may_be_days = (
        isinstance(table.columns["time"][0], str)
        and plain_heading(table.headings["time"]) not in map(plain_heading, IN_SECONDS)
        and _SPREADSHEET_DAYS[0] <= values.min() <= values.max() <= _SPREADSHEET_DAYS[1]
    )
    if may_be_days and np.ptp(values) < 32 and (values.round(3) != values).any():
        cause = "is ambiguous: it may be seconds, or a spreadsheet's count of days"
        fix = 'format the column as ISO 8601 dates, or if it holds seconds, set time_unit = "s"'
        raise _bad_time(table, 0, cause, fix)
    if values.min() < 1e11:
        return "s"
    # As seconds these would be thousands of years from now.
    for unit, (_, per_second) in _UNITS.items():
        if _UNIX_TIMES_S[0] <= values.min() / per_second <= _UNIX_TIMES_S[1]:
            return unit
    fix = f"set time_unit, or {_FIX}"
    raise _bad_time(table, 0, "is too large to be seconds or a Unix time", fix)


def _from_dates(table: DataFile) -> RowTimes:
    try:
        moments, written = list(map(datetime.fromisoformat, table.columns["time"])), "ISO 8601"
    except (ValueError, TypeError):
        moments, written = _spreadsheet_dates(table), "a spreadsheet's dates"
    first = moments[0]
    try:
        seconds = np.array([(moment - first).total_seconds() for moment in moments])
    except TypeError:
        zoned = [moment.tzinfo is not None for moment in moments]
        cause = "is ambiguous: some times have a time zone and some have none"
        raise _bad_time(
            table, zoned.index(not zoned[0]), cause, "give all a zone, or none"
        ) from None
    origin_s = unix_time(first)
    if first.tzinfo:
        return RowTimes(seconds, origin_s, "zoned", written)
    return RowTimes(seconds, origin_s, "local", f"{written} with no zone")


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
