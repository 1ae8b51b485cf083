"""Spreads new connections over a host's addresses, and looks it up again as the run goes on."""

import asyncio
import socket
import time

_FRESH_S = 5.0
_AFTER_FAILURE_S = 0.5
_SET_ASIDE_S = 10.0


class Resolver:
    def __init__(self, host: str, port: int) -> None:
        self._host, self._port = host, port
        self._addresses: list[str] = []
        self._looked_up_at = self._failed_last_at = 0.0
        self._failed_at: dict[str, float] = {}
        self._lock = asyncio.Lock()
        self._turn = 0

    async def candidates(self) -> list[str]:
        """Every address, in the order to try them. Raises OSError if none was ever found."""
        # While one connection waits for a fresh answer, the others go on with the old one.
        if self._is_stale() and not (self._addresses and self._lock.locked()):
            async with self._lock:
                if self._is_stale():
                    await self._look_up()
        long_ago = time.monotonic() - _SET_ASIDE_S
        failed = [
            each for each in self._addresses if self._failed_at.get(each, long_ago) > long_ago
        ]
        sound = [each for each in self._addresses if each not in failed]
        self._turn += 1
        first = self._turn % max(1, len(sound))
        return sound[first:] + sound[:first] + failed

    def failed(self, address: str) -> None:
        self._failed_at[address] = self._failed_last_at = time.monotonic()

    def _is_stale(self) -> bool:
        fresh_s = _AFTER_FAILURE_S if self._failed_last_at > self._looked_up_at else _FRESH_S
        return not self._addresses or time.monotonic() - self._looked_up_at > fresh_s

    async def _look_up(self) -> None:
        try:
            found = await asyncio.to_thread(
                socket.getaddrinfo, self._host, self._port, type=socket.SOCK_STREAM
            )
        except OSError:
            if not self._addresses:
                raise
        else:
            self._addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
            self._failed_at = {
                each: at for each, at in self._failed_at.items() if each in self._addresses
            }
        self._looked_up_at = time.monotonic()
