"""The base of every table, and the steps from raw data to a table."""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from asyncbench.core import limits
from asyncbench.spec.problems import Problems, refusal, show
from asyncbench.spec.validation.messages import Location, dotted, explain

# The tables that a spec may have several of, and how many at most.
REPEATED_TABLES = {"stage": limits.STAGES, "request": limits.REQUEST_KINDS}
_SURROGATE = re.compile("[\ud800-\udfff]")


class SpecTable(BaseModel):
    """A table of a spec. It is frozen, refuses unknown keys, and takes None as no value."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        hide_input_in_errors=True,
        protected_namespaces=(),
    )

    @model_validator(mode="before")
    @classmethod
    def _none_is_absent(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data

    def given(self, *keys: str) -> list[str]:
        """Those of these TOML keys that hold something other than their default."""
        changed = {
            field.alias or name
            for name, field in type(self).model_fields.items()
            if getattr(self, name) != field.default
        }
        return [key for key in keys if key in changed]


TableT = TypeVar("TableT", bound=SpecTable)


def plain_data(data: object) -> dict[str, Any]:
    """A deep copy of a whole spec's data as plain values, within the limits on its size."""
    if not isinstance(data, Mapping):
        fix = "pass a dict with the tables of a spec file, or call load_spec with a path"
        raise refusal("The spec", f"must be a table, not {type(data).__name__}", fix)
    copy: dict[str, Any] = plain_value(data)
    for key, most in REPEATED_TABLES.items():
        if isinstance(entries := copy.get(key), list) and len(entries) > most:
            message = f"has {len(entries):,} entries, but the limit is {most:,}"
            raise refusal(key, message, "split the spec into several")
    return copy


def plain_value(value: Any, location: Location = ()) -> Any:
    """A deep copy made of dicts, lists and the values that TOML or JSON would give."""
    if len(location) > limits.SPEC_NESTING:
        message = f"is nested more than {limits.SPEC_NESTING} deep"
        raise refusal(dotted(location[:3]), message, "put a deep body in a file of its own")
    if isinstance(value, SpecTable):
        value = value.model_dump(by_alias=True, exclude_unset=True)
    if isinstance(value, Mapping):
        keys = (plain_value(key if isinstance(key, str) else show(key), location) for key in value)
        pairs = zip(keys, value.values(), strict=True)
        return {key: plain_value(item, (*location, key)) for key, item in pairs}
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [plain_value(item, (*location, index)) for index, item in enumerate(value)]
    if isinstance(value, timedelta):
        return value.total_seconds()
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, PathLike):
        value = fspath(value)
    if isinstance(value, str) and not value.isascii() and _SURROGATE.search(value):
        raise refusal(dotted(location), "holds text that is not valid Unicode", "write it in UTF-8")
    return value


def salvage(
    root: type[TableT], data: dict[str, Any], base_dir: Path, problems: Problems
) -> tuple[TableT, set[str]]:
    """The spec without its wrong keys, and the dotted keys of the tables that lost one.

    The wrong keys are added to `problems`, and removed from `data`.
    """
    for name in REPEATED_TABLES:
        if not isinstance(data.get(name), list | None):
            data[name] = [data[name]]
    damaged: set[str] = set()
    while True:
        try:
            return root.model_validate(data, context={"base_dir": base_dir}), damaged
        except ValidationError as failure:
            errors = failure.errors()
        if not damaged:  # later rounds only find the holes left by the first
            problems.found += [explain(root, _as_named(data, each["loc"]), each) for each in errors]
        damaged |= {_remove(data, error["loc"]) for error in errors}


def _as_named(data: dict[str, Any], location: Location) -> Location:
    """The location as messages give it: a spec's only request has no index."""
    if location[0] == "request" and len(data["request"]) == 1:
        return ("request", *location[2:])
    return location


def _remove(data: dict[str, Any], location: Location) -> str:
    """Removes the key under which an error lies, and returns the dotted key of its table."""
    match location:
        case (str(name), int(index)):
            data[name][index] = {}
            return f"{name}.{index}"
        case (str(name), int(index), key, *_):
            data[name][index].pop(key, None)
            return f"{name}.{index}"
        case (str(name), key, *_):
            data[name].pop(key, None)
            return name
    del data[str(location[0])]
    return ""
