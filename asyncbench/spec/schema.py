"""The JSON Schema of a spec, for editors."""

from typing import Any

from asyncbench.spec.model import Spec


def json_schema() -> dict[str, Any]:
    """The JSON Schema of a spec file."""
    return Spec.model_json_schema()
