"""Tags, recorded metrics, and the names that scenarios give, over several workers."""

import random
from collections import Counter
from statistics import fmean

import pytest

import asyncbench as ab
from asyncbench.core import limits
from asyncbench.core.call import Failure
from tests.support.virtual import MS, run_virtually

TIMED_OUT = {"timeout": 1}


def rules(result):
    return {(each.rule, each.scope): each.status for each in result.verdict.rules}


def pooled(result):
    return [note.message for note in result.verdict.warnings if note.code == "labels_pooled"]


@pytest.mark.parametrize("per", ["run", "request", "model", "tag:colour"])
def test_workers_that_meet_names_in_different_orders_still_add_up(per):
    draws, expected, values = random.Random(1), Counter(), {}

    async def scenario(user):
        name, model, colour, metric = (f"{kind}{draws.randrange(7)}" for kind in "nmcv")
        response = await user.invoke(name=name, model=model)
        response.tag("colour", colour)
        response.record(metric, value := draws.random())
        values.setdefault(metric, []).append(value)
        expected.update([name, model, colour])
        if name == "n3":
            response.fail("three")

    spec = {"stage": {"rate": 100, "duration": 3}, "models": {"names": ["m0", "m1"]}}
    spec["slo"] = {"per": per, "require": "requests > 0"}
    result = run_virtually(spec, workers=3, scenario=scenario).result

    tables = (result.by_request, result.by_model, result.by_tag["colour"])
    assert {name: each.requests for table in tables for name, each in table.items()} == expected
    assert {name: each.count for name, each in result.error_details[0].by_request.items()} == {
        "n3": expected["n3"]
    }
    by_second = Counter()
    for interval in result.intervals:
        by_second.update({name: each.requests for name, each in interval.by_request.items()})
    assert by_second == {name: count for name, count in expected.items() if name[0] == "n"}
    for name, recorded in values.items():
        assert result.metrics[name].count == len(recorded)
        assert result.metrics[name].mean == pytest.approx(fmean(recorded), abs=1e-6)
    judged = {c.scope.split("=")[-1]: c.value for c in result.verdict.rules if not c.default}
    assert judged.items() <= (expected | Counter(run=300)).items()
    assert len(judged) == (1 if per == "run" else 7)


def test_names_past_the_limits_are_pooled_with_a_warning_and_nothing_is_lost():
    async def scenario(user):
        response = await user.invoke(name=f"n{user.id}", model=f"m{user.id}")
        response.tag("id", user.id)
        response.tag(f"key{user.id}", "x")
        user.record(f"metric{user.id}", 1)

    result = run_virtually({"stage": {"rate": 1500, "duration": 1}}, workers=2, scenario=scenario)
    result = result.result

    tables = (result.by_request, result.by_model, result.by_tag["id"])
    most = (limits.SCENARIO_REQUEST_NAMES, limits.SCENARIO_MODELS, limits.TAG_VALUES)
    for table, limit in zip(tables, most, strict=True):
        assert len(table) == limit + 1
        assert table["(other)"].requests == 1500 - limit
    assert len(result.by_tag) == limits.TAG_KEYS + 1
    assert len(result.metrics) == limits.METRIC_NAMES + 1
    assert sum(each.count for each in result.metrics.values()) == 1500
    assert len(pooled(result)) == 5


@pytest.mark.parametrize("unit", [1e-6, 0.01, 1, 10**9])
def test_recorded_values_of_three_digits_are_exact_at_any_size(unit, tmp_path):
    def on_response(response):
        response.record("Size", (response.request.index % 1000 + 1) * unit)

    spec = {"stage": {"users": 1, "requests": 20_000}}
    spec["slo"] = {"require": [f"metrics.Size.p50 <= {500 * unit:f}", "metrics.Size.count > 9"]}
    result = run_virtually(spec, 1000, on_response=on_response).result
    result.save(tmp_path)

    size = ab.load_result(tmp_path).metrics["Size"]
    figures = (size.min, size.p50, size.p99, size.max)
    assert figures == pytest.approx([each * unit for each in (1, 500, 990, 1000)], rel=1e-12)
    assert size.mean == pytest.approx(500.5 * unit, rel=1e-12, abs=1e-6)
    assert result.verdict.status == "passed"


@pytest.mark.parametrize("value", [-1, float("nan"), float("inf"), None, "many"])
def test_a_value_that_cannot_be_kept_is_an_exception_that_says_why(value):
    spec = {"stage": {"users": 1, "requests": 1}}
    result = run_virtually(spec, on_response=lambda each: each.record("score", value)).result

    assert result.error_details[0].message.startswith("The value of score must be")
    assert not result.metrics


def test_a_rule_on_a_metric_that_nothing_recorded_does_not_pass():
    spec = {"stage": {"users": 1, "requests": 200}, "slo": {"require": "metrics.Score.max < 5"}}
    result = run_virtually(spec, on_response=lambda each: each.record("score", 1)).result

    assert result.verdict.status == "inconclusive"
    assert "No hook recorded 'Score'" in result.verdict.reasons[0].message


