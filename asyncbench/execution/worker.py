"""What the coordinator needs of a worker, wherever it runs."""

import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Protocol

from asyncbench.core.errors import Note
from asyncbench.core.plan import Plan, Share
from asyncbench.engine.events import Command, Event
from asyncbench.results.model import WorkerInfo


@dataclass(frozen=True)
class Ready:
    info: WorkerInfo
    warnings: tuple[Note, ...] = ()


class Worker(Protocol):
    """It can be prepared again once its events have ended in Finished."""

    async def prepare(self, plan: Plan, share: Share) -> Ready:
        """Finds credentials and opens the first connections, or raises StartError."""

    def tell(self, command: Command) -> None: ...

    def events(self) -> AsyncIterator[Event]:
        """Ends with Finished or Lost."""

    async def close(self) -> None: ...


class Fleet(Protocol):
    lead_ns: int  # how long an instant to start at needs to reach every worker

    async def acquire(self, plan: Plan) -> list[tuple[Worker, Share]]:
        """The workers for this plan, in the order of `Share.worker`. Raises StartError."""

    async def close(self) -> None:
        """Ends every worker, in whatever state. A later `acquire` starts new ones."""


def process_count(plan: Plan, cores: int | None = None) -> int:
    if plan.processes != "auto":
        return plan.processes
    if cores is None:
        affinity = getattr(os, "sched_getaffinity", None)
        cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return cores - 1 if cores > 2 else cores  # the coordinator and the kernel need some too
