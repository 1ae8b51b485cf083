"""Limits how fast a pool opens connections.

Opening one whenever none is idle turns a short delay into handshakes, which delay the loop, which
opens more. So only a few are opened in each turn of the loop. Hardly any are while connections
are coming free and the queue is the generator's fault, after a stall or on a saturated loop.
A target that frees none, or holds each for far longer than a turn, gets them at the full rate.
"""

import asyncio
from collections.abc import Callable, Sized
from time import perf_counter_ns

from asyncbench.core.units import MICROSECOND, MILLISECOND, SECOND

_STALL_NS = 20 * MILLISECOND
_LATE_NS = 500 * MICROSECOND
_LARGE = 32  # connections in a pool
_CATCH_UP_NS = SECOND
_DIALS_PER_TURN = {True: 4, False: 16}  # by whether they need TLS
_TURN_S = 0.001
_CATCH_UP_GAP_NS, _BUSY_GAP_NS = 10 * MILLISECOND, 500 * MILLISECOND
_IDLE_TURNS = 10  # the loop has time to spare once idle turns lead busy ones by this many
_BUSY_TURN_WEIGHT = 3
_LONGEST_IDLE_TURN_NS = 250 * MICROSECOND
_SMALL_SHARE = 0.1  # of the time that a request holds its connection
_HOPS = 3  # so many callbacks in a row are sure to span a poll and the batch that it brings
_SLOW_GROWTH = 0.02
_LONGEST_PAUSE_S = 0.25
_OUTAGE = 8  # so many failed dials in a row show that the target is refusing all


class DialLimiter:
    """Keeps `allowance`, the dials that may start now, and calls back when it is renewed."""

    def __init__(self, connections: Sized, on_allowed: Callable[[], None], *, is_tls: bool) -> None:
        self.allowance = 1
        self.backoff = ReconnectBackoff(first_s=0.01)  # after dials that failed
        self.freed_at = 0  # when a reply last freed a connection
        self.held_ns = 0  # how long that request had held it, if another was waiting
        self._per_turn = _DIALS_PER_TURN[is_tls]
        self._connections, self._on_allowed = connections, on_allowed
        self._loop = asyncio.get_running_loop()
        self._next: asyncio.Handle | None = None
        self._catching_up_until = self._watched_since = self._idle_turns = 0
        self._failures = 0
        self._is_at_full_rate = False  # then no sleep comes between two turns

    def spend(self) -> None:
        self.allowance -= 1
        self._watch()

    def waiting(self, due: int, now: int) -> None:
        """Notes that an open loop's request has found no connection idle."""
        if now - due > max(_STALL_NS, self.held_ns):
            self._catching_up_until = now + _CATCH_UP_NS
        # A request that is late by our own delay is no reason to add to a large pool.
        if now - due > _LATE_NS and len(self._connections) >= _LARGE and not self.backoff.pause_s:
            self.allowance = 0
            self._watch()

    def failed(self, *, is_final: bool) -> None:
        """Notes a failed dial. `is_final` says that the next would fail too."""
        self._failures += 1
        if self._failures < _OUTAGE and not is_final:
            return
        self.cancel()
        self.backoff.add()
        self.allowance = 0
        self._next = self._loop.call_later(self.backoff.pause_s, self._allow, 1)

    def succeeded(self) -> None:
        self._failures = 0
        if self.backoff.pause_s:
            self.cancel()
            self.backoff.clear()
            self.allowance = self._per_turn

    def cancel(self) -> None:
        if self._next:
            self._next.cancel()
            self._next = None

    def _watch(self) -> None:
        if self._next is None and not self.backoff.pause_s:
            self._watched_since = perf_counter_ns()
            if self._is_at_full_rate:
                self._time_a_turn()
            else:
                self._next = self._loop.call_later(_TURN_S, self._time_a_turn)

    def _time_a_turn(self) -> None:
        self._next = self._loop.call_soon(self._finish_turn, _HOPS, perf_counter_ns())

    def _finish_turn(self, hops: int, began: int) -> None:
        if hops > 1:
            self._next = self._loop.call_soon(self._finish_turn, hops - 1, began)
        else:
            self._renew(began)

    def _renew(self, turn_began: int) -> None:
        now = perf_counter_ns()
        is_short = now - turn_began < max(_LONGEST_IDLE_TURN_NS, self.held_ns * _SMALL_SHARE)
        change = 1 if is_short else -_BUSY_TURN_WEIGHT
        self._idle_turns = max(0, min(self._idle_turns + change, _IDLE_TURNS))
        has_time = self._idle_turns >= _IDLE_TURNS
        if now - self.freed_at > _STALL_NS or (has_time and now > self._catching_up_until):
            self._is_at_full_rate = True
            self._allow(self._per_turn)
            self._is_at_full_rate = False
        elif now - self._watched_since > (_CATCH_UP_GAP_NS if has_time else _BUSY_GAP_NS):
            self._allow(max(1, int(len(self._connections) * _SLOW_GROWTH)))
        else:
            self._next = self._loop.call_later(_TURN_S, self._time_a_turn)

    def _allow(self, dials: int) -> None:
        self._next, self.allowance = None, dials
        self._on_allowed()
        if self._next is None:  # no request is waiting, and these timings will be stale when one is
            self.allowance, self._idle_turns = min(self.allowance, 1), 0


class ReconnectBackoff:
    """A pause that doubles with each failure in a row."""

    def __init__(self, first_s: float = 0.001) -> None:
        self.pause_s = 0.0
        self._first_s = first_s

    def add(self) -> None:
        self.pause_s = min(2 * self.pause_s or self._first_s, _LONGEST_PAUSE_S)

    def clear(self) -> None:
        self.pause_s = 0.0

    async def pause(self) -> None:
        if self.pause_s:
            await asyncio.sleep(self.pause_s)
