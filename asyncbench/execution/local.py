"""The worker that runs on the current loop. Child processes and Ray actors each hold one."""

import asyncio
import math
import socket
from collections.abc import AsyncIterator, Coroutine
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from asyncbench.core.aio import SideThread, cancel_all
from asyncbench.core.call import Transport
from asyncbench.core.errors import Note, SpecError, StartError
from asyncbench.core.plan import Plan, Share
from asyncbench.core.processes import WorkerInfo
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.core.version import this_build
from asyncbench.engine.clock import LoopClock
from asyncbench.engine.engine import Engine
from asyncbench.engine.events import Command, CountDone, Event, Finished, Snapshot, Steer, Stop
from asyncbench.execution.access import AccessMonitor
from asyncbench.execution.lookahead import Lookahead
from asyncbench.execution.worker import Ready, Worker
from asyncbench.hooks.functions import HookFunctions
from asyncbench.hooks.loading import load_hooks
from asyncbench.metrics.fold import TallyFinisher
from asyncbench.transports.body_maker import BodyMaker
from asyncbench.transports.function import FunctionTransport
from asyncbench.transports.http.transport import NativeTransport, room_for_connections
from asyncbench.transports.route import Routes
from asyncbench.wire.readers.expect import compiled_path

_LIKELY_STALL_S = 10
_LEFTOVER_WAIT_S = 1


class LocalWorker:
    """A worker on the current loop, and a fleet of one. Set `spin` only on a loop of our own."""

    lead_ns = 2 * MILLISECOND

    def __init__(self, *, spin: bool, functions: HookFunctions | None = None) -> None:
        self._spin, self._functions = spin, functions or {}
        self._routes = Routes()
        self._thread = SideThread("reports")
        self._engine: Engine | None = None
        self._transport: Transport | None = None
        self._lookahead: Lookahead | None = None
        self._opening: list[asyncio.Task[None]] = []

    async def acquire(self, plan: Plan) -> list[tuple[Worker, Share]]:
        return [(self, Share())]

    async def prepare(self, plan: Plan, share: Share) -> Ready:
        await self._end_run()
        self._reserve_descriptors = partial(_reserve_descriptors, plan, share)
        room, warnings = self._reserve_descriptors()
        # These import modules at their first call, which would stall the load.
        np.unique(np.zeros(1))
        for wanted in (wanted for kind in plan.requests for wanted in kind.expect_json):
            compiled_path(wanted.path)
        self._events: asyncio.Queue[Event] = asyncio.Queue()
        self._finisher = TallyFinisher(plan, share)
        hooks = self.hooks_of(plan)
        transport = await self.transport_for(plan, share, hooks)
        if isinstance(transport, NativeTransport) and plan.target and plan.target.keep_alive:
            self._lookahead = Lookahead(plan, share, transport.pool, room)
        if "body" in hooks:
            transport = BodyMaker(plan, share, hooks["body"], transport)
        self._transport = transport
        clock = LoopClock(spin=self._spin, on_error=lambda error: engine.crash(error))
        monitor = AccessMonitor(plan, transport, self._emit)
        self._engine = engine = Engine(plan, share, clock, transport, self._emit, monitor, hooks)
        await transport.open(engine)
        if self._lookahead:
            await self._lookahead.prepare_for(0)
            self._open_in_background(engine, self._lookahead.follow(engine.timetable))
        return Ready(WorkerInfo(socket.gethostname(), build=this_build()), warnings)

    def tell(self, command: Command) -> None:
        if isinstance(command, Stop):
            for task in self._opening:
                task.cancel()
        if self._engine:
            self._engine.tell(command)
            if isinstance(command, Steer) and command.index < len(self._engine.timetable.starts):
                self._make_room(self._engine, command.index)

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

    def hooks_of(self, plan: Plan) -> HookFunctions:
        try:
            loaded = load_hooks(plan.hook_code)
        except SpecError as error:
            raise StartError(f"On {socket.gethostname()}, {error}") from error
        return {**loaded, **self._functions}

    async def transport_for(self, plan: Plan, share: Share, hooks: HookFunctions) -> Transport:
        if "send" in hooks:
            return FunctionTransport(plan, share, hooks["send"])
        if plan.target is None:
            raise ValueError("The plan has no target, and there is no function to send with")
        route = await self._routes.to(plan.target)
        if plan.target.endpoint and plan.target.transport == "aiobotocore":
            from asyncbench.transports.aiobotocore import AiobotocoreTransport

            return AiobotocoreTransport(plan, route)
        return NativeTransport(plan, route)

    def _make_room(self, engine: Engine, phase: int) -> None:
        """Gets connections ready for a phase that was set during the run."""
        room = self._reserve_descriptors()[0]
        if self._lookahead:
            self._lookahead.add(phase, engine.timetable, room)
            self._open_in_background(engine, self._lookahead.catch_up(engine.timetable))

    def _emit(self, event: Event) -> None:
        engine, lookahead = self._engine, self._lookahead
        if isinstance(event, CountDone) and engine and lookahead and engine.timetable.has_more:
            following = len(engine.timetable.starts)
            self._open_in_background(engine, self._end_count(following, lookahead, event))
        else:
            self._events.put_nowait(event)

    async def _end_count(self, following: int, lookahead: Lookahead, done: CountDone) -> None:
        """Holds the next phase back until its connections are open."""
        await lookahead.prepare_for(following)
        self._events.put_nowait(done)

    def _open_in_background(self, engine: Engine, work: Coroutine[Any, Any, None]) -> None:
        def report_crash(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                engine.crash(error)

        self._opening.append(task := asyncio.create_task(work))
        task.add_done_callback(report_crash)

    async def _end_run(self) -> None:
        engine, transport = self._engine, self._transport
        self._engine = self._transport = self._lookahead = None
        if engine:
            engine.abandon()
        opening, self._opening = self._opening, []
        try:
            await cancel_all(opening)
            if engine and engine.leftover_tasks:  # a task of theirs may refuse to be cancelled
                await asyncio.wait(engine.leftover_tasks, timeout=_LEFTOVER_WAIT_S)
        finally:
            if transport:
                await transport.close()


def _reserve_descriptors(plan: Plan, share: Share) -> tuple[int, tuple[Note, ...]]:
    """How many connections there is room for, and a warning if that may not be enough."""
    if not plan.target:
        return 0, ()

    def connections(latency_s: float) -> int:
        most = 0.0
        for phase in plan.metadata.phases:
            peak = phase.peak_load
            most = max(most, min(peak * latency_s, plan.max_in_flight) if phase.is_open else peak)
        return math.ceil(most / share.count)

    timeout_s = plan.timeout_ns / SECOND
    room = room_for_connections(connections(timeout_s))
    if room >= (needed := connections(min(timeout_s, _LIKELY_STALL_S))):
        return room, ()
    message = (
        f"The limit on open files leaves a worker room for about {room:,} connections, and this "
        f"load may need {needed:,}; requests beyond that are dropped. Raise the limit (ulimit -n), "
        "or load.processes."
    )
    return room, (Note("descriptor_limit", message),)
