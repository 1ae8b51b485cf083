"""The JSON Schema of a spec file, for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from asyncbench.spec.model import Spec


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
