"""Opens one connection: TCP, a proxy's tunnel if there is one, then TLS."""

import asyncio
import ssl
from typing import NamedTuple

from asyncbench.core import limits
from asyncbench.core.call import Failure
from asyncbench.transports.network_failures import connection_failure, dial_failure
from asyncbench.transports.resolver import Resolver
from asyncbench.transports.route import Route
from asyncbench.wire.address import Address
from asyncbench.wire.tls import Tls

_CONNECT_TIMEOUT_S = 3.0  # while there are other addresses to try
_DIAL_TIMEOUT_S = 20.0


class DialError(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class Link(NamedTuple):
    transport: asyncio.Transport
    tls: Tls | None
    unread: bytes  # what came between the end of the set-up and now


class _SetUp(asyncio.Protocol):
    def __init__(self) -> None:
        self.unread = b""
        self.is_lost = False
        self._changed = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.unread += data
        self._changed.set()

    def connection_lost(self, error: Exception | None) -> None:
        self.is_lost = True
        self._changed.set()

    async def read(self) -> bytes:
        while not self.unread:
            if self.is_lost:
                raise ConnectionResetError("it closed the connection")
            self._changed.clear()
            await self._changed.wait()
        data, self.unread = self.unread, b""
        return data


class Dialer:
    def __init__(self, route: Route) -> None:
        self.session: ssl.SSLSession | None = None  # resuming one saves most of a handshake's work
        self._route = route
        self._first_hop = route.proxy or route.address
        self._resolver = Resolver(self._first_hop.host, self._first_hop.port)
        self._has_worked = False

    async def dial(self) -> Link:
        """Raises DialError."""
        route, transport, tls = self._route, None, None
        in_handshake = False
        try:
            async with asyncio.timeout(_DIAL_TIMEOUT_S):
                transport, set_up = await self._connect()
                if route.tls and route.address.is_tls:
                    if route.proxy:
                        await self._tunnel(transport, set_up, route.proxy)
                    in_handshake = True
                    tls = await self._handshake(transport, set_up, route.tls)
            if set_up.is_lost or transport.is_closing():
                raise ConnectionResetError("it closed the connection")
        except BaseException as error:
            if transport:
                transport.abort()
            if isinstance(error, OSError):
                raise DialError(self._describe(error, in_handshake)) from error
            raise
        self._has_worked = True
        return Link(transport, tls, set_up.unread)

    def _describe(self, error: OSError, in_handshake: bool) -> Failure:
        proxied = self._route.proxy is not None and not in_handshake
        where = f"the proxy {self._first_hop.origin}" if proxied else self._route.address.origin
        failure = dial_failure(error, where, has_worked=self._has_worked, proxied=proxied)
        return failure._replace(code="tls") if in_handshake else failure

    async def _connect(self) -> tuple[asyncio.Transport, _SetUp]:
        *others, last = await self._resolver.candidates()
        for address in others:
            try:
                async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                    return await self._connect_to(address)
            except OSError:
                self._resolver.failed(address)
        try:
            return await self._connect_to(last)
        except OSError:
            self._resolver.failed(last)
            raise

    async def _connect_to(self, address: str) -> tuple[asyncio.Transport, _SetUp]:
        proxy, loop = self._route.proxy, asyncio.get_running_loop()
        if proxy and proxy.is_tls:
            return await loop.create_connection(
                _SetUp, address, proxy.port, ssl=self._route.tls, server_hostname=proxy.host
            )
        return await loop.create_connection(_SetUp, address, self._first_hop.port)

    async def _tunnel(self, transport: asyncio.Transport, set_up: _SetUp, proxy: Address) -> None:
        far_end = self._route.address.host_and_port
        request = f"CONNECT {far_end} HTTP/1.1\r\nHost: {far_end}\r\n{proxy.proxy_login_line}\r\n"
        transport.write(request.encode())
        head = b""
        while b"\r\n\r\n" not in head and len(head) < limits.RESPONSE_HEAD_BYTES:
            head += await set_up.read()
        status = head.partition(b" ")[2][:3]
        if not (status.isdigit() and status.startswith(b"2")):
            answer = (
                f"status {status.decode()}" if status.isdigit() else "something other than HTTP"
            )
            hint = ", so it wants another user name or password" if status == b"407" else ""
            message = f"The proxy {proxy.origin} answered CONNECT with {answer}{hint}"
            raise DialError(connection_failure("proxy", message))

    async def _handshake(
        self, transport: asyncio.Transport, set_up: _SetUp, context: ssl.SSLContext
    ) -> Tls:
        tls, received = Tls(context, self._route.address.host, self.session), b""
        while True:
            to_send, is_over = tls.handshake(received)
            if transport.is_closing():
                raise ConnectionResetError("it closed the connection")
            transport.write(to_send)
            if is_over:
                return tls
            received = await set_up.read()
