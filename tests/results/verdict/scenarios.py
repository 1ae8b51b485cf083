"""Random loads, targets and faults of the generator, for the properties of the verdict."""

import heapq
import os
import random

from asyncbench.core.call import Failure
from asyncbench.core.request import Outcome
from asyncbench.core.units import SECOND
from tests.support.runs import CRASH, THROTTLE
from tests.support.virtual import MS

# For a deeper search: ASYNCBENCH_SEEDS=2000 pytest tests/results/verdict/test_properties.py
SEEDS = range(int(os.environ.get("ASYNCBENCH_SEEDS", "30")))
NO_DESCRIPTORS = Failure(Outcome.DROPPED, None, "descriptors", "Too many open files")


def open_stage(draws):
    rate = draws.choice([40, 80, 150])
    return {"rate": draws.choice([rate, rate, [rate / 2, rate]]), "duration": draws.randint(2, 4)}


def closed_stage(draws, *, counted):
    ending = {"requests": draws.choice([150, 300])} if counted else {"duration": 4}
    return {"users": draws.choice([1, 3, 8]), **ending}


def load(draws, *, counted=False):
    """The tables of a spec that say what is sent. With `counted`, slow replies change no count."""
    is_open = draws.random() < 0.6
    stages = [
        open_stage(draws) if is_open else closed_stage(draws, counted=counted)
        for _ in range(draws.randint(1, 2))
    ]
    settings = {"timeout": draws.choice([1, 2, 20]), "seed": draws.randrange(1000)}
    if is_open:
        settings["max_in_flight"] = draws.choice([60, 10_000])
    elif draws.random() < 0.5:
        settings["think"] = draws.choice(["20ms", "100ms"])
    data = {"stage": stages, "load": settings, "slo": {"per": draws.choice(["run", "stage"])}}
    if draws.random() < 0.25:
        data["models"] = {"names": ["a", "b", "rare"], "weights": [70, 27, 3]}
        data["slo"]["per"] = "model"
    return data


def stalls(draws):
    """Keywords of `run_virtually`: one long stall, several, or a patter of short ones."""
    count, longest_ms = draws.choice([(1, 3000), (1, 900), (3, 500), (25, 60)])
    spans, at = [], draws.randrange(2000) * MS
    for _ in range(count):
        end = at + draws.randint(longest_ms // 4, longest_ms) * MS + draws.randrange(MS)
        spans.append((at, end))
        at = end + draws.randint(1, 2 * longest_ms) * MS
    return {draws.choice(["stalls", "own_stalls"]): spans}


def short_of_descriptors(draws, answer):
    start = draws.randrange(3 * SECOND)
    end, nth = start + draws.randrange(3 * SECOND), draws.choice([1, 2, 10])

    def answer_or_drop(sent):
        is_dropped = start <= sent.at < end and sent.index % nth == 0
        return (5 * MS, NO_DESCRIPTORS) if is_dropped else answer(sent)

    return answer_or_drop


def flawed_target(draws, identity):
    """Answers each request by its `identity` alone: most quickly, some slowly, badly or never."""
    seed = draws.random()
    weights = [100, *(draws.choice([0, 0, 1, 4, 15]) for _ in range(4))]

    def answer(sent):
        own = random.Random(f"{seed} {identity(sent)}")
        quick = own.randint(5 * MS, 20 * MS)
        kinds = [(quick, None), (15 * quick, None), (quick, THROTTLE), (quick, CRASH), (None, None)]
        return own.choices(kinds, weights)[0]

    return answer


class QueueingTarget:
    """Has room for the load, but queues a burst, and throttles what overflows its queue."""

    def __init__(self, service_ms, servers, queue):
        self._service_ns, self._longest_wait_ns = service_ms * MS, queue * service_ms * MS / servers
        self._free_at = [0] * servers

    def __call__(self, sent):
        begins = max(sent.at, self._free_at[0])
        if begins - sent.at > self._longest_wait_ns:
            return MS, THROTTLE
        heapq.heapreplace(self._free_at, begins + self._service_ns)
        return begins + self._service_ns - sent.at


def rules(draws):
    """Some rules that a slower or a missing answer can only make harder to meet."""
    metric = draws.choice(["latency", "latency", "service_time", "first_byte"])
    statistic = draws.choice(["p50", "p90", "p99", "mean", "max"])
    on_errors = draws.choice(["error_rate < 3%", "error_rate < 50%", "errors <= 20", "ok > 80%"])
    others = ["slow < 2%", "throughput > 35", "throttled < 2%", "ok >= 100", "p90 < 3s"]
    limit_ms = draws.choice([25, 60, 200, 1500])
    return [f"{metric}.{statistic} < {limit_ms}ms", on_errors, *draws.sample(others, 1)]
