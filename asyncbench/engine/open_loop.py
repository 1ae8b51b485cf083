"""Starts requests when the schedule says, whatever became of the earlier ones."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import partial

import numpy as np

from asyncbench.core.call import Call, Failure, Transport
from asyncbench.core.plan import Plan, Share
from asyncbench.core.request import Outcome
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.engine.clock import Clock
from asyncbench.engine.dispatcher import STARTS_PER_TURN, STOPPED, Starter
from asyncbench.engine.recording.recorder import Recorder
from asyncbench.engine.stalls import LATE_NS, StallLog
from asyncbench.engine.timetable import Timetable
from asyncbench.schedule.arrivals import Arrivals, arrivals_for
from asyncbench.schedule.draws import BATCH, Draws
from asyncbench.schedule.rates import rate_curves

_FURTHEST_BEHIND_NS = 2 * SECOND
# Dropping a little more than it must spares an overloaded loop from doing so at every turn.
_EXTRA_DROP_NS = 50 * MILLISECOND
_BEHIND = Failure(Outcome.DROPPED, None, "behind", "The generator was over 2 s behind")
_FULL = Failure(Outcome.DROPPED, None, "max_in_flight", "load.max_in_flight was reached")


class OpenLoop:
    _arrivals: Arrivals

    def __init__(
        self,
        plan: Plan,
        share: Share,
        clock: Clock,
        timetable: Timetable,
        draws: Draws,
        starter: Starter,
        stalls: StallLog,
        recorder: Recorder,
        transport: Transport,
        on_phase_over: Callable[[], None],
    ) -> None:
        self._plan = plan
        self._share = share
        self._timetable = timetable
        self._draws = draws
        self._starter = starter
        self._stalls = stalls
        self._recorder = recorder
        self._together = transport.together
        self._on_phase_over = on_phase_over
        self._now = clock.now
        self._alarm = clock.alarm(self._start_due, exact=True)
        self._curves = rate_curves(plan.metadata.phases)
        self._most_in_flight = share.of(plan.max_in_flight)
        self._phase = self._next = 0
        self._dues: list[int] = []
        self._picks: list[int] = []

    def begin(self, phase: int) -> None:
        self._phase = phase
        if (planned := self._plan.metadata.phases[phase]).is_steered:
            self._curves[phase] = rate_curves([planned])[0]
        self._arrivals = arrivals_for(self._plan, phase, self._curves.get(phase), self._share)
        self._refill()
        self._wait()

    def end_sooner(self) -> None:
        """Takes in that the timetable may have cut this phase short."""
        kept = bisect_left(self._dues, self._timetable.ends[self._phase], self._next)
        self._draws.give_back(np.array(self._picks[kept:], np.int64))
        self._dues, self._picks = self._dues[self._next : kept], self._picks[self._next : kept]
        self._next = 0
        self._wait()

    def stop(self) -> None:
        self._alarm.cancel()

    def settle(self, now: int) -> None:
        """At a stop, starts the requests that have only just come due, and drops older ones."""
        self._drop_until(now - LATE_NS, STOPPED)
        while self._dues and self._dues[self._next] < now:
            self._start_until(now - 1)
        self.stop()

    def _refill(self) -> None:
        offsets, models, requests, rows = self._arrivals.take(BATCH)
        dues = offsets + self._timetable.starts[self._phase]
        kept = int(dues.searchsorted(self._timetable.ends[self._phase]))
        named = (None if each is None else each[:kept] for each in (models, requests, rows))
        self._dues = dues[:kept].tolist()
        self._picks = self._draws.take(kept, *named).tolist()
        self._next = 0

    def _wait(self) -> None:
        self._alarm.set(self._dues[self._next] if self._dues else self._timetable.ends[self._phase])

    def _start_due(self) -> None:
        if not self._dues:
            self._on_phase_over()
            return
        now = self._now()
        if now - self._dues[self._next] > LATE_NS:
            self._note_backlog(now)
        following = self._next + 1
        if following < len(self._dues) and self._dues[following] <= now:
            self._together(partial(self._start_until, now))
        else:
            self._start_until(now)
        self._wait()

    def _note_backlog(self, now: int) -> None:
        if now - self._dues[self._next] > _FURTHEST_BEHIND_NS:
            self._drop_until(now - _FURTHEST_BEHIND_NS + _EXTRA_DROP_NS, _BEHIND)
        if due := bisect_right(self._dues, now, self._next) - self._next:
            self._stalls.started_late(self._dues[self._next], now, min(due, STARTS_PER_TURN))

    def _start_until(self, now: int) -> None:
        starter = self._starter
        phase = self._phase
        dues, picks = self._dues, self._picks
        at = self._next
        stop = min(at + STARTS_PER_TURN, len(dues))
        while at < stop and dues[at] <= now:
            if len(starter.in_flight) < self._most_in_flight:
                starter.start(Call(), dues[at], phase, picks[at])
            else:
                starter.drop(dues[at], phase, picks[at], _FULL)
            at += 1
        self._next = at
        if at == len(dues):
            self._refill()

    def _drop_until(self, cutoff: int, failure: Failure) -> None:
        while self._dues:
            first, self._next = self._next, bisect_left(self._dues, cutoff, self._next)
            if self._next > first:
                dues = np.array(self._dues[first : self._next])
                picks = np.array(self._picks[first : self._next])
                self._recorder.record_unsent(self._phase, dues, picks, np.ones_like(dues), failure)
            if self._next < len(self._dues):
                return
            self._skip(self._dues[-1], cutoff, failure)
            self._refill()

    def _skip(self, since: int, cutoff: int, failure: Failure) -> None:
        """Counts a backlog too large to go through, sharing it among a sample of picks."""
        origin, start = self._timetable.origin, self._timetable.starts[self._phase]
        cutoff = min(cutoff, self._timetable.ends[self._phase])
        while since < cutoff:
            until = min(cutoff, since + SECOND - (since - origin) % SECOND)
            if skipped := self._arrivals.skip(until - start):
                size = min(skipped, BATCH)
                counts = skipped // size + (np.arange(size) < skipped % size)
                requests = self._draws.requests_in(self._plan.metadata.phases[self._phase], size)
                picks = self._draws.take(size, None, requests)
                self._recorder.record_unsent(
                    self._phase, np.full(size, since), picks, counts, failure
                )
            since = until
