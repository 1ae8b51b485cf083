"""A time limit for a wait that must not hold up a stop."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from asyncbench.outputs.prompts import StopToken

_AFTER_STOP_S = 0.5


@asynccontextmanager
async def time_limit(seconds: float, stop_token: StopToken) -> AsyncIterator[None]:
    """Raises TimeoutError after `seconds`, or very soon if the user has asked, or asks, to stop."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    async with asyncio.timeout_at(deadline) as limit:

        def shorten() -> None:
            if not limit.expired():
                limit.reschedule(min(limit.when() or deadline, loop.time() + _AFTER_STOP_S))

        if stop_token.requests:
            shorten()
        with stop_token.calling(shorten):
            yield
