"""A worker's life inside an actor: a loop of its own, an outbox, and a watch on the driver."""

import asyncio
import gc
import os
import pickle
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue

from asyncbench.core.aio import new_loop
from asyncbench.core.errors import StartError
from asyncbench.core.plan import Share
from asyncbench.engine.events import Crashed
from asyncbench.execution.local import LocalWorker
from asyncbench.execution.ray.payload import Payload
from asyncbench.execution.worker_main import tune_interpreter

# A driver and its workers speak at least once a second. After this long, either gives the other up.
LONGEST_SILENCE_S = 8


class Resident:
    """Its public methods are for any thread."""

    def __init__(self) -> None:
        self._loop = new_loop()
        self._worker = LocalWorker(spin=True)
        self._orders: asyncio.Queue[tuple[Payload, Share]] = asyncio.Queue()
        self._outbox: SimpleQueue[object] = SimpleQueue()
        self._heard = threading.Event()
        self._is_tuned = False
        for work in (lambda: self._loop.run_until_complete(self._serve()), self._watch_driver):
            threading.Thread(target=work, daemon=True).start()

    def prepare(self, payload: bytes, share: bytes) -> None:
        order = (pickle.loads(payload), pickle.loads(share))
        self._loop.call_soon_threadsafe(self._orders.put_nowait, order)

    def tell(self, command: bytes) -> None:
        self._loop.call_soon_threadsafe(self._worker.tell, pickle.loads(command))

    def collect(self) -> bytes:
        """A list of messages, as soon as there is one; after a second, an empty list."""
        self._heard.set()
        messages = []
        with suppress(Empty):
            messages.append(self._outbox.get(timeout=1))
            while True:
                messages.append(self._outbox.get_nowait())
        return pickle.dumps(messages, pickle.HIGHEST_PROTOCOL)

    async def _serve(self) -> None:
        while True:
            try:
                await self._run(*await self._orders.get())
            except StartError as error:
                self._outbox.put(error)
            except Exception as error:
                self._outbox.put(Crashed.of(error))
            gc.collect()

    async def _run(self, payload: Payload, share: Share) -> None:
        with payload.opened() as plan:
            ready = await self._worker.prepare(plan, share)
        if not self._is_tuned:
            self._is_tuned = True
            tune_interpreter()
        self._outbox.put(ready)
        async for event in self._worker.events():
            self._outbox.put(event)

    def _watch_driver(self) -> None:
        """Ray ends the actors of a driver that dies, but is slow to miss one that is cut off."""
        self._heard.wait()
        silent_s = 0
        while silent_s < LONGEST_SILENCE_S:
            self._heard.clear()
            time.sleep(1)
            silent_s = 0 if self._heard.is_set() else silent_s + 1
        os._exit(1)
