"""One worker's run: leads the two loops through the phases, and reports each second."""

from collections.abc import Callable

from asyncbench.core.call import Transport
from asyncbench.core.errors import Note
from asyncbench.core.plan import Plan, Share
from asyncbench.core.units import MILLISECOND, NEVER, SECOND
from asyncbench.engine import events
from asyncbench.engine.clock import Clock
from asyncbench.engine.closed_loop import ClosedLoop
from asyncbench.engine.dispatcher import Dispatcher
from asyncbench.engine.open_loop import OpenLoop
from asyncbench.engine.recorder import Recorder
from asyncbench.engine.snapshots import Reporter
from asyncbench.engine.timetable import Timetable
from asyncbench.schedule.draws import Draws
from asyncbench.wire.failures import redact

GRACE_NS = 5 * SECOND
_HEARTBEAT_NS = 10 * MILLISECOND
_SHORTEST_SLEEP_NS = 3 * SECOND
_LONGEST_STALL_NS = 30 * SECOND  # where the clock runs on during sleep, this is the only sign


class Engine:
    """It is also its transport's Listener."""

    def __init__(
        self,
        plan: Plan,
        share: Share,
        clock: Clock,
        transport: Transport,
        emit: Callable[[events.Event], None],
    ) -> None:
        self._plan, self._clock, self._transport, self._emit = plan, clock, transport, emit
        self._timetable = timetable = Timetable(plan.metadata.phases)
        self._recorder = recorder = Recorder(plan, timetable, self._presentable, self._refused)
        self._dispatcher = dispatcher = Dispatcher(plan, share, clock, transport, recorder)
        parts = (plan, share, clock, timetable, Draws(plan, share), dispatcher)
        self._open_loop = OpenLoop(*parts, recorder, self._phase_over)
        self._closed_loop = ClosedLoop(*parts, self._phase_over)
        self._reporter = Reporter(
            plan, share, clock, timetable, dispatcher, recorder, self._closed_loop.steps
        )
        self._heart = clock.alarm(self._beat)
        self._ticker = clock.alarm(self._tick)
        self._beat_at = self._ended_at_tick = self._slept_ns = 0
        self._phase = -1
        self._cancel_at = NEVER
        self._is_draining = self._is_finished = False
        self.done = dispatcher.done

    def tell(self, command: events.Command) -> None:
        if isinstance(command, events.Stop):
            self._stop(command.grace_ns)
        elif not self._is_draining:
            self._timetable.go_on(command.instant_ns)
            if self._phase < 0:
                self._reporter.begin()
                self._dispatcher.watch_deadlines()
                self._ticker.set(self._reporter.next_at)
                self._slept_ns = self._clock.slept_ns()
                self._set_heart(command.instant_ns)
            self._begin_next()

    def connected(self, took_ns: int) -> None:
        self._recorder.record_own("connect", max(self._phase, 0), took_ns)

    def halt(self, reason: Note) -> None:
        if not self._is_draining:
            self._emit(events.Halted(reason))
            self._stop(GRACE_NS)

    def crash(self, error: BaseException) -> None:
        self._emit(events.Crashed.of(error))
        self.abandon()
        self._emit(events.Finished())

    def abandon(self) -> None:
        """Leaves no alarm behind."""
        self._is_draining = self._is_finished = True
        for alarm in (self._heart, self._ticker):
            alarm.cancel()
        self._open_loop.stop()
        self._closed_loop.stop()
        self._dispatcher.abandon()

    def _begin_next(self) -> None:
        self._phase += 1
        is_open = self._plan.metadata.phases[self._phase].is_open
        (self._open_loop if is_open else self._closed_loop).begin(self._phase)

    def _phase_over(self) -> None:
        self._reporter.account_for_time(self._phase)
        if self._phase + 1 == len(self._plan.metadata.phases):
            self._is_draining = True
        elif self._timetable.is_counted(self._phase):
            self._emit(events.CountDone())
        else:
            self._begin_next()

    def _stop(self, grace_ns: int) -> None:
        if self._is_finished:
            return
        if self._phase < 0:
            self.abandon()
            self._emit(events.Finished())
            return
        now = self._clock.now()
        if not self._is_draining:
            self._is_draining = True
            self._reporter.account_for_time(self._phase)
            self._timetable.cut(now)
            self._open_loop.stop()
            self._closed_loop.stop()
        self._cancel_at = min(self._cancel_at, now + grace_ns)
        self._dispatcher.stop_retrying()

    def _set_heart(self, now: int) -> None:
        self._beat_at = now + _HEARTBEAT_NS
        self._heart.set(self._beat_at)

    def _beat(self) -> None:
        now = self._clock.now()
        late_ns = now - self._beat_at
        self._recorder.record_own("loop_delay", self._timetable.phase_at(self._beat_at), late_ns)
        slept_before, self._slept_ns = self._slept_ns, self._clock.slept_ns()
        if self._slept_ns - slept_before > _SHORTEST_SLEEP_NS or late_ns > _LONGEST_STALL_NS:
            self._emit(events.Halted(_slept(max(self._slept_ns - slept_before, late_ns))))
            self._stop(0)
        if self._is_draining and (now >= self._cancel_at or not self._dispatcher.in_flight):
            self._finish()
        else:
            self._set_heart(now)

    def _tick(self) -> None:
        if not self._is_draining:
            self._reporter.account_for_time(self._phase)
        self._emit(self._reporter.report(draining=self._is_draining))
        self._ticker.set(self._reporter.next_at)
        ended_before, self._ended_at_tick = self._ended_at_tick, self._recorder.ended
        if self._recorder.refusals.keys_have_expired(self._ended_at_tick - ended_before):
            self._transport.keys_expired()

    def _finish(self) -> None:
        self._dispatcher.cancel_all()
        self.abandon()
        while self._reporter.next_at <= self._clock.now():
            self._emit(self._reporter.report(draining=True))
        self._emit(self._reporter.report(draining=True))
        if self._recorder.refusals.are_all(self._recorder.ended):
            self._refused()
        self._emit(events.Finished())

    def _refused(self) -> None:
        if failure := self._recorder.refusals.first:
            said = self._presentable(f"{failure.status} {failure.code or ''}: {failure.message}")
            self._emit(
                events.Refused(f"The target refused every request ({said}). {failure.refusal}")
            )

    def _presentable(self, message: str) -> str:
        return redact(message, (*self._plan.secrets, *self._transport.secrets()))


def _slept(nanoseconds: int) -> Note:
    return Note(
        "machine_slept",
        f"This machine slept for {nanoseconds / SECOND:,.0f} s, so the run was stopped. Keep it "
        "awake (caffeinate, systemd-inhibit), or run from a server.",
    )
