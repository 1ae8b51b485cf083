"""Curves and gamma arrivals, on the virtual clock."""

import random
from itertools import pairwise

import numpy as np
import pytest

from asyncbench import Spec, SpecError
from asyncbench.core.plan import Share
from asyncbench.core.units import SECOND
from asyncbench.engine.events import Stop
from asyncbench.schedule.arrivals import arrivals_for
from asyncbench.schedule.rates import rate_curves
from tests.support.plans import plan
from tests.support.virtual import MS, run_virtually


def area_until(points, duration_s, at_s):
    times = np.linspace(0, duration_s, len(points))
    grid = np.append(times[times < at_s], at_s)
    return np.trapezoid(np.interp(grid, times, points), grid)


@pytest.mark.parametrize("seed", range(12))
def test_a_curve_has_sent_its_area_at_every_moment(seed):
    draws = random.Random(seed)
    points = [draws.choice([0, 0, 0.7, 30, 120]) for _ in range(draws.randint(2, 8))] + [15]
    draws.shuffle(points)
    duration_s = draws.choice([3, 7.3])
    stage = {"rate": points, "duration": duration_s}
    trial = run_virtually({"stage": stage}, workers=draws.randint(1, 3))
    for at_s in np.linspace(0.1, duration_s, 40):
        sent = sum(at < at_s * SECOND for at in trial.times)
        assert abs(sent - area_until(points, duration_s, at_s)) <= 1 + 1e-6
    (stage,) = trial.result.stages
    assert (stage.curve, stage.rate) == (points, [points[0], points[-1]])
    assert trial.result.rows("stages")[0]["end_rate"] == points[-1]


def test_users_follow_a_curve():
    stage = {"users": [2, 10, 0, 4], "duration": 12}
    result = run_virtually({"stage": stage}, 100 * MS, workers=2).result
    assert [row.users for row in result.timeline[:12]] == [4, 6, 8, 10, 8, 5, 3, 0, 1, 2, 3, 4]
    assert (result.stages[0].mean_users, result.stages[0].users) == (4.33, [2, 4])


def test_each_request_may_have_a_curve_with_its_own_number_of_points():
    data = {
        "request": [{"name": "a"}, {"name": "b"}, {"name": "c"}],
        "stage": {"rate": {"a": [0, 60, 0], "b": [0, 30, 30, 0], "c": 0}, "duration": 6},
        "warmup": {"duration": 1},
    }
    result = run_virtually(data).result
    assert [each.requests for each in result.by_request.values()] == [180, 120, 0]
    assert result.stages[0].curve == [0, 35, 70, 90, 70, 35, 0]
    assert result.warmup.requests == 35  # at the lowest point that is no pause


def test_a_curve_that_is_stopped_gives_the_load_that_it_had_reached():
    def script(trial):
        trial.clock.at(trial.clock.now() + 3 * SECOND, lambda: trial.engines[0].tell(Stop(0)))

    stage = {"rate": [10, 50, 10], "duration": 4}
    assert run_virtually({"stage": stage}, script=script).result.stages[0].rate == [10, 30]


def gamma_arrivals(cv, share, rate=2000, duration=10):
    load = {"arrivals": "gamma", "arrival_cv": cv, "seed": 3}
    made = plan(Spec(stage={"rate": rate, "duration": duration}, load=load), simulated=True)
    return arrivals_for(made, 0, rate_curves(made.metadata.phases)[0], share)


def all_offsets(arrivals):
    batches = iter(lambda: arrivals.take(1000).offsets_ns.tolist(), [])
    return [offset for batch in batches for offset in batch]


@pytest.mark.parametrize("cv", [0.25, 1, 3])
def test_gamma_gaps_vary_as_asked_however_many_workers_send_them(cv):
    alone = all_offsets(gamma_arrivals(cv, Share()))
    shared = [all_offsets(gamma_arrivals(cv, Share(at, at, 3))) for at in range(3)]
    assert len(alone) == 20_000
    assert sorted(offset for own in shared for offset in own) == alone
    gaps = np.diff(alone)
    assert gaps.std() / gaps.mean() == pytest.approx(cv, rel=0.06)


def test_skipping_gamma_arrivals_loses_none_and_moves_none():
    whole = all_offsets(gamma_arrivals(2, Share(1, 1, 2)))
    arrivals = gamma_arrivals(2, Share(1, 1, 2))
    taken = len(arrivals.take(10).offsets_ns)
    skipped = arrivals.skip(7 * SECOND)
    assert taken + skipped == sum(offset < 7 * SECOND for offset in whole)
    assert all_offsets(arrivals) == whole[taken + skipped :]


def test_the_burstiest_arrivals_stay_in_order_and_within_a_short_stage():
    offsets = all_offsets(gamma_arrivals(10, Share(), rate=[0, 3, 0], duration=2))
    assert len(offsets) == 3
    assert all(a <= b for a, b in pairwise([0, *offsets, 2 * SECOND - 1]))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"load": {"arrivals": "gamma"}}, "no arrival_cv"),
        ({"load": {"arrival_cv": 2}}, 'arrivals = "gamma"'),
        ({"load": {"arrivals": "gamma", "arrival_cv": 0}}, "arrival_cv"),
        ({"stage": {"rate": [1, -2, 3], "duration": 1}}, "each figure"),
        ({"stage": {"rate": [1] * 10_001, "duration": 1}}, "10,000 points"),
        ({"stage": {"rate": [1, 2, 1], "requests": 5}}, "steady load"),
        ({"stage": {"users": [0, 10**6] * 3, "duration": 1}}, "come or go"),
        ({"stage": {"rate": {"a": [1] * 102, "b": [1] * 104}, "duration": 1}}, "same number"),
    ],
)
def test_a_wrong_shape_is_refused_with_its_cause(data, words):
    with pytest.raises(SpecError, match=words):
        Spec.from_dict({"stage": {"rate": 1, "duration": 1}, **data})


def test_an_override_that_leaves_gamma_arrivals_drops_their_variation():
    spec = Spec(stage={"rate": 1, "duration": 1}, load={"arrivals": "gamma", "arrival_cv": 2})
    for overrides in ({"load.arrivals": "poisson"}, {"stage.users": 2}):
        assert spec.with_overrides(overrides).load.arrival_cv is None
