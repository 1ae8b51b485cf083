"""Runs the real engine on a virtual clock, against a target whose replies are scripted."""

import asyncio
import heapq
from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from itertools import count

from asyncbench.core.call import Failure
from asyncbench.core.plan import Share
from asyncbench.core.processes import WorkerInfo
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.engine import events
from asyncbench.engine.engine import GRACE_NS, Engine
from asyncbench.execution.access import AccessMonitor
from asyncbench.execution.aggregation.aggregator import Aggregator
from asyncbench.execution.steering import ChangePlanner
from asyncbench.metrics.fold import TallyFinisher
from asyncbench.planning.changes import load_change
from asyncbench.results.model import RunInfo
from asyncbench.results.result import Result
from asyncbench.spec.model import Spec
from tests.support.plans import plan as make_plan

MS = MILLISECOND
ORIGIN = 1000 * SECOND
running_clock = ContextVar("running_clock")  # of the latest `run_virtually`, for its hooks


def hold_loop(nanoseconds):
    """Makes the hook that calls it take that long."""
    running_clock.get().time += nanoseconds


class VirtualClock:
    """Leaps from alarm to alarm. During a stall no alarm rings, as in a stopped process."""

    def __init__(self, stalls=(), busy=0.0):
        self.time, self.slept = ORIGIN, 0
        self._stalls, self._busy = stalls, busy
        self._pending, self._order = [], count()

    def now(self):
        return self.time

    def busy_ns(self):
        return int((self.time - ORIGIN) * self._busy)

    def slept_ns(self):
        return self.slept

    def alarm(self, callback, *, exact=False):
        return _Alarm(self, callback)

    def at(self, when, callback):
        alarm = self.alarm(callback)
        alarm.set(when)
        return alarm

    def schedule(self, when, alarm):
        ticket, when = next(self._order), max(when, self.time)
        rings_at = when
        for start, end in alarm.stalls:
            if start <= rings_at - ORIGIN < end:
                rings_at = ORIGIN + end
        heapq.heappush(self._pending, (rings_at, when, ticket, alarm))
        return ticket

    def run(self):
        for _ in self._rings():
            pass

    async def run_with_tasks(self):
        """For scenarios: time stands still until every task has done all that it can."""
        for _ in self._rings():
            while asyncio.get_running_loop()._ready:
                await asyncio.sleep(0)

    def _rings(self):
        while self._pending:
            when, _, ticket, alarm = heapq.heappop(self._pending)
            if alarm.ticket == ticket:
                self.time = max(self.time, when)
                for start, end in self._stalls:
                    if start <= self.time - ORIGIN < end:
                        self.time = ORIGIN + end
                alarm.callback()
                yield


class _StalledClock:
    """One worker's view of the clock, with stalls that the other workers do not have."""

    def __init__(self, clock, stalls):
        self._clock, self._stalls = clock, stalls
        self.now, self.busy_ns, self.slept_ns = clock.now, clock.busy_ns, clock.slept_ns

    def alarm(self, callback, *, exact=False):
        return _Alarm(self._clock, callback, self._stalls)

    at = VirtualClock.at


class _Alarm:
    def __init__(self, clock, callback, stalls=()):
        self.clock, self.callback, self.stalls, self.ticket = clock, callback, stalls, None

    def set(self, when):
        self.ticket = self.clock.schedule(when, self)

    def cancel(self):
        self.ticket = None


@dataclass
class Sent:
    at: int
    index: int
    user: int
    model: str | None
    request: str
    body: bytes
    worker: int


class ScriptedTransport:
    """`answer(sent)` gives how long the reply takes (None: for ever), and maybe a Failure too."""

    def __init__(self, plan, clock, worker, answer, log):
        self._plan, self._clock, self._worker = plan, clock, worker
        self._answer, self._log = answer, log
        self.listener = None

    def send(self, call):
        kind, body, model = call.resolve(self._plan)
        call.sent, call.holder = self._clock.now(), None
        at = call.sent - ORIGIN
        self._log.append(Sent(at, call.index, call.user, model, kind.name, body.data, self._worker))
        answer = self._answer(self._log[-1])
        took, failure = answer if isinstance(answer, tuple) else (answer, None)
        if failure and failure.is_own_drop:
            call.sent = 0
        if took is not None:
            call.holder = self._clock.at(ORIGIN + at + took, lambda: self._reply(call, failure))

    def together(self, sending):
        sending()

    def _reply(self, call, failure: Failure | None):
        call.first_byte = call.end = self._clock.now()
        call.received = 2
        if failure:
            call.extend().failure = failure
        self.listener.done(call)

    def abort(self, call):
        if call.holder:
            call.holder.cancel()

    async def open(self):
        pass

    async def close(self):
        pass

    def secrets(self):
        return []

    def keys_expired(self):
        pass


