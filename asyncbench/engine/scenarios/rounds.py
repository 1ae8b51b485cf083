"""One round: a user's run of the scenario, from when it was due until it returns."""

import asyncio
import sys
import types
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from asyncbench.core.call import Call, Failure, failure_of
from asyncbench.core.request import Outcome
from asyncbench.engine.dispatcher import Dispatcher
from asyncbench.engine.responses import Responses, blame
from asyncbench.engine.scenarios.invocations import InvocationMaker
from asyncbench.engine.scenarios.outcome import RoundOutcome
from asyncbench.engine.scenarios.round_call import RoundCall
from asyncbench.engine.scenarios.thinking import Thinkers
from asyncbench.engine.stalls import StallLog
from asyncbench.engine.timetable import Timetable
from asyncbench.hooks.functions import Scenario
from asyncbench.hooks.response import Response
from asyncbench.hooks.user import CallOptions, User
from asyncbench.metrics.hook_figures import NO_SCOPE, HookFigures

_STUCK = Failure(
    Outcome.EXCEPTION,
    None,
    "stuck",
    "The scenario made no call for a whole load.timeout, and was cancelled. See what it awaits",
)


@dataclass
class RoundServices:
    """The parts of a worker that its rounds share."""

    scenario: Scenario
    now: Callable[[], int]
    timetable: Timetable
    dispatcher: Dispatcher
    responses: Responses
    figures: HookFigures
    stalls: StallLog
    invocations: InvocationMaker
    thinkers: Thinkers
    think_time: Callable[[], int]
    on_end: Callable[["Round"], None]
    on_crash: Callable[[BaseException], None]
    is_closed: bool = False  # the run is over
    makes_tasks: bool = False  # the scenario has been seen to make calls from tasks of its own

    @cached_property
    def loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()


