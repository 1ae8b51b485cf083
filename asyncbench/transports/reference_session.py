"""The HTTP session under the aiobotocore transport, which adds the instants that we measure."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import perf_counter_ns
from typing import Any
from weakref import WeakValueDictionary

import aiohttp
from aiobotocore.httpsession import AIOHTTPSession
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.connector import Connection

from asyncbench.core import limits
from asyncbench.core.call import Call, Listener
from asyncbench.core.units import KIB
from asyncbench.transports.hang_ups import ReconnectBackoff
from asyncbench.transports.resolver import Resolver
from asyncbench.transports.route import Route

_SLICE = 64 * KIB
_SHORTEST_HEADER_BYTES = 16


@dataclass
class Attempt:
    call: Call
    listener: Listener
    route: Route
    hang_ups: ReconnectBackoff
    extra_headers: dict[str, str] = field(default_factory=dict)
    waiting_since: int = 0  # these two stay 0 on a connection that was kept alive
    connecting_since: int = 0
    transport: asyncio.Transport | None = None  # until another attempt takes it over


current_attempt: ContextVar[Attempt] = ContextVar("attempt")


class Answered(BaseException):
    """Takes the response out of botocore unread; it would buffer errors and drop stream faults."""


class TimedSession(AIOHTTPSession):  # type: ignore[misc]
    """aiobotocore's own session follows redirects and cannot tell when a request left."""

    _timed: aiohttp.ClientSession | None = None

    async def send(self, request: Any) -> None:
        route = current_attempt.get().route
        if self._timed is None:
            self._timed = _traced_session(route)
        proxy, body = route.proxy, request.body
        login = (
            {"Proxy-Authorization": f"Basic {proxy.basic_login}"} if proxy and proxy.login else {}
        )
        add_extra_headers(request)  # again, since botocore puts its own User-Agent back
        headers = {
            name: value.decode() if isinstance(value, bytes) else value
            for name, value in request.headers.items()
        }
        try:
            response = await self._timed.request(
                request.method,
                request.url,
                data=_in_slices(body) if body and len(body) > _SLICE else body,
                headers=headers if route.address.is_tls else headers | login,
                proxy=proxy.origin if proxy else None,
                proxy_headers=login,
                allow_redirects=False,
            )
        except (aiohttp.ClientError, OSError) as error:
            raise Answered(error) from None
        raise Answered(response)

    async def __aexit__(self, *details: object) -> None:
        if self._timed:
            await self._timed.close()
        await super().__aexit__(*details)


def add_extra_headers(request: Any, **_: Any) -> None:
    for name, value in current_attempt.get().extra_headers.items():
        if name in request.headers:
            del request.headers[name]
        request.headers[name] = value


async def _in_slices(body: bytes) -> AsyncIterator[bytes]:
    """Given it whole, each connection would buffer a copy."""
    for start in range(0, len(body), _SLICE):
        yield body[start : start + _SLICE]


class _Connector(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._holders: WeakValueDictionary[int, Attempt] = WeakValueDictionary()

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        connection, attempt = await super().connect(*arguments, **options), current_attempt.get()
        if earlier := self._holders.get(id(connection.transport)):
            earlier.transport = None
        if connection.transport:  # under TLS the default is half a megabyte for each
            connection.transport.set_write_buffer_limits(_SLICE // 2)
        attempt.transport, self._holders[id(connection.transport)] = connection.transport, attempt
        return connection


class _Addresses(AbstractResolver):
    """Spreads connections, and outlasts a failing name server, as the native transport does."""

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
        """It holds nothing open."""


def _traced_session(route: Route) -> aiohttp.ClientSession:
    async def connecting(*_: Any) -> None:
        attempt = current_attempt.get()
        attempt.waiting_since = perf_counter_ns()
        if attempt.call.user >= 0:
            await attempt.hang_ups.pause()
        attempt.connecting_since = perf_counter_ns()

    async def connected(*_: Any) -> None:
        attempt, now = current_attempt.get(), perf_counter_ns()
        attempt.call.waited = now - attempt.waiting_since
        attempt.listener.connected(now - attempt.connecting_since)

    async def sent(*_: Any) -> None:
        current_attempt.get().call.sent = perf_counter_ns()

    trace = aiohttp.TraceConfig()
    trace.on_connection_create_start.append(connecting)
    trace.on_connection_create_end.append(connected)
    trace.on_request_headers_sent.append(sent)
    connector = _Connector(
        limit=0,
        ssl=route.tls or True,
        keepalive_timeout=10,
        resolver=_Addresses(route),
        use_dns_cache=False,
    )
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(),
        skip_auto_headers=("Content-Type", "Accept", "Accept-Encoding"),
        auto_decompress=False,
        cookie_jar=aiohttp.DummyCookieJar(),
        max_field_size=limits.RESPONSE_HEAD_BYTES,
        max_headers=limits.RESPONSE_HEAD_BYTES // _SHORTEST_HEADER_BYTES,
        trace_configs=[trace],
    )
