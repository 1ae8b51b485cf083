"""Helpers for asyncio: the event loop, ending tasks, and a thread for blocking work."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from time import perf_counter
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
_TIMER_STEP_S = 0.001


def new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


async def cancel_all(tasks: Iterable[asyncio.Task[Any] | None]) -> None:
    """Cancels the tasks and waits until they have ended, whatever they raise."""
    running = [task for task in tasks if task is not None]
    for task in running:
        task.cancel()
    await asyncio.gather(*running, return_exceptions=True)


async def cancel_and_wait(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancels the tasks and waits for them to end, even if the caller is cancelled meanwhile."""
    pending = [task for task in tasks if task.cancel()]
    if pending:
        await shielded(lambda: asyncio.gather(*pending, return_exceptions=True))


async def shielded(
    work: Callable[[], Awaitable[T]], on_cancel: Callable[[], None] | None = None
) -> T:
    """Runs `work` to its end, and only then lets the caller's cancellation through.

    With `on_cancel`, which is called at each cancellation, work that is itself cancelled starts
    again: a loop that is shutting down cancels every task, and not just the caller's.
    """
    task = asyncio.ensure_future(work())
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait((task,))
        except asyncio.CancelledError as error:
            cancellation = error
            if on_cancel:
                on_cancel()
        if task.cancelled() and on_cancel:
            task = asyncio.ensure_future(work())
    if cancellation:
        raise cancellation from (None if task.cancelled() else task.exception())
    return task.result()


class SideThread:
    """One thread that does blocking work in order, started on first use.

    The loop's default executor will not do, since a program's `send` may fill its queue.
    """

    def __init__(self, name: str) -> None:
        self._name = f"asyncbench-{name}"
        self._executor: ThreadPoolExecutor | None = None

    def submit(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> Future[T]:
        self._executor = self._executor or ThreadPoolExecutor(1, self._name)
        return self._executor.submit(work, *arguments)

    async def call(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        return await asyncio.wrap_future(self.submit(work, *arguments))

    def close(self, *, wait: bool = True) -> None:
        """Drops queued work, and waits for what is running. Later work starts a new thread."""
        if self._executor:
            self._executor.shutdown(wait, cancel_futures=True)
            self._executor = None


async def sleep_until(deadline: float) -> None:
    """Sleeps until `perf_counter` has reached the deadline, although timers may fire early."""
    while (remaining := deadline - perf_counter()) > 0:
        await asyncio.sleep(max(remaining, _TIMER_STEP_S))
