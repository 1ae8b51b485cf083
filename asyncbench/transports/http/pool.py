"""The connection pool. A request that finds none idle takes the first to come free."""

import asyncio
from collections import deque
from collections.abc import Callable
from itertools import takewhile
from time import perf_counter_ns

from asyncbench.core.aio import cancel_all
from asyncbench.core.call import Call, Failure, Listener
from asyncbench.core.request import Outcome
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.transports.failures import QUEUED, DialError
from asyncbench.transports.http.connection import Connection, Owner
from asyncbench.transports.http.dial_limiter import DialLimiter, ReconnectBackoff
from asyncbench.transports.http.dialer import Dialer, OpenSocket
from asyncbench.transports.http.dials import Dial, Dials
from asyncbench.transports.http.silent_close import CLOSE_WINDOW_NS, SilentCloses

_EARLY_CLOSE_NS = 100 * MILLISECOND
_OPENED_AT_ONCE = 32  # ahead of need; more could overflow a server's queue of new connections
_LONGEST_IDLE_NS = 10 * SECOND  # servers and load balancers drop idle connections, some silently
_SESSION_LIFE_NS = 60 * SECOND


class Pool:
    """Gives each request a connection.

    Its wait is lag while it is queued here, and the network's once a dial is under way for it.
    """

    def __init__(
        self,
        dialer: Dialer,
        connect: Callable[[OpenSocket, Owner], Connection],
        *,
        is_tls: bool,
        has_streams: bool,
    ) -> None:
        self.is_tls = is_tls
        self.unused_life_ns = 0  # how long the server keeps an unused connection, if it has shown
        self.last_use_ns = 0  # how long the last request to be answered had its connection
        self._dialer, self._connect = dialer, connect
        self._has_streams = has_streams
        self._loop = asyncio.get_running_loop()
        self._all: set[Connection] = set()
        self._idle: dict[Connection, None] = {}  # the most recently used is last
        # Taken oldest first, which is the order in which a server with few workers serves them.
        self._unused: dict[Connection, None] = {}
        self._held: dict[Connection, asyncio.TimerHandle] = {}  # in case the server closes them
        self._queued: deque[Call] = deque()
        self._dials = Dials()
        self._dialing = self._dials.waiting
        self._dial_limiter = DialLimiter(self._all, self._grow, is_tls=is_tls)
        self._reconnect_backoff = ReconnectBackoff()
        self._reserved = self._session_until = 0
        self._idle_timer = self._loop.call_later(1, self._retire_idle)

    @property
    def size(self) -> int:
        return len(self._all)

    @property
    def in_use(self) -> int:
        return len(self._all) - len(self._idle) - len(self._unused)

    async def open(self, listener: Listener) -> None:
        """Opens the first connection, or raises StartError."""
        self._listener = listener
        self._closes = SilentCloses(listener, has_streams=self._has_streams)
        self._doubts = self._closes.doubts
        try:
            self._add(await self._dialer.dial(), None)
        except DialError as error:
            raise error.as_start_error() from None

    async def reserve(self, connections: int) -> None:
        """Starts dials, one in each turn of the loop, until there will be that many connections."""
        self._reserved = connections
        running = self._dials.running
        for _ in range(connections):
            if len(running) >= _OPENED_AT_ONCE:
                await asyncio.wait(running, timeout=2, return_when=asyncio.FIRST_COMPLETED)
            is_stuck = len(running) >= _OPENED_AT_ONCE or self._dial_limiter.backoff.pause_s
            has_enough = len(self._all) + len(running) >= connections
            if has_enough or is_stuck:
                return
            self._start_dial()
            await asyncio.sleep(0)

    async def dials_ended(self) -> None:
        if self._dials.running:
            await asyncio.wait(self._dials.running, timeout=2)

    def send(self, call: Call) -> None:
        if self._idle:
            self._idle.popitem()[0].send(call)
            return
        if connection := next(iter(self._unused), None):
            del self._unused[connection]
            connection.send(call)
            return
        call.holder = None
        if call.user < 0:
            self._dial_limiter.waiting(call.due, call.started)
        self._queued.append(call)
        self._grow()

    def abort(self, call: Call) -> Failure | None:
        if isinstance(call.holder, Connection):
            call.holder.close()
        elif call not in self._dialing:
            self._queued.remove(call)
            return QUEUED
        elif stuck := self._dials.end_wait(call):
            self._dials.remove(stuck)
            stuck.cancel()
        return None

    def release(self, connection: Connection) -> None:
        self._dial_limiter.freed_at = connection.idle_since
        self.last_use_ns = connection.idle_since - connection.busy_since
        if self._doubts and (hold_ns := self._closes.hold_ns(connection.last_reply)):
            self._hold(connection, hold_ns)
        elif self._dialing or self._queued:
            self._dial_limiter.held_ns = self.last_use_ns
            connection.send(self._next_waiting())
            self._grow()
        else:
            self._idle[connection] = None

    def forget(self, connection: Connection) -> None:
        if connection not in self._all:
            return
        now = perf_counter_ns()
        idle_ns = now - connection.idle_since
        if connection.replies:
            self._reconnect_backoff.clear()
            self._keep_session(now)  # with a server that closes each one, this is the only chance
            if connection.idle_since > connection.busy_since:  # its last request was answered
                self.last_use_ns = connection.idle_since - connection.busy_since
                self._dial_limiter.held_ns = self.last_use_ns
        elif idle_ns < _EARLY_CLOSE_NS:
            self._reconnect_backoff.add()
        if connection.was_closed_silently(CLOSE_WINDOW_NS):
            self._closes.closed(connection.last_reply, was_first=connection.replies == 1)
        if connection in self._unused and connection.is_closed_by_server:
            self.unused_life_ns = max(self.unused_life_ns, idle_ns)
        self._all.remove(connection)
        self._idle.pop(connection, None)
        self._unused.pop(connection, None)
        if timer := self._held.pop(connection, None):
            timer.cancel()
            self._grow()

    async def close(self) -> None:
        self._dialing.clear()
        self._queued.clear()
        self._idle_timer.cancel()
        self._dial_limiter.cancel()
        for connection in list(self._all):
            connection.close()
        await cancel_all(self._dials.running)
        await asyncio.sleep(0.001)  # the loop closes the sockets in its next turns

    def _hold(self, connection: Connection, hold_ns: int) -> None:
        self._dial_limiter.freed_at = 0  # it is not free, so dials must not wait for it
        self._held[connection] = self._loop.call_later(hold_ns / SECOND, self._poll, connection)

    def _poll(self, connection: Connection) -> None:
        """Waits once more: after a stall of ours, timers ring before a close is read."""
        self._held[connection] = self._loop.call_later(0.002, self._end_hold, connection)

    def _end_hold(self, connection: Connection) -> None:
        reply = connection.last_reply
        self._closes.stayed_open(reply)
        is_trusted = reply not in self._doubts
        alike = [each for each in self._held if each.last_reply == reply]
        for each in alike if is_trusted else [connection]:
            self._held.pop(each).cancel()
            if self._dialing or self._queued:
                each.send(self._next_waiting())
            else:
                self._idle[each] = None
        self._grow()

    def _next_waiting(self) -> Call:
        if not self._dialing:
            return self._queued.popleft()
        call = next(iter(self._dialing))
        self._dials.end_wait(call)
        return call

    def _grow(self) -> None:
        """Finds a dial for each queued request, as far as the limiter allows."""
        limiter, queued = self._dial_limiter, self._queued
        # Until a server has closed one, a held connection will probably be free before a new one.
        coming_free = 0 if self._closes.seen else len(self._held)
        while len(queued) > coming_free:
            dial = self._dials.take_spare(self._dialer.slow_after_ns)
            if dial is None and limiter.allowance:
                limiter.spend()
                self._start_dial()
            elif dial or limiter.backoff.pause_s:
                self._dials.begin_wait(queued.popleft(), dial)
            else:
                break
        # While the target refuses connections, requests wait with no dial of their own.
        while limiter.allowance and len(self._dials.running) < len(self._dialing):
            limiter.spend()
            self._start_dial()

    def _start_dial(self) -> None:
        self._dials.add(self._loop.create_task(self._dial()))

    async def _dial(self) -> None:
        dial = asyncio.current_task()
        assert dial
        try:
            if self._reconnect_backoff.pause_s:
                await self._pause_before_reconnect()
            self._keep_session(perf_counter_ns())
            try:
                opened = await self._dialer.dial()
            except DialError as error:
                self._fail(dial, error.failure)
            else:
                self._add(opened, self._dials.remove(dial))
        except Exception as error:
            self._listener.crash(error)

    async def _pause_before_reconnect(self) -> None:
        """Slows a closed loop down while a target accepts connections and drops them unanswered.

        Its users would reconnect at once, by the thousand. An open loop is bounded by its rate.
        """
        if any(connection.replies for connection in self._all):
            self._reconnect_backoff.clear()
        elif (waiting := self._dialing or self._queued) and next(iter(waiting)).user >= 0:
            await self._reconnect_backoff.pause()

    def _add(self, opened: OpenSocket, call: Call | None) -> None:
        """Gives a new connection to the request that it was opened for, or else to any."""
        self._listener.connected(opened.took_ns)
        self._dial_limiter.succeeded()
        connection = self._connect(opened, self)
        self._all.add(connection)
        if opened.unread or opened.tls:
            connection.data_received(opened.unread)
        if connection in self._all:
            if call:
                self._dials.end_wait(call)
                connection.send(call)
            elif self._dialing or self._queued:
                connection.send(self._next_waiting())
            else:
                self._unused[connection] = None
        self._grow()

    def _fail(self, dial: Dial, failure: Failure) -> None:
        """Fails the dial's own request. While no dial works, those that have none fail too."""
        own = self._dials.remove(dial)
        self._dial_limiter.failed(is_final=failure.outcome is Outcome.DROPPED)
        failed = [own] if own else []
        if self._dial_limiter.backoff.pause_s:
            self._grow()
            failed = [call for call, its_dial in self._dialing.items() if its_dial is None]
        for call in failed:
            self._dials.end_wait(call)
        for call in failed:
            call.fail(failure, perf_counter_ns())
            self._listener.done(call)
        self._grow()

    def _keep_session(self, now: int) -> None:
        """Saves a TLS session now and then: reading one is slow, and its ticket comes late."""
        if now > self._session_until and (tls := next((each.tls for each in self._all), None)):
            session = tls.session
            has_ticket = session is not None and session.has_ticket
            self._dialer.session = session if has_ticket else None
            self._session_until = now + (_SESSION_LIFE_NS if has_ticket else 100 * MILLISECOND)

    def _retire_idle(self) -> None:
        now = perf_counter_ns()
        for connections in (self._idle, self._unused):
            for each in list(takewhile(lambda each: self._is_old(each, now), connections)):
                is_needed_soon = len(self._all) <= self._reserved
                if not is_needed_soon or self._is_old(each, now - _LONGEST_IDLE_NS):
                    each.close()
        self._idle_timer = self._loop.call_later(1, self._retire_idle)

    def _is_old(self, connection: Connection, now: int) -> bool:
        return now - connection.idle_since > _LONGEST_IDLE_NS
