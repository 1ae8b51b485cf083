"""A spec as TOML again, so that a run can be repeated from its report."""

import json
import re
from collections.abc import Iterator
from typing import Any

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def as_toml(spec: dict[str, Any]) -> str:
    plain: list[str] = []
    tables: list[str] = []
    for key, value in spec.items():
        if isinstance(value, dict):
            if pairs := list(_pairs(value)):
                tables += ["", f"[{_key(key)}]", *pairs]
        elif isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
            for table in value:
                tables += ["", f"[[{_key(key)}]]", *_pairs(table)]
        else:
            plain += _pairs({key: value})
    return "\n".join(plain + tables).strip() + "\n"


def _pairs(table: dict[str, Any]) -> Iterator[str]:
    return (f"{_key(key)} = {_value(value)}" for key, value in table.items() if value is not None)


def _key(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(_pairs(value))}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    # JSON's strings, numbers and booleans are TOML's too, but for one control character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
