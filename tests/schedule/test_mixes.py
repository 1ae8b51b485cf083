"""A rate for each request, and the order of bodies, on the virtual clock."""

from collections import Counter

import numpy as np
import pytest

from asyncbench.core.units import SECOND
from tests.support.virtual import run_virtually

REQUESTS = [{"name": name, "body": name} for name in ("quiet", "noisy", "unused")]


def times_of(trial, name):
    return sorted(each.at for each in trial.sent if each.request == name)


@pytest.mark.parametrize("workers", [1, 3])
def test_each_request_keeps_its_own_even_rate(workers):
    stages = [
        {"rate": {"quiet": 10}, "duration": 2},
        {"rate": {"quiet": 10, "noisy": 700}, "duration": 3},
    ]
    trial = run_virtually({"request": REQUESTS, "stage": stages}, workers=workers)

    assert times_of(trial, "quiet") == [n * SECOND // 10 for n in range(50)]
    noisy = times_of(trial, "noisy")
    assert len(noisy) == 2100 and noisy[0] > 2 * SECOND
    assert np.ptp(np.diff(noisy)) <= 1
    counts = {name: stats.requests for name, stats in trial.result.by_request.items()}
    assert counts == {"quiet": 50, "noisy": 2100, "unused": 0}
    assert trial.result.stages[1].rate == 710
    assert trial.result.stages[1].rate_by_request == {"quiet": 10, "noisy": 700}


def test_one_request_can_ramp_beside_a_steady_one():
    stage = {"rate": {"quiet": 10, "noisy": [0, 100]}, "duration": 4}
    trial = run_virtually({"request": REQUESTS, "stage": stage, "warmup": {"duration": 1}})

    noisy = Counter(at // SECOND for at in times_of(trial, "noisy"))
    assert [noisy[second] for second in range(5)] == pytest.approx(
        [0, 12.5, 37.5, 62.5, 87.5], abs=1
    )
    assert len(times_of(trial, "quiet")) == 50 and not times_of(trial, "unused")
    [row] = trial.result.rows("stages")
    assert (row["rate"], row["end_rate"]) == (10, 110)
    assert (row["rate_by_request.noisy"], row["end_rate_by_request.noisy"]) == (0, 100)


@pytest.mark.parametrize("arrivals", ["constant", "poisson"])
def test_a_count_is_shared_by_the_rates(arrivals):
    stage = {"rate": {"quiet": 10, "noisy": 20, "unused": 0}, "requests": 100}
    spec = {"request": REQUESTS, "stage": stage, "load": {"arrivals": arrivals}}
    trial = run_virtually(spec, workers=2)

    assert Counter(each.request for each in trial.sent) == {"quiet": 33, "noisy": 67}


def test_a_backlog_is_dropped_from_the_requests_that_were_due():
    stage = {"rate": {"quiet": 100, "noisy": 3000}, "duration": 12}
    trial = run_virtually({"request": REQUESTS, "stage": stage}, stalls=[(SECOND, 9 * SECOND)])

    by_request = trial.result.by_request
    assert trial.result.total.requests == 12 * 3100
    assert by_request["quiet"].requests == pytest.approx(1200, rel=0.2)
    assert by_request["noisy"].outcomes["dropped"] > 15_000 and not by_request["unused"].requests


@pytest.fixture
def lines(tmp_path):
    (tmp_path / "lines").write_text("".join(f"{n}\n" for n in range(60)))
    return str(tmp_path / "lines")


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("load", [{"rate": 100}, {"users": 3}])
def test_a_shuffle_repeats_none_until_all_are_sent(load, workers, lines):
    spec = {"request": {"lines": lines, "order": "shuffle"}, "stage": load | {"requests": 120}}
    sent = [int(each.body) for each in run_virtually(spec, workers=workers).sent]

    assert sorted(sent[:60]) == sorted(sent[60:]) == list(range(60))
    assert sent[:60] != sent[60:] and sent[:60] != list(range(60))


def test_bodies_in_order_go_on_from_the_warm_up_and_begin_again(lines):
    spec = {"request": {"lines": lines, "order": "in-order"}, "stage": {"rate": 50, "requests": 70}}
    trial = run_virtually(spec | {"warmup": {"users": 1, "requests": 5}})

    assert [int(each.body) for each in trial.sent] == [n % 60 for n in range(75)]


def test_each_request_of_a_mix_has_its_own_order(lines):
    requests = [{"name": "a", "lines": lines, "order": "in-order"}, {"name": "b", "lines": lines}]
    trial = run_virtually({"request": requests, "stage": {"rate": 100, "requests": 80}})

    a, b = ([int(each.body) for each in trial.sent if each.request == name] for name in "ab")
    assert a == list(range(len(a))) and b != sorted(b)


@pytest.mark.parametrize(
    ("rate", "said"),
    [
        ({"noisey": 1}, "no request has that name. Fix: did you mean noisy?"),
        ({"noisy": -1}, 'the rate of "noisy" must be 0 or more'),
        ({}, "names no request"),
    ],
)
def test_a_wrong_table_of_rates_is_refused(rate, said, refused):
    assert said in refused(request=REQUESTS, stage={"rate": rate, "duration": 1})
