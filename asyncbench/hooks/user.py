"""The user that a scenario acts as."""

from collections.abc import Mapping
from dataclasses import dataclass
from random import Random
from typing import Any, Protocol

import orjson

from asyncbench.core import limits
from asyncbench.core.bodies.chat import AskedLengths
from asyncbench.core.units import SECOND
from asyncbench.hooks.response import Response
from asyncbench.hooks.values import checked_value

_JSON_OPTIONS = orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY


class _NoJson:
    """The default `json`, since None is a JSON value."""

    def __repr__(self) -> str:
        return "..."


_NO_JSON = _NoJson()


@dataclass(slots=True)
class CallOptions:
    """The arguments of `invoke`. None leaves one to the spec."""

    body: bytes | None
    is_json: bool
    name: str | None
    model: str | None
    headers: Mapping[str, str] | None
    content_type: str | None
    session_id: str | None
    # The arguments stream, endpoint, path and method.
    routing: tuple[bool | None, str | None, str | None, str | None]
    asked: AskedLengths | None = None  # if the body is from `chat`


class UserActions(Protocol):
    """What the engine does for a user."""

    async def invoke(self, options: CallOptions) -> Response: ...

    async def think(self, nanoseconds: int | None) -> None: ...

    def record(self, name: str, value: float) -> None: ...


class User:
    """One caller. `id` is unique over all workers, and `state` lasts as long as the user does."""

    __slots__ = ("_actions", "_random", "_seed", "id", "state")
    _actions: UserActions

    def __init__(self, user_id: int, seed: int) -> None:
        self.id = user_id
        self.state: dict[Any, Any] = {}
        self._seed = seed
        self._random: Random | None = None

    @property
    def random(self) -> Random:
        """This user's own generator, seeded by `load.seed` and its id."""
        if self._random is None:
            self._random = Random((self._seed << 64) + self.id)
        return self._random

    async def invoke(
        self,
        body: bytes | str | None = None,
        *,
        json: Any = _NO_JSON,
        name: str | None = None,
        model: str | None = None,
        headers: Mapping[str, str] | None = None,
        content_type: str | None = None,
        stream: bool | None = None,
        session_id: str | None = None,
        endpoint: str | None = None,
        path: str | None = None,
        method: str | None = None,
    ) -> Response:
        """Makes one call, and returns its response, even if it failed.

        What is left out comes from the spec's request of this `name`, or else from the drawn one.
        """
        if is_json := json is not _NO_JSON:
            if body is not None:
                raise TypeError("invoke() takes body or json, not both")
            # A copy, since orjson leaves 4 KB of room in even the shortest.
            body = bytes(memoryview(orjson.dumps(json, option=_JSON_OPTIONS)))
        elif isinstance(body, str):
            body = body.encode()
        elif isinstance(body, bytearray | memoryview):
            body = bytes(body)
        elif not isinstance(body, bytes | None):
            raise TypeError(f"body must be bytes or text, not {type(body).__name__}. Use json=")
        routing = (stream, endpoint, path, method)
        options = CallOptions(
            body, is_json, name, model, headers, content_type, session_id, routing
        )
        return await self._actions.invoke(options)

    async def think(self, seconds: float | None = None) -> None:
        """Pauses for `load.think`, or for the seconds given."""
        if seconds is not None and not 0 <= seconds * SECOND <= limits.DURATION_NS:
            raise ValueError(f"think() takes seconds, from 0 to a year, not {seconds!r}")
        await self._actions.think(None if seconds is None else round(seconds * SECOND))

    def record(self, name: str, value: float) -> None:
        """Adds a number, 0 or more, to `result.metrics[name]`."""
        self._actions.record(*checked_value(name, value))

    def __repr__(self) -> str:
        return f"<User {self.id}>"


def act_through(user: User, actions: UserActions) -> None:
    user._actions = actions


def actions_of(user: User) -> UserActions:
    return user._actions
