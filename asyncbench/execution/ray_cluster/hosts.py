"""Where the driver runs.

A process that joins a cluster gets Ray's signal handlers and Ray's prints, cannot give up a
connection attempt, and is ended by Ray when the head dies. So the driver has a process of its own,
unless the caller has joined one already.
"""

import asyncio
import os
import subprocess
import tempfile
import threading
from contextlib import suppress
from typing import IO

from asyncbench.core.errors import StartError
from asyncbench.core.processes import spawn_module
from asyncbench.execution.ray_cluster.driver import WIND_DOWN_S, Driver

_RAY_SETTINGS = {
    "RAY_ENABLE_AUTO_CONNECT": "0",  # never start a cluster
    "RAY_NUM_REDIS_GET_RETRIES": "1",  # attempts to reach the head
}


class DriverProcess:
    def __init__(self) -> None:
        try:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
            self._process = process = spawn_module(
                "asyncbench.execution.ray_cluster.driver_main", _RAY_SETTINGS, stderr=self._log
            )
        except OSError as error:
            raise StartError(f"Cannot start a process to drive Ray: {error}.") from error
        assert process.stdin and process.stdout
        self.answers, self.orders = process.stdout, process.stdin

    def last_words(self) -> str:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()
        # Ray's fatal lines are marked with a C, and followed by a stack.
        fatal = [line.partition(": ")[2] for line in lines if " C " in line]
        return next(iter(fatal or lines[-1:]), "").strip().rstrip(".")[:400]

    def wait(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(WIND_DOWN_S)

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        self._log.close()


class DriverThread:
    """Uses the caller's connection, and leaves it open."""

    def __init__(self) -> None:
        incoming, self.orders = _pipe()
        self.answers, outgoing = _pipe()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(Driver(own_process=False).serve(incoming, outgoing)),
            name="asyncbench-ray",
            daemon=True,
        )
        self._thread.start()

    def last_words(self) -> str:
        return ""

    def wait(self) -> None:
        self._thread.join(WIND_DOWN_S)

    def end(self) -> None:
        """It ends by itself, now that its orders have."""


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb"), os.fdopen(writing, "wb")
