"""Loads recorded traffic: when each request came, and for which model."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncbench.core import limits
from asyncbench.core.plan import Trace
from asyncbench.planning.cache import FileCache
from asyncbench.planning.models import MODEL_HEADINGS, ModelNames, name_in
from asyncbench.planning.rows import BadCell, is_among, is_number, numbers, read_table
from asyncbench.spec.paths import file_refusal
from asyncbench.spec.problems import BadValue, show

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
_HEADINGS = {
    "time": ("time", "timestamp", *_IN_SECONDS, "datetime"),
    "model": MODEL_HEADINGS,
    "date": ("date",),
}


def seconds_from_first(cells: list[Any], *, may_be_days: bool) -> NDArray[np.float64]:
    """Each time less the earliest, in the order given. Raises BadCell."""
    seconds = _from_numbers(cells, may_be_days) if is_number(cells[0]) else _from_dates(cells)
    return seconds - float(seconds.min())


def _from_numbers(cells: list[Any], may_be_days: bool) -> NDArray[np.float64]:
    values = numbers(cells)
    like_days = _SPREADSHEET_DAYS[0] <= values.min() and values.max() <= _SPREADSHEET_DAYS[1]
    if may_be_days and like_days and np.ptp(values) < 32 and (values.round(3) != values).any():
        cause = "is ambiguous: it may be seconds, or a spreadsheet's count of days"
        fix = 'format the column as ISO 8601 dates, or head it "seconds" if that is what it holds'
        raise BadCell(0, BadValue(cells[0], cause, fix))
    if values.min() < 1e11:
        return values
    # As seconds these would be thousands of years from now.
    for per_second in (1e3, 1e6, 1e9):
        if _UNIX_TIMES_S[0] <= values.min() / per_second <= _UNIX_TIMES_S[1]:
            return (values - float(values.min())) / per_second
    raise BadCell(0, BadValue(cells[0], "is too large to be seconds or a Unix time", _FIX))


def _from_dates(cells: list[Any]) -> NDArray[np.float64]:
    try:
        moments = list(map(datetime.fromisoformat, cells))
    except (ValueError, TypeError):
        moments = _as_written(cells)
    first = moments[0]
    try:
        return np.array([(moment - first).total_seconds() for moment in moments])
    except TypeError:
        zoned = [moment.tzinfo is not None for moment in moments]
        row = zoned.index(not zoned[0])
        cause = "is ambiguous: some times have a time zone and some have none"
        raise BadCell(row, BadValue(cells[row], cause, "give all a zone, or none")) from None


def _as_written(cells: list[Any]) -> list[datetime]:
    """One date that reads only one way, such as 25/03/2025, settles the whole column."""
    readings, failures = [], []
    for day_first in (True, False):
        try:
            readings.append(_read_all(cells, day_first=day_first))
        except BadCell as bad:
            failures.append(bad)
    if not readings:
        raise max(failures, key=lambda bad: bad.row)
    moments = readings[0]
    for row, (one, other) in enumerate(zip(moments, readings[-1], strict=True)):
        if one != other:
            cause = f"is ambiguous: it may be {one.day} {one:%B} or {other.day} {other:%B}"
            raise BadCell(row, BadValue(cells[row], cause, _FIX))
    undated = [moment.replace(tzinfo=None) for moment in moments if moment.date() == date.min]
    if undated and (
        len(undated) < len(moments) or (max(undated) - min(undated)).total_seconds() > _HALF_DAY_S
    ):
        row = next(row for row, moment in enumerate(moments) if moment.date() == date.min)
        cause = "is ambiguous: it has no date, and the trace may cross midnight"
        raise BadCell(row, BadValue(cells[row], cause, _FIX))
    return moments


def _read_all(cells: list[Any], *, day_first: bool) -> list[datetime]:
    read_day = cache(lambda text: _day(text, day_first=day_first))
    moments = []
    for row, cell in enumerate(cells):
        try:
            moments.append(_moment(" ".join(str(cell).split()), read_day))
        except ValueError:
            raise BadCell(row, BadValue(cell, "is not a time that can be read", _FIX)) from None
    return moments


def _moment(text: str, read_day: Callable[[str], date]) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    match = _WRITTEN.fullmatch(text.lower())
    if not match:
        return datetime.fromisoformat(read_day(text.lower()).isoformat())
    if not match["day"] and not match["second"]:
        raise ValueError("hours and minutes, or minutes and seconds")
    day = read_day(match["day"]) if match["day"] else date.min
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] == "pm" else 0)
    zone = match["offset"] or ("Z" if match["zone"] else "")
    minute = datetime.fromisoformat(f"{day}T{hour:02}:{match['minute']}{zone}")
    return minute + timedelta(seconds=float((match["second"] or "0").replace(",", ".")))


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


@dataclass(frozen=True, eq=False)
class _Recording:
    """A trace as its file has it, in order of time. `models` are numbered by `names`."""

    microseconds: NDArray[np.float64]
    models: NDArray[np.int64]
    names: ModelNames
    last_line: int


def load_trace(key: str, path: str, speed: float, cache: FileCache, names: ModelNames) -> Trace:
    """The trace at this speed. Its models are added to `names`."""
    recording = cache.once(
        ("trace", path, names.are_components),
        lambda: _read(key, path, cache.read(key, path), ModelNames(names.are_components)),
    )
    if float(recording.microseconds[-1]) * 1e3 / speed > limits.DURATION_NS:
        cause = f"would take over a year to replay, to reach line {recording.last_line:,}"
        raise file_refusal(key, path, cause, "check that the times are in seconds, or raise speed")
    offsets = cache.once(
        (recording, speed), lambda: np.rint(recording.microseconds * 1e3 / speed).astype(np.int64)
    )
    numbers = names.merge(key, recording.names)
    if not numbers:
        return Trace(offsets)
    # A row with no model holds -1, which picks the -1 at the end.
    models = cache.once((recording, numbers), lambda: np.array([*numbers, -1])[recording.models])
    return Trace(offsets, models.astype(np.int64, copy=False))


def _read(key: str, path: str, data: bytes, names: ModelNames) -> _Recording:
    table = read_table(key, path, data, _HEADINGS, limits.TRACE_ROWS)
    if "time" not in table.columns:
        found = ", ".join(map(show, table.other_headings[:8]))
        fix = "start it with the header row time,model, or give each JSON line those keys"
        raise table.refusal("has no time column" + (f", only {found}" if found else ""), fix)
    times = table.columns["time"]
    if "date" in table.columns and ":" in str(times[0])[:4]:  # a time of day, with its date apart
        times[:] = (f"{day} {time}" for day, time in zip(table.columns["date"], times, strict=True))
    # A cell that is not text came from JSON, which no spreadsheet writes.
    may_be_days = isinstance(times[0], str) and not is_among(table.headings["time"], _IN_SECONDS)
    seconds = table.convert("time", partial(seconds_from_first, may_be_days=may_be_days))
    # A float holds a Unix time to a quarter of a microsecond, so finer digits are only noise.
    microseconds = np.rint(seconds * 1e6)
    order = np.argsort(microseconds, kind="stable")
    models = np.empty(0, np.int64)
    if "model" in table.columns:
        models = table.convert("model", lambda cells: _numbered(cells, order, names))
    return _Recording(microseconds[order], models, names, table.lines[order[-1]])


def _numbered(cells: list[Any], order: NDArray[np.intp], names: ModelNames) -> NDArray[np.int64]:
    """In order of time, so that shuffling the rows changes nothing."""
    known: dict[Any, int] = {None: -1}
    models = []
    for row in order.tolist():
        cell = cells[row]
        try:
            if isinstance(cell, list | dict) or cell not in known:
                name = name_in(cell)
                known[cell] = names.number(name) if name else -1
        except BadValue as error:
            raise BadCell(row, error) from None
        models.append(known[cell])
    return np.array(models, np.int64)
