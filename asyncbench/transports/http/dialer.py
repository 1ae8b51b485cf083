"""Opens one connection: TCP, a proxy's tunnel if there is one, then TLS."""

import asyncio
import errno
import ssl
from typing import NamedTuple

from asyncbench.core import limits
from asyncbench.core.call import Failure
from asyncbench.transports.failures import DialError, dial_failure, tunnel_failure
from asyncbench.transports.resolver import Resolver
from asyncbench.transports.route import Route
from asyncbench.wire.address import Address
from asyncbench.wire.tls import Tls

_CONNECT_TIMEOUT_S = 3.0  # while there are other addresses to try
_DIAL_TIMEOUT_S = 20.0
_UNUSABLE = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT, errno.ENETUNREACH)


class OpenSocket(NamedTuple):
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
        self._last_reached = ""

    async def dial(self) -> OpenSocket:
        """Opens a connection. Raises DialError."""
        route = self._route
        transport = tls = None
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
        return OpenSocket(transport, tls, set_up.unread)

    def _describe(self, error: OSError, in_handshake: bool) -> Failure:
        proxied = self._route.proxy is not None and not in_handshake
        where = f"the proxy {self._first_hop.origin}" if proxied else self._route.address.origin
        failure = dial_failure(error, where, has_worked=self._has_worked, proxied=proxied)
        return failure._replace(code="tls") if in_handshake else failure

    async def _connect(self) -> tuple[asyncio.Transport, _SetUp]:
        addresses = await self._resolver.candidates()
        errors = {}
        for address in addresses:
            is_last = address == addresses[-1]
            try:
                async with asyncio.timeout(None if is_last else _CONNECT_TIMEOUT_S):
                    connected = await self._connect_to(address)
            except OSError as error:
                self._resolver.failed(address)
                errors[address] = error
            else:
                self._last_reached = address
                return connected
        # An address that this machine cannot use, such as IPv6 in a container, explains nothing.
        usable = [error for error in errors.values() if error.errno not in _UNUSABLE]
        raise errors.get(self._last_reached) or [*usable, *errors.values()][0]

    async def _connect_to(self, address: str) -> tuple[asyncio.Transport, _SetUp]:
        proxy, loop = self._route.proxy, asyncio.get_running_loop()
        if proxy and proxy.is_tls:
            return await loop.create_connection(
                _SetUp, address, proxy.port, ssl=self._route.tls, server_hostname=proxy.host
            )
        return await loop.create_connection(_SetUp, address, self._first_hop.port)

    async def _tunnel(self, transport: asyncio.Transport, set_up: _SetUp, proxy: Address) -> None:
        target = self._route.address.host_and_port
        request = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{proxy.proxy_login_line}\r\n"
        transport.write(request.encode())
        head = b""
        while b"\r\n\r\n" not in head and len(head) < limits.RESPONSE_HEAD_BYTES:
            head += await set_up.read()
        status = head.partition(b" ")[2][:3]
        if not (status.isdigit() and status.startswith(b"2")):
            raise DialError(tunnel_failure(proxy.origin, int(status) if status.isdigit() else None))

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
