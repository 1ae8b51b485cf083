"""Starts a round of the scenario wherever the two loops would start a request."""

import asyncio
from collections.abc import Callable

from asyncbench.core.call import Call, Failure
from asyncbench.core.plan import Plan, Share
from asyncbench.core.request import Outcome
from asyncbench.engine.clock import Clock
from asyncbench.engine.dispatcher import Dispatcher
from asyncbench.engine.recording.recorder import Recorder
from asyncbench.engine.responses import Responses
from asyncbench.engine.scenarios.invocations import InvocationMaker
from asyncbench.engine.scenarios.round_call import RoundCall
from asyncbench.engine.scenarios.rounds import Round, RoundServices
from asyncbench.engine.scenarios.thinking import Thinkers
from asyncbench.engine.stalls import StallLog
from asyncbench.engine.timetable import Timetable
from asyncbench.hooks.functions import Scenario
from asyncbench.hooks.user import User, act_through
from asyncbench.metrics.keys import WorkerCounter
from asyncbench.schedule.draws import Draws

_FAILED = Failure(Outcome.EXCEPTION)  # tells the closed loop that a round's time is not usual


class ScenarioRunner:
    """One worker's rounds and users."""

    def __init__(
        self,
        plan: Plan,
        share: Share,
        clock: Clock,
        timetable: Timetable,
        draws: Draws,
        dispatcher: Dispatcher,
        stalls: StallLog,
        recorder: Recorder,
        responses: Responses,
        scenario: Scenario,
        on_crash: Callable[[BaseException], None],
    ) -> None:
        self.in_flight: dict[Round, None] = {}
        self.given_up: list[asyncio.Task[None]] = []  # they end at the loop's next turn
        self.on_user_free: Callable[[Call], None] = lambda call: None
        self._seed, self._share, self._timeout_ns = plan.seed, share, plan.timeout_ns
        self._users: dict[int, User] = {}  # of the closed loop
        closed = (phase for phase in plan.metadata.phases if not phase.is_open)
        self._next_arrival = max((int(phase.peak_load) for phase in closed), default=0)
        self._services = RoundServices(
            scenario,
            clock.now,
            timetable,
            dispatcher,
            responses,
            recorder.hook_figures,
            stalls,
            InvocationMaker(plan, draws),
            Thinkers(clock, stalls),
            draws.think_times(),
            self._round_ended,
            on_crash,
        )
        dispatcher.on_end = self._call_ended

    def start(self, call: Call, due: int, phase: int, pick: int) -> None:
        slot = Call(call.user)  # the loop's own is reused, and a round's tasks may outlive it
        slot.due, slot.phase, slot.pick = due, phase, pick
        user = self._user(call.user)
        act_through(user, started := Round(self._services, slot, user))
        self.in_flight[started] = None

    def drop(self, due: int, phase: int, pick: int, failure: Failure) -> None:
        self._services.dispatcher.drop(due, phase, pick, failure)
        self._services.figures.add_scenario(phase, WorkerCounter.SCENARIOS_FAILED, 0, 0)

    def cancel_stuck(self, now: int) -> None:
        """Cancels the rounds that have awaited something of their own for a whole timeout."""
        for each in list(self.in_flight):
            if not each.is_waiting_for_us and now - each.active_at >= self._timeout_ns:
                each.cancel_as_stuck()

    def cancel_all(self) -> None:
        for each in list(self.in_flight):
            each.cancel()

    def close(self) -> None:
        """Ends every round now, and counts every call that has ended."""
        services = self._services
        services.is_closed = True
        for each in list(self.in_flight):
            self.given_up.append(each.task)
            each.give_up()
        services.thinkers.cancel()
        for call in [*services.dispatcher.held, *services.dispatcher.in_flight]:
            if isinstance(call, RoundCall):  # else it is from the calibration
                call.ended.cancel()
                call.round.count(call)

    def _user(self, number: int) -> User:
        if number < 0:
            self._next_arrival += 1
            return User(self._share.unique(self._next_arrival - 1), self._seed)
        if number not in self._users:
            self._users[number] = User(self._share.unique(number), self._seed)
        return self._users[number]

    def _call_ended(self, call: Call) -> None:
        assert isinstance(call, RoundCall)
        call.response = self._services.responses.show(call)
        self._services.dispatcher.held[call] = None
        call.round.deliver(call)

    def _round_ended(self, ended: Round) -> None:
        del self.in_flight[ended]
        slot = ended.slot
        if slot.user >= 0 and not self._services.is_closed:
            if ended.outcome.has_failed:
                slot.extend().failure = _FAILED
            self.on_user_free(slot)
