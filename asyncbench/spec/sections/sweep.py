"""The [sweep] table."""

from collections.abc import Mapping
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    TypedDict,
    Unpack,
)

from pydantic import BeforeValidator, WithJsonSchema

from asyncbench.spec import fields
from asyncbench.spec.sections.base import DurationLike, NestedTable, key


def _flattened(table: Any) -> Any:
    """A table with dotted keys. TOML reads an unquoted `stage.rate = [...]` as nested tables."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for name, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{rest}": values for rest, values in _flattened(value).items()}
        else:
            flat[name] = value
    return flat


_ValuesByKey = Annotated[
    dict[str, list[Annotated[fields.AnyJson, BeforeValidator(fields.written_body)]]],
    BeforeValidator(_flattened),
    WithJsonSchema({"type": "object", "additionalProperties": {"type": ["array", "object"]}}),
]


class SweepDict(TypedDict, total=False):
    vary: Mapping[str, Any] | None
    repeat: int | None
    cooldown: DurationLike | None


class Sweep(NestedTable):
    """The keys that a sweep varies, and how it repeats its runs."""

    _location = ("sweep",)

    vary: _ValuesByKey = key("The values to try for each dotted key.", {}, repr=False)
    repeat: fields.Count = key("How many times each combination runs.", 1)
    cooldown: fields.Duration = key("The pause between two runs.", 0.0)

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[SweepDict]) -> None: ...
