"""One worker's run: takes the two loops through the phases, and emits a snapshot each second."""

import asyncio
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING

from asyncbench.core.call import Notice, Transport
from asyncbench.core.errors import Note
from asyncbench.core.plan import Plan, Share
from asyncbench.core.units import NEVER, SECOND
from asyncbench.engine import events
from asyncbench.engine.chat.calibration import CalibrationLoop
from asyncbench.engine.chat.sender import ChatSender
from asyncbench.engine.clock import Clock
from asyncbench.engine.closed_loop import ClosedLoop
from asyncbench.engine.dispatcher import Dispatcher, Starter
from asyncbench.engine.open_loop import OpenLoop
from asyncbench.engine.recording.recorder import FailureMonitor, Recorder
from asyncbench.engine.responses import Responses
from asyncbench.engine.snapshots import SnapshotMaker
from asyncbench.engine.stalls import StallLog
from asyncbench.engine.timetable import Timetable
from asyncbench.hooks.functions import HookFunctions
from asyncbench.metrics.keys import HOOK_TIMES
from asyncbench.schedule.draws import Draws

if TYPE_CHECKING:
    from asyncbench.engine.scenarios.runner import ScenarioRunner

GRACE_NS = 5 * SECOND
_SHORTEST_SLEEP_NS = 3 * SECOND
_LONGEST_STALL_NS = 30 * SECOND  # where the clock runs on during sleep, this is the only sign


