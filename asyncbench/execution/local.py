"""The worker that runs on the current loop. Child processes and Ray actors each hold one."""

import asyncio
import math
import socket
from collections.abc import AsyncIterator
from dataclasses import replace

import numpy as np

from asyncbench.core.aio import SideThread
from asyncbench.core.call import Transport
from asyncbench.core.errors import Note
from asyncbench.core.plan import Plan, Share
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.engine.clock import LoopClock
from asyncbench.engine.engine import Engine
from asyncbench.engine.events import Command, Event, Finished, Snapshot
from asyncbench.execution.access import AccessMonitor
from asyncbench.execution.worker import Ready, Worker
from asyncbench.metrics.fold import TallyFinisher
from asyncbench.results.model import WorkerInfo
from asyncbench.schedule.users import user_steps
from asyncbench.transports.function import BodyMaker, FunctionTransport, MakeBody, Send
from asyncbench.transports.http.transport import NativeTransport, room_for_connections
from asyncbench.transports.route import Routes

_OPEN_LOOP_CONNECTIONS = (2, 64)  # to open before the start, by the rate
_LIKELY_STALL_S = 10


class LocalWorker:
    """A worker on the current loop, and a fleet of one. Set `spin` only on a loop of our own."""

    lead_ns = 2 * MILLISECOND

    def __init__(
        self, *, spin: bool, send: Send | None = None, body: MakeBody | None = None
    ) -> None:
        self._spin, self._send, self._body = spin, send, body
        self._routes = Routes()
        self._thread = SideThread("reports")
        self._engine: Engine | None = None
        self._transport: Transport | None = None

    async def acquire(self, plan: Plan) -> list[tuple[Worker, Share]]:
        return [(self, Share())]

    async def prepare(self, plan: Plan, share: Share) -> Ready:
        await self._end_run()
        warnings = _reserve_descriptors(plan, share) if plan.target else ()
        np.unique(np.zeros(1))  # its first call imports a module, which would stall the load
        self._events: asyncio.Queue[Event] = asyncio.Queue()
        self._finisher = TallyFinisher(plan, share)
        self._transport = transport = await self.transport_for(plan)
        clock = LoopClock(spin=self._spin, on_error=lambda error: engine.crash(error))
        emit = self._events.put_nowait
        monitor = AccessMonitor(plan, transport, emit)
        self._engine = engine = Engine(plan, share, clock, transport, emit, monitor)
        await transport.open(engine, _first_connections(plan, share))
        return Ready(WorkerInfo(socket.gethostname()), warnings)

    def tell(self, command: Command) -> None:
        if self._engine:
            self._engine.tell(command)

    async def events(self) -> AsyncIterator[Event]:
        while not isinstance(event := await self._events.get(), Finished):
            if isinstance(event, Snapshot):
                tally = await self._thread.call(self._finisher.finish, event.tally)
                event = replace(event, tally=tally)
            yield event
        await self._end_run()
        yield event

    async def close(self) -> None:
        try:
            await self._end_run()
        finally:
            self._thread.close()
            await self._routes.close()

    async def transport_for(self, plan: Plan) -> Transport:
        transport: Transport
        if self._send:
            transport = FunctionTransport(plan, self._send)
        elif plan.target is None:
            raise ValueError("The plan has no target, and there is no function to send with")
        elif plan.target.endpoint and plan.target.transport == "aiobotocore":
            from asyncbench.transports.aiobotocore import AiobotocoreTransport

            transport = AiobotocoreTransport(plan, await self._routes.to(plan.target))
        else:
            transport = NativeTransport(plan, await self._routes.to(plan.target))
        return BodyMaker(plan, self._body, transport) if self._body else transport

    async def _end_run(self) -> None:
        engine, transport = self._engine, self._transport
        self._engine = self._transport = None
        if engine:
            engine.abandon()
        if transport:
            await transport.close()


def _first_connections(plan: Plan, share: Share) -> int:
    phase = next(phase for phase in plan.metadata.phases if phase.kind != "each_model")
    if not phase.is_open:
        return user_steps(phase, 0, share).at(0)
    fewest, most = _OPEN_LOOP_CONNECTIONS
    return min(max(fewest, int(phase.load / share.count / 100)), most, plan.max_in_flight)


def _reserve_descriptors(plan: Plan, share: Share) -> tuple[Note, ...]:
    def connections(latency_s: float) -> int:
        most = 0.0
        for phase in plan.metadata.phases:
            peak = phase.peak_load
            most = max(most, min(peak * latency_s, plan.max_in_flight) if phase.is_open else peak)
        return math.ceil(most / share.count)

    timeout_s = plan.timeout_ns / SECOND
    room = room_for_connections(connections(timeout_s))
    if room >= (needed := connections(min(timeout_s, _LIKELY_STALL_S))):
        return ()
    message = (
        f"The limit on open files leaves a worker room for about {room:,} connections, and this "
        f"load may need {needed:,}; requests beyond that are dropped. Raise the limit (ulimit -n), "
        "or load.processes."
    )
    return (Note("descriptor_limit", message),)
