"""Wakes the scenarios that are thinking, on one exact alarm for all."""

import asyncio
from heapq import heappop, heappush
from itertools import count

from asyncbench.engine.clock import Clock
from asyncbench.engine.dispatcher import STARTS_PER_TURN
from asyncbench.engine.stalls import LATE_NS, StallLog


class Thinkers:
    def __init__(self, clock: Clock, stalls: StallLog) -> None:
        self._now, self._stalls = clock.now, stalls
        self._alarm = clock.alarm(self._wake, exact=True)
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []
        self._tickets = count()

    def until(self, instant: int) -> asyncio.Future[None]:
        woken = asyncio.get_running_loop().create_future()
        heappush(self._waiting, (instant, next(self._tickets), woken))
        if self._waiting[0][2] is woken:
            self._alarm.set(instant)
        return woken

    def cancel(self) -> None:
        self._alarm.cancel()
        while self._waiting:
            self._waiting.pop()[2].cancel()

    def _wake(self) -> None:
        now = self._now()
        for _ in range(STARTS_PER_TURN):
            if not self._waiting or self._waiting[0][0] > now:
                break
            due, _, woken = heappop(self._waiting)
            if not woken.done():
                woken.set_result(None)
                if now - due > LATE_NS:
                    self._stalls.started_late(due, now, 1)
        if self._waiting:
            self._alarm.set(self._waiting[0][0])
