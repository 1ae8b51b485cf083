import itertools
from collections import Counter

import pytest

from asyncbench.core.units import SECOND
from tests.support.virtual import MS, run_virtually


def first_sends(trial):
    firsts = {}
    for each in trial.sent:
        firsts.setdefault((each.worker, each.user), each.at)
    return sorted(firsts.values())


def test_a_user_sends_at_once_and_thinks_after_each_response():
    data = {"load": {"think": "200ms"}, "stage": [{"users": 1, "duration": 1}]}
    trial = run_virtually(data, 100 * MS)
    assert trial.times == [0, 300 * MS, 600 * MS, 900 * MS]
    assert trial.result.total.latency_ms.max == 100


def test_think_times_cover_their_range():
    data = {"load": {"think": ["10ms", "30ms"]}, "stage": [{"users": 1, "requests": 500}]}
    times = run_virtually(data, MS).times
    thinks = [(after - before) / MS - 1 for before, after in itertools.pairwise(times)]
    assert 10 <= min(thinks) < 10.5 and 29.5 < max(thinks) <= 30


@pytest.mark.parametrize("workers", [1, 2])
def test_users_spawn_at_the_spawn_rate_from_the_previous_count(workers):
    stages = [{"users": 2, "duration": 1}, {"users": 5, "spawn_rate": 2, "duration": 2}]
    trial = run_virtually({"stage": stages}, 70 * MS, workers=workers)
    assert first_sends(trial) == [0, 0, SECOND, 1500 * MS, 2 * SECOND]
    assert [stage.mean_users for stage in trial.result.stages] == [2, 4.25]
    assert [row.users for row in trial.result.timeline[:3]] == [2, 4, 5]


def test_a_retired_user_finishes_its_request_and_sends_no_more():
    stages = [{"users": 3, "duration": 1}, {"users": 1, "spawn_rate": 1, "duration": 3}]
    trial = run_virtually({"stage": stages}, 300 * MS)
    assert {each.user: each.at for each in trial.sent} == {0: 3900 * MS, 1: 1800 * MS, 2: 900 * MS}
    assert trial.result.total.ok == len(trial.sent)


def test_a_ramp_of_users_has_the_mean_of_its_line():
    trial = run_virtually({"stage": [{"users": [0, 4], "duration": 4}]}, 70 * MS)
    assert first_sends(trial) == [500 * MS, 1500 * MS, 2500 * MS, 3500 * MS]
    assert (trial.result.stages[0].mean_users, trial.result.stages[0].users) == (2, [0, 4])


def test_a_pause_is_silent_and_users_come_back():
    on, off = {"users": 1, "duration": 1}, {"users": 0, "duration": 1}
    trial = run_virtually({"stage": [on, off, on]}, 500 * MS)
    assert trial.times == [0, 500 * MS, 2000 * MS, 2500 * MS]


@pytest.mark.parametrize(("users", "workers"), [(3, 1), (3, 2), (1, 3)])
def test_a_count_is_exact_and_ends_at_its_last_response(users, workers):
    stages = [{"users": users, "requests": 10}, {"users": users, "requests_per_user": 2}]
    trial = run_virtually({"stage": stages}, 100 * MS, workers=workers)
    first, second = trial.result.stages
    assert (first.requests, second.requests) == (10, 2 * users)
    assert (first.duration_s, second.duration_s) == (0.4 if users == 3 else 1, 0.2)
    assert second.start_s == first.duration_s
    assert first.throughput == first.offered
    assert trial.result.drain_s == 0


def test_requests_per_user_gives_a_fast_user_no_more_than_a_slow_one():
    data = {"stage": [{"users": 2, "requests_per_user": 5}]}
    trial = run_virtually(data, lambda sent: (1 + 50 * sent.user) * MS)
    assert Counter(each.user for each in trial.sent) == {0: 5, 1: 5}


@pytest.mark.parametrize("workers", [1, 2])
def test_each_model_is_warmed_coldest_first_and_its_first_call_is_kept(workers):
    data = {
        "models": {"names": ["hot", "cold", "warm"], "weights": [5, 1, 2]},
        "warmup": {"each_model": 2},
        "stage": [{"rate": 10, "duration": 1}],
    }
    loaded = set()

    def answer(sent):
        is_cold = sent.model not in loaded
        loaded.add(sent.model)
        return 2 * SECOND if is_cold else MS

    trial = run_virtually(data, answer, workers=workers)
    assert [each.model for each in trial.sent[:6]] == ["cold", "warm", "hot"] * 2
    assert trial.times[:4] == [0, 2 * SECOND, 4 * SECOND, 6 * SECOND]
    result = trial.result
    assert (result.warmup.requests, result.warmup.slow, result.total.slow) == (6, 3, 0)
    firsts = [model.first_latency_ms for model in result.by_model.values()]
    assert firsts == pytest.approx([2000] * 3, rel=0.001)


def test_after_a_stall_each_request_still_belongs_to_the_stage_in_which_it_was_due():
    stage = {"users": 1, "duration": 1}
    data = {"load": {"think": "900ms"}, "stage": [stage, stage]}
    result = run_virtually(data, 50 * MS, stalls=[(900 * MS, 1200 * MS)]).result
    assert [stage.requests for stage in result.stages] == [2, 1]
    assert result.stages[0].lag_ms.max == 250


def test_a_stall_across_stages_loses_none_of_their_users():
    stages = [{"users": 2, "duration": 1}] * 4
    result = run_virtually({"stage": stages}, 70 * MS, stalls=[(500 * MS, 3500 * MS)]).result
    assert [stage.mean_users for stage in result.stages] == [2] * 4
    assert [row.users for row in result.timeline[:4]] == [2] * 4
