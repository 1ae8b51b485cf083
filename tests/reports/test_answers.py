"""What each kind of report opens with."""

import shutil
from pathlib import Path

import pytest

from asyncbench import compare, load_experiment, render
from asyncbench.reports.swept import magnitude, unit_of
from asyncbench.reports.views.documents import document_of
from asyncbench.reports.views.experiment_charts import experiment_charts
from tests.reports import made
from tests.support import runs

SAVED = Path(__file__).parents[1] / "experiments/format-1"
JUDGED = {
    "target": {"endpoint": "bert"},
    "stage": {"rate": 1, "duration": 2},
    "slo": {"require": ["p90 < 150ms"]},
}


def banner_of(subject):
    return document_of(subject, "html").banner


def taking(ms):
    return runs.run({"stage": runs.stages("rate", [500], 2)}, runs.Server(lambda call: ms)).result


def test_a_run_judged_by_stage_says_where_it_stopped_holding():
    answer = banner_of(runs.saturated().result).answer
    assert answer.tested.startswith(
        "50 to 300 requests/s for 30 s in 5 stages, on the simulator in place of endpoint mme"
    )
    assert answer.held == "The rules held in 3 of 5 judged stages, at 50 to 150 requests/s."
    assert answer.fell_short.startswith("It missed p90 < 200ms (first in 'stage 4', at 250 req")
    assert "--max stage.rate=" in answer.next_step


def test_a_pass_claims_nothing_of_stages_that_were_not_judged():
    stages = [{"rate": 10, "duration": 1}, {"rate": 90, "duration": 1, "judge": False}]
    held = banner_of(runs.run({"stage": stages}).result).answer.held
    assert held == "error_rate < 1% (0%), over the judged stages, of 10 requests/s."
    banner = banner_of(runs.run({"stage": stages[1:]}).result)
    assert (banner.tone, banner.answer.held) == ("doubtful", "")


@pytest.mark.parametrize("layout", ["text", "markdown", "html", "notebook"])
def test_every_kind_of_report_has_the_answer_in_every_layout(layout):
    saved = [load_experiment(SAVED / kind) for kind in ("sweep", "search", "serverless")]
    for subject in (runs.steady().result, compare(taking(20), taking(20)), *saved):
        report = render(subject, layout)
        assert report.index("Tested") < report.index("Held") < report.index("Next")


async def test_a_sweep_names_its_best_setting_its_knee_and_the_gap_to_search():
    sweep = await made.sweep({"stage.rate": [200, 40, 130, 80]}, **JUDGED)
    banner = banner_of(sweep)
    answer = banner.answer
    assert (banner.word, banner.tone) == ("Some passed", "doubtful")
    assert answer.tested == (
        "stage.rate at 40, 80, 130 and 200, on the simulator in place of endpoint bert, "
        "against p90 < 150ms."
    )
    assert answer.best.startswith("stage.rate=80, with 79.")
    assert answer.knee.endswith("ok/s from stage.rate=130.")
    assert answer.fell_short.startswith("2 of 4 settings failed, such as stage.rate=130: p90")
    assert answer.next_step.endswith("--max stage.rate=80..130.")
    assert [(mark.name, mark.at) for mark in experiment_charts(sweep)[0].marks] == [("knee", 130)]


async def test_a_sweep_that_keeps_rising_has_no_knee_and_one_that_failed_has_no_best():
    rising = banner_of(await made.sweep({"stage.rate": [40, 80]}, **JUDGED))
    assert (rising.tone, rising.answer.knee) == ("good", "")
    failed = banner_of(await made.sweep({"stage.rate": [150, 200]}, **JUDGED))
    assert (failed.word, failed.tone, failed.answer.best) == ("Nothing passed", "bad", "")


async def test_durations_are_charted_by_value():
    thinks = {"load.think": ["5ms", "1s", "200ms", 0.05]}
    chart = experiment_charts(await made.sweep(thinks, stage={"users": 1, "duration": 2}))[0]
    assert list(chart.x.ticks) == [(0.005, "5ms"), (0.05, "0.05 s"), (0.2, "200ms"), (1, "1s")]
    assert chart.series[0].values == sorted(chart.series[0].values, reverse=True)


def test_a_swept_value_has_a_size_and_its_key_a_unit():
    values = [3, "2KiB", "1m30s", "90%", "ml.g5", True, [1, 2]]
    assert list(map(magnitude, values)) == [3, 2048, 90, 0.9, None, None, None]
    keys = ["load.think", "stage.1.duration", "request.random", "request.json.duration", "name"]
    assert list(map(unit_of, keys)) == ["s", "s", "bytes", "", ""]


async def test_a_search_shows_its_rule_with_the_limit_and_units_also_when_opened_again(tmp_path):
    tables = JUDGED | {"stage": {"users": 20, "duration": 4}}
    found = await made.search("load.think", ("10ms", "1s"), tmp_path, rising=False, **tables)
    opened = load_experiment(tmp_path)
    assert render(opened) == render(found)
    banner = banner_of(opened)
    assert banner.sentence.startswith(f"load.think = {found.best} s is the lowest")
    assert banner.answer.tested.endswith("in place of endpoint bert, against p90 < 150ms.")
    chart = experiment_charts(opened)[0]
    measured, limit = chart.series
    assert (chart.title, chart.x.label) == ("Rule: p90 < 150ms", "load.think (s)")
    assert set(limit.values) == {150}
    by_think = dict(zip(chart.xs, measured.values, strict=True))
    assert by_think[found.best] < 150 <= by_think[found.first_failing]

    shutil.rmtree(tmp_path / found.runs[0].dir)
    assert load_experiment(tmp_path).runs[0].checks == {}


async def test_a_rule_on_a_breach_is_shown_in_seconds():
    sweep = await made.sweep({"stage.rate": [10, 20]}, slo={"require": ["breach < 30s"]})
    assert "| 10 | 0 s |" in render(sweep, "markdown")
    [chart] = (each for each in experiment_charts(sweep) if each.title == "Rule: breach < 30s")
    assert (chart.y.label, chart.series[1].values) == ("s", [30, 30])


@pytest.mark.parametrize("rules", [[], ["throughput >= -50%"]])
def test_a_comparison_is_not_green_over_a_regression_that_no_rule_judges(rules):
    comparison = compare(taking(20), taking(72), rules)
    banner = banner_of(comparison)
    assert (comparison.status, banner.tone) == ("passed", "doubtful")
    assert "p50, which went from 20.0 ms to 72.0 ms (+260.0%)" in banner.sentence
    assert banner_of(compare(taking(72), taking(20), rules)).tone == "good"


def test_a_change_that_a_rule_allows_is_not_called_unjudged():
    answer = banner_of(compare(taking(20), taking(30), ["latency.p50 <= +90%"])).answer
    assert "p99" in answer.fell_short
    assert "p50" not in answer.fell_short


def test_a_serverless_sizing_that_was_stopped_is_not_green():
    sizing = load_experiment(SAVED / "serverless")
    assert banner_of(sizing).tone == "good"
    sizing.complete = False
    assert banner_of(sizing).tone == "doubtful"