def test_stop_if_follows_a_recorded_metric_and_warm_up_is_left_out():
    def on_response(response):
        is_bad = response.request.warmup or response.request.index >= 400
        response.record("queue", 90 if is_bad else 1)

    spec = {"stage": {"rate": 100, "duration": 60}, "warmup": {"duration": 1}}
    spec["slo"] = {"stop_if": "metrics.queue.mean > 50", "window": 1}
    trial = run_virtually(spec, on_response=on_response)

    assert (trial.stopped_after_s, trial.result.verdict.status) == (5, "failed")
    assert trial.result.metrics["queue"].count == trial.result.total.requests


def tag_by_parity(response):
    if response.ok:
        response.tag("side", "odd" if response.request.index % 2 else "even")


def test_each_value_of_a_tag_is_judged():
    spec = {"stage": {"rate": 100, "duration": 3}}
    spec["slo"] = {"require": "p90 < 50ms", "per": "tag:side"}
    result = run_virtually(
        spec, lambda sent: (80 if sent.index % 2 else 5) * MS, on_response=tag_by_parity
    ).result

    assert rules(result)["p90 < 50ms", "side=even"] == "passed"
    assert rules(result)["p90 < 50ms", "side=odd"] == "failed"


def test_timeouts_with_no_tag_may_be_of_any_value_so_none_passes_on_their_absence():
    spec = {"stage": {"rate": 100, "duration": 10}, "load": TIMED_OUT}
    spec["slo"] = {"require": ["p90 < 50ms", "error_rate < 10%"], "per": "tag:side"}
    result = run_virtually(
        spec, lambda sent: None if sent.index % 14 == 0 else 5 * MS, on_response=tag_by_parity
    ).result

    assert set(rules(result).values()) == {"passed", "inconclusive"}
    assert {scope for (_, scope), status in rules(result).items() if status == "passed"} == {"run"}
    assert result.verdict.reasons[0].code == "unlabelled_failures"


def test_a_tag_that_no_request_had_is_no_pass():
    spec = {"stage": {"rate": 100, "duration": 3}, "slo": {"per": "tag:sdie"}}
    result = run_virtually(spec, on_response=tag_by_parity).result

    assert result.verdict.status == "inconclusive"
    assert "no request had one" in result.verdict.reasons[0].message


@pytest.mark.parametrize("per", ["request", "variant"])
def test_one_side_of_an_a_b_test_fails_by_itself(per):
    def answer(sent):
        is_broken = sent.request == "green" and sent.index % 3 == 0
        return (5 * MS, Failure(ab.Outcome.THROTTLED, 429)) if is_broken else 5 * MS

    spec = {"request": [{"name": name, "variant": name} for name in ("blue", "green")]}
    spec |= {"stage": {"rate": {"blue": 1000, "green": 10}, "duration": 3}, "slo": {"per": per}}
    result = run_virtually(spec, answer, on_response=lambda response: None).result

    assert result.total.error_rate < 0.01
    assert rules(result) == {
        ("error_rate < 1%", "blue"): "passed",
        ("error_rate < 1%", "green"): "failed",
    }


@pytest.mark.parametrize("per", ["request", "tag:side"])
@pytest.mark.parametrize(
    ("rule", "status"), [("error_rate < 5%", "passed"), ("errors < 1", "failed")]
)
def test_one_failure_of_a_scenario_itself_is_one_error_and_not_a_rate_of_100(per, rule, status):
    async def scenario(user):
        if user.id == 7:
            raise KeyError("seven")
        tag_by_parity(await user.invoke())

    spec = {"stage": {"rate": 100, "duration": 2}, "slo": {"require": rule, "per": per}}
    assert run_virtually(spec, scenario=scenario).result.verdict.status == status


@pytest.mark.parametrize("per", ["request", "variant"])
def test_a_side_that_was_never_sent_is_listed_and_warned_of(per):
    spec = {"request": [{"name": name, "variant": name} for name in ("blue", "green")]}
    spec["stage"] = {"rate": {"blue": 20}, "duration": 1}
    spec["slo"] = {"per": per, "require": "requests >= 10"}
    result = run_virtually(spec, on_response=lambda response: None).result

    assert rules(result)["requests >= 10", "blue"] == "passed"
    assert rules(result)["requests >= 10", "green"] == "not_judged"
    assert f"for {per} 'green'" in result.verdict.warnings[0].message


def test_a_count_of_values_is_judged_only_where_there_are_some_and_a_misspelt_stop_is_told():
    async def scenario(user):
        await user.invoke()
        user.record("x", 1)

    spec = {"stage": {"users": 1, "requests": 20}}
    spec["slo"] = {"per": "request", "require": "metrics.x.count >= 10"}
    spec["slo"]["stop_if"] = "metrics.X.max > 0"
    verdict = run_virtually(spec, scenario=scenario).result.verdict

    assert verdict.status == "passed"
    assert "no hook recorded 'X'" in verdict.warnings[0].message


def test_arrivals_that_are_dropped_in_bulk_are_failed_scenarios_of_unknown_length():
    spec = {"stage": {"rate": 100, "duration": 6}}
    spec["slo"] = {"require": "scenarios.duration.p90 < 9s"}
    stall = (1000 * MS, 5000 * MS)
    result = run_virtually(spec, stalls=[stall], scenario=lambda user: user.invoke()).result

    assert result.scenarios.count == 600
    assert result.scenarios.failed == result.total.outcomes["dropped"] > 100
    assert rules(result)["scenarios.duration.p90 < 9s", "run"] == "inconclusive"
