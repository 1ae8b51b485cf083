import math
from collections import Counter

import numpy as np
import pytest

from asyncbench.core.units import SECOND
from tests.support.virtual import MS, run_virtually

MODELS = {"pattern": "m{i}", "count": 4}


def test_slow_replies_do_not_delay_the_schedule():
    trial = run_virtually({"stage": [{"rate": 2, "requests": 3}]}, 30 * SECOND)
    assert trial.times == [0, SECOND // 2, SECOND]
    total = trial.result.total
    assert (total.duration_s, total.offered, total.throughput, total.ok) == (1.5, 2, 0, 3)
    assert trial.result.drain_s == 29.5


@pytest.mark.parametrize("workers", [1, 3])
def test_a_steady_rate_is_exact(workers):
    trial = run_virtually({"stage": [{"rate": 500, "duration": 4}]}, workers=workers)
    assert trial.times == [k * 2 * MS for k in range(2000)]
    assert [each.worker for each in trial.sent] == [k % workers for k in range(2000)]
    assert [row.offered for row in trial.result.timeline] == [500, 500, 500, 500, 0]
    assert trial.result.total.lag_ms.max == 0


def test_a_ramp_follows_the_area_under_it():
    up = run_virtually({"stage": [{"rate": [0, 100], "duration": 2}]})
    assert up.times == [round(math.sqrt(k / 25) * SECOND) for k in range(100)]
    down = run_virtually({"stage": [{"rate": [100, 0], "duration": 2}]})
    assert down.times == [round((2 - math.sqrt(4 - k / 25)) * SECOND) for k in range(100)]


def test_remainders_carry_over_stages_and_pauses():
    slow, pause = {"rate": 0.4, "duration": 1}, {"rate": 0, "duration": 10}
    trial = run_virtually({"stage": [slow, slow, pause, slow, slow, slow]})
    assert trial.times == [0, 12_500 * MS]
    assert [stage.requests for stage in trial.result.stages] == [1, 0, 0, 1, 0, 0]


def test_a_decimal_rate_gains_no_request_from_rounding():
    assert len(run_virtually({"stage": [{"rate": 0.1, "duration": 30}]}).sent) == 3


def test_a_request_counts_where_it_was_due_and_throughput_where_it_ended():
    stages = [{"rate": 10, "duration": 1}, {"rate": 0, "duration": 1}]
    first, second = run_virtually({"stage": stages}, 700 * MS).result.stages
    assert (first.requests, first.throughput) == (10, 3)
    assert (second.requests, second.throughput, second.start_s) == (0, 7, 1)


def test_the_warm_up_is_reported_apart():
    data = {"warmup": {"duration": 1}, "stage": [{"rate": 10, "duration": 1}], "models": MODELS}
    result = run_virtually(data, lambda sent: (90 if sent.at < SECOND else 5) * MS).result
    assert (result.warmup.requests, result.warmup.latency_ms.min) == (10, 90)
    assert (result.total.requests, result.total.latency_ms.max) == (10, 5)
    assert sum(model.requests for model in result.by_model.values()) == 10
    assert result.stages[0].start_s == 1


@pytest.mark.parametrize("workers", [1, 4])
def test_poisson_gaps_are_exponential(workers):
    data = {"load": {"arrivals": "poisson"}, "stage": [{"rate": 1000, "duration": 10}]}
    gaps = np.diff(run_virtually(data, workers=workers).times) / MS
    assert len(gaps) == pytest.approx(10_000, abs=400)
    assert np.quantile(gaps, [0.5, 0.9, 0.99]) == pytest.approx([0.693, 2.303, 4.605], rel=0.08)


def test_a_poisson_count_is_exact():
    data = {"load": {"arrivals": "poisson"}, "stage": [{"rate": 1000, "requests": 2500}]}
    assert run_virtually(data, workers=3).result.total.requests == 2500


def test_the_seed_fixes_times_and_models_whatever_the_bodies():
    def drawn(seed, requests):
        data = {
            "load": {"arrivals": "poisson", "seed": seed},
            "models": MODELS,
            "request": requests,
            "stage": [{"rate": 50, "duration": 1}],
        }
        return [(each.at, each.model) for each in run_virtually(data).sent]

    one, two = [{"body": "a"}], [{"name": "a", "body": "a"}, {"name": "b", "body": "b"}]
    assert drawn(7, one) == drawn(7, two) != drawn(8, one)


@pytest.mark.parametrize(
    ("mix", "shares"),
    [
        ({}, [0.25] * 4),
        ({"pick": "zipf"}, [12 / 25, 6 / 25, 4 / 25, 3 / 25]),
        ({"weights": [1, 0, 2, 7]}, [0.1, 0, 0.2, 0.7]),
    ],
)
def test_models_and_requests_are_drawn_by_their_weights(mix, shares):
    requests = [{"name": "a", "body": "a", "weight": 3}, {"name": "b", "body": "bb"}]
    data = {"models": MODELS | mix, "request": requests, "stage": [{"rate": 8000, "duration": 1}]}
    trial = run_virtually(data)
    models, kinds = Counter(each.model for each in trial.sent), trial.result.by_request
    assert [models[f"m{i}"] / 8000 for i in range(4)] == pytest.approx(shares, abs=0.02)
    assert {name: row.requests for name, row in trial.result.by_model.items()} == models
    assert kinds["a"].requests == sum(each.request == "a" for each in trial.sent)
    assert kinds["a"].requests / 8000 == pytest.approx(0.75, abs=0.02)
    assert kinds["b"].bytes_sent == 2 * kinds["b"].requests


def test_round_robin_holds_across_workers_and_stages():
    stage = {"rate": 7, "duration": 1}
    data = {"models": MODELS | {"pick": "round-robin"}, "stage": [stage, stage]}
    sent = run_virtually(data, workers=3).sent
    assert [each.model for each in sent] == [f"m{k % 4}" for k in range(14)]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_replay_keeps_its_times_and_models(tmp_path, workers):
    (trace := tmp_path / "trace.csv").write_text("time,model\n14,c\n10,a\n11,b\n")
    trial = run_virtually({"stage": [{"replay": str(trace), "speed": 2}]}, workers=workers)
    assert [(each.at, each.model) for each in trial.sent] == [
        (0, "a"),
        (500 * MS, "b"),
        (2 * SECOND, "c"),
    ]


def test_max_in_flight_drops_and_that_is_the_targets_doing():
    data = {"load": {"max_in_flight": 5}, "stage": [{"rate": 10, "duration": 2}]}
    result = run_virtually(data, 10 * SECOND).result
    assert (result.total.ok, result.total.outcomes["dropped"]) == (5, 15)
    assert result.verdict.status == "failed"


def test_a_stall_of_ours_shows_as_lag_and_loses_nothing():
    data = {"stage": [{"rate": 100, "duration": 10}]}
    result = run_virtually(data, stalls=[(4 * SECOND, 5 * SECOND)]).result
    total = result.total
    assert (total.ok, total.lag_ms.max, total.latency_ms.max) == (1000, 1000, 1005)
    assert total.service_time_ms.max == 5
    assert [row.offered for row in result.timeline] == [100] * 10


@pytest.mark.parametrize("arrivals", ["constant", "poisson"])
def test_a_backlog_over_two_seconds_is_dropped_and_all_accounted_for(arrivals):
    data = {
        "load": {"arrivals": arrivals},
        "models": MODELS,
        "stage": [{"rate": 2000, "requests": 16_000}],
    }
    trial = run_virtually(data, stalls=[(SECOND, 7 * SECOND)])
    result, dropped = trial.result, trial.result.total.outcomes["dropped"]
    assert dropped == 16_000 - len(trial.sent) == pytest.approx(8100, abs=250)
    assert sum(row.offered for row in result.timeline) == 16_000
    assert [row.offered for row in result.timeline[:8]] == pytest.approx([2000] * 8, abs=200)
    assert sum(model.requests for model in result.by_model.values()) == 16_000
    assert [(each.code, each.count) for each in result.error_details] == [("behind", dropped)]
    assert result.verdict.status == "inconclusive"


@pytest.mark.parametrize("workers", [1, 2])
def test_the_warm_up_of_a_replay_calls_the_traces_models(workers, tmp_path):
    (trace := tmp_path / "trace.csv").write_text("time,model\n0,a\n1,b\n2,c\n", encoding="utf-8")
    data = {
        "target": {"url": "http://127.0.0.1/{model}"},
        "warmup": {"each_model": 1, "requests": 4},
        "stage": [{"replay": trace}],
    }
    trial = run_virtually(data, workers=workers)
    assert "".join(each.model for each in trial.sent) == "abc" + "abca" + "abc"
