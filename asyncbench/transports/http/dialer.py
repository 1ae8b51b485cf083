"""Opens one connection: TCP, a proxy's tunnel if there is one, then TLS."""

import asyncio
import errno
import socket
import ssl
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from time import perf_counter_ns
from typing import NamedTuple

from asyncbench.core import limits
from asyncbench.core.call import Failure
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.transports.failures import DialError, dial_failure, tunnel_failure
from asyncbench.transports.resolver import Resolver
from asyncbench.transports.route import Route
from asyncbench.wire.address import Address
from asyncbench.wire.tls import Tls

_NEXT_ADDRESS_NS = 250 * MILLISECOND  # as RFC 8305 advises
_SAME_ADDRESS_NS = SECOND
_NEVER_SLOW_NS = 20 * MILLISECOND
_SLOW_FACTOR = 4
_DIAL_TIMEOUT_S = 20.0
_KEEP_ALIVE_S = 60  # AWS's NAT gateways drop a connection that is silent for 350 s
_UNUSABLE = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT, errno.ENETUNREACH)


class OpenSocket(NamedTuple):
    transport: asyncio.Transport
    tls: Tls | None
    unread: bytes  # what came between the end of the set-up and now
    took_ns: int


def enable_keep_alive(transport: asyncio.BaseTransport) -> None:
    """Has TCP probe a silent connection. The system's default would wait two hours."""
    own = transport.get_extra_info("socket")
    if own is None or transport.is_closing():
        return
    own.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):  # the second is macOS's first
        if option := getattr(socket, name, None):
            own.setsockopt(socket.IPPROTO_TCP, option, _KEEP_ALIVE_S)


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


@dataclass(eq=False)
class _Opening:
    """How far the set-up of a connection to one address has got."""

    address: str
    began: int = field(default_factory=perf_counter_ns)
    task: asyncio.Task[None] | None = None
    transport: asyncio.Transport | None = None
    set_up: _SetUp = field(default_factory=_SetUp)
    tls: Tls | None = None
    in_handshake: bool = False
    is_done: bool = False
    failure: Exception | None = None

    @property
    def error(self) -> Exception | None:
        if self.is_done and self.transport and (self.set_up.is_lost or self.transport.is_closing()):
            return ConnectionResetError("it closed the connection")
        return self.failure

    @property
    def is_open(self) -> bool:
        return self.is_done and self.error is None

    def abandon(self) -> None:
        if self.task:
            self.task.cancel()
        if self.transport:
            self.transport.abort()


class Dialer:
    """Opens connections. An attempt that is slow gets a second beside it, and the first wins."""

    def __init__(self, route: Route) -> None:
        self.session: ssl.SSLSession | None = None  # resuming one saves most of a handshake's work
        self._route = route
        self._first_hop = route.proxy or route.address
        self._resolver = Resolver(self._first_hop.host, self._first_hop.port)
        self._last_reached = ""
        self._last_took_ns = 0

    @property
    def slow_after_ns(self) -> int:
        """The age at which an attempt is far slower than the last that worked."""
        return max(_NEVER_SLOW_NS, _SLOW_FACTOR * self._last_took_ns)

    async def dial(self) -> OpenSocket:
        """Opens a connection. Raises DialError."""
        began = perf_counter_ns()
        attempts: list[_Opening] = []
        winner = None
        try:
            async with asyncio.timeout(_DIAL_TIMEOUT_S):
                winner = await self._race(await self._resolver.candidates(), attempts)
        except OSError as error:
            in_handshake = any(each.in_handshake for each in attempts)
            raise DialError(self._describe(error, in_handshake)) from error
        finally:
            # Those that began before the winner, or with none, have failed or may have hung.
            for each in takewhile(lambda each: each is not winner, attempts):
                self._resolver.failed(each.address)
            for each in attempts:
                if each is not winner:
                    each.abandon()
        assert winner.transport
        now = perf_counter_ns()
        self._last_reached, self._last_took_ns = winner.address, now - winner.began
        return OpenSocket(winner.transport, winner.tls, winner.set_up.unread, now - began)

    async def _race(self, addresses: list[str], attempts: list[_Opening]) -> _Opening:
        """Starts on the next address when one refuses or is slow, and returns the first to open."""
        has_others = len(addresses) > 1
        patience_ns = _NEXT_ADDRESS_NS if has_others else _SAME_ADDRESS_NS
        untried = deque(addresses if has_others else addresses * 2)
        changed = asyncio.Event()
        while True:
            if winner := next((each for each in attempts if each.is_open), None):
                return winner
            running = [each for each in attempts if each.error is None]
            # A server that accepts a connection and then fails it would fail other clients too.
            is_refused = has_others and not any(each.transport for each in attempts)
            if attempts and not running and not (untried and is_refused):
                raise self._main_error(attempts)
            left_ns = 0
            if running:
                slow_at = running[-1].began + max(patience_ns, self.slow_after_ns)
                left_ns = slow_at - perf_counter_ns()
            if untried and left_ns <= 0:
                attempts.append(attempt := _Opening(untried.popleft()))
                attempt.task = asyncio.create_task(self._open(attempt, changed))
                continue
            changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(left_ns / SECOND if untried else None):
                    await changed.wait()

    def _main_error(self, attempts: list[_Opening]) -> Exception:
        def rank(attempt: _Opening) -> tuple[bool, bool, bool]:
            # One that this machine cannot use, such as IPv6 in a container, explains nothing.
            is_usable = getattr(attempt.error, "errno", None) not in _UNUSABLE
            return bool(attempt.transport), attempt.address == self._last_reached, is_usable

        error = max(attempts, key=rank).error
        assert error
        return error

    async def _open(self, attempt: _Opening, ended: asyncio.Event) -> None:
        route = self._route
        try:
            transport, set_up = await self._connect_to(attempt.address)
            attempt.transport, attempt.set_up = transport, set_up
            enable_keep_alive(transport)
            if route.tls and route.address.is_tls:
                if route.proxy:
                    await self._tunnel(transport, set_up, route.proxy)
                attempt.in_handshake = True
                attempt.tls = await self._handshake(transport, set_up, route.tls)
            attempt.is_done = True
        except Exception as error:
            attempt.failure = error
        ended.set()

    def _describe(self, error: OSError, in_handshake: bool) -> Failure:
        proxied = self._route.proxy is not None and not in_handshake
        where = f"the proxy {self._first_hop.origin}" if proxied else self._route.address.origin
        failure = dial_failure(error, where, has_worked=bool(self._last_reached), proxied=proxied)
        return failure._replace(code="tls") if in_handshake else failure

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
