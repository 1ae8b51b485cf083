"""How a workflow speaks to its user. By default it says nothing and asks nothing."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from asyncbench.core.errors import StartError


@dataclass(frozen=True)
class Dialogue:
    progress: Callable[[str], object] | None = None
    confirm: Callable[[str], Awaitable[bool]] | None = None

    def say(self, text: str) -> None:
        if self.progress:
            # A closed terminal must not get in the way of a teardown.
            with contextlib.suppress(Exception):
                self.progress(text)

    async def agree(self, intent: str) -> None:
        """Says what is about to be done, and raises StartError if the user will not have it."""
        if not self.confirm:
            self.say(intent)
        elif not await self.confirm(intent):
            raise StartError("Nothing was done, since the answer was no.")
