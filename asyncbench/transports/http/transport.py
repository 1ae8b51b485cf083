"""The default transport: our own HTTP/1.1, TLS and signing."""

import asyncio
import os
from collections.abc import Callable

from asyncbench.core.aio import cancel_all
from asyncbench.core.call import Listener
from asyncbench.core.plan import Plan
from asyncbench.core.processes import raise_open_file_limit
from asyncbench.transports.http.connection import Batch, Connection, Owner
from asyncbench.transports.http.dialer import Dialer, OpenSocket
from asyncbench.transports.http.pool import Pool
from asyncbench.transports.route import Route
from asyncbench.wire.encoder import Encoder
from asyncbench.wire.layouts import Layouts
from asyncbench.wire.reply import ReplyParser

_RESERVE = 24  # for files and pipes that are opened later


class NativeTransport:
    def __init__(self, plan: Plan, route: Route) -> None:
        self._route, self._has_tasks = route, plan.metadata.has_scenario
        self._encoder = Encoder(plan, route.address, route.proxy, route.region, route.credentials)
        self._layouts = Layouts()
        self.pool = Pool(
            Dialer(route),
            self._connect,
            is_tls=route.address.is_tls,
            has_streams=any(kind.stream for kind in plan.requests),
        )
        self._credentials_task: asyncio.Task[None] | None = None
        self.send, self.abort = self.pool.send, self.pool.abort
        self.secrets, self.keys_expired = route.secrets, route.keys_expired

    async def open(self, listener: Listener) -> None:
        self._listener = listener
        self._batch = Batch(
            listener.crash, is_tls=self._route.address.is_tls, has_tasks=self._has_tasks
        )
        await self.pool.open(listener)
        self._credentials_task = asyncio.create_task(
            self._route.watch_credentials(self._encoder.set_credentials, listener.halt)
        )

    def together(self, sending: Callable[[], None]) -> None:
        self._batch.together(sending)

    async def close(self) -> None:
        await cancel_all([self._credentials_task])
        await self.pool.close()

    def _connect(self, opened: OpenSocket, owner: Owner) -> Connection:
        parser = ReplyParser(self._layouts, signed=self._route.credentials is not None)
        return Connection(opened, self._encoder, parser, self._batch, owner, self._listener)


def room_for_connections(wanted: int) -> int:
    """Raises this process's limit on open files if it must, and says how many connections fit."""
    others = _in_use() + _RESERVE
    return max(1, raise_open_file_limit(wanted + others) - others)


def _in_use() -> int:
    """The number of open descriptors. A program that embeds us may hold many."""
    try:
        with os.scandir("/dev/fd") as entries:
            return sum(1 for _ in entries)
    except OSError:
        return _RESERVE
