"""The time that a worker lost to its own stalls, and the backlogs that they left."""

import sys
from bisect import bisect_left, bisect_right
from collections import deque
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter

import numpy as np

from asyncbench.core.units import MILLISECOND, NEVER, SECOND
from asyncbench.metrics.histogram import Int64s

HEARTBEAT_NS = 10 * MILLISECOND
# On Windows a timer's step is nearly sixteen milliseconds, so a shorter delay shows nothing.
_SHORT_STALL_NS = (17 if sys.platform == "win32" else 3) * MILLISECOND
LATE_NS = max(10 * MILLISECOND, _SHORT_STALL_NS)
_NOTABLE_STALL_NS = 50 * MILLISECOND
_IDLE_CLOSE_NS = SECOND  # during a stall this long, servers may close our connections
# A target that is 95% used needs this many times a delay to work off the burst that follows it.
_LONGEST_RECOVERY = 20


class _Spans:
    """Spans of time, added in order."""

    def __init__(self) -> None:
        self._edges = [0]
        self._totals = [0]  # the time within spans, up to each edge

    def add(self, start: int, end: int) -> None:
        start = max(start, self._edges[-1])
        self._edges += (start, end)
        self._totals += (self._totals[-1], self._totals[-1] + end - start)

    def total(self, since: int, until: int) -> int:
        """`between` for one wait. It is quick where there is no span."""
        if self._edges[-1] <= since:
            return 0
        return int(np.sum(self.between(np.array([since]), np.array([until]))))

    def between(self, since: Int64s, until: Int64s) -> Int64s | int:
        first = max(0, bisect_right(self._edges, since.min()) - 1)
        edges, totals = self._edges[first:], self._totals[first:]
        if len(edges) == 1:
            return 0
        within = np.interp(until, edges, totals) - np.interp(since, edges, totals)
        return within.clip(min=0).astype(np.int64)

    def forget(self, before: int) -> None:
        first = max(0, bisect_right(self._edges, before) - 1)
        del self._edges[:first], self._totals[:first]


@dataclass
class _Backlog:
    """Requests that left late and together, and the time until the target had caught up."""

    start: int
    usual_in_flight: int
    delay_ns: int = 0
    requests: int = 0  # less the failures that have been put down to it
    grew_at: int = 0
    calm_at: int = 0  # when, since it last grew, no more than usual were first in flight
    give_up_at: int = 0
    end: int = NEVER

    def is_answered(self, oldest_start: int) -> bool:
        return oldest_start > self.grew_at + HEARTBEAT_NS

    def watch(self, now: int, in_flight: int, oldest_start: int) -> None:
        is_calm = self.is_answered(oldest_start) and in_flight <= self.usual_in_flight
        if is_calm and not self.calm_at:
            self.calm_at = now
        # Requests that a target began together end together, so the first calm may not last.
        if (is_calm and now - self.calm_at >= self.calm_at - self.grew_at) or now > self.give_up_at:
            self.end = now


