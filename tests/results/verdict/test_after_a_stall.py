"""What a stall of the generator does to a run long after it has ended."""

from itertools import pairwise

import pytest

from asyncbench.core.units import SECOND
from tests.results.verdict.test_verdict import STEADY, THROTTLED, every, verdict
from tests.support.virtual import MS, run_virtually

THINKERS = {"users": 100, "spawn_rate": 100, "duration": 10}


class SlottedTarget:
    """Throttles a request when all its slots are taken."""

    def __init__(self, service_ms, slots):
        self._service_ns, self._slots, self._ends = service_ms * MS, slots, []

    def __call__(self, sent):
        self._ends = [end for end in self._ends if end > sent.at]
        if len(self._ends) >= self._slots:
            return MS, THROTTLED
        self._ends.append(sent.at + self._service_ns)
        return self._service_ns


def stall_of(milliseconds, at_ms=3000):
    return [(at_ms * MS, (at_ms + milliseconds) * MS)]


@pytest.mark.parametrize(
    ("service_ms", "room", "stall_ms"), [(900, 120, 600), (900, 140, 1000), (3000, 305, 100)]
)
def test_a_burst_holds_its_places_until_its_replies_come(service_ms, room, stall_ms):
    rules, stalls = ["errors == 0"], stall_of(stall_ms)
    assert verdict(rules, SlottedTarget(service_ms, room)).status == "passed"
    assert verdict(rules, SlottedTarget(service_ms, room), stalls=stalls).status == "inconclusive"
    capped = {"load": {"max_in_flight": room}}
    assert verdict(rules, service_ms * MS, more=capped, stalls=stalls).status == "inconclusive"


def test_a_burst_excuses_no_failure_once_it_is_over():
    answer = lambda sent: (900 * MS, THROTTLED if sent.index == 800 else None)  # noqa: E731
    assert verdict(["errors == 0"], answer, stalls=stall_of(600)).status == "failed"


@pytest.mark.parametrize(("service_ms", "slots"), [(20, 10), (500, 40)])
@pytest.mark.parametrize("stall_ms", [300, 800, 2500])
def test_a_stall_does_not_put_users_who_think_in_step(service_ms, slots, stall_ms):
    stage = THINKERS | {"spawn_rate": 100 / (1 + service_ms / 1000), "duration": 12}
    data = {"stage": stage, "load": {"think": 1}, "slo": {"require": ["error_rate < 1%"]}}
    assert run_virtually(data, SlottedTarget(service_ms, slots)).result.total.errors == 0
    found = run_virtually(data, SlottedTarget(service_ms, slots), stalls=stall_of(stall_ms))
    assert found.result.verdict.status != "failed"


@pytest.mark.parametrize(("stall_ms", "shortest_ms"), [(30, 1000), (300, 700)])
def test_only_a_long_stall_shortens_a_think_time_and_only_once(stall_ms, shortest_ms):
    data = {"stage": THINKERS, "load": {"think": 1}}
    trial = run_virtually(data, 20 * MS, stalls=stall_of(stall_ms))
    for user in range(100):
        times = [sent.at for sent in trial.sent if sent.user == user]
        gaps = sorted(later - earlier for earlier, later in pairwise(times))
        assert gaps[0] >= shortest_ms * MS
        assert gaps[1] >= SECOND


def test_time_that_we_lost_is_no_part_of_the_targets_duration():
    stages, stalls = [{"users": 2, "requests": 400}], stall_of(2500, at_ms=500)
    assert verdict(["duration_s < 3"], stages=stages).status == "passed"
    assert verdict(["duration_s < 3"], stages=stages, stalls=stalls).status == "inconclusive"
    assert verdict(["duration_s < 3"], 20 * MS, stages, stalls=stalls).status == "failed"


@pytest.mark.parametrize(
    ("load", "rule", "stalls"),
    [
        ({"rate": 100}, "throughput > 62", stall_of(2960, at_ms=5230)),
        ({"users": 80}, "throughput > 29", stall_of(700, at_ms=7400)),
    ],
)
def test_replies_that_we_read_after_the_end_may_have_come_in_time(load, rule, stalls):
    stages = [load | {"duration": 8}]
    assert verdict([rule], 2500 * MS, stages).status == "passed"
    assert verdict([rule], 2500 * MS, stages, stalls=stalls).status == "inconclusive"
    assert verdict(["throughput > 150"], 2500 * MS, stages, stalls=stalls).status == "failed"


def test_jitter_does_not_excuse_the_failures_of_a_target_that_also_hangs():
    hangs = every(50, None)
    answer = lambda sent: (MS, THROTTLED) if sent.index % 10 == 0 else hangs(sent)  # noqa: E731
    stalls = [(at * SECOND, at * SECOND + 30 * MS) for at in range(1, 10)]
    assert verdict(["throttled < 5%"], answer, [STEADY], stalls=stalls).status == "failed"
