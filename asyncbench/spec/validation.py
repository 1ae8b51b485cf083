"""Checks each key of raw data with pydantic, and translates its errors into Problems."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from os import PathLike, fsencode, fspath
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from asyncbench.core import limits
from asyncbench.core.errors import Problem
from asyncbench.spec.problems import BadValue, Problems, closest, printable, refusal, show, suggest
from asyncbench.spec.secrets import may_hold_secret

Location = tuple[str | int, ...]

# The tables that a spec may have several of, and how many at most.
REPEATED_TABLES = {"stage": limits.STAGES, "request": limits.REQUEST_KINDS}
# The cause and the fix, by pydantic's type of error. Each number brings a fix of its own.
_WORDING = {
    "bool_type": ("must be true or false", "write it in lower case, without quotes"),
    "string_type": ("must be text", "put it in quotes"),
    "int_type": ("must be a whole number", ""),
    "float_type": ("must be a number", ""),
    "finite_number": ("must be a number", ""),
    "greater_than": ("must be above {gt}", ""),
    "greater_than_equal": ("must be {ge} or more", ""),
    "less_than_equal": ("must be at most {le}", ""),
    "list_type": ("must be a list", "write it like [a, b]"),
    "dict_type": ("must be a table", "write it like {key = value}"),
    "model_type": ("must be a table", "write it like {key = value}"),
}
# Words from other load tools, which spelling alone would not lead to ours.
_OTHER_WORDS = {
    "rps": "rate",
    "qps": "rate",
    "concurrency": "users",
    "vus": "users",
    "run_time": "duration",
    "wait_time": "think",
    "payload": "file",
    "host": "url",
}
_FILE_KEYS = ("file", "lines", "invoke_args", "replay", "ca_bundle", "dataset")
_SURROGATE = re.compile("[\ud800-\udfff]")


def explain(root: type[BaseModel], location: Location, error: ErrorDetails) -> Problem:
    """The problem for an error at this location in a whole spec, whose model is `root`."""
    key = dotted(location)
    if error["type"] == "extra_forbidden":
        return Problem(key, "is not a known key", _suggest_key(root, location))
    if error["type"] == "missing":
        return Problem(key, "is missing", "add it")
    bad = bad_value(error, _type_at(root, location))
    # A misplaced table's text, as in target = "https://me:password@host", may be a secret too.
    hidden = may_hold_secret(key) or (error["type"] == "model_type" and error["input"] != [])
    return Problem(key, bad.cause if hidden else f"is {show(bad.value)}, but {bad.cause}", bad.fix)


def bad_value(error: ErrorDetails, annotation: Any = None) -> BadValue:
    """What is wrong with a value. Its `annotation` gives the choices, if it has any."""
    value, context = error["input"], error.get("ctx", {})
    if isinstance(ours := context.get("error"), BadValue):
        return ours
    literals = [each for each in _types_in(annotation) if get_origin(each) is Literal]
    if literals and error["type"] not in _WORDING:
        choices = [show(choice) for choice in get_args(literals[0])]
        fix = suggest(value if isinstance(value, str) else "", choices)
        return BadValue(value, f"must be one of {', '.join(choices)}", fix)
    cause, fix = _WORDING.get(error["type"], ("is not valid here", ""))
    bounds = {name: f"{int(context[name]):,}" for name in context.keys() & {"gt", "ge", "le"}}
    return BadValue(value, cause.format_map(bounds), fix)


def dotted(location: Location) -> str:
    """A location as a dotted key that is safe to print."""
    # A whole "Name: secret" line may have been written as a key.
    parts = (re.sub(r"(?s)([:=]).*", r"\1...", str(part))[:80] for part in location)
    return printable(".".join(parts))


def keys_of(annotation: Any) -> dict[str, Any]:
    """The type of each key of the table that this type is or holds. Empty if there is none."""
    for each in _types_in(annotation):
        if isinstance(each, type) and issubclass(each, BaseModel):
            return {key.alias or name: key.annotation for name, key in each.model_fields.items()}
    return {}


def _types_in(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _types_in(argument)


def _type_at(root: type[BaseModel], location: Location) -> Any:
    annotation = root
    for part in location:
        annotation = keys_of(annotation).get(str(part), annotation)
    return annotation


def _suggest_key(root: type[BaseModel], location: Location) -> str:
    known = keys_of(_type_at(root, location[:-1]))
    word = _OTHER_WORDS.get(str(location[-1]), str(location[-1]))
    homes = [name for name, annotation in keys_of(root).items() if word in keys_of(annotation)]
    if homes and word not in known:
        tables = (f"[[{name}]]" if name == "stage" else f"[{name}]" for name in homes)
        return f"{word} belongs under {' or '.join(tables)}"
    if location[:-1] == ("deploy",) and not closest(word, known):
        return f"{suggest(word, known)}. AWS's own settings go in a table, such as [deploy.variant]"
    return suggest(word, known)


def unknown_key_fix(root: type[BaseModel], key: str) -> str | None:
    """The fix for a dotted key that no spec can have. None if a spec can have it."""
    parts = tuple(key.split("."))
    for depth, part in enumerate(parts):
        known = keys_of(_type_at(root, parts[:depth]))
        if known and part not in known and not part.isdecimal():
            return _suggest_key(root, parts[: depth + 1])
    return None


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
        _require_file_name(value, location)
    return value


def _require_file_name(text: str, location: Location) -> None:
    """Refuses text that is not Unicode, unless it is a path: those may hold any bytes."""
    if names_file(".".join(part for part in location if isinstance(part, str))):
        with suppress(UnicodeError):
            fsencode(text)
            return
    raise refusal(dotted(location), "holds text that is not valid Unicode", "write it in UTF-8")


def names_file(key: str) -> bool:
    """Whether a dotted key of the spec takes a path."""
    parts = key.split(".")
    return parts[-1] in _FILE_KEYS and not {"json", "extra", "headers", "deploy"}.intersection(
        parts
    )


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
