"""What the coordinator needs of a worker, wherever it runs."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from asyncbench.core.errors import Note
from asyncbench.core.plan import Plan, Share
from asyncbench.core.processes import WorkerInfo
from asyncbench.engine.events import Command, Event, Finished, Lost


@dataclass(frozen=True)
class Ready:
    """A worker's answer once it is prepared."""

    info: WorkerInfo
    warnings: tuple[Note, ...] = ()
    round_trip_ns: int = 0  # to a worker on a cluster


class Worker(Protocol):
    """Sends one share of a run. It can be prepared again after its Finished event."""

    async def prepare(self, plan: Plan, share: Share) -> Ready:
        """Finds credentials and opens the first connections, or raises StartError."""

    def tell(self, command: Command) -> None: ...

    def events(self) -> AsyncIterator[Event]:
        """Yields the run's events, the last of which is Finished or Lost."""


class Fleet(Protocol):
    """Provides the workers for a run."""

    lead_ns: int  # how long it takes to send a start time to every worker, network aside

    async def acquire(self, plan: Plan) -> list[tuple[Worker, Share]]:
        """The workers for this plan, in the order of `Share.worker`. Raises StartError."""

    async def close(self) -> None:
        """Ends every worker, in whatever state. A later `acquire` starts new ones."""


async def events_from(receive: Callable[[], Awaitable[Event]]) -> AsyncIterator[Event]:
    """Yields what another process reports, up to and including the end of its run."""
    while not isinstance(event := await receive(), Finished | Lost):
        yield event
    yield event


def process_count(plan: Plan, cores: int | None = None) -> int:
    if plan.processes != "auto":
        return plan.processes
    if cores is None:
        affinity = getattr(os, "sched_getaffinity", None)
        cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return cores - 1 if cores > 2 else cores  # the coordinator and the kernel need some too
