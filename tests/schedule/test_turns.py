import pytest

from asyncbench.core.units import SECOND
from tests.support.virtual import MS, run_virtually

UNEVEN = [(1, 2), (2, 3), (3, 2), (5, 3), (2, 7)]


def load_of(limit, stages, **load):
    models = {"pattern": "m{i}", "count": 6, "pick": "round-robin"}
    return {"load": {"max_in_flight": limit, **load}, "models": models, "stage": stages}


@pytest.mark.parametrize(("limit", "workers"), UNEVEN)
@pytest.mark.parametrize("arrivals", ["constant", "poisson"])
def test_max_in_flight_is_a_total_over_the_workers(limit, workers, arrivals):
    data = load_of(limit, [{"rate": 100, "requests": 100}], arrivals=arrivals)
    total = run_virtually(data, 2 * SECOND, workers=workers).result.total
    assert (total.ok, total.outcomes["dropped"]) == (limit, 100 - limit)


@pytest.mark.parametrize(("limit", "workers"), UNEVEN)
def test_a_target_that_just_fits_the_limit_loses_no_request(limit, workers):
    data = load_of(limit, [{"rate": 100, "duration": 0.37}] * 2)
    trial = run_virtually(data, (10 * limit - 1) * MS, workers=workers)
    expected = [(k * 10 * MS, f"m{k % 6}") for k in range(74)]
    assert [(each.at, each.model) for each in trial.sent] == expected
    assert trial.result.verdict.status == "passed"


@pytest.mark.parametrize(("limit", "workers"), UNEVEN)
def test_a_replay_that_just_fits_the_limit_loses_no_row(tmp_path, limit, workers):
    rows = "".join(f"{k / 100},m{k}\n" for k in range(20))
    (trace := tmp_path / "trace.csv").write_text(f"time,model\n{rows}")
    data = {"load": {"max_in_flight": limit}, "stage": [{"replay": str(trace)}]}
    trial = run_virtually(data, (10 * limit - 1) * MS, workers=workers)
    assert [each.model for each in trial.sent] == [f"m{k}" for k in range(20)]


def test_poisson_arrivals_keep_their_rate_when_a_worker_has_no_slot():
    data = load_of(1, [{"rate": 1000, "duration": 2}], arrivals="poisson")
    trial = run_virtually(data, 1, workers=2)
    assert len(trial.sent) == pytest.approx(2000, abs=150)
    assert trial.result.total.errors == 0


def test_a_skipped_backlog_is_counted_once():
    data = load_of(3, [{"rate": 2000, "duration": 8}])
    result = run_virtually(data, 1, workers=2, stalls=[(SECOND, 7 * SECOND)]).result
    assert result.total.requests == 16_000
