"""Makes each second's Snapshot, from what was recorded and from the state of the worker."""

from dataclasses import dataclass

import numpy as np

from asyncbench.core.call import Call
from asyncbench.core.plan import Plan, Share
from asyncbench.core.slo import GOOD_RATE
from asyncbench.core.units import SECOND
from asyncbench.engine.clock import Clock
from asyncbench.engine.dispatcher import Dispatcher
from asyncbench.engine.events import Snapshot
from asyncbench.engine.recording.missing import has_missed
from asyncbench.engine.recording.recorder import Recorder
from asyncbench.engine.stalls import StallLog
from asyncbench.engine.timetable import Timetable
from asyncbench.metrics.histogram import Histogram
from asyncbench.metrics.keys import Peak, TallyTable, WorkerCounter, pair_row
from asyncbench.metrics.reuse.calls import ModelCalls
from asyncbench.metrics.samples import microseconds
from asyncbench.results.sample_log import RawSamples
from asyncbench.schedule.users import UserSteps

_MARGIN_NS = 5 * SECOND  # requests that have yet to start may be a few seconds overdue


@dataclass
class SnapshotMaker:
    plan: Plan
    share: Share
    clock: Clock
    timetable: Timetable
    dispatcher: Dispatcher
    recorder: Recorder
    stalls: StallLog
    user_steps: dict[int, UserSteps]
    second: int = 0  # the one that the next snapshot covers

    def begin(self) -> None:
        self._covered_until = self._timed_at = self.timetable.origin
        self._busy_ns = self.clock.busy_ns()

    @property
    def next_at(self) -> int:
        return self.timetable.origin + (self.second + 1) * SECOND

    def account_for_time(self, phase: int) -> None:
        """Adds the time since the last call, and the busy part of it, to a phase."""
        now, busy_ns = self.clock.now(), self.clock.busy_ns()
        row = pair_row(self.share.worker, phase)
        add = self.recorder.builder.add
        add(TallyTable.BUSY, row, WorkerCounter.WALL_US, max(0, now - self._timed_at) // 1000)
        add(TallyTable.BUSY, row, WorkerCounter.BUSY_US, max(0, busy_ns - self._busy_ns) // 1000)
        self._timed_at, self._busy_ns = now, busy_ns

    def skip_time(self) -> None:
        """Leaves the time between two phases, in which connections are opened, out of both."""
        self._timed_at, self._busy_ns = self.clock.now(), self.clock.busy_ns()

    def take(self, *, draining: bool) -> Snapshot:
        """The next second's snapshot. Its tally must go through a TallyFinisher to be read."""
        now = self.clock.now()
        until = max(self.timetable.origin, min(now, self.next_at))
        self.stalls.catch_up(now)
        self._describe_phases(until)
        in_flight = list(self.dispatcher.in_flight)
        if self.next_at - SECOND < self.timetable.ends[-1] or in_flight:
            self._describe_second(until, len(in_flight))
        unrecorded = [*in_flight, *self.dispatcher.held]
        tally = self.recorder.take(unrecorded, self.dispatcher.started)
        waiting, missing = self._in_flight(in_flight, now)
        # Other workers' requests that queued behind a burst may end a little after it has cleared.
        since = self.next_at - 2 * SECOND
        backlog_us = self.stalls.worst_backlog_ns(since, until) // 1000
        self.stalls.forget(min(since, in_flight[0].due if in_flight else since) - _MARGIN_NS)
        samples = None
        if batches := self.recorder.take_samples():
            samples = RawSamples(self.share.worker, self.timetable.origin, batches)
        draining = draining and self.timetable.ends[-1] < self.next_at
        self.second += 1
        return Snapshot(
            self.second - 1,
            tally,
            waiting,
            samples,
            draining,
            backlog_us,
            self.share.worker,
            self._model_calls(unrecorded, now),
            missing,
        )

    def _model_calls(self, unrecorded: list[Call], now: int) -> ModelCalls | None:
        if not self.plan.metadata.may_call_models:
            return None
        oldest = min((call.started for call in unrecorded), default=now)
        return ModelCalls(self.recorder.take_model_calls(), oldest - self.timetable.origin)

    def _in_flight(self, calls: list[Call], now: int) -> tuple[dict[int, Histogram], int]:
        """A Snapshot's `waiting` and `missing`, if any rule needs them."""
        metadata = self.plan.metadata
        if not (calls and (metadata.slo.stop_if or metadata.slo.early_stop)):
            return {}, 0
        phases, since = np.array([(call.phase, call.left_at() or now) for call in calls]).T
        own = self.stalls.backlog_delay(since) + self.stalls.lost(since, np.full_like(since, now))
        ages = microseconds(now - since - own)
        waiting = {at: Histogram.of(ages[phases == at]) for at in np.unique(phases).tolist()}
        if not any(rule.metric == GOOD_RATE for rule in metadata.slo.stop_if):
            return waiting, 0
        return waiting, sum(
            has_missed(metadata, call, now, own_ns)
            for call, own_ns in zip(calls, np.broadcast_to(own, len(calls)).tolist(), strict=True)
            if not metadata.phases[call.phase].warmup
        )

    def _describe_phases(self, until: int) -> None:
        timetable, builder = self.timetable, self.recorder.builder
        since = self._covered_until
        for phase in range(timetable.phase_at(since - 1), timetable.phase_at(until - 1) + 1):
            if phase in timetable.skipped:
                continue
            start, end = timetable.starts[phase], min(timetable.ends[phase], until)
            for peak, instant in ((Peak.START_US, start), (Peak.END_US, end)):
                offset_us = (instant - timetable.origin + 500) // 1000
                builder.peak(TallyTable.PHASE, phase, peak, offset_us)
            if end > (begun := max(start, since)):
                self._describe_span(phase, begun, end)
        self._covered_until = until

    def _describe_span(self, phase: int, since: int, until: int) -> None:
        """Adds some of a phase's time, and the part of it that was lost."""
        add = self.recorder.builder.add
        wall_us = (until - since) // 1000
        # An open loop makes up for a short stall at once.
        lost_ns = self.stalls.total(since, until, short_too=phase in self.user_steps)
        if phase in self.user_steps:
            start = self.timetable.starts[phase]
            counter = WorkerCounter.USER_US
            span_us = round(self.user_steps[phase].user_seconds(since - start, until - start) * 1e6)
        else:
            counter, span_us = WorkerCounter.WALL_US, wall_us
        add(TallyTable.PHASE, phase, counter, span_us)
        # A hook holds up every user but its own, whose wait is counted as lag.
        others_us = span_us - wall_us
        lost = max(span_us * lost_ns, others_us * self.stalls.total_in_hooks(since, until))
        add(TallyTable.PHASE, phase, WorkerCounter.LOST_US, lost // (until - since))
        if phase in self.user_steps:
            row = pair_row(self.second, phase)
            add(TallyTable.DUE, row, WorkerCounter.USER_US, span_us)
            add(TallyTable.DUE, row, WorkerCounter.LOST_US, lost // (until - since))

    def _describe_second(self, until: int, in_flight: int) -> None:
        phase = self.timetable.phase_at(until - 1)
        last_moment = min(until, self.timetable.ends[phase]) - 1
        users = 0
        if phase in self.user_steps and last_moment >= self.next_at - SECOND:
            users = self.user_steps[phase].at(max(0, last_moment - self.timetable.starts[phase]))
        add = self.recorder.builder.add
        add(TallyTable.SECOND, self.second, WorkerCounter.USERS, users)
        add(TallyTable.SECOND, self.second, WorkerCounter.IN_FLIGHT, in_flight)
        if users:  # which shows whether they are all stuck
            row = pair_row(self.second, phase)
            add(TallyTable.DUE, row, WorkerCounter.USERS, users)
            add(TallyTable.DUE, row, WorkerCounter.IN_FLIGHT, min(users, in_flight))
