"""The pause before connecting again to a target that is down."""

import asyncio

_LONGEST_PAUSE_S = 0.25


class ReconnectBackoff:
    """A pause that doubles with each failure in a row."""

    def __init__(self, first_s: float = 0.001) -> None:
        self.pause_s = 0.0
        self._first_s = first_s

    def add(self) -> None:
        self.pause_s = min(2 * self.pause_s or self._first_s, _LONGEST_PAUSE_S)

    def clear(self) -> None:
        self.pause_s = 0.0

    async def pause(self) -> None:
        if self.pause_s:
            await asyncio.sleep(self.pause_s)