class Engine:
    """Runs one worker's share of a plan. It is also its transport's Listener."""

    def __init__(
        self,
        plan: Plan,
        share: Share,
        clock: Clock,
        transport: Transport,
        emit: Callable[[events.Event], None],
        monitor: FailureMonitor,
        hooks: HookFunctions | None = None,
    ) -> None:
        self._metadata, self._phases = plan.metadata, plan.metadata.phases
        self._clock = clock
        self._emit = emit
        self._monitor = monitor
        self.timetable = timetable = Timetable(self._phases)
        self._stalls = stalls = StallLog()
        self._recorder = recorder = Recorder(plan, clock, timetable, stalls, monitor)
        hooks = hooks or {}
        self._has_caller = len(hooks) > len(plan.hook_code)  # a program gave one of them
        self._chat = ChatSender(plan, share, transport) if plan.has_chat else None
        if self._chat and plan.metadata.has_conversations:
            from asyncbench.engine.chat.scenario import converse

            hooks = {**hooks, "scenario": partial(converse, self._chat)}
        transport = self._chat or transport
        self._dispatcher = dispatcher = Dispatcher(plan, share, clock, transport, recorder)
        self._draws = draws = Draws(plan, share)
        on_response = hooks.get("on_response")
        responses = Responses(plan, share, clock, recorder, stalls, on_response, self.crash)
        common = (plan, share, clock, timetable, draws)
        self._scenarios: ScenarioRunner | None = None
        if "scenario" in hooks:
            from asyncbench.engine.scenarios import runner

            self._scenarios = runner.ScenarioRunner(
                *common, dispatcher, stalls, recorder, responses, hooks["scenario"], self.crash
            )
        elif "on_response" in hooks:
            dispatcher.on_end = responses.show_and_count
        self._collector = responses.collector
        if hooks.keys() & HOOK_TIMES:
            self._collector.start()
        self._starter: Starter = self._scenarios or dispatcher
        parts = (*common, self._starter, stalls)
        self._open_loop = OpenLoop(*parts, recorder, transport, self._phase_over)
        self._closed_loop = ClosedLoop(*parts, self._phase_over)
        self._calibration = self._chat and CalibrationLoop(
            plan,
            share,
            clock,
            timetable,
            dispatcher,
            recorder,
            monitor,
            self._chat,
            self._refuse,
            self._phase_over,
        )
        self._snapshots = SnapshotMaker(
            plan, share, clock, timetable, dispatcher, recorder, stalls, self._closed_loop.steps
        )
        self._heartbeat = clock.alarm(self._beat)
        self._ticker = clock.alarm(self._tick)
        self._slept_ns = 0
        self._phase = -1
        self._timeout_ns = plan.timeout_ns
        self._cancel_at = self._cancel_scenarios_at = NEVER
        self._is_draining = self._is_finished = self._is_between_phases = False
        self.done = dispatcher.done

    @property
    def leftover_tasks(self) -> list[asyncio.Task[None]]:
        """Those of scenarios that `abandon` has cancelled."""
        return self._scenarios.given_up if self._scenarios else []

    def tell(self, command: events.Command) -> None:
        if isinstance(command, events.Stop):
            self._stop(command.grace_ns)
        elif not self._is_draining:
            if self._chat:
                self._chat.use_scales(command.scales)
            if isinstance(command, events.Steer):
                self._steer(command)
            else:
                self._start_at(command.instant_ns)

    def connected(self, took_ns: int) -> None:
        self._recorder.record_time("connect", max(self._phase, 0), took_ns)

    def notice(self, notice: Notice) -> None:
        self._recorder.record_notice(notice, self._clock.now())

    def halt(self, reason: Note) -> None:
        if not self._is_draining:
            self._emit(events.Halted(reason))
            self._stop(GRACE_NS)

    def crash(self, error: BaseException) -> None:
        is_bug = isinstance(error, Exception)
        if not (is_bug or self._has_caller):
            self._emit(events.Halted(_exit_note(error)))
            self._stop(0)
            return
        self._emit(events.Crashed.of(error) if is_bug else events.Raised(error))
        self.abandon()
        self._emit(events.Finished())

    def abandon(self) -> None:
        """Stops at once, with no last snapshot, and cancels every alarm."""
        self._is_draining = self._is_finished = True
        for alarm in (self._heartbeat, self._ticker):
            alarm.cancel()
        self._open_loop.stop()
        self._closed_loop.stop()
        if self._calibration:
            self._calibration.stop()
        self._dispatcher.abandon()
        self._collector.stop()
        if self._scenarios:
            self._scenarios.close()

    def _start_at(self, instant_ns: int) -> None:
        self.timetable.start_at(instant_ns)
        if self._phase >= 0:
            self._resume()
            return
        self._snapshots.begin()
        self._dispatcher.watch_deadlines()
        self._ticker.set(self._snapshots.next_at)
        self._slept_ns = self._clock.slept_ns()
        self._schedule_heartbeat(instant_ns)
        self._go_on()

    def _steer(self, command: events.Steer) -> None:
        # If the command is late, what has come due meanwhile stays in the phase that it was in.
        earliest = max(self._clock.now(), self.timetable.starts[self._phase]) + 1
        if command.phase:
            self._metadata.add_phase(command.index, command.phase)
        self.timetable.replace_from(max(command.instant_ns, earliest), command.phase)
        if self._is_between_phases:
            self._resume()
        else:
            self._current_loop().end_sooner()

    def _resume(self) -> None:
        self._snapshots.skip_time()
        self._is_between_phases = False
        self._go_on()

    def _go_on(self) -> None:
        """Begins the next phase, or with none left, the drain."""
        if (following := self.timetable.after(self._phase)) is not None:
            self._begin(following)
            return
        self._is_draining = True
        if self._scenarios:
            self._cancel_scenarios_at = self.timetable.ends[-1] + self._timeout_ns
            self._cancel_at = self._cancel_scenarios_at + GRACE_NS

    def _begin(self, phase: int) -> None:
        self._phase = phase
        self._draws.begin(self._phase)
        self._current_loop().begin(self._phase)

    def _current_loop(self) -> OpenLoop | ClosedLoop | CalibrationLoop:
        if self._calibration and self._phases[self._phase].kind == "calibration":
            return self._calibration
        return self._open_loop if self._phases[self._phase].is_open else self._closed_loop

    def _phase_over(self) -> None:
        self._snapshots.account_for_time(self._phase)
        # After the last count too, since the load may be changed while other workers do theirs.
        if self.timetable.is_counted(self._phase):
            self._is_between_phases = True
            self._emit(events.CountDone(self._calibration.scales if self._calibration else {}))
        else:
            self._go_on()

    def _refuse(self, message: str) -> None:
        self._emit(events.Refused(message, in_calibration=True))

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
            self._snapshots.account_for_time(self._phase)
            self._settle(now)
            self.timetable.cut(now)
        self._cancel_at = min(self._cancel_at, now + grace_ns)
        self._dispatcher.stop_retrying()
        if self._scenarios:
            self._scenarios.cancel_all()

    def _settle(self, now: int) -> None:
        """Gives each request that was due its outcome, in phases that were yet to be begun too."""
        self._current_loop().settle(now)
        for phase in range(self._phase + 1, self.timetable.phase_at(now - 1) + 1):
            if phase not in self.timetable.skipped:
                self._begin(phase)
                self._current_loop().settle(now)

    def _schedule_heartbeat(self, now: int) -> None:
        dispatcher = self._dispatcher
        self._stalls.beat(now, len(dispatcher.in_flight), dispatcher.oldest_start())
        self._heartbeat.set(self._stalls.beat_at)

    def _beat(self) -> None:
        now = self._clock.now()
        beat_at = self._stalls.beat_at
        late_ns = now - beat_at
        self._recorder.record_time("loop_delay", self.timetable.phase_at(beat_at), late_ns)
        slept_before, self._slept_ns = self._slept_ns, self._clock.slept_ns()
        if self._slept_ns - slept_before > _SHORTEST_SLEEP_NS or late_ns > _LONGEST_STALL_NS:
            self._emit(events.Halted(_sleep_note(max(self._slept_ns - slept_before, late_ns))))
            self._stop(0)
        if self._scenarios and now >= self._cancel_scenarios_at:
            self._cancel_scenarios_at = NEVER
            self._scenarios.cancel_stuck(now)
            self._scenarios.cancel_all()
        is_idle = not (self._dispatcher.in_flight or self._starter.in_flight)
        if self._is_draining and (now >= self._cancel_at or is_idle):
            self._finish()
        else:
            self._schedule_heartbeat(now)

    def _tick(self) -> None:
        if not (self._is_draining or self._is_between_phases):
            self._snapshots.account_for_time(self._phase)
            if self._scenarios and self.timetable.is_counted(self._phase):  # or it would never end
                self._scenarios.cancel_stuck(self._clock.now())
        has_sent_all = self._is_between_phases and self.timetable.after(self._phase) is None
        self._emit(self._snapshots.take(draining=self._is_draining or has_sent_all))
        self._ticker.set(self._snapshots.next_at)
        self._monitor.second_ended(self._recorder.ended)

    def _finish(self) -> None:
        if self._scenarios:
            self._scenarios.close()
        self._dispatcher.cancel_all()
        self.abandon()
        while self._snapshots.next_at <= self._clock.now():
            self._emit(self._snapshots.take(draining=True))
        self._emit(self._snapshots.take(draining=True))
        self._monitor.run_ended(self._recorder.ended)
        self._emit(events.Finished())


def _sleep_note(nanoseconds: int) -> Note:
    return Note(
        "machine_slept",
        f"This machine slept for {nanoseconds / SECOND:,.0f} s, so the run was stopped. Keep it "
        "awake (caffeinate, systemd-inhibit), or run from a server.",
    )


def _exit_note(error: BaseException) -> Note:
    """A hook from a spec has no caller to reach, and must not choose the command's exit code."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    return Note(
        "hook_exit",
        f"A hook raised {type(error).__name__} in {PurePath(last.filename).name}, line "
        f"{last.lineno}, so the run was stopped. To fail a run, use response.fail() and a rule; to "
        "end one early, slo.stop_if.",
    )
