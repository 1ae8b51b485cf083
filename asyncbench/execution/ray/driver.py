"""The driver, which makes every call to Ray. It serves one fleet over a pair of pipes.

Requests and answers are pairs: a worker's number, or None for the whole fleet, and a message.

    None, address  ->  None, None, once it has joined the cluster
    None, Plan     ->  None, the list of shares
    worker, Share  ->  worker, Ready; then the worker's events
    worker, Command

StartError or Crashed may come in place of any answer.
"""

import asyncio
import os
import sys
import threading
from typing import IO, TYPE_CHECKING, Any

from asyncbench.core.aio import cancel_all
from asyncbench.core.errors import StartError
from asyncbench.core.plan import Plan, Share
from asyncbench.core.processes import take_over_stdio
from asyncbench.engine.events import Command, Crashed
from asyncbench.execution.channel import Channel
from asyncbench.execution.ray.cluster import connect

if TYPE_CHECKING:
    from asyncbench.execution.ray.actors import Actors, RemoteWorker

SHUTDOWN_S = 3
_CLOCKS_AT_ONCE = 2


def is_ray_initialised() -> bool:
    is_initialised = getattr(sys.modules.get("ray"), "is_initialized", None)
    return bool(is_initialised and is_initialised())


class Driver:
    def __init__(self, *, own_process: bool) -> None:
        self._own_process = own_process
        self._actors: Actors | None = None
        self._workers: list[RemoteWorker] = []
        self._payload: Any = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._clock_slots = asyncio.Semaphore(_CLOCKS_AT_ONCE)

    async def serve(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        loop = asyncio.get_running_loop()
        pipe_closed = asyncio.Event()

        def closed() -> None:
            if self._own_process:  # the loop may be stuck in a call to Ray
                threading.Timer(SHUTDOWN_S, os._exit, [0]).start()
            loop.call_soon_threadsafe(pipe_closed.set)

        self._channel = Channel(incoming, outgoing, self._handle, closed)
        try:
            await pipe_closed.wait()
            await cancel_all(self._tasks)
            if self._actors:
                await self._actors.close()
        finally:
            self._channel.close()

    def _handle(self, request: tuple[Any, Any]) -> None:
        worker, message = request
        if isinstance(message, Command):
            self._workers[worker].tell(message)
        else:
            task = asyncio.create_task(self._answer(worker, message))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _answer(self, worker: int | None, message: str | Plan | Share) -> None:
        try:
            match message:
                case str(address):
                    if self._own_process:
                        connect(address)
                    self._channel.send((None, None))
                case Plan():
                    await self._acquire(message)
                case Share():
                    await self._run(message)
        except StartError as error:
            self._channel.send((worker, error))
        except Exception as error:
            self._channel.send((worker, Crashed.of(error)))

    async def _acquire(self, plan: Plan) -> None:
        if not is_ray_initialised():
            raise StartError("Ray was shut down. Keep it up until the last run has ended.")
        from asyncbench.execution.ray.actors import Actors, upload

        self._actors = self._actors or Actors()
        acquired = await self._actors.acquire(plan)
        self._workers = [worker for worker, _ in acquired]
        self._payload = await upload(plan)
        self._channel.send((None, [share for _, share in acquired]))

    async def _run(self, share: Share) -> None:
        worker = self._workers[share.worker]
        ready = await worker.prepare(self._payload, share, self._clock_slots)
        self._channel.send((share.worker, ready))
        async for event in worker.events():
            self._channel.send((share.worker, event))


if __name__ == "__main__":
    asyncio.run(Driver(own_process=True).serve(*take_over_stdio()))
    if is_ray_initialised():
        sys.modules["ray"].shutdown()
    os._exit(0)
