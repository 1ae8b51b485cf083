"""Changes of load during a run, on the virtual clock."""

import random
from collections import Counter
from itertools import pairwise

import pytest

from asyncbench import SpecError, compare, load_result
from asyncbench.core.units import SECOND
from asyncbench.engine.events import Stop
from asyncbench.outputs.base import Interval
from tests.support.figures import codes
from tests.support.virtual import MS, ORIGIN, run_virtually

TWO_STAGES = [{"name": "a", "rate": 10, "duration": 4}, {"name": "b", "rate": 500, "duration": 4}]


def steered(data, *changes, answer=5 * MS, **options):
    """Each change is its time and the keys of `set`, or no keys for `finish`."""

    def script(trial):
        for at_s, keys in changes:
            trial.steer(at_s, **keys)

    return run_virtually(data, answer, script=script, **options)


def stages_of(result):
    return [(each.name, each.start_s, each.duration_s, each.requests) for each in result.stages]


@pytest.mark.parametrize("workers", [1, 3])
def test_a_new_rate_replaces_the_rest_of_the_plan_with_no_burst(workers):
    trial = steered({"stage": TWO_STAGES}, (2.5, {"rate": 200}), workers=workers)
    assert sorted(trial.times) == [
        *range(0, 2500 * MS, 100 * MS),
        *range(2500 * MS, 8 * SECOND, 5 * MS),
    ]
    result = trial.result
    assert stages_of(result) == [("a", 0, 2.5, 25), ("rate 200", 2.5, 5.5, 1100)]
    assert [each.steered for each in result.stages] == [False, True]
    assert (result.verdict.status, codes(result.verdict.warnings)) == ("passed", ["stages_skipped"])
    assert [Interval.of(each).stage for each in trial.progress[:4]] == ["a", "a"] + ["rate 200"] * 2


def test_each_change_is_a_stage_and_a_duration_moves_the_end(tmp_path):
    changes = [(1, {"rate": 0}), (3, {"rate": 20, "duration": "10s"}), (6, {"rate": 20})]
    result = steered({"stage": TWO_STAGES}, *changes, folder=tmp_path).result
    assert stages_of(result) == [
        ("a", 0, 1, 10),
        ("pause", 1, 2, 0),
        ("rate 20", 3, 3, 60),
        ("rate 20 (2)", 6, 7, 140),
    ]
    assert load_result(tmp_path).stages == result.stages  # rebuilt from the journal


def test_users_come_at_the_spawn_rate_from_the_number_that_there_was():
    data = {"stage": {"users": [0, 10], "duration": 10}}
    changes = [(4, {"users": 8, "spawn_rate": 1}), (9, {"users": 1})]
    result = steered(data, *changes, answer=100 * MS, workers=2).result
    assert [row.users for row in result.timeline[:10]] == [1, 2, 3, 4, 5, 6, 7, 8, 8, 1]
    assert [each.users for each in result.stages] == [[0, 4], 8, 1]


def test_finish_lets_requests_in_flight_end_and_is_judged():
    data = {"stage": TWO_STAGES, "slo": {"require": "p50 < 1s"}}
    result = steered(data, (2, {}), answer=20 * SECOND, workers=2).result
    assert (stages_of(result), result.total.ok) == ([("a", 0, 2, 20)], 20)
    assert result.verdict.status == "failed"


def test_a_run_that_is_finished_in_its_warm_up_cannot_pass():
    data = {"stage": TWO_STAGES, "warmup": {"users": 2, "requests": 10_000}}
    result = steered(data, (1, {}), workers=2).result
    assert (result.stages, result.verdict.status) == ([], "inconclusive")


def test_a_change_waits_for_a_warm_up_that_ends_by_a_count():
    data = {"stage": TWO_STAGES, "models": {"names": list("xyz")}, "warmup": {"each_model": 1}}
    result = steered(data, (0.5, {"rate": 30}), answer=SECOND, workers=2).result
    assert (result.warmup.requests, stages_of(result)) == (3, [("rate 30", 3, 8, 240)])


def test_a_stage_that_ends_by_a_count_needs_a_duration():
    data = {"stage": [{"users": 2, "requests": 2}, {"users": 2, "requests": 1000}]}
    with pytest.raises(SpecError, match="duration is needed"):
        steered(data, (1, {"users": 3}))

    def answer(sent):
        """The second worker has ended its part of the first stage long before the first."""
        return 2 * SECOND if (sent.worker, sent.at) == (0, 0) else 100 * MS

    result = steered(data, (1, {"users": 4, "duration": 3}), answer=answer, workers=2).result
    assert stages_of(result) == [("stage 1", 0, 1, 2), ("users 4", 1, 3, 110)]


