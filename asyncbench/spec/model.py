"""The Spec class, and the JSON Schema of a spec file."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self, Unpack

from pydantic import PrivateAttr
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from asyncbench.core.errors import SpecError
from asyncbench.spec.checks.checker import Checker
from asyncbench.spec.checks.tables import check_spec
from asyncbench.spec.overrides import apply_overrides
from asyncbench.spec.problems import Problems
from asyncbench.spec.sections import SpecDict, SpecRoot
from asyncbench.spec.validation import plain_data, salvage


class Spec(SpecRoot):
    """What to send, where, how hard, and what counts as passing."""

    _base_dir: Path = PrivateAttr(default_factory=Path)

    def __init__(self, /, **tables: Unpack[SpecDict]) -> None:
        """Checks the tables as `from_dict` does. Each is a table's class or a plain dict."""
        self.__setstate__(self.from_dict(tables).__getstate__())

    # Without this mark, pydantic would call __init__ for each spec that it validates.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @classmethod
    def from_dict(
        cls, data: Mapping[str, Any], *, base_dir: str | PathLike[str] | None = None
    ) -> Self:
        """The spec in `data`, with paths from `base_dir` or the cwd. Raises SpecError."""
        folder = Path(base_dir or "").absolute()
        problems = Problems()
        spec, damaged = salvage(cls, plain_data(data), folder, problems)
        check_spec(spec, Checker(damaged, problems))
        try:
            problems.raise_any()
        except SpecError as error:
            error.salvaged = (spec, damaged)
            raise
        spec._base_dir = folder
        return spec

    @property
    def base_dir(self) -> Path:
        """The folder that relative paths start from."""
        return self._base_dir

    def to_dict(self) -> dict[str, Any]:
        """The spec as JSON values, which `from_dict` reads back. Secrets are not masked."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def with_overrides(self, overrides: Mapping[str, Any]) -> Self:
        """A copy with these dotted keys set, as `--set` does. None removes a key."""
        return self.from_dict(apply_overrides(self.to_dict(), overrides), base_dir=self.base_dir)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self.to_dict() == other.to_dict()


class _TomlSchema(GenerateJsonSchema):
    """Leaves out null, which TOML lacks, and the titles that only repeat a key."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        if schema.get("default") is None:
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    """The schema of a spec as people write it. It checks each key alone, not keys together."""
    schema = Spec.model_json_schema(schema_generator=_TomlSchema)
    del schema["properties"]["name"]["default"]  # in a file, it is the file's stem
    return {"$schema": _TomlSchema.schema_dialect} | schema | {"title": "asyncbench spec"}
