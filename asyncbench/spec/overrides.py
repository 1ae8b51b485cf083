"""Sets dotted keys in raw spec data, as `--set KEY=VALUE` does."""

import datetime
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

from asyncbench.core import limits
from asyncbench.spec import sections
from asyncbench.spec.fields import listed
from asyncbench.spec.problems import Problems, refusal
from asyncbench.spec.validation import REPEATED_TABLES, dotted, plain_data

_ONLY_FOR = {
    "closed": ("load.think", "warmup.users"),
    "open": ("load.arrivals", "load.arrival_cv", "load.max_in_flight", "warmup.rate"),
}


def _rivals(*groups: Sequence[str]) -> dict[str, set[str]]:
    """The keys that setting the first key of each group removes: those of the other groups."""
    every = {key for group in groups for key in group}
    return {group[0]: every.difference(group) for group in groups}


_ENDINGS = _rivals(*([key] for key in sections.ENDINGS))
_MODELS = _rivals(["names"], ["file"], ["pattern", "count", "start"])
_MODELS |= _rivals(["pick", "skew"], ["weights"])
_REPLACES = {
    "target": _rivals(["url"], ["endpoint", *sections.ENDPOINT_ONLY]),
    "request": _rivals(
        *([key, "binary"] if key == "tensors" else [key] for key in sections.BODY_SOURCES)
    ),
    "models": _MODELS,
    "stage": _ENDINGS
    | _rivals(
        ["rate", *sections.ENDINGS],
        ["users", "spawn_rate", *sections.ENDINGS],
        ["replay", *sections.REPLAY_ONLY],
    ),
    "stage.models": _MODELS,
    "warmup": _ENDINGS | _rivals(["rate"], ["users"]),
    "deploy": _rivals(["model"], sections.NEW_MODEL)
    | _rivals(sections.ON_INSTANCES, sections.SERVERLESS),
}


def parse_value(text: str) -> Any:
    """A TOML value, else the text itself."""
    try:
        table = tomllib.loads(f"value = {text}")
    except (ValueError, RecursionError):
        return text
    value = table["value"]
    is_date = isinstance(value, datetime.date | datetime.time)
    has_comment = "#" in text and not isinstance(value, str | list | dict)
    return text if len(table) > 1 or is_date or has_comment else value


def parse_assignment(text: str) -> tuple[str, Any]:
    """The key and the value in KEY=VALUE."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise refusal(dotted((text,)), "is not KEY=VALUE", "write it like stage.rate=200")
    return key.strip(), parse_value(value)


def apply_overrides(data: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `data` with each dotted key set, or removed where the value is None.

    A list of tables with no index, as in `stage.rate`, stands for every entry.
    """
    result = plain_data(data)
    old_loop = _loop_of(result)
    problems = Problems()
    for key, value in plain_data(overrides).items():
        with problems.gathering():
            _override(result, key, value)
    problems.raise_any()
    if (loop := _loop_of(result)) and loop != old_loop:
        _drop_other_loops_settings(result, loop, overrides)
    return result


def _loop_of(data: Mapping[str, Any]) -> str | None:
    """The loop of all the stages, "open" or "closed", or else None. `data` is not checked yet."""
    loops = {
        "closed" if "users" in stage else "open" if stage.keys() & {"rate", "replay"} else None
        for stage in listed(data.get("stage"))
        if isinstance(stage, Mapping)
    }
    return loops.pop() if len(loops) == 1 else None


def _drop_other_loops_settings(data: dict[str, Any], loop: str, kept: Mapping[str, Any]) -> None:
    for key in _ONLY_FOR["closed" if loop == "open" else "open"]:
        name, _, setting = key.partition(".")
        if key not in kept and name not in kept and isinstance(table := data.get(name), dict):
            table.pop(setting, None)
    warmup = data.get("warmup")
    if loop == "open" and isinstance(warmup, dict) and "users" not in warmup:
        with suppress(KeyError):
            warmup["requests"] = warmup.pop("requests_per_user")


def _override(data: dict[str, Any], key: str, value: Any) -> None:
    parts = key.split(".")
    if not all(parts) or len(parts) > limits.SPEC_NESTING:
        raise refusal(dotted((key,)), "is not a dotted key", "write it like stage.0.rate")
    if parts[:2] == ["sweep", "vary"] and len(parts) > 2:
        parts[2:] = [".".join(parts[2:])]
    if parts[0] in REPEATED_TABLES and len(parts) > 1:
        entries = data.get(parts[0]) or ([] if value is None else [{}])
        data[parts[0]] = [entries] if isinstance(entries, dict) else entries
    if value is not None and key in ("target.endpoint", "target.url"):
        data.pop("deploy", None)
    _assign(data, parts, 0, value)


def _assign(node: Any, parts: list[str], depth: int, value: Any) -> None:
    part = parts[depth]
    if isinstance(node, list):
        _assign_in_list(node, parts, depth, value)
    elif not isinstance(node, dict):
        message = f"cannot be set, because {dotted(tuple(parts[:depth]))} is not a table"
        raise refusal(dotted(tuple(parts)), message, "set the whole of that key")
    elif depth == len(parts) - 1:
        for rival in _replaced_by(node, parts, value):
            node.pop(rival, None)
        if value is not None:
            node[part] = deepcopy(value)  # each entry gets its own copy
    elif node.get(part) is not None:
        _assign(node[part], parts, depth + 1, value)
    elif value is not None:
        node[part] = {}
        _assign(node[part], parts, depth + 1, value)


def _replaced_by(table: dict[str, Any], parts: list[str], value: Any) -> set[str]:
    """The keys of `table` to remove before this dotted key is set in it."""
    *tables, key = (part for part in parts if not part.isdecimal() or part is parts[-1])
    if tables == ["request", "headers"]:
        return {name for name in table if name.lower() == key.lower()}
    if value is None:
        return {key}
    if (tables, key) == (["load"], "arrivals") and value != "gamma":
        return {"arrival_cv"}
    return _REPLACES.get(".".join(tables), {}).get(key, set())


def _assign_in_list(entries: list[Any], parts: list[str], depth: int, value: Any) -> None:
    part = parts[depth]
    if not part.isdecimal():
        for entry in entries:
            _assign(entry, parts, depth, value)
        return
    if len(part) > 9 or int(part) >= len(entries):
        message = f"is past the end of {dotted(tuple(parts[:depth]))}, which has {len(entries)}"
        raise refusal(dotted(tuple(parts)), message, "count entries from 0")
    if depth < len(parts) - 1:
        _assign(entries[int(part)], parts, depth + 1, value)
    elif value is None:
        del entries[int(part)]
    else:
        entries[int(part)] = value
