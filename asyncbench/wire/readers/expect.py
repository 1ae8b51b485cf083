"""Checks a reply's body against `expect.matches` and `expect.json`."""

import re
from functools import lru_cache
from typing import Any

import orjson

from asyncbench.core.call import Failure
from asyncbench.core.plan import MODEL_MARK, RequestKind, Wanted
from asyncbench.core.request import Outcome
from asyncbench.wire.failures import LONGEST_CODE


def first_miss(kind: RequestKind, status: int, body: bytearray) -> Failure | None:
    """The first of `expect.matches` and `expect.json` that the body does not meet."""
    if pattern := kind.expect_matches:
        if kind.expected_model is not None:
            pattern = pattern.replace(MODEL_MARK, re.escape(kind.expected_model))
        if not re.search(pattern, body.decode(errors="replace")):
            message = f"The reply does not match {pattern}"
            return Failure(Outcome.BAD_RESPONSE, status, "expect.matches", message)
    if not kind.expect_json:
        return None
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        message = f"The reply is not JSON: {error}"
        return Failure(Outcome.BAD_RESPONSE, status, "expect.json", message)
    for wanted in kind.expect_json:
        if miss := _json_miss(wanted, document, kind.expected_model):
            code = f"expect.json.{wanted.path}"[:LONGEST_CODE]
            return Failure(Outcome.BAD_RESPONSE, status, code, f"At {wanted.path}: {miss}")
    return None


@lru_cache(maxsize=1024)
def compiled_path(path: str) -> Any:
    """A JMESPath expression. Raises ValueError."""
    import jmespath

    return jmespath.compile(path)


def _json_miss(wanted: Wanted, document: Any, model: str | None) -> str:
    try:
        found = compiled_path(wanted.path).search(document)
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        return f"wanted {_describe(wanted, model)}, but {error}"  # as for length() of a number
    if _holds(wanted, found, model):
        return ""
    return (
        f"wanted {_describe(wanted, model)}, found {'nothing' if found is None else _show(found)}"
    )


def _holds(wanted: Wanted, found: Any, model: str | None) -> bool:
    if wanted.one_of:
        return any(_is_same(_with_model(each, model), found) for each in wanted.one_of)
    if type(found) not in (int, float):
        return False
    is_too_low = wanted.min is not None and found < wanted.min
    return not (is_too_low or (wanted.max is not None and found > wanted.max))


def _is_same(wanted: Any, found: Any) -> bool:
    """Equality as JSON has it: 1 is 1.0, and is not true."""
    if wanted != found:
        return False
    if isinstance(wanted, list):
        return all(map(_is_same, wanted, found))
    if isinstance(wanted, dict):
        return all(_is_same(each, found[key]) for key, each in wanted.items())
    return isinstance(wanted, bool) == isinstance(found, bool)


def _with_model(value: Any, model: str | None) -> Any:
    if isinstance(value, list):
        return [_with_model(each, model) for each in value]
    if isinstance(value, dict):
        return {key: _with_model(each, model) for key, each in value.items()}
    return value.replace(MODEL_MARK, model) if model and isinstance(value, str) else value


def _describe(wanted: Wanted, model: str | None) -> str:
    if wanted.one_of:
        choices = ", ".join(_show(_with_model(each, model)) for each in wanted.one_of)
        return f"one of {choices}" if len(wanted.one_of) > 1 else choices
    bounds = {"at least": wanted.min, "at most": wanted.max}
    return " and ".join(f"{words} {bound}" for words, bound in bounds.items() if bound is not None)


def _show(value: Any) -> str:
    try:
        return orjson.dumps(value).decode()
    except orjson.JSONEncodeError:
        return "a value that is too large to show"
