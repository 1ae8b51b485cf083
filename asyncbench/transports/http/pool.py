"""The connection pool. A request that finds none idle takes the first to come free or open."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable
from itertools import takewhile
from time import perf_counter_ns

from asyncbench.core.aio import cancel_all
from asyncbench.core.call import Call, Failure, Listener
from asyncbench.core.request import Outcome
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.transports.failures import DialError
from asyncbench.transports.http.connection import Connection, Owner
from asyncbench.transports.http.dial_limiter import DialLimiter, ReconnectBackoff
from asyncbench.transports.http.dialer import Dialer, OpenSocket

_EARLY_CLOSE_NS = 100 * MILLISECOND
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
        # A request's wait is lag while it is queued, and the network's once a dial is under way.
        self._awaiting_dial: OrderedDict[Call, int] = OrderedDict()  # and since when
        self._queued: deque[Call] = deque()
        self._dial_limiter = DialLimiter(self._all, self._grow, is_tls=is_tls)
        self._reconnect_backoff = ReconnectBackoff()
        self._session_until = 0
        self._idle_timer = self._loop.call_later(1, self._retire_idle)

    async def open(self, listener: Listener, connections: int) -> None:
        """Opens up to that many connections. Raises StartError if the first fails."""
        self._listener = listener
        try:
            await self._dial()
        except DialError as error:
            raise error.as_start_error() from None
        give_up_at = perf_counter_ns() + _LONGEST_OPENING_NS
        for count in range(1, connections, _OPENED_AT_ONCE):
            for _ in range(min(_OPENED_AT_ONCE, connections - count)):
                self._start_dial()
            _, pending = await asyncio.wait(set(self._dials), timeout=2)
            if pending or self._dial_limiter.backoff.pause_s or perf_counter_ns() > give_up_at:
                break

    def send(self, call: Call) -> None:
        if self._idle:
            self._idle.popitem()[0].send(call)
            return
        call.holder = None
        if call.user < 0:
            self._dial_limiter.waiting(call.due, call.started)
        self._queued.append(call)
        self._grow()

    def abort(self, call: Call) -> None:
        if isinstance(call.holder, Connection):
            call.holder.close()
        elif call in self._awaiting_dial:
            del self._awaiting_dial[call]
            if stuck := next(iter(self._dials), None):  # or the next request would wait for it too
                del self._dials[stuck]
                stuck.cancel()
        else:
            self._queued.remove(call)

    def release(self, connection: Connection) -> None:
        self._dial_limiter.freed_at = connection.idle_since
        if self._awaiting_dial or self._queued:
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
        elif now - connection.idle_since < _EARLY_CLOSE_NS:
            self._reconnect_backoff.add()
        self._all.remove(connection)
        self._idle.pop(connection, None)

    async def close(self) -> None:
        self._awaiting_dial.clear()
        self._queued.clear()
        self._idle_timer.cancel()
        self._dial_limiter.cancel()
        for connection in list(self._all):
            connection.close()
        await cancel_all(self._dials)
        await asyncio.sleep(0.001)  # the loop closes the sockets in its next turns

    def _next_waiting(self) -> Call:
        if not self._awaiting_dial:
            return self._queued.popleft()
        call, since = self._awaiting_dial.popitem(last=False)
        call.waited = perf_counter_ns() - since
        return call

    def _grow(self) -> None:
        limiter, dials = self._dial_limiter, self._dials
        while limiter.allowance and len(dials) < len(self._awaiting_dial) + len(self._queued):
            limiter.spend()
            self._start_dial()
        while self._queued and (limiter.backoff.pause_s or len(self._awaiting_dial) < len(dials)):
            self._awaiting_dial[self._queued.popleft()] = perf_counter_ns()

    def _start_dial(self) -> None:
        self._dials[self._loop.create_task(self._dial_in_background())] = None

    async def _dial_in_background(self) -> None:
        try:
            if self._reconnect_backoff.pause_s:
                await self._pause_before_reconnect()
            await self._dial()
        except DialError as error:
            self._back_off(error.failure)
        except Exception as error:
            self._listener.crash(error)

    async def _pause_before_reconnect(self) -> None:
        """Slows a closed loop down while a target accepts connections and drops them unanswered.

        Its users would reconnect at once, by the thousand. An open loop is bounded by its rate.
        """
        if any(connection.has_replied for connection in self._all):
            self._reconnect_backoff.clear()
        elif (waiting := self._awaiting_dial or self._queued) and next(iter(waiting)).user >= 0:
            await self._reconnect_backoff.pause()

    async def _dial(self) -> None:
        began = perf_counter_ns()
        self._keep_session(began)
        try:
            opened = await self._dialer.dial()
        finally:
            if task := asyncio.current_task():
                self._dials.pop(task, None)
        took_ns = perf_counter_ns() - began
        self._listener.connected(took_ns)
        self._dial_limiter.succeeded()
        connection = self._connect(opened, took_ns, self)
        self._all.add(connection)
        if opened.unread or opened.tls:
            connection.data_received(opened.unread)
        # Unlike one that is released, a new connection says nothing of the target's pace.
        if connection in self._all and (self._awaiting_dial or self._queued):
            connection.send(self._next_waiting())
        elif connection in self._all:
            self._idle[connection] = None
        self._grow()

    def _keep_session(self, now: int) -> None:
        """Saves a TLS session now and then: reading one is slow, and its ticket comes late."""
        if now > self._session_until and (tls := next((each.tls for each in self._all), None)):
            session = tls.session
            has_ticket = session is not None and session.has_ticket
            self._dialer.session = session if has_ticket else None
            self._session_until = now + (_SESSION_LIFE_NS if has_ticket else 100 * MILLISECOND)

    def _back_off(self, failure: Failure) -> None:
        self._dial_limiter.failed()
        # With other dials under way one request fails, and otherwise all that wait.
        waiting = len(self._awaiting_dial) + len(self._queued)
        affected = waiting if failure.outcome is Outcome.DROPPED or not self._dials else 1
        failed = [self._next_waiting() for _ in range(min(waiting, affected))]
        for call in failed:
            call.fail(failure, perf_counter_ns())
            self._listener.done(call)

    def _retire_idle(self) -> None:
        long_ago = perf_counter_ns() - _LONGEST_IDLE_NS
        for connection in list(takewhile(lambda each: each.idle_since < long_ago, self._idle)):
            connection.close()
        self._idle_timer = self._loop.call_later(1, self._retire_idle)
