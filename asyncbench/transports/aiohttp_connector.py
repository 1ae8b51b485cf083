"""Has aiohttp choose addresses and reuse connections as the native transport does."""

import asyncio
import socket
from dataclasses import dataclass
from time import perf_counter_ns
from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.connector import Connection

from asyncbench.transports.http.dialer import enable_keep_alive
from asyncbench.transports.http.silent_close import CLOSE_WINDOW_NS, ReplyType, SilentCloses
from asyncbench.transports.resolver import Resolver
from asyncbench.transports.route import Route


@dataclass
class ConnectionUse:
    """One request's use of a connection."""

    number: int = 0  # how many came before it
    reply: ReplyType | None = None  # once it has begun
    ended_at: int = 0
    keep_alive: bool = True
    follows: ReplyType | None = None  # the reply before, if that had only just ended


class Connector(aiohttp.TCPConnector):
    """Hands out no connection that the server may be about to close."""

    def __init__(self, route: Route, closes: SilentCloses) -> None:
        super().__init__(
            limit=0,
            ssl=route.tls or True,
            keepalive_timeout=10,
            resolver=_AiohttpResolver(route),
            use_dns_cache=False,
        )
        self._closes = closes
        self._last_uses: WeakKeyDictionary[Any, ConnectionUse] = WeakKeyDictionary()

    async def connect_for(self, use: ConnectionUse, *arguments: Any, **options: Any) -> Connection:
        while True:
            connection = await super().connect(*arguments, **options)
            last = self._last_uses.get(connection.protocol)
            try:
                if last is None or await self._stays_open(connection, last):
                    break
            except asyncio.CancelledError:
                connection.close()
                raise
            connection.close()
        if last:
            is_recent = not last.ended_at or perf_counter_ns() - last.ended_at < CLOSE_WINDOW_NS
            use.number, use.follows = last.number + 1, last.reply if is_recent else None
        elif connection.transport:
            enable_keep_alive(connection.transport)
        self._last_uses[connection.protocol] = use
        return connection

    async def _stays_open(self, connection: Connection, last: ConnectionUse) -> bool:
        if not last.keep_alive:
            return False
        if last.reply is None or not (hold_ns := self._closes.hold_ns(last.reply)):
            return True
        until = (last.ended_at or perf_counter_ns()) + hold_ns
        while not connection.closed:
            is_over = perf_counter_ns() > until
            await asyncio.sleep(0.001)
            if is_over and not connection.closed:
                self._closes.stayed_open(last.reply)
                return True
        self._closes.closed(last.reply, was_first=not last.number)
        return False


class _AiohttpResolver(AbstractResolver):
    """Lets aiohttp use the native transport's resolver."""

    def __init__(self, route: Route) -> None:
        first_hop = route.proxy or route.address
        self._resolver = Resolver(first_hop.host, first_hop.port)

    async def resolve(self, host: str, port: int = 0, family: int = 0) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in await self._resolver.candidates()
        ]

    async def close(self) -> None:
        """Does nothing: there is nothing to close."""
