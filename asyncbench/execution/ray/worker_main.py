"""A worker inside an actor: the payload that it is sent, its loop, and its watch on the driver."""

import os
import pickle
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from asyncbench.core.aio import new_loop
from asyncbench.core.errors import StartError
from asyncbench.core.plan import Plan
from asyncbench.execution.worker_main import WorkerServer

# A driver and its workers are in touch every second. After this long, each takes the other as lost.
LONGEST_SILENCE_S = 8


def package_sources() -> dict[str, bytes]:
    """The source of each module, by its path from `asyncbench/` on."""
    package = Path(__file__).resolve().parents[2]
    return {
        file.relative_to(package.parent).as_posix(): file.read_bytes()
        for file in package.rglob("*.py")
    }


def pack_plan(plan: Plan) -> bytes:
    """Pickles the plan, with the content of its CA bundle or None."""
    bundle = plan.target and plan.target.ca_bundle
    try:
        ca_pem = Path(bundle).read_bytes() if bundle else None
    except OSError as error:
        raise StartError(
            f"Cannot read the CA bundle {bundle}: {error.strerror}. "
            "Point target.ca_bundle at a PEM file."
        ) from None
    return pickle.dumps((plan, ca_pem), pickle.HIGHEST_PROTOCOL)


class WorkerThread:
    """A WorkerServer on a thread and a loop of its own. Any thread may call the public methods."""

    def __init__(self) -> None:
        self._loop = new_loop()
        self._server = WorkerServer()
        self._outbox: SimpleQueue[object] = SimpleQueue()
        self._heard = threading.Event()
        serving = self._server.serve(self._outbox.put)
        threading.Thread(target=self._loop.run_until_complete, args=[serving], daemon=True).start()
        threading.Thread(target=self._watch_driver, daemon=True).start()

    def prepare(self, payload: bytes, share: bytes) -> None:
        plan, ca_pem = pickle.loads(payload)
        self._loop.call_soon_threadsafe(self._server.receive, (plan, pickle.loads(share), ca_pem))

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