@dataclass
class Trial:
    clock: VirtualClock
    sent: list[Sent] = field(default_factory=list)
    reports: list[events.Snapshot] = field(default_factory=list)
    other_events: list = field(default_factory=list)
    engines: list[Engine] = field(default_factory=list)
    progress: list = field(default_factory=list)
    steer: Callable | None = None  # for a script
    result: Result | None = None
    stopped_after_s: int | None = None  # by `stop_if` or an early stop

    @property
    def times(self):
        return [each.at for each in self.sent]


class _Coordinator:
    """Does for virtual engines what the real one does: starts, adds up, and stops them."""

    def __init__(self, plan, trial, workers, folder):
        self._plan, self._trial, self._workers = plan, trial, workers
        self._info = RunInfo(0, [WorkerInfo("here")] * workers)
        self._aggregator = Aggregator(plan, folder, self._info)
        self._aggregator.open()
        self._changes = ChangePlanner(plan.metadata)
        trial.steer = self.steer
        self._seconds = defaultdict(list)
        self._counts_done, self._scales = 0, {}

    def tell(self, command):
        for engine in self._trial.engines:
            engine.tell(command)

    def start(self):
        held = self._changes.start_at(now := self._trial.clock.now())
        self.tell(replace(held, scales=self._scales) if held else events.StartAt(now, self._scales))

    def steer(self, at_s, early_ns=200 * MS, **keys):
        """Changes the load at that time, or with no keys, finishes. Workers hear of it early."""
        at = ORIGIN + round(at_s * SECOND)

        def ask():
            if not keys:
                self.tell(self._changes.finish(at))
                return
            self._changes.check(change := load_change(**keys), at)
            if command := self._changes.change(change, at):
                self.tell(command)

        self._trial.clock.at(at - early_ns, ask)

    def listener(self, share):
        finisher, clock = TallyFinisher(self._plan, share), self._trial.clock

        def emit(event):
            if isinstance(event, events.Snapshot):
                self._add(replace(event, tally=finisher.finish(event.tally)))
            elif isinstance(event, events.CountDone):
                if self._changes.has_left_the_plan:
                    return
                self._counts_done += 1
                self._scales |= event.scales
                if self._counts_done % self._workers == 0:
                    clock.at(clock.now() + 1, self.start)
            else:
                self._trial.other_events.append(event)

        return emit

    def _add(self, snapshot):
        self._trial.reports.append(snapshot)
        self._seconds[snapshot.second].append(snapshot)
        if len(self._seconds[snapshot.second]) < self._workers:
            return
        progress, stop = self._aggregator.add(snapshot.second, self._seconds.pop(snapshot.second))
        self._trial.progress += filter(None, [progress])
        if stop and self._trial.stopped_after_s is None:
            self._trial.stopped_after_s = snapshot.second + 1
            self._info.cause, self._info.reasons = stop.cause, [stop.note]
            self._trial.clock.at(0, lambda: self.tell(events.Stop(GRACE_NS)))

    def result(self):
        for second in sorted(self._seconds):
            self._aggregator.add(second, self._seconds[second])
        self._aggregator.close(discard=False)
        return self._aggregator.result()


def run_virtually(
    data,
    answer=5 * MS,
    *,
    workers=1,
    stalls=(),
    own_stalls=(),
    busy=0.0,
    script=None,
    adjust=None,
    folder=None,
    **hooks,
):
    """`stalls` stop every worker, and `own_stalls` only the first.

    `script(trial)` may set alarms of its own before the run begins, and `adjust(plan)` change it.
    """
    data = {**data, "load": {"seed": 1, **data.get("load", {})}}
    plan = make_plan(Spec.from_dict(data), simulated=True, functions=hooks)
    plan = adjust(plan) if adjust else plan
    trial = Trial(VirtualClock(stalls, busy))
    running_clock.set(trial.clock)
    coordinator = _Coordinator(plan, trial, workers, folder)
    scripted = answer if callable(answer) else lambda sent: answer
    for share in (Share(index, index, workers) for index in range(workers)):
        clock = trial.clock if share.index else _StalledClock(trial.clock, own_stalls)
        transport = ScriptedTransport(plan, clock, share.worker, scripted, trial.sent)
        emit = coordinator.listener(share)
        monitor = AccessMonitor(plan, transport, emit)
        transport.listener = Engine(plan, share, clock, transport, emit, monitor, hooks)
        trial.engines.append(transport.listener)
    if script:
        script(trial)
    coordinator.start()
    if plan.metadata.has_scenario:
        asyncio.run(trial.clock.run_with_tasks())
    else:
        trial.clock.run()
    trial.result = coordinator.result()
    return trial
