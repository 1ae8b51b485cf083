"""Keeps a closed loop from spinning on a target that is down."""

import asyncio

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.001, 0.25


class ReconnectBackoff:
    """A load balancer or a tunnel with nothing behind it accepts a connection, and then drops it.

    Users would connect again at once, by the thousand, so each such connection in a row doubles a
    pause before the next. An open loop has its rate to bound it, and is not held up.
    """

    def __init__(self) -> None:
        self.pause_s = 0.0

    def add(self) -> None:
        self.pause_s = min(2 * self.pause_s or _FIRST_PAUSE_S, _LONGEST_PAUSE_S)

    def clear(self) -> None:
        self.pause_s = 0.0

    async def pause(self) -> None:
        if self.pause_s:
            await asyncio.sleep(self.pause_s)
