"""The user's wish to stop, from a signal, a button or a call."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Interrupt(Protocol):
    def __call__(self, *, at_once: bool) -> None: ...


class StopToken:
    """Pulled once, it stops new requests. Pulled again, it cancels those in flight."""

    def __init__(self) -> None:
        self.requested = asyncio.Event()
        self._requests = 0
        self._interrupt: Interrupt | None = None

    def request(self) -> None:
        """On the run's loop only."""
        self._requests += 1
        self.requested.set()
        self._pass_on()

    @contextmanager
    def acting_on(self, interrupt: Interrupt) -> Iterator[None]:
        self._interrupt = interrupt
        try:
            self._pass_on()
            yield
        finally:
            self._interrupt = None

    def _pass_on(self) -> None:
        if self._interrupt and self._requests:
            self._interrupt(at_once=self._requests > 1)
