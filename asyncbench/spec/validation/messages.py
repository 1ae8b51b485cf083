"""Translates pydantic's errors into Problems: the key, the value, the cause and a fix."""

import re
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from asyncbench.core.errors import Problem
from asyncbench.spec.problems import BadValue, printable, show, suggest
from asyncbench.spec.secrets import may_hold_secret

Location = tuple[str | int, ...]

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
    return suggest(word, known)


def unknown_key_fix(root: type[BaseModel], key: str) -> str | None:
    """The fix for a dotted key that no spec can have. None if a spec can have it."""
    parts = tuple(key.split("."))
    for depth, part in enumerate(parts):
        known = keys_of(_type_at(root, parts[:depth]))
        if known and part not in known and not part.isdecimal():
            return _suggest_key(root, parts[: depth + 1])
    return None
