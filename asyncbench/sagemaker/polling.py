"""Waiting for AWS: time limits, polling, and cancellation."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from asyncbench.outputs.prompts import Stopped

T = TypeVar("T")

FIRST_POLL_S = 0.25
LONGEST_POLL_S = 10.0
LOOK_UP_S = 4.0
VISIBLE_S = 20.0  # for a new resource to show in other calls
OUTAGE_S = 300.0  # for transient failures to end
CREATE_S = 2 * 3600.0
DELETE_S = 900.0
MODEL_LOAD_S = 360.0
LATE_METRICS_S = 240.0
AT_ONCE = 16


async def polls(limit_s: float) -> AsyncIterator[float]:
    """Yields the seconds waited: at once, then ever less often, until `limit_s` has passed."""
    start, pause = time.monotonic(), FIRST_POLL_S
    while True:
        yield time.monotonic() - start
        left = limit_s - (time.monotonic() - start)
        if left <= 0:
            return
        await asyncio.sleep(min(pause, left))
        pause = min(pause * 1.5, LONGEST_POLL_S)


async def unless_stopped(stopping: asyncio.Event, work: Coroutine[Any, Any, T]) -> T:
    """Awaits `work`. If `stopping` is set first, cancels it and raises Stopped."""
    if stopping.is_set():
        work.close()
        raise Stopped
    task, stop = asyncio.create_task(work), asyncio.create_task(stopping.wait())
    try:
        await asyncio.wait((task, stop), return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_and_wait((task, stop))
    if task.cancelled():
        raise Stopped
    return task.result()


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


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]]) -> None:
    """Works on several items at once. The first error cancels the rest, and is raised."""
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await work(item)

    workers = [asyncio.create_task(worker()) for _ in range(AT_ONCE)]
    try:
        await asyncio.gather(*workers)
    finally:
        await cancel_and_wait(workers)
