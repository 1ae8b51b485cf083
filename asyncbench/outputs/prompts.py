"""How a workflow speaks to its user. By default it says nothing and asks nothing."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from asyncbench.core.errors import StartError
from asyncbench.spec.model import Spec


@dataclass(frozen=True)
class Prompts:
    progress: Callable[[str], object] | None = None
    urgent: Callable[[str], object] | None = None  # about money, so never to be silenced
    confirm: Callable[[str], bool] | None = None
    # Any other question about a run is asked here, so that no endpoint waits for the answer.
    before_deploying: Callable[[Spec], None] = lambda spec: None

    def say(self, text: str) -> None:
        _tell(self.progress, text)

    def alert(self, text: str) -> None:
        _tell(self.urgent or self.progress, text)

    def agree(self, intent: str) -> None:
        """Says what is about to be done, and raises StartError if the user will not have it."""
        if not self.confirm:
            self.say(intent)
        elif not self.confirm(intent):
            raise StartError("Nothing was done, since the answer was no.")


def _tell(listener: Callable[[str], object] | None, text: str) -> None:
    if listener:
        # A closed terminal must not get in the way of a teardown.
        with contextlib.suppress(Exception):
            listener(text)
