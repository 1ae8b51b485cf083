"""Keeps connections. A request that finds none idle takes whichever is free or open first."""

import asyncio
from collections import deque
from collections.abc import Callable
from itertools import takewhile
from time import perf_counter_ns

from asyncbench.core.aio import cancel_all
from asyncbench.core.call import Call, Failure, Listener
from asyncbench.core.request import Outcome
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.transports.failures import start_error
from asyncbench.transports.http.connection import Connection, Owner
from asyncbench.transports.http.dial_limiter import DialLimiter
from asyncbench.transports.http.dialer import Dialer, DialError, OpenSocket
from asyncbench.transports.http.reconnect_backoff import ReconnectBackoff

_HANG_UP_NS = 100 * MILLISECOND
_OPENED_AT_ONCE = 32
_LONGEST_OPENING_NS = 10 * SECOND
_LONGEST_IDLE_NS = 10 * SECOND  # servers and load balancers drop idle connections, some silently
_SESSION_LIFE_NS = 60 * SECOND


class Pool:
    def __init__(
        self,
        dialer: Dialer,
        connect: Callable[[OpenSocket, int, Owner], Connection],
        *,
        is_tls: bool,
    ) -> None:
        self._dialer, self._connect = dialer, connect
        self._loop = asyncio.get_running_loop()
        self._all: set[Connection] = set()
        self._idle: dict[Connection, None] = {}  # the most recently used is last
        self._dials: dict[asyncio.Task[None], None] = {}  # the oldest is first
        # A request waits on the network once a dial is under way for it, and on us until then.
        self._on_network: deque[Call] = deque()
        self._on_us: deque[Call] = deque()
        self._dial_limiter = DialLimiter(self._all, self._grow, is_tls=is_tls)
        self._reconnect_backoff = ReconnectBackoff()
        self._session_until = 0
        self._sweeper = self._loop.call_later(1, self._retire_idle)

    async def open(self, listener: Listener, connections: int) -> None:
        """The first must open, or it raises StartError. The others are opened if they can be."""
        self._listener = listener
        try:
            await self._dial()
        except DialError as error:
            raise start_error(error.failure) from None
        give_up_at = perf_counter_ns() + _LONGEST_OPENING_NS
        for opened in range(1, connections, _OPENED_AT_ONCE):
            for _ in range(min(_OPENED_AT_ONCE, connections - opened)):
                self._start_dial()
            _, pending = await asyncio.wait(set(self._dials), timeout=2)
            if pending or self._dial_limiter.backoff_s or perf_counter_ns() > give_up_at:
                break

    def send(self, call: Call) -> None:
        if self._idle:
            self._idle.popitem()[0].send(call)
            return
        call.holder = None
        if call.user < 0:
            self._dial_limiter.waiting(call.due, call.started)
        self._on_us.append(call)
        self._grow()

    def abort(self, call: Call) -> None:
        if isinstance(call.holder, Connection):
            call.holder.close()
        elif call in self._on_network:
            self._on_network.remove(call)
            call.waited = 0
            if stuck := next(iter(self._dials), None):  # or the next request would wait for it too
                del self._dials[stuck]
                stuck.cancel()
        else:
            self._on_us.remove(call)

    def release(self, connection: Connection) -> None:
        self._dial_limiter.freed_at = connection.idle_since
        if self._on_network or self._on_us:
            self._dial_limiter.held_ns = connection.idle_since - connection.busy_since
            connection.send(self._next_waiting())
            self._grow()
        else:
            self._idle[connection] = None

    def forget(self, connection: Connection) -> None:
        if connection not in self._all:
            return
        now = perf_counter_ns()
        if connection.has_replied:
            self._reconnect_backoff.clear()
            self._keep_session(now)  # with a server that closes each one, this is the only chance
        elif now - connection.idle_since < _HANG_UP_NS:
            self._reconnect_backoff.add()
        self._all.remove(connection)
        self._idle.pop(connection, None)

    async def close(self) -> None:
        self._on_network.clear()
        self._on_us.clear()
        self._sweeper.cancel()
        self._dial_limiter.cancel()
        for connection in list(self._all):
            connection.close()
        await cancel_all(self._dials)
        await asyncio.sleep(0.001)  # the loop closes the sockets in its next turns

    def _next_waiting(self) -> Call:
        if not self._on_network:
            return self._on_us.popleft()
        call = self._on_network.popleft()
        call.waited += perf_counter_ns()
        return call

    def _grow(self) -> None:
        pacer, dials = self._dial_limiter, self._dials
        while pacer.allowance and len(dials) < len(self._on_network) + len(self._on_us):
            pacer.spend()
            self._start_dial()
        while self._on_us and (pacer.backoff_s or len(self._on_network) < len(dials)):
            call = self._on_us.popleft()
            call.waited = -perf_counter_ns()
            self._on_network.append(call)

    def _start_dial(self) -> None:
        self._dials[self._loop.create_task(self._dial_in_background())] = None

    async def _dial_in_background(self) -> None:
        try:
            if self._reconnect_backoff.pause_s:
                await self._pause_after_hang_ups()
            await self._dial()
        except DialError as error:
            self._back_off(error.failure)
        except Exception as error:
            self._listener.crash(error)

    async def _pause_after_hang_ups(self) -> None:
        if any(connection.has_replied for connection in self._all):
            self._reconnect_backoff.clear()
        elif (waiting := self._on_network or self._on_us) and waiting[0].user >= 0:
            await self._reconnect_backoff.pause()

    async def _dial(self) -> None:
        began = perf_counter_ns()
        self._keep_session(began)
        try:
            link = await self._dialer.dial()
        finally:
            if task := asyncio.current_task():
                self._dials.pop(task, None)
        took_ns = perf_counter_ns() - began
        self._listener.connected(took_ns)
        self._dial_limiter.succeeded()
        connection = self._connect(link, took_ns, self)
        self._all.add(connection)
        if link.unread or link.tls:
            connection.data_received(link.unread)
        # Unlike one that is released, a new connection says nothing of the target's pace.
        if connection in self._all and (self._on_network or self._on_us):
            connection.send(self._next_waiting())
        elif connection in self._all:
            self._idle[connection] = None
        self._grow()

    def _keep_session(self, now: int) -> None:
        """Reading a session is slow, and its ticket comes some time after the handshake."""
        if now > self._session_until and (tls := next((each.tls for each in self._all), None)):
            session = tls.session
            has_ticket = session is not None and session.has_ticket
            self._dialer.session = session if has_ticket else None
            self._session_until = now + (_SESSION_LIFE_NS if has_ticket else 100 * MILLISECOND)

    def _back_off(self, failure: Failure) -> None:
        self._dial_limiter.failed()
        # With other dials under way it speaks for one request, and otherwise for all that wait.
        waiting = len(self._on_network) + len(self._on_us)
        speaks_for = waiting if failure.outcome is Outcome.DROPPED or not self._dials else 1
        failed = [self._next_waiting() for _ in range(min(waiting, speaks_for))]
        for call in failed:
            call.fail(failure, perf_counter_ns())
            self._listener.done(call)

    def _retire_idle(self) -> None:
        long_ago = perf_counter_ns() - _LONGEST_IDLE_NS
        for connection in list(takewhile(lambda each: each.idle_since < long_ago, self._idle)):
            connection.close()
        self._sweeper = self._loop.call_later(1, self._retire_idle)
