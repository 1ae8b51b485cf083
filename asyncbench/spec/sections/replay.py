"""The values of a stage's keys for a replay."""

import re
from contextlib import suppress
from datetime import date, datetime
from typing import Annotated, Any, Literal

from pydantic import PlainValidator, WithJsonSchema

from asyncbench.spec import fields
from asyncbench.spec.problems import BadValue, show, suggest
from asyncbench.spec.values import DURATION_SCHEMA, parse_duration

TimeUnit = Literal["s", "ms", "us", "ns"]
REPLAY_ONLY = ("speed", "since", "until", "spread", "time_unit", "columns")
ROW_BODIES = ("Body", "BodyBase64")
ROW_ARGUMENTS = (
    "ContentType",
    "Accept",
    "CustomAttributes",
    "TargetVariant",
    "TargetContainerHostname",
    "InferenceComponentName",
    "InferenceId",
    "SessionId",
    "PrefixAwareId",
    "EnableExplanations",
)
_LENGTHS = ("input_tokens", "output_tokens", "hash_ids")
_COLUMNS = ("time", "date", "model", *_LENGTHS, *ROW_BODIES, *ROW_ARGUMENTS)
_BY_SPELLING = {column.lower().replace("_", ""): column for column in _COLUMNS}
_BY_SPELLING["targetmodel"] = "model"


def _moment(value: Any) -> float | str:
    """A duration in seconds, or a time in ISO 8601."""
    if isinstance(value, date):
        return value.isoformat()
    with suppress(BadValue):
        return parse_duration(value)
    with suppress(ValueError, AttributeError):
        datetime.fromisoformat(text := value.strip().upper())
        return str(text)
    fix = 'write it like "2025-03-04T09:30:00Z", or "10m" from the start of the trace'
    raise BadValue(value, "must be an ISO 8601 time or a duration", fix)


def _columns(value: Any) -> dict[str, str | bool]:
    fix = 'write it like { time = "timestamp", model = false }'
    if not isinstance(value, dict):
        raise BadValue(value, "must be a table", fix)
    columns: dict[str, str | bool] = {}
    for name, heading in value.items():
        if not (column := _BY_SPELLING.get(re.sub(r"[\W_]", "", name).lower())):
            raise BadValue(value, f"has no column {show(name)} to give", suggest(name, _COLUMNS))
        is_left_out = heading is False and column != "time"
        if column in columns or not (is_left_out or isinstance(heading, str)):
            choices = "a heading" if column == "time" else "a heading or false"
            raise BadValue(value, f"must give {column} once, as {choices}", fix)
        columns[column] = False if is_left_out else fields.line(heading)
    return columns


_MOMENT_SCHEMA = {"anyOf": [DURATION_SCHEMA, {"type": "string", "pattern": r"^\s*\d{4}"}]}
_HEADING_SCHEMA = {"anyOf": [{"type": "string"}, {"const": False}]}
Moment = Annotated[float | str, PlainValidator(_moment), WithJsonSchema(_MOMENT_SCHEMA)]
Columns = Annotated[
    dict[str, str | bool],
    PlainValidator(_columns),
    WithJsonSchema({"type": "object", "additionalProperties": _HEADING_SCHEMA}),
]
