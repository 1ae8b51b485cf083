"""The simulated endpoint's workers and their queue, as arithmetic on the times that it is given."""

import heapq
from collections import Counter, deque
from dataclasses import dataclass

from asyncbench.simulator.capacity.scaler import Scaler


@dataclass(slots=True)
class Booking:
    """A turn on a worker. Its `start` comes forward if more workers are due before then."""

    start: float
    duration: float

    @property
    def end(self) -> float:
        return self.start + self.duration


class Workers:
    """Serves requests in order of arrival, with room for `queue` of them to wait."""

    def __init__(self, scaler: Scaler, queue: int) -> None:
        self._scaler = scaler
        self._queue = queue
        self._busy_until: list[float] = []  # a heap, with the last booking's end for each worker
        self._queued: deque[Booking] = deque()
        scaler.listeners.append(self._rebook)

    def book(self, now: float, duration: float) -> Booking | None:
        """The turn of work that arrives now, or None if the queue is full."""
        self._move_to(now)
        booking = Booking(now, duration)
        if not self._queued and len(self._busy_until) < self._scaler.workers_at(now):
            heapq.heappush(self._busy_until, booking.end)
            return booking
        has_room = len(self._queued) < self._queue
        if has_room:
            self._enqueue(booking)
        if len(self._queued) >= self._queue:
            self._scaler.queue_filled(now)
        return booking if has_room else None

    def waiting_and_running(self, now: float) -> tuple[int, int]:
        self._move_to(now)
        return len(self._queued), min(len(self._busy_until), self._scaler.workers_at(now))

    def _move_to(self, now: float) -> None:
        busy_until, queued = self._busy_until, self._queued
        while busy_until and busy_until[0] <= now:
            heapq.heappop(busy_until)
        while queued and queued[0].start <= now:
            queued.popleft()

    def _enqueue(self, booking: Booking) -> None:
        busy_until, scaler = self._busy_until, self._scaler
        if scaler.scales_at < busy_until[0] and len(busy_until) < scaler.desired:
            booking.start = scaler.scales_at
            heapq.heappush(busy_until, booking.end)
        else:
            booking.start = busy_until[0]
            heapq.heapreplace(busy_until, booking.end)
        self._queued.append(booking)

    def _rebook(self) -> None:
        """Books again whatever was to start after the new workers come."""
        late = []
        ends = Counter(self._busy_until)
        while self._queued and self._queued[-1].start > self._scaler.scales_at:
            late.append(booking := self._queued.pop())
            ends[booking.end] -= 1
            ends[booking.start] += 1
        self._busy_until = sorted(ends.elements())
        for booking in reversed(late):
            self._enqueue(booking)
