"""Closes each second: adds the worker's view of itself to what was recorded, and reports it."""

import numpy as np

from asyncbench.core.plan import Plan, Share
from asyncbench.core.units import SECOND
from asyncbench.engine.clock import Clock
from asyncbench.engine.dispatcher import Dispatcher
from asyncbench.engine.events import Snapshot
from asyncbench.engine.recorder import Recorder
from asyncbench.engine.timetable import Timetable
from asyncbench.metrics import keys
from asyncbench.metrics.histogram import Histogram
from asyncbench.metrics.keys import Counter, Peak, TallyTable
from asyncbench.metrics.samples import microseconds
from asyncbench.results.sample_log import RawSamples
from asyncbench.schedule.users import UserSteps


class Reporter:
    def __init__(
        self,
        plan: Plan,
        share: Share,
        clock: Clock,
        timetable: Timetable,
        dispatcher: Dispatcher,
        recorder: Recorder,
        user_steps: dict[int, UserSteps],
    ) -> None:
        self._plan, self._share, self._clock, self._timetable = plan, share, clock, timetable
        self._dispatcher, self._recorder, self._user_steps = dispatcher, recorder, user_steps
        self._builder = recorder.builder
        self.second = 0
        self._reported_until = self._timed_at = self._busy_ns = 0

    def begin(self) -> None:
        self._reported_until = self._timed_at = self._timetable.origin
        self._busy_ns = self._clock.busy_ns()

    @property
    def next_at(self) -> int:
        return self._timetable.origin + (self.second + 1) * SECOND

    def account_for_time(self, phase: int) -> None:
        """Books the time since the last call, busy and in all, to a phase."""
        now, busy_ns = self._clock.now(), self._clock.busy_ns()
        row = (self._share.worker << keys.PAIR_SHIFT) + phase
        self._builder.add(
            TallyTable.BUSY, row, Counter.WALL_US, max(0, now - self._timed_at) // 1000
        )
        self._builder.add(
            TallyTable.BUSY, row, Counter.BUSY_US, max(0, busy_ns - self._busy_ns) // 1000
        )
        self._timed_at, self._busy_ns = now, busy_ns

    def report(self, *, draining: bool) -> Snapshot:
        """Its tally is not merged yet: that is `Sealer`'s job, off the sending loop."""
        now, timetable = self._clock.now(), self._timetable
        until = max(timetable.origin, min(now, self.next_at))
        self._describe_phases(until)
        in_flight = list(self._dispatcher.in_flight)
        if timetable.origin + self.second * SECOND < timetable.ends[-1] or in_flight:
            self._describe_second(until, len(in_flight))
        tally = self._recorder.take(in_flight, self._dispatcher.started)
        waiting = samples = None
        if self._plan.metadata.slo.stop_if:
            phases = self._plan.metadata.phases
            ages = [now - call.due for call in in_flight if not phases[call.phase].warmup]
            waiting = Histogram.of(microseconds(np.array(ages, np.int64)))
        if batches := self._recorder.take_samples():
            samples = RawSamples(self._share.worker, timetable.origin, batches)
        self.second += 1
        draining = draining and timetable.ends[-1] < until
        return Snapshot(self.second - 1, tally, waiting, samples, draining)

    def _describe_phases(self, until: int) -> None:
        timetable, since = self._timetable, self._reported_until
        for phase in range(timetable.phase_at(since - 1), timetable.phase_at(until - 1) + 1):
            start, end = timetable.starts[phase], min(timetable.ends[phase], until)
            for peak, instant in ((Peak.START_US, start), (Peak.END_US, end)):
                self._builder.peak(
                    TallyTable.PHASE, phase, peak, (instant - timetable.origin + 500) // 1000
                )
            if phase in self._user_steps and end > since:
                user_s = self._user_steps[phase].user_seconds(max(0, since - start), end - start)
                self._builder.add(TallyTable.PHASE, phase, Counter.USER_US, round(user_s * 1e6))
        self._reported_until = until

    def _describe_second(self, until: int, in_flight: int) -> None:
        timetable, users = self._timetable, 0
        phase = timetable.phase_at(until - 1)
        last_moment = min(until, timetable.ends[phase]) - 1
        if phase in self._user_steps and last_moment >= timetable.origin + self.second * SECOND:
            users = self._user_steps[phase].at(max(0, last_moment - timetable.starts[phase]))
        self._builder.add(TallyTable.SECOND, self.second, Counter.USERS, users)
        self._builder.add(TallyTable.SECOND, self.second, Counter.IN_FLIGHT, in_flight)
