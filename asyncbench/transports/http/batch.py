"""Processes all the reads of one poll of the sockets together, one step at a time.

The kernel, OpenSSL and the interpreter each fill a core's caches and branch predictors, so one step
for every connection costs much less than every step for one. Arrival times are truer too, since no
reply waits to be read while others are parsed and answered.
"""

import asyncio
from collections.abc import Callable
from typing import Protocol


class Steps(Protocol):
    """What a batch calls on each connection, in this order."""

    def decrypt(self) -> None: ...

    def parse(self) -> bool:
        """Parses what was read, and says whether the reply has ended."""

    def finish(self) -> None: ...

    def encrypt(self) -> None: ...

    def write(self) -> None: ...


class Batch:
    def __init__(self, on_crash: Callable[[BaseException], None], *, is_tls: bool) -> None:
        self.outgoing: list[Steps] | None = None  # while it runs: the requests that replies set off
        self._incoming: list[Steps] = []
        self._on_crash, self._is_tls = on_crash, is_tls
        self._call_soon = asyncio.get_running_loop().call_soon

    def add(self, connection: Steps) -> None:
        if not self._incoming:
            self._call_soon(self.run)
        self._incoming.append(connection)

    def run(self) -> None:
        incoming, self._incoming = self._incoming, []
        outgoing = self.outgoing = []
        try:
            if self._is_tls:
                for connection in incoming:
                    connection.decrypt()
            for connection in [each for each in incoming if each.parse()]:
                connection.finish()
            if self._is_tls:
                for connection in outgoing:
                    connection.encrypt()
            for connection in outgoing:
                connection.write()
        except Exception as error:
            self._on_crash(error)
        finally:
            self.outgoing = None
