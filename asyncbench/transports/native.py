"""The default transport: our own HTTP/1.1, TLS and signing."""

import asyncio

from asyncbench.core.aio import cancel_all
from asyncbench.core.call import Call, Listener
from asyncbench.core.plan import Plan
from asyncbench.transports.batch import Batch
from asyncbench.transports.connection import Connection, Owner
from asyncbench.transports.dialer import Dialer, OpenSocket
from asyncbench.transports.pool import Pool
from asyncbench.transports.route import Route
from asyncbench.wire.encoder import Encoder
from asyncbench.wire.reply import ReplyParser


class NativeTransport:
    def __init__(self, plan: Plan, route: Route) -> None:
        self._route = route
        self._encoder = Encoder(plan, route.address, route.proxy, route.region, route.keys)
        self._pool = Pool(Dialer(route), self._connect, is_tls=route.address.is_tls)
        self._key_follower: asyncio.Task[None] | None = None
        self.send = self._pool.send
        self.secrets, self.keys_expired = route.secrets, route.keys_expired

    async def open(self, listener: Listener, connections: int) -> None:
        self._listener = listener
        self._batch = Batch(listener.crash, is_tls=self._route.address.is_tls)
        await self._pool.open(listener, connections)
        self._key_follower = asyncio.create_task(
            self._route.follow_keys(self._encoder.use, listener.halt)
        )

    def abort(self, call: Call) -> None:
        self._pool.abort(call)

    async def close(self) -> None:
        await cancel_all([self._key_follower])
        await self._pool.close()

    def _connect(self, link: OpenSocket, set_up_ns: int, owner: Owner) -> Connection:
        parser = ReplyParser(signed=self._route.keys is not None)
        return Connection(
            link, set_up_ns, self._encoder, parser, self._batch, owner, self._listener
        )
