"""What experiments and workflows are handed to make their runs."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from asyncbench.results.model import Progress
from asyncbench.results.result import Result
from asyncbench.spec.model import Spec

Watcher = Callable[[Progress], None]


class RunCrashed(Exception):
    """A bug in asyncbench ended the run. `result` holds its figures until then."""

    def __init__(self, traceback: str, result: Result) -> None:
        super().__init__(f"A bug in asyncbench stopped the run:\n{traceback}")
        self.result = result


class Runner(Protocol):
    """Makes one run at a time, and keeps its workers and its simulator from one to the next."""

    @property
    def simulated(self) -> bool: ...

    @property
    def stopping(self) -> asyncio.Event:
        """Set once the user has asked to stop. The current run then ends as `interrupted`."""

    def check(self, spec: Spec) -> None:
        """Raises SpecError if `run` would."""

    async def run(
        self, spec: Spec, *, folder: Path | None = None, watchers: Sequence[Watcher] = ()
    ) -> Result:
        """Raises SpecError or StartError.

        The files that grow during a run go to `folder`, which the caller has claimed; saving the
        result is the caller's job. Watchers are called on the loop each second, and must be quick.
        """
