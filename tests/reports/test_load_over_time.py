"""Breaches, curves and steered stages in a run's reports."""

import pytest

from asyncbench import plot, render
from asyncbench.reports.breaches import breach_sentences, breach_table
from asyncbench.reports.saturation import find_saturation
from asyncbench.reports.views.documents import document_of
from asyncbench.reports.views.run_charts import load_charts
from asyncbench.results.model import Breach
from tests.reports import made
from tests.support import runs


def with_breaches(*spans):
    breaches = [
        Breach(start_s=start, end_s=end, stage="spike", requests=90, bad=50) for start, end in spans
    ]
    return made.spike().result.model_copy(update={"breaches": breaches})


@pytest.mark.parametrize("layout", ["text", "markdown", "html", "notebook"])
def test_a_breach_is_told_in_words(layout):
    report = " ".join(render(made.spike().result, layout).replace("&#39;", "'").split())
    assert "Out of SLO from 4 s to 9 s, 340 requests; recovered 2 s after 'spike' ended." in report


@pytest.mark.parametrize(
    ("end_s", "ending"),
    [
        (5, "recovered after 1 s, during 'spike'."),
        (7, "recovered as 'spike' ended."),
        (None, "it had not stayed good for 5 s when the stages ended at 19 s."),
    ],
)
def test_a_breach_says_how_it_ended(end_s, ending):
    [sentence] = breach_sentences(with_breaches((4, end_s)))
    assert sentence.endswith(f"50 requests; {ending}")


def test_many_breaches_get_a_summary_and_a_table():
    result = with_breaches((0, 1), (4, 9), (11, 13), (18, None))
    total, longest, last = breach_sentences(result)
    assert total == "Out of SLO 4 times, for 9 s in all, 200 requests."
    assert longest.startswith("The longest was from 4 s to 9 s")
    assert last == "The last had not ended when the stages did."
    assert [row[0].value for row in breach_table(result, 2)[0].rows] == [4, 11]
    assert "| 18 | not ended | 1 | spike | 90 | 50 |" in render(result, "markdown")


def test_a_breach_is_shaded_on_each_time_chart_of_a_plot():
    shapes = [each for each in plot(made.spike().result).layout.shapes if each.name == "Out of SLO"]
    assert [(each.xref, each.x0, each.x1) for each in shapes] == [
        (axis, 4, 9) for axis in ("x", "x2", "x3", "x4")
    ]


def test_a_pass_is_not_green_over_a_breach_that_no_rule_limits():
    result = made.spike().result
    assert document_of(result, "html").banner.tone == "good"
    rules = [check.model_copy(update={"rule": "p50 < 1s"}) for check in result.verdict.rules]
    verdict = result.verdict.model_copy(update={"rules": rules})
    banner = document_of(result.model_copy(update={"verdict": verdict}), "html").banner
    assert (banner.word, banner.tone) == ("Passed", "doubtful")
    assert "out of SLO for 5 s" in banner.sentence


def test_a_breach_in_a_stage_that_is_not_judged_leaves_a_pass_green():
    stages = [{"rate": 10, "duration": 1}, {"rate": 10, "duration": 2, "judge": False}]
    server = runs.Server(failure=lambda call: runs.THROTTLE if call.index >= 10 else None)
    banner = document_of(runs.run({"stage": stages}, server).result, "html").banner
    assert banner.tone == "good"
    assert banner.answer.fell_short.startswith("Out of SLO from 1 s")


@pytest.mark.parametrize("load", [[0, 200], [0, 100, 500]])
def test_a_ramp_or_a_curve_that_was_stopped_is_not_said_to_have_reached_its_end(load):
    result = runs.run({"stage": runs.stages("rate", [load], 10)}, stop_at_s=2).result
    assert document_of(result, "html").banner.answer.tested.startswith("0 to 40 requests/s for 2 s")


def test_a_curve_is_shown_whole_and_saturates_at_its_peak():
    spec = {"stage": runs.stages("rate", [[10, 160, 10, 10]], 18)}
    result = runs.run(spec, runs.Server(workers=2)).result
    assert "| stage 1 | 10 to 160 to 10 to 10 |" in render(result, "markdown")
    assert "Tested:** 10 to 160 requests/s" in render(result, "markdown")
    assert load_charts(result) == []
    assert find_saturation(result).load == pytest.approx(100, abs=1)
    assert find_saturation(runs.run(spec).result) is None


def test_a_steered_stage_is_not_taken_for_the_planned_one_that_never_ran():
    planned = [{"rate": 10, "duration": 2}, {"rate": 20, "duration": 2, "judge": False}]
    result = runs.run({"stage": planned}).result
    assert "The rules leave out" in render(result, "html")
    stages = [result.stages[0], result.stages[1].model_copy(update={"steered": True})]
    page = render(result.model_copy(update={"stages": stages}), "html")
    assert "The rules leave out" not in page
    assert "(1 set during the run)" in page
    assert "steered from 2 s on, so this spec does not repeat it" in page
