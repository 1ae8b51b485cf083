"""Reads `expect.json` and `expect.matches`."""

import re
from collections.abc import Iterator
from typing import Any

from asyncbench.core.plan import MODEL_MARK, Wanted
from asyncbench.spec import fields
from asyncbench.spec.problems import BadValue, printable, show, suggest
from asyncbench.wire.readers.expect import compiled_path

_CONDITIONS = {"min", "max", "one_of"}
_PATH_FIX = """write it like "scores[0]", and a name with odd characters like '"top-label"'"""


def checked_pattern(value: Any) -> str:
    pattern = fields.filled(value)
    try:
        re.compile(pattern.replace(MODEL_MARK, "model"))
    except (re.error, RecursionError, OverflowError) as error:
        fix = "write it in 'single quotes', where a backslash stays as it is"
        raise BadValue(value, f"is not a regular expression: {error}", fix) from None
    return pattern


def checked_json(value: Any) -> Any:
    if not isinstance(value, dict) or not value:
        raise BadValue(value, "must be a table of paths", 'write it like { model = "{model}" }')
    table = fields.plain_json(value)
    for wanted in wanted_values(table):
        _check_path(wanted.path)
    return table


def wanted_values(table: dict[str, Any], prefix: str = "") -> Iterator[Wanted]:
    """What a table wants, with nested tables joined by dots. Raises BadValue."""
    for key, value in table.items():
        path = f"{prefix}.{key}" if prefix else key
        if not isinstance(value, dict):
            yield Wanted(path, (value,))
        elif value and not _CONDITIONS & value.keys():
            yield from wanted_values(value, path)
        else:
            yield _conditions(path, value)


def _conditions(path: str, table: dict[str, Any]) -> Wanted:
    def bad(cause: str, fix: str) -> BadValue:
        return BadValue(table, f"for {show(path)} {cause}", fix)

    if not table or table.keys() - _CONDITIONS or ("one_of" in table and len(table) > 1):
        fix = f'for a field that is itself named min or max, quote the path: "{path}.min" = 0'
        raise bad("it must have min, max or both, or else one_of", printable(fix))
    if "one_of" in table:
        if not isinstance(table["one_of"], list) or not table["one_of"]:
            raise bad("one_of must list values", 'write it like one_of = ["yes", "no"]')
        return Wanted(path, tuple(table["one_of"]))
    if any(type(bound) not in (int, float) for bound in table.values()):
        raise bad("min and max must be numbers", "write them like { min = 0, max = 1 }")
    if len(table) > 1 and table["min"] > table["max"]:
        raise bad("min must not be above max", "swap them")
    return Wanted(path, min=table.get("min"), max=table.get("max"))


def _check_path(path: str) -> None:
    try:
        _check_functions(path, compiled_path(path).parsed)
    except BadValue:
        raise
    except (ValueError, RecursionError) as error:
        cause = printable(
            str(error).partition("\n")[0].rstrip(":").partition(", for expr")[0][:200]
        )
        raise BadValue(path, f"is not a JMESPath ({cause})", _PATH_FIX) from None


def _check_functions(path: str, node: Any) -> None:
    """The library finds a wrong call only when a reply makes it."""
    from jmespath.functions import Functions

    if not isinstance(node, dict):
        return
    if node["type"] == "function_expression":
        name, given, known = node["value"], len(node["children"]), Functions.FUNCTION_TABLE
        if name not in known:
            raise BadValue(path, f"JMESPath has no function {name[:40]}", suggest(name, known))
        signature = known[name]["signature"]
        if given != len(signature) and not (given > len(signature) and "variadic" in signature[-1]):
            raise BadValue(
                path, f"{name} takes {len(signature)}, not {given}", "check its arguments"
            )
    for child in node["children"]:
        _check_functions(path, child)
