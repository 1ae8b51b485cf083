"""The connections that a pool is opening, and the requests that wait on the network for them."""

import asyncio
from collections import OrderedDict
from time import perf_counter_ns

from asyncbench.core.call import Call

Dial = asyncio.Task[None]


class Dials:
    """Pairs each dial with at most one request, so that a slow one holds up no other."""

    def __init__(self) -> None:
        self.waiting: OrderedDict[Call, Dial | None] = OrderedDict()  # the oldest is first
        self.running: dict[Dial, Call | None] = {}
        self._began: dict[Dial, int] = {}
        self._spare: dict[Dial, None] = {}  # those that no request waits for; the newest is last

    def add(self, dial: Dial) -> None:
        self.running[dial] = self._spare[dial] = None
        self._began[dial] = perf_counter_ns()

    def remove(self, dial: Dial) -> Call | None:
        """Forgets a dial that has ended, and returns the request that it was for."""
        del self._began[dial]
        self._spare.pop(dial, None)
        if call := self.running.pop(dial):
            self.waiting[call] = None
        return call

    def take_spare(self, oldest_ns: int) -> Dial | None:
        """A dial that no request waits for, unless it has run so long that it may have hung."""
        while self._spare:
            dial, _ = self._spare.popitem()
            if perf_counter_ns() - self._began[dial] <= oldest_ns:
                return dial
        return None

    def begin_wait(self, call: Call, dial: Dial | None) -> None:
        """With no dial, the request waits for a target that is refusing connections."""
        call.connecting_since = perf_counter_ns()
        self.waiting[call] = dial
        if dial:
            self.running[dial] = call

    def end_wait(self, call: Call) -> Dial | None:
        """Sets the request's `waited`, and returns the dial that it leaves spare."""
        call.end_connecting(perf_counter_ns())
        if dial := self.waiting.pop(call):
            self.running[dial] = self._spare[dial] = None
        return dial
