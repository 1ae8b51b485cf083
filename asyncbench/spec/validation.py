"""Checks each key of raw data against the model, and keeps what is sound for further checks."""

import re
from collections.abc import Mapping
from datetime import timedelta
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from asyncbench.core import limits
from asyncbench.core.errors import Problem
from asyncbench.spec.problems import BadValue, Problems, printable, refusal, show, suggest
from asyncbench.spec.secrets import may_hold_secret

Model = TypeVar("Model", bound=BaseModel)
Location = tuple[str | int, ...]

_SURROGATE = re.compile("[\ud800-\udfff]")
_LIST_LIMITS = {"stage": limits.STAGES, "request": limits.REQUEST_KINDS}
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


def plain_data(data: object) -> dict[str, Any]:
    """A deep copy made of dicts, lists and plain values, within the limits on its shape."""
    if not isinstance(data, Mapping):
        fix = "pass a dict with the tables of a spec file, or call load_spec with a path"
        raise refusal("The spec", f"must be a table, not {type(data).__name__}", fix)
    copy: dict[str, Any] = _plain(data, ())
    for key, most in _LIST_LIMITS.items():
        if isinstance(entries := copy.get(key), list) and len(entries) > most:
            message = f"has {len(entries):,} entries, but the limit is {most:,}"
            raise refusal(key, message, "split the spec into several")
    return copy


def _plain(value: Any, location: Location) -> Any:
    if len(location) > limits.SPEC_NESTING:
        message = f"is nested more than {limits.SPEC_NESTING} deep"
        raise refusal(dotted(location[:3]), message, "put a deep body in a file of its own")
    if isinstance(value, Mapping):
        keys = (_plain(key if isinstance(key, str) else show(key), location) for key in value)
        pairs = zip(keys, value.values(), strict=True)
        return {key: _plain(item, (*location, key)) for key, item in pairs}
    if isinstance(value, list | tuple):
        return [_plain(item, (*location, index)) for index, item in enumerate(value)]
    if isinstance(value, timedelta):
        return value.total_seconds()
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, PathLike):
        value = fspath(value)
    if isinstance(value, str) and not value.isascii() and _SURROGATE.search(value):
        raise refusal(dotted(location), "holds text that is not valid Unicode", "write it in UTF-8")
    return value


def dotted(location: Location) -> str:
    # A whole "Name: secret" line may have been written as a key.
    parts = (re.sub(r"(?s)([:=]).*", r"\1...", str(part))[:80] for part in location)
    return printable(".".join(parts))


def salvage(
    model: type[Model], data: dict[str, Any], base_dir: Path, problems: Problems
) -> tuple[Model, set[str]]:
    """The model, less whatever was wrong, and the dotted keys of the tables that lost a key.

    The wrong parts are taken out of `data`.
    """
    lone = {key for key in _LIST_LIMITS if isinstance(data.get(key), dict)}
    data.update({key: [data[key]] for key in lone})
    damaged: set[str] = set()
    while True:
        try:
            return model.model_validate(data, context={"base_dir": base_dir}), damaged
        except ValidationError as failure:
            errors = failure.errors(include_url=False)
        if not damaged:  # later rounds only find the holes left by the first
            problems.found += [
                explain(model, error, single=_is_single(data, error["loc"])) for error in errors
            ]
        for error in errors:
            damaged.add(_remove(data, error["loc"]))


def _is_single(data: dict[str, Any], location: Location) -> bool:
    requests = data.get("request")
    return location[0] == "request" and isinstance(requests, list) and len(requests) == 1


def _remove(data: dict[str, Any], location: Location) -> str:
    """Removes the key of a section under which the error lies, and names that section."""
    name, *rest = location
    section = data.get(str(name))
    if name in _LIST_LIMITS and rest and isinstance(section, list):
        index = int(rest.pop(0))
        section[index] = _without(section[index], rest[0]) if rest else {}
        return f"{name}.{index}"
    if rest and isinstance(section, dict):
        section.pop(rest[0], None)
        return str(name)
    data.pop(str(name), None)
    return ""


def _without(table: dict[str, Any], unwanted: str | int) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key != unwanted}


def explain(model: type[BaseModel], error: ErrorDetails, *, single: bool = False) -> Problem:
    """`single` leaves the index out of the key, for a spec with one [request]."""
    location = error["loc"]
    key = dotted((location[0], *location[2:]) if single else location)
    if error["type"] == "extra_forbidden":
        return Problem(key, "is not a known key", _known_key_for(model, location))
    if error["type"] == "missing":
        return Problem(key, "is missing", "add it")
    cause = error.get("ctx", {}).get("error")
    if not isinstance(cause, BadValue):
        wanted = "a list" if error["type"] == "list_type" else "a table"
        example = "[a, b]" if wanted == "a list" else "{key = value}"
        cause = BadValue(error["input"], f"must be {wanted}", f"write it like {example}")
    # A misplaced table's text, as in target = "https://me:password@host", may be a secret too.
    hidden = may_hold_secret(key) or (error["type"] == "model_type" and error["input"] != [])
    message = cause.cause if hidden else f"is {show(cause.value)}, but {cause.cause}"
    return Problem(key, message, cause.fix)


def keys_of(model: type[BaseModel]) -> dict[str, type[BaseModel] | None]:
    """Each TOML key, with its section if it holds one."""
    return {
        field.alias or name: _section_in(field.annotation)
        for name, field in model.model_fields.items()
    }


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if arguments := get_args(annotation):
        return next(filter(None, map(_section_in, arguments)), None)
    is_section = isinstance(annotation, type) and issubclass(annotation, BaseModel)
    return annotation if is_section else None


def _known_key_for(root: type[BaseModel], location: Location) -> str:
    section = root
    for part in location[:-1]:
        section = keys_of(section).get(str(part)) or section
    word = str(location[-1])
    word = _OTHER_WORDS.get(word, word)
    if word not in keys_of(section):
        homes = [name for name, home in keys_of(root).items() if home and word in keys_of(home)]
        if homes:
            tables = (f"[[{name}]]" if name == "stage" else f"[{name}]" for name in homes)
            return f"{word} belongs under {' or '.join(tables)}"
    return suggest(word, keys_of(section))


def unknown_key_fix(root: type[BaseModel], key: str) -> str | None:
    """What to do about a dotted key that no spec can have. None if one can."""
    parts = tuple(key.split("."))
    section: type[BaseModel] | None = root
    for depth, part in enumerate(parts, 1):
        if section is None or part.isdecimal():
            continue
        if part not in keys_of(section):
            return _known_key_for(root, parts[:depth])
        section = keys_of(section)[part]
    return None
