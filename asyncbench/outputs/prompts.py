"""Talking with the user during a call: messages, questions, and the request to stop."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from asyncbench.core.errors import StartError

Say = Callable[[str], object]


@dataclass(frozen=True)
class Prompts:
    """Where messages and questions go. By default nothing is said, and nothing is asked."""

    progress: Say | None = None
    urgent: Say | None = None  # about money, so it is never silenced
    confirm: Callable[[str], bool] | None = None  # it raises Stopped if the user stops instead
    warning: Say | None = None

    def say(self, text: str) -> None:
        _tell(self.progress, text)

    def alert(self, text: str) -> None:
        _tell(self.urgent or self.progress, text)

    def warn(self, text: str) -> None:
        _tell(self.warning, text)

    def agree(self, intent: str) -> None:
        """Says what is about to be done, and raises StartError if the user refuses it."""
        if not self.confirm:
            self.say(intent)
        elif not self.confirm(intent):
            raise StartError("Nothing was done, since the answer was no.")


def _tell(listener: Say | None, text: str) -> None:
    if listener:
        # A closed terminal must not get in the way of a teardown.
        with suppress(Exception):
            listener(text)


class Stopped(Exception):
    """The user asked to stop."""


class StopToken:
    """The user's request to stop. The first stops new requests; a second cancels the rest."""

    def __init__(self) -> None:
        self.requested = asyncio.Event()
        self.requests = 0
        self._listeners: list[Callable[[], object]] = []

    def request(self) -> None:
        """Asks to stop. Call it on the run's loop only."""
        self.requests += 1
        self.requested.set()
        for listener in list(self._listeners):
            listener()

    @contextmanager
    def calling(self, listener: Callable[[], object]) -> Iterator[None]:
        """Calls `listener` at each request that comes during the block."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)