def test_a_worker_with_no_part_in_the_last_count_takes_its_part_of_a_change():
    data = {"stage": {"users": 1, "requests": 400}}
    result = steered(data, (1, {"users": 4, "duration": 1}), answer=100 * MS, workers=2).result
    assert stages_of(result) == [("stage 1", 0, 1, 10), ("users 4", 1, 1, 40)]


@pytest.mark.parametrize("rate", [2, {"x": 1, "y": 1}])
def test_setting_the_same_rate_over_and_over_changes_nothing(rate):
    data = {"stage": {"rate": rate, "duration": 5}, "request": [{"name": "x"}, {"name": "y"}]}
    changes = [(step / 20, {"rate": 2}) for step in range(5, 90)]
    trial = steered(data, *changes, workers=2)
    assert sorted(trial.times) == list(range(0, 5 * SECOND, 500 * MS))


def test_compare_knows_that_a_steered_run_made_another_load():
    data = {"stage": {"rate": 50, "duration": 3}}
    planned, changed = steered(data).result, steered(data, (1, {"rate": 90})).result
    assert "loads_differ" in codes(compare(planned, changed).warnings)


def test_the_stage_s_models_and_shares_of_requests_go_on():
    stages = [
        {"rate": {"x": 30, "y": 10}, "duration": 2, "models": {"names": ["own"]}},
        {"rate": 0, "duration": 4},
    ]
    data = {"stage": stages, "request": [{"name": "x"}, {"name": "y"}], "models": {"names": ["m"]}}
    trial = steered(data, (3, {"rate": 0}), (4, {"rate": 100}))
    later = Counter((each.request, each.model) for each in trial.sent if each.at >= 4 * SECOND)
    assert later == {("x", "own"): 150, ("y", "own"): 50}


def test_no_body_or_model_misses_its_turn(tmp_path):
    (lines := tmp_path / "rows.txt").write_text("".join(f"{n}\n" for n in range(5000)))
    data = {
        "stage": {"rate": 100, "duration": 30},
        "request": {"lines": str(lines), "order": "in-order"},
        "models": {"names": list("abcdefg"), "pick": "round-robin"},
    }
    sent = steered(data, (1.005, {"rate": 50, "duration": 1})).sent
    assert [int(each.body) for each in sent] == list(range(151))
    assert "".join(each.model for each in sent) == ("abcdefg" * 22)[:151]


def test_a_scenario_takes_a_change_too():
    async def scenario(user):
        await user.invoke(name="one")
        await user.invoke(name="two")

    changes = [(1, {"rate": 40}), (2, {})]
    result = steered({"stage": TWO_STAGES}, *changes, scenario=scenario).result
    assert (result.scenarios.count, result.total.ok, result.scenarios.failed) == (50, 100, 0)


@pytest.mark.parametrize("seed", range(40))
def test_counts_stay_exact_whenever_changes_come_and_however_late(seed, tmp_path):
    draws = random.Random(seed)
    key = draws.choice(["rate", "users"])
    loads = [0, 3, 7, [1, 9], [2, 9, 0]]
    stages = [{key: draws.choice(loads), "duration": draws.choice([0.05, 1, 2])} for _ in range(4)]
    stages.insert(draws.randrange(3), {key: 4, "requests": 12})
    data = {"stage": stages, "warmup": {"duration": draws.choice([0, 1])}}
    data["load"] = {"think": "30ms"} if key == "users" and seed % 2 else {}
    data["report"] = {"samples": True}

    def script(trial):
        early_ns = draws.choice([200 * MS, 0, -300 * MS])
        for at_s in sorted(draws.uniform(0.3, 5) for _ in range(draws.randint(1, 5))):
            change = {key: draws.choice([0, 2, 20]), "duration": draws.choice([1, 3])}
            trial.steer(at_s, early_ns, **(change if draws.random() < 0.85 else {}))
        if draws.random() < 0.3:
            stop_at = ORIGIN + draws.randrange(5 * SECOND)
            trial.clock.at(stop_at, lambda: [each.tell(Stop(SECOND)) for each in trial.engines])

    stalls = [(2 * SECOND, draws.choice([2100, 4500]) * MS)] if draws.random() < 0.3 else []
    trial = run_virtually(data, 80 * MS, workers=2, script=script, stalls=stalls, folder=tmp_path)
    result = trial.result
    parts = [*result.stages, *filter(None, [result.warmup])]
    assert sum(each.ok for each in parts) == len(trial.sent)
    for one, following in pairwise(result.stages):
        # A count may end between the word of a change and its instant.
        assert -1e-6 < following.start_s - (one.start_s + one.duration_s) <= 0.2
    named = Counter(row["stage"] for row in result.rows("samples") if row["outcome"] == "ok")
    assert all(named[each.name] == each.ok for each in result.stages)
    assert load_result(tmp_path).stages == result.stages
