"""Blocking work beside the loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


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
