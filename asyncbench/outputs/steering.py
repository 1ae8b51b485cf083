"""The changes of load that a program or the live page asks for while a run is under way."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from asyncbench.planning.changes import LoadChange


class Steerable(Protocol):
    """A run that takes changes, from any thread. One that is ending ignores them."""

    def change(self, change: LoadChange) -> None:
        """Raises SpecError if the change does not suit the run."""

    def finish(self) -> None: ...


class Steering:
    """Passes changes to whichever run is under way."""

    def __init__(self) -> None:
        self.run: Steerable | None = None

    @contextmanager
    def attached(self, run: Steerable) -> Iterator[None]:
        self.run = run
        try:
            yield
        finally:
            self.run = None
