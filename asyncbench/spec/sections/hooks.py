"""The [hooks] table."""

from typing import (
    TYPE_CHECKING,
    TypedDict,
    Unpack,
)

from asyncbench.spec import fields
from asyncbench.spec.sections.base import NestedTable, key


class HooksDict(TypedDict, total=False):
    scenario: str | None
    on_response: str | None
    body: str | None
    send: str | None


class Hooks(NestedTable):
    """Your own functions, each named as "file.py:function" or "module:function"."""

    _location = ("hooks",)

    scenario: fields.HookName | None = key("Makes one user's calls, which depend on each other.")
    on_response: fields.HookName | None = key("Sees each response before it is counted.")
    body: fields.HookName | None = key("Makes each request's body.")
    send: fields.HookName | None = key("Takes the place of the target.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[HooksDict]) -> None: ...
