"""The keys that an experiment varied, and their values: the order, the unit and the text."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from asyncbench.reports.figures import clipped
from asyncbench.results.experiment import ExperimentRun, show_value
from asyncbench.spec.model import json_schema
from asyncbench.spec.problems import BadValue
from asyncbench.spec.values import DURATION_SCHEMA, SIZE_SCHEMA, parse_duration, parse_size

RATE_KEY = re.compile(r"stage(\.[0-9]+)?\.rate(\..+)?")
LOAD_KEY = re.compile(r"stage(\.[0-9]+)?\.(rate|users)(\..+)?")
_PERCENTAGE = re.compile(r"\s*([0-9]{1,9}(?:\.[0-9]+)?)\s*%\s*")
_UNITS = {DURATION_SCHEMA["pattern"]: "s", SIZE_SCHEMA["pattern"]: "bytes"}
_ROOM_FOR_KEYS = 30


def is_number(value: object) -> bool:
    return type(value) in (int, float)


def magnitude(value: Any) -> float | None:
    """What a value sorts by: a number itself, a duration in seconds, a size in bytes."""
    if is_number(value):
        return float(value)
    if not isinstance(value, str):
        return None
    if percentage := _PERCENTAGE.fullmatch(value):
        return float(percentage[1]) / 100
    for parse in (parse_duration, parse_size):
        with suppress(BadValue):
            return float(parse(value))
    return None


def value_text(key: str, value: Any) -> str:
    """The value as it was given, with the key's unit if it is a bare number."""
    text = show_value(value)
    return f"{text} {unit_of(key)}".strip() if is_number(value) else text


def values_text(values: dict[str, Any]) -> str:
    texts = {key: clipped(value_text(key, value)) for key, value in values.items()}
    return " ".join(f"{key}={text}" for key, text in texts.items())


@cache
def unit_of(key: str) -> str:
    """The unit of a number given to this key, if it is a duration or a size."""
    if LOAD_KEY.fullmatch(key):  # the commonest keys, which so need no schema
        return ""
    schemas = [_spec_schema()]
    for part in key.split("."):
        if not part.isdecimal():
            tables = (form.get("properties", {}) for each in schemas for form in _forms(each))
            schemas = [table[part] for table in tables if part in table]
    patterns = (form.get("pattern") for each in schemas for form in _forms(each))
    return next((_UNITS[pattern] for pattern in patterns if pattern in _UNITS), "")


_spec_schema = cache(json_schema)


def _forms(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The schema, and those that it refers to, offers as choices, or has for its items."""
    yield schema
    inner = list(schema.get("anyOf", ()))
    if isinstance(schema.get("items"), dict):
        inner.append(schema["items"])
    if "$ref" in schema:
        inner.append(_spec_schema()["$defs"][schema["$ref"].rpartition("/")[2]])
    for each in inner:
        yield from _forms(each)


def varied_keys(runs: Sequence[ExperimentRun]) -> list[str]:
    return list(dict.fromkeys(key for run in runs for key in run.values))


def short_keys(keys: Sequence[str]) -> dict[str, str]:
    """A heading for each key: its last part, if the keys are long and those parts differ."""
    ends = {key: key.rpartition(".")[2] for key in keys}
    is_crowded = sum(map(len, keys)) > _ROOM_FOR_KEYS
    is_clear = len(set(ends.values())) == len(keys) and not any(map(str.isdecimal, ends.values()))
    return ends if is_crowded and is_clear else {key: key for key in keys}
