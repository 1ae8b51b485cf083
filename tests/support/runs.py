"""Whole runs of the real engine in virtual time, so that every figure of a report is known."""

import heapq
import itertools
import random
from dataclasses import dataclass, replace
from functools import cache

from asyncbench.core.call import Failure
from asyncbench.core.plan import PlanMetadata, Share
from asyncbench.core.processes import WorkerInfo
from asyncbench.core.request import Outcome
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.engine import events
from asyncbench.engine.engine import Engine
from asyncbench.execution.access import AccessMonitor
from asyncbench.execution.aggregation.aggregator import Aggregator
from asyncbench.metrics.fold import TallyFinisher
from asyncbench.results.model import RunInfo
from asyncbench.results.result import Result
from asyncbench.spec.model import Spec
from tests.support.plans import plan

STARTED_AT = 1_800_000_000.25
THROTTLE = Failure(Outcome.THROTTLED, 400, "ThrottlingException")
CRASH = Failure(Outcome.MODEL_ERROR, 424, "ModelError", "Received server error (500) from primary")
RESET = Failure(Outcome.CONNECTION_ERROR, None, "reset", "Connection reset by peer")
HOSTILE_NAME = "=1+1 </script><img src=x onerror=alert(1)> [bold]a|b_ *c* $d$ \u6a21"
HOSTILE_MESSAGE = "<script>alert(1)</script> \x1b[2J [red]x[/red] ]]> \x00 \u202e https://a.invalid"


class Clock:
    def __init__(self):
        self._now, self._queue, self._order = SECOND, [], itertools.count()

    def now(self):
        return self._now

    def busy_ns(self):
        return self._now // 20

    def slept_ns(self):
        return 0

    def alarm(self, callback, *, exact=False):
        return Alarm(self, callback)

    def at(self, when, callback):
        entry = [max(when, self._now), next(self._order), callback]
        heapq.heappush(self._queue, entry)
        return entry

    def run(self):
        while self._queue:
            when, _, callback = heapq.heappop(self._queue)
            if callback:
                self._now = when
                callback()


class Alarm:
    def __init__(self, clock, callback):
        self._clock, self._callback, self._entry = clock, callback, [0, 0, None]

    def set(self, when):
        self.cancel()
        self._entry = self._clock.at(when, self._callback)

    def cancel(self):
        self._entry[2] = None


class Server:
    """A transport. `took_ms` and `failure` are functions of the call."""

    def __init__(self, took_ms=lambda call: 20, failure=lambda call: None, workers=9999, tokens=0):
        self._took_ms, self._failure, self._tokens = took_ms, failure, tokens
        self._free_at = [0] * workers
        self.clock = self.engine = None

    def send(self, call):
        call.sent = self.clock.now()
        begins = max(call.sent, self._free_at[0])
        ends = begins + round(self._took_ms(call) * MILLISECOND)
        heapq.heapreplace(self._free_at, ends)
        call.holder = self.clock.at(ends, lambda: self._reply(call, begins, ends))

    def _reply(self, call, begins, ends):
        call.first_byte, call.end, call.received = ends, ends, 512
        if failure := self._failure(call):
            call.fail(failure, ends)
        elif self._tokens:
            extras = call.extend()
            extras.tokens, extras.last_token = self._tokens, ends
            extras.first_chunk = extras.first_token = begins + (ends - begins) // 5
            extras.later_tokens, extras.has_ending = self._tokens - 1, True
            extras.arrivals = [ends]
        self.engine.done(call)

    def together(self, sending):
        sending()

    def abort(self, call):
        call.holder[2] = None

    def secrets(self):
        return []


@dataclass
class Run:
    result: Result
    metadata: PlanMetadata
    progress: list


def run(spec, *servers, stop_at_s=None):
    """With several servers, each is a node of a cluster. Stages must end by time."""
    defaults = {"target": {"endpoint": "mme-nlp"}, "request": {"body": "x" * 2048}}
    load = {"seed": 7} | spec.get("load", {})
    planned = plan(Spec.from_dict(defaults | spec | {"load": load}), simulated=True)
    servers = servers or (Server(),)
    reports = []
    for at, server in enumerate(servers):
        reports += _work(planned, Share(at, at, len(servers)), server, stop_at_s)
    nodes = [f"node{at}" if len(servers) > 1 else None for at in range(len(servers))]
    workers = [WorkerInfo("load-1", node) for node in nodes]
    run_info = RunInfo(STARTED_AT, workers, "planned" if stop_at_s is None else "interrupted")
    books = Aggregator(planned, None, run_info)
    by_second = itertools.groupby(sorted(reports, key=_second), _second)
    progress = [books.add(second, list(group))[0] for second, group in by_second]
    return Run(books.result(), planned.metadata, list(filter(None, progress)))


