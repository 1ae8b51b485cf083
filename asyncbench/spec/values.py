"""Durations and sizes, as people write them."""

import re
from collections.abc import Iterable
from decimal import Decimal

from asyncbench.core import limits
from asyncbench.core.units import GIB, KIB, MIB, SECOND
from asyncbench.spec.problems import BadValue

NUMBER = r"(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})"

_SECONDS_IN = {
    unit: Decimal(seconds)
    for seconds, units in {
        "0.000001": "us µs μs",
        "0.001": "ms msec millisecond milliseconds",
        "1": "s sec secs second seconds",
        "60": "m min mins minute minutes",
        "3600": "h hr hrs hour hours",
        "86400": "d day days",
    }.items()
    for unit in units.split()
}
_BYTES_IN = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_BYTES_IN |= {"kib": KIB, "mib": MIB, "gib": GIB}
_DURATION_PART = rf"({NUMBER})\s*([a-zµμ]+)\s*"
_DURATION_FIX = 'write seconds as a number, or text such as "250ms", "30s" or "1h30m"'
_SIZE_FIX = 'write bytes as a whole number, or text such as "64KiB" or "5MB"'


def _any_of(units: Iterable[str]) -> str:
    """A pattern for these units in any letter case, for which JSON Schema has no flag."""
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(units))


DURATION_SCHEMA = {
    "type": ["number", "string"],
    "minimum": 0,
    "pattern": rf"^\s*(?:{NUMBER}\s*|(?:{NUMBER}\s*(?:{_any_of(_SECONDS_IN)})\s*){{1,6}})$",
}
SIZE_SCHEMA = {
    "type": ["integer", "string"],
    "minimum": 0,
    "pattern": rf"^\s*{NUMBER}\s*(?:{_any_of(_BYTES_IN)})\s*$",
}


def parse_duration(value: object) -> float:
    """Seconds, from a number or from text such as "1h30m". Raises BadValue."""
    seconds = _seconds_in(value.strip().lower()) if isinstance(value, str) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise BadValue(value, "must be a duration", _DURATION_FIX)
    if not 0 <= seconds <= limits.DURATION_NS // SECOND:
        days = limits.DURATION_NS // (86_400 * SECOND)
        raise BadValue(value, f"must be a duration from 0 to {days} days", _DURATION_FIX)
    return float(seconds)


def _seconds_in(text: str) -> float | None:
    if re.fullmatch(rf"-?{NUMBER}", text):
        return float(text)
    if not re.fullmatch(rf"(?:{_DURATION_PART}){{1,6}}", text):
        return None
    parts = re.findall(_DURATION_PART, text)
    if any(unit not in _SECONDS_IN for _, unit in parts):
        return None
    return float(sum(Decimal(number) * _SECONDS_IN[unit] for number, unit in parts))


def parse_size(value: object) -> int:
    """Bytes, from a number or from text such as "64KiB". Raises BadValue."""
    if isinstance(value, str):
        match = re.fullmatch(rf"({NUMBER})\s*([a-z]*)", value.strip().lower())
        if match and match[2] in _BYTES_IN:
            size = Decimal(match[1]) * _BYTES_IN[match[2]]
            if _BYTES_IN[match[2]] > 1 or size == int(size):
                return round(size)
    elif isinstance(value, float) and value.is_integer() and value >= 0:
        return int(value)
    elif isinstance(value, int) and not isinstance(value, bool) and value >= 0:
        return value
    raise BadValue(value, "must be a size", _SIZE_FIX)


def nanoseconds(seconds: float) -> int:
    return round(seconds * SECOND)
