"""Runs the real engine on a virtual clock, against a target whose replies are scripted."""

import heapq
from dataclasses import dataclass, field, replace
from itertools import count

from asyncbench.core.call import Failure
from asyncbench.core.plan import Share
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.engine import events
from asyncbench.engine.engine import Engine
from asyncbench.execution.access import AccessMonitor
from asyncbench.metrics.fold import TallyFinisher
from asyncbench.metrics.tally import merge
from asyncbench.results.model import RunInfo, WorkerInfo
from asyncbench.results.result import Result
from asyncbench.results.summary import summarize
from asyncbench.results.timeline import RunTotals
from asyncbench.spec.model import Spec
from tests.support.plans import plan as make_plan

MS = MILLISECOND
ORIGIN = 1000 * SECOND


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
        ticket = next(self._order)
        heapq.heappush(self._pending, (max(when, self.time), ticket, alarm))
        return ticket

    def run(self):
        while self._pending:
            when, ticket, alarm = heapq.heappop(self._pending)
            if alarm.ticket == ticket:
                self.time = max(self.time, when)
                for start, end in self._stalls:
                    if start <= self.time - ORIGIN < end:
                        self.time = ORIGIN + end
                alarm.callback()


class _Alarm:
    def __init__(self, clock, callback):
        self.clock, self.callback, self.ticket = clock, callback, None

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
        kind, body, model = self._plan.resolve(call.pick)
        call.sent, call.holder = self._clock.now(), None
        at = call.sent - ORIGIN
        self._log.append(Sent(at, call.index, call.user, model, kind.name, body.data, self._worker))
        answer = self._answer(self._log[-1])
        took, failure = answer if isinstance(answer, tuple) else (answer, None)
        if took is not None:
            call.holder = self._clock.at(call.sent + took, lambda: self._reply(call, failure))

    def _reply(self, call, failure: Failure | None):
        call.first_byte = call.end = self._clock.now()
        call.received = 2
        if failure:
            call.extend().failure = failure
        self.listener.done(call)

    def abort(self, call):
        if call.holder:
            call.holder.cancel()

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
    result: Result | None = None

    @property
    def times(self):
        return [each.at for each in self.sent]


def run_virtually(data, answer=5 * MS, *, workers=1, stalls=(), busy=0.0, script=None):
    """`script(trial)` may set alarms of its own before the run begins."""
    data = {**data, "load": {"seed": 1, **data.get("load", {})}}
    plan = make_plan(Spec.from_dict(data), simulated=True)
    trial = Trial(VirtualClock(stalls, busy))
    counts_done = []

    def listener(share):
        finisher = TallyFinisher(plan, share)

        def emit(event):
            if isinstance(event, events.Snapshot):
                trial.reports.append(replace(event, tally=finisher.finish(event.tally)))
            elif isinstance(event, events.CountDone):
                counts_done.append(share)
                if len(counts_done) % workers == 0:
                    trial.clock.at(trial.clock.now() + 1, start_all)
            else:
                trial.other_events.append(event)

        return emit

    def start_all():
        for engine in trial.engines:
            engine.tell(events.StartAt(trial.clock.now()))

    for share in (Share(index, index, workers) for index in range(workers)):
        scripted = answer if callable(answer) else lambda sent: answer
        transport = ScriptedTransport(plan, trial.clock, share.worker, scripted, trial.sent)
        emit = listener(share)
        monitor = AccessMonitor(plan, transport, emit)
        transport.listener = Engine(plan, share, trial.clock, transport, emit, monitor)
        trial.engines.append(transport.listener)
    if script:
        script(trial)
    start_all()
    trial.clock.run()

    totals = RunTotals(plan.metadata)
    for second in sorted({snapshot.second for snapshot in trial.reports}):
        totals.add(merge(*(each.tally for each in trial.reports if each.second == second)))
    trial.result = Result(**summarize(totals, RunInfo(0, [WorkerInfo("here")] * workers)))
    return trial
