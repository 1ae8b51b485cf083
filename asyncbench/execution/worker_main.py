"""The main loop of a worker that has a process of its own: a child process, or a Ray actor."""

import asyncio
import gc
import os
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import cache
from typing import Any

import psutil

from asyncbench.core.aio import new_loop
from asyncbench.core.errors import StartError
from asyncbench.core.processes import take_over_stdio
from asyncbench.engine.events import Command, Crashed
from asyncbench.execution.channel import Channel
from asyncbench.execution.local import LocalWorker

_PARENT_CHECK_S = 0.05


class WorkerServer:
    """Prepares and makes one run after another, as its messages ask."""

    def __init__(self) -> None:
        self._worker = LocalWorker(spin=True)
        self._runs: asyncio.Queue[Any] = asyncio.Queue()

    def receive(self, message: object) -> None:
        """Takes a command for the current run, or the arguments of `prepare` for the next."""
        if isinstance(message, Command):
            self._worker.tell(message)
        else:
            self._runs.put_nowait(message)

    async def serve(self, send: Callable[[object], None]) -> None:
        """Answers each run with Ready and its events, or with StartError or Crashed."""
        while True:
            try:
                ready = await self._worker.prepare(*await self._runs.get())
                _tune_interpreter()
                send(ready)
                async for event in self._worker.events():
                    send(event)
            except StartError as error:
                send(error)
            except Exception as error:
                send(Crashed.of(error))
            _free_first_run()
            gc.collect()  # between runs, where the pause does no harm


@cache  # only the first call does anything
def _tune_interpreter() -> None:
    # The other threads must hand the interpreter back to the sending loop quickly.
    sys.setswitchinterval(0.0002)
    # Imported modules are never garbage, and scanning them would pause the loop for long.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


@cache
def _free_first_run() -> None:
    """Its plan, with all its bodies, was frozen along with the modules."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()


def _pause_with(parent: psutil.Process) -> None:
    """Blocks the loop whenever the parent is stopped, as by Ctrl-Z, since it then checks nothing.

    The terminal's signals do not reach a worker, and the parent cannot pass SIGSTOP on.
    """
    with suppress(psutil.Error):  # it has ended, and the closed pipe ends this process
        while parent.status() == psutil.STATUS_STOPPED:
            time.sleep(_PARENT_CHECK_S)
        asyncio.get_running_loop().call_later(_PARENT_CHECK_S, _pause_with, parent)


def run_for_ever(loop: asyncio.AbstractEventLoop, serving: Coroutine[Any, Any, None]) -> None:
    """Goes on after a sys.exit() in a scenario's own task, which then reaches what awaits it."""
    task = loop.create_task(serving)
    while not task.done():
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_until_complete(task)


async def _serve_parent() -> None:
    server = WorkerServer()

    def receive(message: object) -> None:
        if isinstance(message, tuple) and message[0].hook_code:
            sys.stdout = sys.stderr  # what a hook prints must be seen, and not among the results
        server.receive(message)

    channel = Channel(*take_over_stdio(), receive, on_closed=lambda: os._exit(0))
    if sys.platform != "win32":  # which has no job control
        with suppress(psutil.Error):
            _pause_with(psutil.Process(os.getppid()))
    await server.serve(channel.send)


if __name__ == "__main__":
    run_for_ever(new_loop(), _serve_parent())
