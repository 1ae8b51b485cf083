"""Helpers for asyncio: the event loop, ending tasks, and a thread for blocking work."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


def new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


async def cancel_all(tasks: Iterable[asyncio.Task[Any] | None]) -> None:
    """Cancels them and waits until they have ended, whatever they raise."""
    running = [task for task in tasks if task is not None]
    for task in running:
        task.cancel()
    await asyncio.gather(*running, return_exceptions=True)


class SideThread:
    """Not the loop's default executor, which an embedder's `send` may fill with a long queue."""

    def __init__(self, name: str) -> None:
        self._name = f"asyncbench-{name}"
        self._executor: ThreadPoolExecutor | None = None

    async def call(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        self._executor = self._executor or ThreadPoolExecutor(1, self._name)
        return await asyncio.get_running_loop().run_in_executor(self._executor, work, *arguments)

    def close(self) -> None:
        """Waits for the work in hand. A later call starts a new thread."""
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
            self._executor = None
