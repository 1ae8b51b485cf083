"""Scenarios, tags and metrics in sweeps, searches and comparisons."""

import csv
import json
from functools import cache

import numpy as np
import pytest

import asyncbench as ab
from asyncbench import compare, render
from asyncbench.core.errors import ResultError, SpecError
from asyncbench.experiments.search.sizing import Capacity
from asyncbench.results.experiment import Experiment, ExperimentRun
from asyncbench.results.model import Stats
from tests.experiments.virtual import result_of, spec_of
from tests.reports import hooked
from tests.reports.hooked import metric_of, scenarios_of
from tests.support.runs import Server
from tests.support.virtual import MS, hold_loop, run_virtually


@cache
def plain(ms=20):
    return result_of(spec_of(stage={"rate": 500, "duration": 2}), Server(lambda call: ms))


def having(**fields):
    return plain().model_copy(update=fields)


def recording(*values, name="Server-ms"):
    return [having(metrics={name: metric_of([value] * 200)}) for value in values]


def check_of(base, new, rule):
    return compare(base, new, rule).pairs[0].rules[0]


def sweep(folder, **options):
    spec, vary = ab.Spec.from_dict(hooked.SPEC), {"stage.requests": [3, 10]}
    hooks = {"send": hooked.answer, "scenario": hooked.talk()}
    return ab.sweep(spec, vary=vary, out=folder, **hooks, **options)


def test_a_sweep_keeps_them_through_saving_and_resuming(tmp_path):
    made = sweep(tmp_path)
    columns = (
        "scenarios.count",
        "scenarios.failed",
        "metrics.size.max",
        "by_tag.cache.hit.requests",
    )
    for experiment in (made, ab.load_experiment(tmp_path), sweep(tmp_path, resume=True)):
        for table in ("runs", "points"):
            found = [[row[name] for name in columns] for row in experiment.rows(table)]
            assert found == [[3, 0, 2, 3], [10, 2, 9, 10]]
    with (tmp_path / "summary.csv").open(encoding="utf-8") as file:
        assert [row["metrics.size.mean"] for row in csv.DictReader(file)] == ["1.0", "4.5"]
    lines = [line.split() for line in render(made).splitlines()]
    assert ["size", "10", "1", "4.50", "4", "9"] in lines
    assert ["10", "10", "20%"] in [line[:3] for line in lines]
    assert "Tag: cache" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_run_without_them_saves_no_new_key():
    assert not {"by_tag", "metrics", "scenarios"} & set(ExperimentRun.of(plain()).to_dict())
    assert "by_tag" not in compare(plain(), plain()).to_dict()["pairs"][0]


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda run: run["metrics"]["size"].pop("hdr"), "metrics.size.hdr"),
        (lambda run: run["metrics"]["size"].update(count=11), "metrics.size.hdr"),
        (lambda run: run["by_tag"]["cache"]["hit"].update(ok=1), "by_tag.cache.hit"),
        (lambda run: run["scenarios"].update(failed=0), "scenarios"),
    ],
)
def test_damage_to_them_is_found(tmp_path, damage, named):
    experiment = Experiment.begin("sweep", "talk", {}, simulated=False)
    experiment.runs = [ExperimentRun.of(hooked.talked())]
    damage((saved := experiment.to_dict())["runs"][0])
    (tmp_path / "experiment.json").write_text(json.dumps(saved), encoding="utf-8")
    with pytest.raises(ResultError, match=f"runs.0.{named}"):
        ab.load_experiment(tmp_path)


def test_a_search_tells_scenarios_from_calls():
    # 500 calls a second for 2 s, from 250 scenarios.
    result = having(scenarios=scenarios_of([100] * 250))
    search = Experiment.begin("search", "s", {"key": "stage.rate", "goal": "max"}, simulated=False)
    search.runs = [ExperimentRun.of(result, {"stage.rate": 125})]
    search.complete, search.best, search.limited_by = True, 125, "range"
    capacity = Capacity.of(result, "stage.rate")
    search.autoscaling, search.fleet = capacity.autoscaling(0.5), capacity.fleet(1000, 0.5)
    text = " ".join(render(search).split())
    assert "stage.rate = 125 (scenarios a second) met the SLO" in text
    assert "It counts calls, and a scenario made 4.00 on average." in text
    assert "A peak of 1,000 calls a second, or 250 scenarios, needs 5 instances" in text
    assert not capacity.was_short
    assert Capacity.of(having(scenarios=scenarios_of([500] * 250)), "stage.rate").was_short