def _second(report):
    return report.second


def _work(planned, share, server, stop_at_s):
    clock, said = Clock(), []
    engine = Engine(
        planned, share, clock, server, said.append, AccessMonitor(planned, server, said.append)
    )
    server.clock, server.engine = clock, engine
    engine.tell(events.StartAt(clock.now()))
    if stop_at_s is not None:
        clock.at(clock.now() + round(stop_at_s * SECOND), lambda: engine.tell(events.Stop(0)))
    clock.run()
    finisher = TallyFinisher(planned, share)
    return [
        replace(event, tally=finisher.finish(event.tally))
        for event in said
        if isinstance(event, events.Snapshot)
    ]


def scattered(median_ms):
    draws = random.Random(1)
    return lambda call: median_ms * draws.lognormvariate(0, 0.3)


def stages(key, loads, duration, **more):
    return [{key: load, "duration": duration, **more} for load in loads]


@cache
def steady():
    """100 a second for 10 s after a warm-up; request k takes 10 + k % 10 ms, and 1 in 50 fails."""
    spec = {"name": "steady", "warmup": {"duration": 1.5}, "stage": stages("rate", [100], 10)}
    spec["slo"] = {"require": ["p50 < 100ms", "error_rate < 1%"]}
    return run(
        spec,
        Server(
            lambda call: 10 + call.index % 10, lambda call: None if call.index % 50 else THROTTLE
        ),
    )


@cache
def saturated():
    """The server's limit is 200 a second."""
    spec = {"name": "bert-ramp", "stage": stages("rate", [50, 100, 150, 250, 300], 6)}
    spec |= {"warmup": {"duration": 3}, "slo": {"require": ["p90 < 200ms"], "per": "stage"}}
    return run(spec, Server(scattered(19.1), workers=4))


@cache
def crowded():
    """A closed loop whose server is full from 40 users on."""
    spec = {"name": "users", "stage": stages("users", [10, 20, 40, 60, 80], 6, spawn_rate=20)}
    spec |= {"load": {"think": "100ms"}, "request": {"name": "bert", "body": "x" * 1024}}
    return run(spec, Server(lambda call: 100, workers=15))


@cache
def failing():
    draws = random.Random(2)

    def failure(call):
        troubles = [None, THROTTLE, CRASH, RESET]
        return draws.choices(troubles, [1000, call.index, 80, 300 * (900 < call.index < 1200)])[0]

    spec = {"name": "failing", "stage": stages("rate", [[20, 120]], 30), "load": {"timeout": 2}}
    took_ms = scattered(40)
    return run(spec, Server(lambda call: took_ms(call) if call.index % 60 else 9000, failure))


@cache
def streaming():
    spec = {"name": "chat", "stage": stages("users", [4, 8, 16, 32], 10)}
    spec["request"] = {"json": {"stream": True}, "stream": True}
    return run(spec, Server(scattered(500), workers=16, tokens=41))


@cache
def many_models(count=2000):
    """Each model's first call is slow, and model 7's always are."""
    seen, warm_ms = set(), scattered(25)

    def took_ms(call):
        is_cold = call.pick not in seen or call.pick == 7
        seen.add(call.pick)
        return 1100 + call.pick / 10 if is_cold else warm_ms(call)

    spec = {"name": "fleet", "stage": stages("rate", [count / 5], 15)}
    spec["models"] = {"pattern": "bert-v{i}.tar.gz", "count": count, "pick": "round-robin"}
    spec["slo"] = {"require": ["latency.min < 1s"], "per": "model"}
    return run(spec, Server(took_ms))


@cache
def cluster():
    spec = {"name": "cluster", "target": {"url": "http://127.0.0.1:9/"}, "request": {}}
    spec["stage"] = stages("rate", [90], 4)
    return run(spec, *(Server(lambda call, ms=ms: ms) for ms in (2, 2, 10)))


@cache
def hostile():
    name = HOSTILE_NAME
    spec = {"name": name, "models": {"names": [name, "b"]}}
    spec["stage"] = [{"name": name, "rate": 20, "duration": 2}, {"rate": 30, "duration": 2}]
    spec["request"] = [{"name": name, "body": HOSTILE_MESSAGE}, {"name": "b", "body": "b"}]
    spec["slo"] = {"per": "stage"}
    failure = Failure(Outcome.HTTP_ERROR, 500, "<b>", HOSTILE_MESSAGE)
    return run(spec, Server(failure=lambda call: None if call.index % 3 else failure))
