"""Talking with the user during a call: messages, questions, and the request to stop."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from asyncbench.core.aio import cancel_and_wait
from asyncbench.core.errors import Note, StartError

T = TypeVar("T")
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


@dataclass(frozen=True)
class Activity:
    """What an experiment is about to do: make a run, or rest between two."""

    text: str
    rest_s: float = 0.0


class Stopped(Exception):
    """The user asked to stop."""


async def unless_stopped(stopping: asyncio.Event, work: Coroutine[Any, Any, T]) -> T:
    """Awaits `work`. If `stopping` is set first, cancels it and raises Stopped."""
    if stopping.is_set():
        work.close()
        raise Stopped
    task, stop = asyncio.create_task(work), asyncio.create_task(stopping.wait())
    try:
        await asyncio.wait((task, stop), return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_and_wait((task, stop))
    if task.cancelled():
        raise Stopped
    return task.result()


class StopToken:
    """The user's request to stop. The first stops new requests; a second cancels the rest."""

    def __init__(self) -> None:
        self.requested = asyncio.Event()
        self.requests = 0
        self.reason: Note | None = None  # if it was asyncbench that asked, and not the user
        self._listeners: list[Callable[[], object]] = []

    def request(self, reason: Note | None = None) -> None:
        """Asks to stop. Call it on the run's loop only."""
        self.requests += 1
        self.reason = reason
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
