"""Waiting for AWS: time limits, polling, and several calls at once."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import TypeVar

from asyncbench.core.aio import cancel_and_wait

T = TypeVar("T")

FIRST_POLL_S = 0.25
LONGEST_POLL_S = 10.0
ATTEMPTS = 4  # at a call whose failure may pass
THROTTLE_S = 360.0  # for a throttle to end, or a model to load
LOOK_UP_S = 4.0
COUNT_S = 30.0  # for counting what the account's endpoints hold
VISIBLE_S = 20.0  # for a new resource to show in other calls
OUTAGE_S = 300.0  # for transient failures to end
CREATE_S = 2 * 3600.0
DELETE_S = 900.0
LATE_METRICS_S = 240.0
SCALING_POLL_S = 5.0  # between two polls of an endpoint's counts
SCALING_S = 5.0  # for one such poll
ACTIVITIES_S = 20.0  # for reading its scaling activities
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
