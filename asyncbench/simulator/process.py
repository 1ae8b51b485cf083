"""Runs the simulator in a process of its own, where its work cannot delay the load generator."""

import asyncio
import contextlib
import dataclasses
import json
import os
import subprocess
from typing import Any, Self

from asyncbench.core.aio import SideThread
from asyncbench.core.errors import StartError
from asyncbench.core.processes import spawn_module
from asyncbench.simulator.counts import Counts
from asyncbench.simulator.settings import ACCESS_KEY_ID, REGION, SECRET_ACCESS_KEY, Settings

# Tells an answer from whatever else the interpreter prints, such as a traceback.
ANSWER_MARK = "asyncbench-simulator "
_ANSWER_SECONDS = 60


class SimulatorProcess:
    """An async context manager: the simulator serves at `url` for as long as it is entered."""

    url: str
    keys = (ACCESS_KEY_ID, SECRET_ACCESS_KEY)
    region = REGION

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()

    async def __aenter__(self) -> Self:
        self._child = _spawn()
        # A thread, since not every loop can watch pipes. Just one, so that commands keep their
        # order, and the answer to a cancelled command is never taken for the next one's.
        self._thread = SideThread("simulator")
        try:
            await self.reset(self.settings)
        except BaseException:
            self._end()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        try:
            if self.settings.model_dir:  # a reset unloads the container's models
                with contextlib.suppress(StartError):
                    await self.reset(Settings())
        finally:
            self._end()

    async def reset(self, settings: Settings) -> None:
        """Applies `settings`, and empties the cache, the queue and the counts."""
        self.settings = settings
        self.url = (await self._ask({"reset": dataclasses.asdict(settings)}))["url"]

    async def counts(self) -> Counts:
        """What the server has seen since it started or was last reset."""
        return Counts.from_json((await self._ask({}))["counts"])

    async def queue_filled_at(self) -> float | None:
        """The Unix time from which `scale_after` counts, once it has begun to."""
        filled_at: float | None = (await self._ask({}))["queue_filled_at"]
        return filled_at

    async def _ask(self, command: dict[str, Any]) -> Any:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                return await self._thread.call(self._exchange, command)
        except TimeoutError:
            raise StartError(
                f"The simulator did not answer within {_ANSWER_SECONDS} s. "
                "Check that this machine has CPU and memory to spare."
            ) from None

    def _exchange(self, command: dict[str, Any]) -> Any:
        stdin, stdout = self._child.stdin, self._child.stdout
        assert stdin and stdout
        with contextlib.suppress(OSError):  # If it has died, its output says why.
            stdin.write(json.dumps(command) + "\n")
            stdin.flush()
        last_line = ""
        for line in stdout:
            _, mark, answer = line.partition(ANSWER_MARK)
            if mark:
                return json.loads(answer)
            last_line = line.strip() or last_line
        cause = last_line or f"exit code {self._child.wait()}"
        raise StartError(
            f"The simulator stopped ({cause}). Run `asyncbench simulate` to try it on its own."
        )

    def _end(self) -> None:
        # Nothing here awaits, so a cancellation cannot leave it half done. The child has nothing
        # to save, and killing it takes a moment.
        self._child.kill()
        self._child.wait()
        self._thread.close()
        for pipe in (self._child.stdin, self._child.stdout):
            assert pipe
            with contextlib.suppress(OSError):
                pipe.close()


def _spawn() -> subprocess.Popen[str]:
    try:
        return spawn_module(
            "asyncbench.simulator",
            # Importing aiohttp loads every trusted certificate, and the simulator needs none.
            {"SSL_CERT_FILE": os.devnull},
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise StartError(f"The simulator could not be started: {error}.") from error