class Round:
    """Runs the scenario once, and does what its user asks.

    `slot` stands for it in the open or closed loop. A response is counted when the scenario next
    awaits, so the coroutine is stepped from here, and each step is timed.
    """

    __slots__ = (
        "_answered", "_children", "_has_begun", "_held_since", "_is_cancelled", "_is_stepping",
        "_late_ns", "_ready_at", "_services", "_undelivered", "_user", "_waits", "active_at",
        "has_ended", "outcome", "slot", "task",
    )  # fmt: skip

    def __init__(self, services: RoundServices, slot: Call, user: User) -> None:
        self.slot, self._services, self._user = slot, services, user
        self.outcome = RoundOutcome(services.figures, slot.phase)
        self.active_at = slot.due  # when it began, or last had a response or a thought
        self.has_ended = self._has_begun = self._is_cancelled = self._is_stepping = False
        self._answered: list[RoundCall] = []
        self._undelivered: list[RoundCall] = []  # see `_count_at_await`
        self._children: set[asyncio.Task[Any]] | None = None  # its own tasks that have made calls
        self._waits = self._late_ns = self._ready_at = self._held_since = 0
        self.task = services.loop.create_task(self._run())

    @property
    def is_waiting_for_us(self) -> bool:
        return self._waits > 0

    async def invoke(self, options: CallOptions) -> Response:
        services = self._services
        if services.is_closed:
            await _cancel_caller()
        task = None if self._is_stepping else asyncio.current_task()
        if task is not None:
            self._count_only([call for call in self._answered if call.task is task])
            self._children = self._children or set()
            self._children.add(task)
            services.makes_tasks = True
        collector = services.responses.collector
        began, call = collector.net_now(), RoundCall(self.slot.user)
        services.invocations.prepare(call, options, self.slot.pick, self._user.id)
        call.due = self._due()
        call.phase = services.timetable.phase_at(call.due)
        call.round, call.task, call.made_during = self, task, sys.exception()
        call.ended = services.loop.create_future()
        self.outcome.call_started()
        services.dispatcher.start_prepared(call)
        if self._held_since:  # sending is our own time
            self._held_since += collector.net_now() - began
        self._count_before_waiting_for_us()
        self._waits += 1
        try:
            await call.ended
        except asyncio.CancelledError:
            self.count(call)  # if it has ended; else the call goes on, and is counted then
            raise
        finally:
            self._waits -= 1
        self._resume_from(call.end)
        self._answered.append(call)
        if task is not None:
            self._held_since = collector.net_now()
        if self.has_ended:  # a task that the scenario left behind
            services.loop.call_soon(self._count_only, [call])
        return call.response

    async def think(self, nanoseconds: int | None) -> None:
        services = self._services
        if services.is_closed:
            await _cancel_caller()
        until = self._due() + (services.think_time() if nanoseconds is None else nanoseconds)
        self._count_before_waiting_for_us()
        self._waits += 1
        try:
            await services.thinkers.until(until)
        finally:
            self._waits -= 1
        self._resume_from(until)

    def record(self, name: str, value: float) -> None:
        phase = self._services.timetable.phase_at(self._due())
        self._services.figures.add_value(phase, NO_SCOPE, name, value)

    def count(self, call: RoundCall) -> None:
        """Counts a call that has ended, unless it has been."""
        held = self._services.dispatcher.held
        if call in held:
            del held[call]
            self._services.responses.count(call, call.response)
            self.outcome.call_counted(call)

    def deliver(self, call: RoundCall) -> None:
        """Wakes what awaits a call that has ended."""
        if call.ended.done():  # nothing does any more
            self.count(call)
            return
        call.ended.set_result(None)
        if call.task is not None:  # this is then called just after that task's step
            self._services.loop.call_soon(self._time_step, call.phase)

    def cancel(self) -> None:
        """Cancels the scenario, only once, so that its `finally` blocks can finish."""
        if not self._is_cancelled:
            self._is_cancelled = True
            self.task.cancel()
            if not self._has_begun:
                self._end(is_cancelled=True)

    def cancel_as_stuck(self) -> None:
        if self._is_cancelled:
            self.give_up()
            return
        self._count_answered()
        self._fail_alone(_STUCK)
        self.active_at = self._services.now()
        self.cancel()

    def give_up(self) -> None:
        """Ends the round now. The scenario is closed, and is never stepped again."""
        self._end(is_cancelled=True)
        self.task.cancel()

    def _begin_step(self) -> None:
        self._held_since = self._services.responses.collector.net_now()

    def _time_step(self, phase: int) -> None:
        if self._held_since:
            self._services.responses.time_hook("scenario", phase, self._held_since)
            self._held_since = 0

    def _due(self) -> int:
        """When what the scenario does now would have been done, but for its own time and ours."""
        return self._ready_at if self._is_stepping else self._services.now() - self._late_ns

    def _resume_from(self, instant: int) -> None:
        self._ready_at = self.active_at = instant
        self._late_ns = 0

    async def _run(self) -> None:
        self._has_begun = True
        self._late_ns = self._services.now() - self.slot.due
        is_cancelled = False
        try:
            await self._step_through(self._scenario())
        except (Exception, asyncio.CancelledError) as error:
            is_cancelled = isinstance(error, asyncio.CancelledError) and self.task.cancelling() > 0
            if not (is_cancelled or self.has_ended):
                self._blame(error)
        except GeneratorExit:
            raise
        except BaseException as error:  # such as pytest.fail(), which is meant for the caller
            self._is_cancelled = True
            self._services.on_crash(error)
        try:
            self._blame_children()
            self._end(is_cancelled=is_cancelled or self._is_cancelled)
        except Exception as error:
            self._services.on_crash(error)

    async def _scenario(self) -> None:
        await self._services.scenario(self._user)

    @types.coroutine
    def _step_through(self, scenario: Coroutine[Any, Any, None]) -> Generator[Any, Any, None]:
        services, collector = self._services, self._services.responses.collector
        thrown: BaseException | None = None
        while not self.has_ended:
            # The first steps of the tasks that this step makes come between these two callbacks.
            if times_tasks := services.makes_tasks:
                services.loop.call_soon(self._begin_step)
            began = services.now()
            self._is_stepping, self._ready_at = True, began - self._late_ns
            self._held_since = began - collector.total_ns
            try:
                awaited = scenario.send(None) if thrown is None else scenario.throw(thrown)
            except StopIteration:
                return
            finally:
                self._is_stepping, thrown = False, None
                self._time_step(phase := services.timetable.phase_at(began))
                if times_tasks:
                    services.loop.call_soon(self._time_step, phase)
            self._count_at_await()
            try:
                yield awaited
            except (Exception, asyncio.CancelledError) as error:
                thrown = error
        with suppress(RuntimeError):  # it awaited again
            scenario.close()

    def _blame(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup):  # from a TaskGroup
            error = error.exceptions[0]
        if len(self._answered) == 1 and self._answered[0].made_during is not error:
            blame(self._answered[0].extend(), error)
        else:
            self._fail_alone(failure_of(error))

    def _blame_children(self) -> None:
        """Counts the exceptions of its tasks that nothing has looked at."""
        for task in self._children or ():
            is_unseen = task.done() and getattr(task, "_log_traceback", False)
            if is_unseen and not self.has_ended and (error := task.exception()):
                self._fail_alone(failure_of(error))

    def _fail_alone(self, failure: Failure) -> None:
        """Counts a failure of the scenario that none of its calls can carry, as a request."""
        services, pick = self._services, self.slot.pick
        self.outcome.has_failed, now = True, services.now()
        details = services.invocations.for_scenario(pick, self._user.id)
        services.dispatcher.drop(now, services.timetable.phase_at(now), pick, failure, details)

    def _count_at_await(self) -> None:
        """Counts its responses, but leaves those of its tasks until the await after this one.

        `asyncio.as_completed` hands a task's response over some turns of the loop after it came.
        """
        if not self._children:
            self._count_answered()
            return
        of_tasks = [call for call in self._answered if call.task is not None]
        self._answered = [call for call in self._answered if call.task is None]
        self._count_answered()
        self._undelivered = of_tasks

    def _count_before_waiting_for_us(self) -> None:
        """A scenario that awaits `invoke` or `think` is not waiting for its tasks' responses."""
        if self._is_stepping and self._children:
            self._count_answered()

    def _count_answered(self) -> None:
        if self._undelivered:
            self._answered[:0], self._undelivered = self._undelivered, []
        for call in self._answered:
            self.count(call)
        self._answered.clear()

    def _count_only(self, calls: list[RoundCall]) -> None:
        for call in calls:
            self.count(call)
        self._answered = [call for call in self._answered if call not in calls]

    def _end(self, *, is_cancelled: bool) -> None:
        if self.has_ended:
            return
        self.has_ended = True
        # What it did after its last response is the next round's lag.
        ended_with_call = self._answered and self._answered[-1].end == self._ready_at
        self.slot.end = self._ready_at if ended_with_call else self._services.now()
        self._count_answered()
        due, end = self.slot.due, self.slot.end
        hooks_ns = self._services.stalls.total_in_hooks(due, end)
        self.outcome.scenario_ended(end - due, hooks_ns, is_cancelled=is_cancelled)
        self._services.on_end(self)


async def _cancel_caller() -> None:
    """It first lets the loop turn, in case the caller catches this and tries again."""
    await asyncio.sleep(0)
    raise asyncio.CancelledError