class StallLog:
    """Notes each late heartbeat and each late start, and says what they may have cost a request."""

    def __init__(self) -> None:
        self.beat_at = NEVER  # when the next heartbeat is due
        self._short, self._long, self._hooks = _Spans(), _Spans(), _Spans()
        self._backlogs: list[_Backlog] = []
        self._unanswered: deque[_Backlog] = deque()  # ended, but their requests still hold places
        self._last_notable = (0, 0)  # the start and the end of a stall
        self._in_flight = 0  # at the last heartbeat that was on time
        self._noted_until = 0

    def beat(self, now: int, in_flight: int, oldest_start: int) -> None:
        """`oldest_start` is when the oldest request in flight began, or with none, `now`."""
        self.catch_up(now)
        if now - self.beat_at <= LATE_NS:
            self._in_flight = in_flight
            if backlog := self._open_backlog():
                backlog.watch(now, in_flight, oldest_start)
                if backlog.end == now:
                    self._unanswered.append(backlog)
            while self._unanswered and self._unanswered[0].is_answered(oldest_start):
                self._unanswered.popleft()
        self.beat_at = now + HEARTBEAT_NS

    def catch_up(self, now: int) -> None:
        """Notes a stall that has just ended. Replies may be read before the heartbeat shows it."""
        late_ns = now - self.beat_at
        if late_ns <= _SHORT_STALL_NS or now <= self._noted_until:
            return
        # It began at some time since the heartbeat before.
        start = max(self.beat_at - min(late_ns, HEARTBEAT_NS), self._noted_until)
        self._noted_until = now
        (self._long if late_ns > LATE_NS else self._short).add(start, now)
        if late_ns > _NOTABLE_STALL_NS:
            self._last_notable = start, now
        if now - start >= _IDLE_CLOSE_NS:
            self._grow_backlog(start, now, self._in_flight)

    def hook_ran(self, start: int, now: int) -> None:
        """Notes that a hook held the loop, which may have been too brief to delay a heartbeat."""
        self.catch_up(now)
        self._hooks.add(start, now)

    def started_late(self, due: int, now: int, requests: int) -> None:
        """Notes requests that leave together, of which the first was due at `due`."""
        self._grow_backlog(due, now, requests)

    def notable_stall(self, since: int, now: int) -> int:
        """The length of the last notable stall, or 0 if it was over by `since`."""
        self.catch_up(now)
        start, end = self._last_notable
        return end - start if since < end else 0

    def lost(self, since: Int64s, until: Int64s) -> Int64s | int:
        """How much stalls may have added to each wait. A short one delays only the reading."""
        just_before = np.maximum(since, until - 2 * HEARTBEAT_NS)
        long = self._long.between(since, until)
        # Hooks also delay the heartbeat, so the two counts overlap.
        hooks = self._hooks.between(np.maximum(since, just_before - long), until)
        return np.maximum(long + self._short.between(just_before, until), hooks)

    def in_hooks(self, since: Int64s, until: Int64s) -> Int64s | int:
        """How much of each wait was spent in slow hooks."""
        return self._hooks.between(since, until)

    def total_in_hooks(self, since: int, until: int) -> int:
        return self._hooks.total(since, until)

    def total(self, since: int, until: int, *, short_too: bool) -> int:
        kinds = (self._long, self._short) if short_too else (self._long,)
        return sum(spans.total(since, until) for spans in kinds)

    def backlog_delay(self, sent: Int64s) -> Int64s | int:
        """How much longer each request may have queued at the target, behind a burst of ours.

        A target that keeps up needs less time for a burst than it took to come due.
        """
        if not (backlogs := self._backlogs_since(int(sent.min()))):
            return 0
        starts, ends, delays = np.array([(b.start, b.end, b.delay_ns) for b in backlogs]).T
        at = ends.searchsorted(sent).clip(max=len(ends) - 1)
        found: Int64s = delays[at] * ((starts[at] <= sent) & (sent <= ends[at]))
        return found

    def worst_backlog_ns(self, since: int, until: int) -> int:
        backlogs = self._backlogs_since(since)
        return max((each.delay_ns for each in backlogs if each.start < until), default=0)

    def may_have_failed(self, sent: int) -> bool:
        """Whether a burst may explain a request's failure. Each explains one for each request."""
        if not self._unanswered and not (self._backlogs and sent <= self._backlogs[-1].end):
            return False
        at = bisect_left(self._backlogs, sent, key=attrgetter("end"))
        while self._unanswered and not self._unanswered[0].requests:
            self._unanswered.popleft()
        for backlog in (*self._backlogs[at : at + 1], *islice(self._unanswered, 1)):
            if backlog.start <= sent and backlog.requests:
                backlog.requests -= 1
                return True
        return False

    def forget(self, before: int) -> None:
        for spans in (self._short, self._long, self._hooks):
            spans.forget(before)
        self._backlogs = self._backlogs_since(before)

    def _backlogs_since(self, instant: int) -> list[_Backlog]:
        return self._backlogs[bisect_left(self._backlogs, instant, key=attrgetter("end")) :]

    def _open_backlog(self) -> _Backlog | None:
        return self._backlogs[-1] if self._backlogs and self._backlogs[-1].end == NEVER else None

    def _grow_backlog(self, since: int, now: int, requests: int) -> None:
        if (backlog := self._open_backlog()) is None:
            backlog = _Backlog(since, self._in_flight)
            self._backlogs.append(backlog)
        delay_ns = now - since
        backlog.requests += requests
        backlog.grew_at, backlog.calm_at = now, 0
        # Or later hiccups could keep a long delay in force for the rest of the run.
        if 2 * delay_ns >= backlog.delay_ns:
            backlog.delay_ns = max(backlog.delay_ns, delay_ns)
            backlog.give_up_at = now + _LONGEST_RECOVERY * backlog.delay_ns
