"""Checks values against botocore's model of SageMaker's API, with no call to AWS.

botocore's own check leaves out choices, maximums and patterns, and suggests no spelling.
"""

import difflib
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from asyncbench.core.errors import Problem
from asyncbench.spec.problems import closest, show
from asyncbench.spec.secrets import VARIABLE, may_hold_secret
from asyncbench.spec.validation import Location, dotted

_MOST_LISTED = 8
_IF_NEW = "If AWS has added it since, upgrade aiobotocore"
# For each type of botocore's: its Python types, its name, and the fix for a value of another.
_TYPES: dict[str, tuple[tuple[type, ...], str, str]] = {
    "structure": ((dict,), "a table", "write it like {Key = value}"),
    "map": ((dict,), "a table", "write it like {Key = value}"),
    "list": ((list,), "a list", "write it like [a, b]"),
    "string": ((str,), "text", "put it in quotes"),
    "boolean": ((bool,), "true or false", "write it in lower case, without quotes"),
    "integer": ((int,), "a whole number", "write it without quotes or a unit"),
    "long": ((int,), "a whole number", "write it without quotes or a unit"),
    "float": ((int, float), "a number", "write it without quotes or a unit"),
    "double": ((int, float), "a number", "write it without quotes or a unit"),
}
_UNITS: dict[type, str] = {str: " characters", list: " entries", dict: " entries"}


@cache
def _sagemaker() -> Any:
    from botocore.session import Session

    return Session().get_service_model("sagemaker")


def aws_shape(name: str) -> Any:
    """A type of SageMaker's API, by the name that AWS's reference gives it."""
    return _sagemaker().shape_for(name)


def shape_problems(
    value: Any, shape: Any, location: Location, supplied: Mapping[str, Any] | None = None
) -> Iterator[Problem]:
    """What AWS would refuse. `supplied` has the names that asyncbench itself merges in."""
    key = dotted(location)
    said = "" if may_hold_secret(key) else f"is {show(value)}, but "
    if shape.type_name not in _TYPES:
        return
    python_types, kind, fix = _TYPES[shape.type_name]
    if type(value) not in python_types:
        yield Problem(key, f"{said}must be {kind}", fix)
    elif isinstance(value, str) and VARIABLE.search(value):
        return  # it is checked once it is expanded
    elif shape.type_name == "structure":
        yield from _member_problems(value, shape, location, supplied or {})
    elif cause := _out_of_range(value, shape):
        yield Problem(key, f"{said}{cause}", "keep within AWS's limit")
    elif isinstance(value, str):
        yield from _text_problems(value, shape, key, said)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from shape_problems(item, shape.member, (*location, index))
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _text_problems(
                name, shape.key, dotted((*location, name)), "has a name that "
            )
            yield from shape_problems(item, shape.value, (*location, name))


def _member_problems(
    table: dict[str, Any], shape: Any, location: Location, supplied: Mapping[str, Any]
) -> Iterator[Problem]:
    meant = set()
    for name, value in table.items():
        where = (*location, name)
        if name in shape.members:
            yield from shape_problems(value, shape.members[name], where, supplied.get(name))
        else:
            meant.add(nearest(name, list(shape.members)))
            fix = did_you_mean(name, list(shape.members))
            yield Problem(dotted(where), "is not a setting of AWS's", fix, code="unknown_setting")
    for name in shape.required_members:
        if name not in table and name not in supplied and name not in meant:
            yield Problem(dotted((*location, name)), "is missing, and AWS requires it", "add it")


def _out_of_range(value: Any, shape: Any) -> str:
    unit = _UNITS.get(type(value), "")
    size, verb = (len(value), "have") if unit else (value, "be")
    if size < (least := shape.metadata.get("min", size)):
        return f"must {verb} at least {least:,}{unit}"
    if size > (most := shape.metadata.get("max", size)):
        return f"must {verb} at most {most:,}{unit}"
    return ""


def _text_problems(text: str, shape: Any, key: str, said: str) -> Iterator[Problem]:
    pattern = shape.metadata.get("pattern")
    if shape.enum and text not in shape.enum:
        yield Problem(key, f"{said}must be one of AWS's choices", did_you_mean(text, shape.enum))
    # Python cannot read the patterns that have Java's Unicode classes.
    elif pattern and "\\p{" not in pattern and not re.fullmatch(pattern, text):
        yield Problem(key, f"{said}must match AWS's pattern {pattern}", "correct it")


def nearest(word: str, choices: list[str]) -> str:
    return closest(word, choices) or difflib.get_close_matches(word[:100], choices, 1, 0)[0]


def did_you_mean(word: str, choices: list[str]) -> str:
    if closest(word, choices) or len(choices) > _MOST_LISTED:
        return f"did you mean {nearest(word, choices)}? {_IF_NEW}"
    return f"use one of {', '.join(choices)}. {_IF_NEW}"


def paths_to(name: str, shape: Any) -> Iterator[str]:
    """The dotted keys below a structure that end in this name."""
    for member, inner in shape.members.items():
        if member.lower() == name.lower().replace("_", ""):
            yield member
        elif inner.type_name == "structure":
            yield from (f"{member}.{rest}" for rest in paths_to(name, inner))
