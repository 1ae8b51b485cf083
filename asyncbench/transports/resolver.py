"""Spreads new connections over a host's addresses, and looks it up again as the run goes on."""

import asyncio
import socket
import time
from functools import partial
from typing import Any

_FRESH_S = 5.0
_AFTER_FAILURE_S = 0.5
_TRIED_LAST_S = 10.0
_LOOK_UP_WAIT_S = 0.05


class Resolver:
    def __init__(self, host: str, port: int) -> None:
        self._look_up = partial(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
        self._addresses: list[str] = []
        self._looked_up_at = self._failed_last_at = 0.0
        self._failed_at: dict[str, float] = {}
        self._lookup: asyncio.Future[list[Any]] | None = None
        self._error = OSError()
        self._turn = 0

    async def candidates(self) -> list[str]:
        """Every address, in the order to try them. Raises OSError if none was ever found."""
        if self._lookup is None and self._is_stale():
            self._lookup = asyncio.get_running_loop().run_in_executor(None, self._look_up)
            self._lookup.add_done_callback(self._take_answer)
            # A slow name server is not the target's latency, and the old answer will do.
            await asyncio.wait([self._lookup], timeout=_LOOK_UP_WAIT_S)
        if not self._addresses:
            if self._lookup:
                await asyncio.wait([self._lookup])
            if not self._addresses:
                raise self._error.with_traceback(None)
        long_ago = time.monotonic() - _TRIED_LAST_S
        failed = [
            each for each in self._addresses if self._failed_at.get(each, long_ago) > long_ago
        ]
        working = [each for each in self._addresses if each not in failed]
        self._turn += 1
        first = self._turn % max(1, len(working))
        return working[first:] + working[:first] + failed

    def failed(self, address: str) -> None:
        self._failed_at[address] = self._failed_last_at = time.monotonic()

    def _is_stale(self) -> bool:
        fresh_s = _AFTER_FAILURE_S if self._failed_last_at > self._looked_up_at else _FRESH_S
        return not self._addresses or time.monotonic() - self._looked_up_at > fresh_s

    def _take_answer(self, lookup: asyncio.Future[list[Any]]) -> None:
        self._lookup, self._looked_up_at = None, time.monotonic()
        try:
            found = dict.fromkeys(str(entry[4][0]) for entry in lookup.result())
        except OSError as error:
            self._error = error
        else:
            self._addresses = list(found)
            self._failed_at = {each: at for each, at in self._failed_at.items() if each in found}
