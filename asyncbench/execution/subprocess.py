"""Workers in child processes of this machine."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from asyncbench.core.errors import StartError
from asyncbench.core.plan import Plan, Share
from asyncbench.core.processes import spawn_module
from asyncbench.core.units import MILLISECOND
from asyncbench.engine.events import Command, Crashed, Event, Lost
from asyncbench.execution.channel import Channel
from asyncbench.execution.worker import Ready, Worker, events_from, process_count


class SubprocessWorker:
    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self._inbox: asyncio.Queue[Any] = asyncio.Queue()
        self._is_preparing = False
        # One thread for numpy: its idle helpers would spin beside the sending loop.
        variables = {"OPENBLAS_NUM_THREADS": "1"}
        try:
            self._process = process = spawn_module("asyncbench.execution.worker_main", variables)
        except OSError as error:
            raise StartError(f"Cannot start a worker: {error}. Lower load.processes.") from error
        assert process.stdin and process.stdout

        def closed() -> None:
            lost = Lost(f"its process ended with code {process.wait()}")
            loop.call_soon_threadsafe(self._inbox.put_nowait, lost)

        self._channel = Channel(process.stdout, process.stdin, self._inbox.put_nowait, closed)

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None

    async def prepare(self, plan: Plan, share: Share) -> Ready:
        self._channel.send((plan, share))
        self._is_preparing = True
        answer = await self._inbox.get()
        self._is_preparing = False
        match answer:
            case Ready() as ready:
                return ready
            case StartError() as error:
                raise error
            case Crashed(traceback):
                raise RuntimeError(f"A worker failed while getting ready:\n{traceback}")
            case lost:
                raise StartError(f"A worker did not start: {lost.cause}. Is there memory to spare?")

    def tell(self, command: Command) -> None:
        self._channel.send(command)

    def events(self) -> AsyncIterator[Event]:
        return events_from(self._inbox.get)

    async def close(self) -> None:
        # Nothing here awaits, so a cancellation cannot leave a process behind.
        if self._is_preparing and self.is_alive and hasattr(os, "killpg"):
            # It may be waiting for a credential_process, which Ctrl-C does not reach either.
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGTERM)
        self._process.kill()
        self._process.wait()
        self._channel.close()


class SubprocessFleet:
    """Child processes, kept from run to run, since starting one takes longer than a short run."""

    lead_ns = 10 * MILLISECOND

    def __init__(self) -> None:
        self._workers: list[SubprocessWorker] = []

    async def acquire(self, plan: Plan) -> list[tuple[Worker, Share]]:
        if not all(worker.is_alive for worker in self._workers):
            await self.close()
        count = process_count(plan)
        while len(self._workers) < count:
            self._workers.append(SubprocessWorker())
        return [(self._workers[index], Share(index, index, count)) for index in range(count)]

    async def close(self) -> None:
        while self._workers:
            await self._workers.pop().close()