@pytest.mark.parametrize(
    ("base", "new", "rule", "status", "change"),
    [
        ((10, 10, 10), (20, 20, 20), "metrics.Server-ms.p99 <= +10%", "failed", 1),
        ((10, 10, 10), (10.5,) * 3, "METRICS.Server-ms.P99 <= +10%", "passed", 0.05),
        ((10, 10, 10), (9, 11, 13), "metrics.Server-ms.mean <= +2", "inconclusive", 1),
        ((3,), (4,), "metrics.Server-ms.p50 <= +1", "passed", 1),
        ((0.00002,), (0.00001,), "metrics.Server-ms.mean >= -5e-6", "failed", -0.00001),
        ((5e11,), (1e12,), "metrics.Server-ms.p50 <= +50%", "failed", 1),
        ((0,), (5,), "metrics.Server-ms.mean <= +1", "failed", 5),
        ((0,), (5,), "metrics.Server-ms.mean <= +10%", "inconclusive", None),
        ((1,) * 10, (0,) * 9 + (99,), "metrics.Server-ms.mean <= +10%", "inconclusive", None),
        ((1,), (1,), "metrics.Server-ms.p99.9 <= +10%", "inconclusive", 0),
    ],
)
def test_rules_on_a_recorded_metric(base, new, rule, status, change):
    check = check_of(recording(*base), recording(*new), rule)
    assert (check.status, check.change) == (status, change and pytest.approx(change))


def test_an_interval_over_a_metrics_values_covers_the_true_change():
    draws = np.random.default_rng(3)

    def drawn(median):
        return having(metrics={"m": metric_of(median * draws.lognormal(0, 0.3, 1000))})

    checks = [check_of(drawn(0.02), drawn(0.024), "metrics.m.p50 <= +5%") for _ in range(20)]
    assert sum(each.low < 0.2 < each.high for each in checks) >= 17
    assert {each.status for each in checks} == {"failed"}


@pytest.mark.parametrize(
    ("rule", "note"),
    [
        ("metrics.Server-ms.mean <= +10%", "the new side has no such figure"),
        ("metrics.server-ms.mean <= +10%", "neither side recorded 'server-ms'"),
        ("scenarios.failed <= +1%", "neither side has it"),
        ("scenarios.count >= -1%", "neither side has it"),
        ("scenarios.duration.p50 <= +1s", "neither side has it"),
    ],
)
def test_a_figure_that_a_side_lacks_never_passes(rule, note):
    check = check_of(recording(1), plain(), rule)
    assert check.status == "inconclusive"
    assert check.note.startswith(note)


def test_a_figure_that_one_run_lacks_never_passes():
    new = [*recording(1, 1, 1), plain()]
    check = check_of(recording(1, 1, 1), new, "metrics.Server-ms.mean <= +10%")
    assert (check.status, check.note) == ("inconclusive", "some runs have no such figure")


@pytest.mark.parametrize(
    "rule",
    [
        "metrics.m.count <= +1%",
        "metrics.m.p50 <= +5ms",
        "metrics.m <= +1%",
        "scenarios.failed <= +3",
        "scenarios.duration.max <= +1s",
    ],
)
def test_a_rule_that_would_be_misread_is_refused(rule):
    with pytest.raises(SpecError, match="require"):
        compare(plain(), plain(), rule)


@pytest.mark.parametrize(
    ("new", "rule", "status", "change"),
    [
        (scenarios_of([150] * 1000), "scenarios.duration.p99 <= +10%", "failed", 0.5),
        (scenarios_of([150] * 1000), "scenarios.duration.mean <= +1s", "passed", 50),
        (scenarios_of([100] * 900, failed=100), "scenarios.failed <= +5%", "failed", 0.1),
        (scenarios_of([100] * 999, failed=1), "scenarios.failed <= +5%", "passed", 0.001),
        (scenarios_of([100] * 500), "scenarios.count >= -10%", "failed", -0.5),
        (scenarios_of([100] * 900, 0, 100), "scenarios.duration.p99 <= +9%", "inconclusive", 0),
        (scenarios_of([100] * 900, 0, 100), "scenarios.failed <= +5%", "inconclusive", 0),
        (scenarios_of([], failed=1000), "scenarios.duration.p50 <= +9%", "inconclusive", None),
    ],
)
def test_rules_on_scenarios(new, rule, status, change):
    check = check_of(having(scenarios=scenarios_of([100] * 1000)), having(scenarios=new), rule)
    assert (check.status, check.change) == (status, change and pytest.approx(change))


