import pytest

from asyncbench.reports.formats import render
from tests.support import runs
from tests.support.virtual import run_virtually


def ramp_warnings(result):
    return [note.message for note in result.verdict.warnings if note.code == "ramp_not_finished"]


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("end", [{"duration": 3}, {"requests": 8}])
def test_an_unfinished_ramp_shows_the_users_that_it_reached(workers, end):
    stage = {"users": 60, "spawn_rate": 1, **end}
    trial = run_virtually({"stage": [stage]}, 500_000_000, workers=workers)
    [reported] = trial.result.stages
    assert reported.users == [1, 3]
    [warning] = ramp_warnings(trial.result)
    assert "get to 3, and not to 60" in warning


def test_reports_and_the_check_before_the_load_say_so(command):
    result = runs.run({"stage": [{"users": 60, "spawn_rate": 1, "duration": 3}]}).result
    assert all("1 to 3" in render(result, each) for each in ("text", "markdown", "html"))
    checked = command("check", "--simulate", "-u", "60", "-r", "1", "-t", "3s")
    assert "is not finished" in checked.stdout


@pytest.mark.parametrize(
    ("stages", "users", "warnings"),
    [
        ([(3, 1, 3)], [3], 0),
        ([(9, 0.1, 3)], [1], 1),
        ([(9, 1, 2), (9, 1, 3)], [[1, 2], [3, 5]], 1),
        ([(20, 100, 1), (2, 1, 3)], [20, [19, 17]], 1),
    ],
)
def test_each_stage_goes_on_from_the_users_before_it(stages, users, warnings):
    keys = ("users", "spawn_rate", "duration")
    result = runs.run({"stage": [dict(zip(keys, each, strict=True)) for each in stages]}).result
    assert [stage.users for stage in result.stages] == users
    assert len(ramp_warnings(result)) == warnings


@pytest.mark.parametrize("key", ["rate", "users"])
@pytest.mark.parametrize(("stop_at_s", "ends"), [(2, [10, 14]), (None, [10, 20])])
def test_a_ramp_ends_where_the_run_was_stopped(key, stop_at_s, ends):
    spec = {"warmup": {"duration": 1}, "stage": [{key: [10, 20], "duration": 5}]}
    result = runs.run(spec, stop_at_s=stop_at_s and stop_at_s + 1).result
    assert getattr(result.stages[0], key) == ends
