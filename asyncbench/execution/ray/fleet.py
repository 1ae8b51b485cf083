"""The fleet of workers on a Ray cluster, and its link to the driver. Nothing here imports Ray."""

import asyncio
import os
import subprocess
import tempfile
import threading
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import IO, Any

from asyncbench.core.errors import StartError
from asyncbench.core.plan import Plan, Share
from asyncbench.core.processes import spawn_module
from asyncbench.core.units import MILLISECOND
from asyncbench.engine.events import Command, Crashed, Event, Lost
from asyncbench.execution.channel import Channel
from asyncbench.execution.ray.driver import SHUTDOWN_S, Driver, is_ray_initialised
from asyncbench.execution.worker import Ready, Worker, events_from

_RAY_SETTINGS = {
    "RAY_ENABLE_AUTO_CONNECT": "0",  # never start a cluster
    "RAY_NUM_REDIS_GET_RETRIES": "1",  # attempts to reach the head
    # Under `uv run`, Ray would upload the working folder, and start each worker with uv.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_CONNECT_S = 40
_LEAST_LEAD_NS = 20 * MILLISECOND
_LEAD_PER_WORKER_NS = MILLISECOND  # the driver tells them one after another
_LINK_LOST = Lost("the connection to Ray ended")


class DriverProcess:
    """Runs the driver in a process of its own, unless the caller has joined a cluster already.

    A process that joins a cluster gets Ray's signal handlers and Ray's prints, cannot give up a
    connection attempt, and is ended by Ray when the head dies.
    """

    def __init__(self) -> None:
        try:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
            self._process = process = spawn_module(
                "asyncbench.execution.ray.driver", _RAY_SETTINGS, stderr=self._log
            )
        except OSError as error:
            raise StartError(f"Cannot start a process to drive Ray: {error}.") from error
        assert process.stdin and process.stdout
        self.answers, self.requests = process.stdout, process.stdin

    def last_error(self) -> str:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()
        # Ray's fatal lines are marked with a C, and followed by a stack.
        fatal = [line.partition(": ")[2] for line in lines if " C " in line]
        return next(iter(fatal or lines[-1:]), "").strip().rstrip(".")[:400]

    def wait(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(SHUTDOWN_S)

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        self._log.close()


class DriverThread:
    """Runs the driver on a thread, with the caller's connection to Ray, which it leaves open."""

    def __init__(self) -> None:
        incoming, self.requests = _pipe()
        self.answers, outgoing = _pipe()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(Driver(own_process=False).serve(incoming, outgoing)),
            name="asyncbench-ray",
            daemon=True,
        )
        self._thread.start()

    def last_error(self) -> str:
        return ""

    def wait(self) -> None:
        self._thread.join(SHUTDOWN_S)

    def end(self) -> None:
        """Does nothing: the thread ends when its pipe closes."""


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb"), os.fdopen(writing, "wb")


class DriverLink:
    """The channel to a driver. Messages are addressed to a worker, or to None for the fleet."""

    def __init__(self) -> None:
        self.is_open = True
        self._inboxes: dict[int | None, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)
        self._driver = driver = DriverThread() if is_ray_initialised() else DriverProcess()
        closed = partial(asyncio.get_running_loop().call_soon_threadsafe, self._on_closed)
        self._channel = Channel(driver.answers, driver.requests, self._received, closed)

    def send(self, worker: int | None, message: object) -> None:
        self._channel.send((worker, message))

    async def receive(self, worker: int | None) -> Any:
        inbox = self._inboxes[worker]
        if inbox.empty() and not self.is_open:
            return _LINK_LOST
        return await inbox.get()

    async def ask(self, worker: int | None, message: object) -> Any:
        self.send(worker, message)
        match answer := await self.receive(worker):
            case StartError():
                raise answer
            case Crashed(traceback):
                raise RuntimeError(f"Ray's workers failed while getting ready:\n{traceback}")
            case Lost():
                cause = self._driver.last_error()
                raise StartError(
                    f"The connection to Ray ended before the start{cause and f': {cause}'}. "
                    "Check the cluster with `ray status`, and run asyncbench on one of its nodes."
                )
        return answer

    async def close(self) -> None:
        try:
            await asyncio.to_thread(self._channel.close)
            await asyncio.to_thread(self._driver.wait)
        finally:
            self._driver.end()

    def _received(self, answer: tuple[int | None, object]) -> None:
        self._inboxes[answer[0]].put_nowait(answer[1])

    def _on_closed(self) -> None:
        self.is_open = False
        for inbox in self._inboxes.values():
            inbox.put_nowait(_LINK_LOST)


class RayWorker:
    """A worker on a node, reached through the driver."""

    def __init__(self, link: DriverLink, number: int) -> None:
        self._link, self._number = link, number

    async def prepare(self, plan: Plan, share: Share) -> Ready:
        """Prepares the worker for the plan that `acquire` has already sent."""
        ready: Ready = await self._link.ask(self._number, share)
        return ready

    def tell(self, command: Command) -> None:
        self._link.send(self._number, command)

    def events(self) -> AsyncIterator[Event]:
        return events_from(lambda: self._link.receive(self._number))


class RayFleet:
    """The workers on a Ray cluster. The connection and the actors are kept from run to run."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._link: DriverLink | None = None
        self.lead_ns = _LEAST_LEAD_NS

    async def acquire(self, plan: Plan) -> list[tuple[Worker, Share]]:
        link = self._link if self._link and self._link.is_open else await self._connect()
        shares: list[Share] = await link.ask(None, plan)
        self.lead_ns = _LEAST_LEAD_NS + _LEAD_PER_WORKER_NS * len(shares)
        return [(RayWorker(link, share.worker), share) for share in shares]

    async def close(self) -> None:
        link, self._link = self._link, None
        if link:
            await link.close()

    async def _connect(self) -> DriverLink:
        await self.close()
        self._link = link = DriverLink()
        try:
            await asyncio.wait_for(link.ask(None, self._address), _CONNECT_S)
        except TimeoutError:
            raise StartError(
                f"Ray did not let us join within {_CONNECT_S} s. Check that the address is the "
                "head's own (usually port 6379), and run asyncbench on one of the cluster's nodes."
            ) from None
        return link
