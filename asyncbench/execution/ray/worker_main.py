"""A worker inside an actor: its loop, and a thread that exits if the driver goes silent."""

import os
import pickle
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue

from asyncbench.core.aio import new_loop
from asyncbench.execution.worker_main import WorkerServer, run_for_ever

# A driver and its workers are in touch every second. After this long, each takes the other as lost.
LONGEST_SILENCE_S = 8


class WorkerThread:
    """A WorkerServer on a thread and a loop of its own. Any thread may call the public methods."""

    def __init__(self) -> None:
        self._loop = new_loop()
        self._server = WorkerServer()
        self._outbox: SimpleQueue[object] = SimpleQueue()
        self._heard = threading.Event()
        serving = self._server.serve(self._outbox.put)
        threading.Thread(target=run_for_ever, args=[self._loop, serving], daemon=True).start()
        threading.Thread(target=self._watch_driver, daemon=True).start()

    def prepare(self, plan: bytes, share: bytes) -> None:
        run = (pickle.loads(plan), pickle.loads(share))
        self._loop.call_soon_threadsafe(self._server.receive, run)

    def tell(self, command: bytes) -> None:
        self._loop.call_soon_threadsafe(self._server.receive, pickle.loads(command))

    def collect(self) -> bytes:
        """Returns a pickled list of messages as soon as there is one, or none after a second."""
        self._heard.set()
        messages = []
        with suppress(Empty):
            messages.append(self._outbox.get(timeout=1))
            while True:
                messages.append(self._outbox.get_nowait())
        return pickle.dumps(messages, pickle.HIGHEST_PROTOCOL)

    def _watch_driver(self) -> None:
        """Exits if the driver goes silent. Ray is slow to notice a driver that is cut off."""
        self._heard.wait()
        silent_s = 0
        while silent_s < LONGEST_SILENCE_S:
            self._heard.clear()
            time.sleep(1)
            silent_s = 0 if self._heard.is_set() else silent_s + 1
        os._exit(1)
