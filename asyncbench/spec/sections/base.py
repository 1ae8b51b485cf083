"""What every table of a spec is made with."""

from collections.abc import Mapping
from datetime import timedelta
from os import PathLike
from typing import (
    Any,
    ClassVar,
    Never,
)

from pydantic import Field, ValidationError

from asyncbench.spec.problems import Problems
from asyncbench.spec.validation import Location, SpecTable, explain, plain_value

DurationLike = float | str | timedelta
StrPath = str | PathLike[str]
# A dict[str, Any] fits this type. A dict literal does not, so it is held to the table's TypedDict.
UntypedDict = Mapping[str, Never]


def key(description: str, default: Any = None, **options: Any) -> Any:
    """A key of a table. The description goes into the JSON Schema."""
    return Field(default, description=description, **options)


class NestedTable(SpecTable):
    """A table below the top of a spec. Made alone, it checks each of its keys."""

    _location: ClassVar[Location]
    _root: ClassVar[type[SpecTable]]  # set once the top level, which needs every table, exists

    def __init__(self, /, **keys: Any) -> None:
        data = plain_value(keys, self._location)
        problems = Problems()
        try:
            checked = self.model_validate(data, context={"base_dir": None})
        except ValidationError as failure:
            for error in failure.errors():
                problems.found.append(explain(self._root, self._location + error["loc"], error))
        problems.raise_any()
        self.__setstate__(checked.__getstate__())

    # Without this mark, pydantic would call __init__ for each table that it validates.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]