async def two_calls(user):
    await user.invoke()
    await user.invoke()


def test_a_stall_of_the_generator_is_not_taken_for_slower_scenarios():
    def result(answer=50 * MS, **faults):
        spec = {"stage": {"rate": 100, "duration": 10}}
        return run_virtually(spec, answer, scenario=two_calls, **faults).result

    base, rule = result(), "scenarios.duration.p99 <= +10%"
    slow_target = result(lambda sent: (350 if 5000 * MS < sent.at < 5300 * MS else 50) * MS)
    assert check_of(base, slow_target, rule).status == "failed"
    assert check_of(base, result(stalls=[(5000 * MS, 5300 * MS)]), rule).status == "inconclusive"


LOADS = {
    "one user": ({"users": 1}, {}),
    "users who queue for the hook": ({"users": 8}, {}),
    "users who think": ({"users": 4}, {"think": ["50ms", "150ms"]}),
    "poisson": ({"rate": 40}, {"arrivals": "poisson"}),
}


def with_slow_hook(hook, load, *, hook_ms, target_ms=5):
    def on_response(response):
        hold_loop(hook_ms * MS)

    async def scenario(user):
        for _ in range(2):
            on_response(await user.invoke())

    stage, settings = LOADS[load]
    return run_virtually(
        {"stage": {**stage, "duration": 3}, "load": settings},
        target_ms * MS,
        **{hook: locals()[hook]},
    ).result


@pytest.mark.parametrize("load", LOADS)
@pytest.mark.parametrize("hook", ["on_response", "scenario"])
def test_a_slower_hook_is_not_taken_for_a_slower_target(hook, load):
    rules = ["latency.mean <= +10%", "p50 <= +10%", "p99 <= +10%", "throughput >= -10%"]
    if hook == "scenario":
        rules += ["scenarios.duration.mean <= +10%", "scenarios.duration.p90 <= +10%"]
    base = with_slow_hook(hook, load, hook_ms=0)

    for hook_ms in (1, 8):  # both are too short for a heartbeat to show for sure
        checks = compare(base, with_slow_hook(hook, load, hook_ms=hook_ms), rules).pairs[0].rules
        assert [each.rule for each in checks if each.status == "failed"] == []

    base, slower = (with_slow_hook(hook, load, hook_ms=1, target_ms=ms) for ms in (20, 40))
    assert check_of(base, slower, "p50 <= +10%").status == "failed"
    if hook == "scenario":
        assert check_of(base, slower, "scenarios.duration.p50 <= +10%").status == "failed"


def test_a_comparison_shows_tags_and_metrics_without_calling_more_of_one_worse():
    def side(miss_ms, size):
        stats = {
            value: Stats(**plain(ms).by_request["request"].to_dict())
            for value, ms in {"hit": 20, "miss": miss_ms, f"only-{size}": 20}.items()
        }
        return having(by_tag={"cache": stats}, metrics={"a b": metric_of([size] * 200)})

    found = compare(side(40, 2), side(80, 3))
    changes = {(row.get("value"), row["metric"]): row["change"] for row in found.rows()}
    assert (changes["hit", "p50"], changes["miss", "p50"]) == (0, 1)
    assert (changes["only-2", "p50"], changes[None, "metrics.a b.p50"]) == (None, 0.5)
    lines = [" ".join(line.split()) for line in render(found).splitlines()]
    assert "miss p50 40.0 ms 80.0 ms +100.0% +100.0% to +100.0% worse" in lines
    assert "metrics.a b.p50 2 3 +50.0% +50.0% to +50.0% higher" in lines


def test_a_scenario_on_one_side_only_is_warned_of():
    found = compare(plain(), having(scenarios=scenarios_of([100] * 10)))
    assert "scenarios_differ" in [note.code for note in found.warnings]
