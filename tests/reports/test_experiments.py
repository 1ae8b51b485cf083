"""The experiments in format-1/ are as the first release saved them, and must always open."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from asyncbench import SpecError, plot, render
from asyncbench.core.errors import ResultError
from asyncbench.reports.views.experiment_charts import experiment_charts
from asyncbench.results.experiment import load_experiment
from tests.support.runs import HOSTILE_NAME

SAVED = Path(__file__).parents[1] / "experiments/format-1"


@pytest.fixture
def sweep():
    """Two sizes of body by 1 and 4 users, on 2 workers that take 50 ms, then 52 ms."""
    return load_experiment(SAVED / "sweep")


def test_repeats_give_a_mean_and_its_interval(sweep):
    point = sweep.rows("points")[0]
    assert (point["request.random"], point["stage.users"], point["runs"]) == (1024, 1, 2)
    interval = [point[f"latency_ms.p50{end}"] for end in (".low", "", ".high")]
    assert interval == pytest.approx([51 - 12.706, 51, 51 + 12.706], abs=0.001)
    assert "51.0 +/-12.7" in render(sweep)
    assert render(sweep, "html").count("confidence interval") == 1


def test_charts_have_a_line_for_each_other_value_with_error_bars(sweep):
    charts = {chart.title: chart for chart in experiment_charts(sweep)}
    p50 = charts["Latency p50"]
    assert (p50.x.label, list(p50.xs)) == ("stage.users", [1, 4])
    assert [each.name for each in p50.series] == [
        "request.random=1024 bytes",
        "request.random=2048 bytes",
    ]
    assert p50.series[0].values == pytest.approx([51, 102])
    assert p50.series[0].high == pytest.approx([63.706, 127.412], abs=0.01)
    curve = charts["Latency against throughput"]
    assert curve.xs[:2] == pytest.approx([19.25, 38.5])
    assert list(plot(sweep).data[0].x) == [1, 4]


def test_the_line_format_has_a_row_for_each_run(sweep):
    head, first, *rest = render(sweep, "line").splitlines()
    assert head == "model,workers,r/s,ms/req,mb/s,total s,requests,errors,payload kb"
    assert (first, len(rest)) == ("bench,1,20.000,50.000,0.020,2.000,40,0,1.000", 7)


def test_a_saved_search_keeps_its_advice():
    search = load_experiment(SAVED / "search")
    assert (search.best, search.limited_by, search.fleet.instances) == (100, "slo", 11)
    for name in ("text", "markdown", "html"):
        assert "$19.80 an hour" in " ".join(render(search, name).split())


def test_names_and_values_stay_text(sweep):
    sweep.name = HOSTILE_NAME
    for run in sweep.runs:
        run.values["request.random"] = f"{HOSTILE_NAME}{run.values['request.random']}"
    assert "<img" not in render(sweep, "html")
    assert "<img" not in render(sweep, "notebook")
    assert "\\<img" in render(sweep, "markdown")
    assert ",'=1+1" in render(sweep, "csv")


def test_what_cannot_be_opened_or_rendered_says_why(sweep, tmp_path):
    with pytest.raises(SpecError, match="one of its runs"):
        render(sweep, "hlog")
    for content, said in ('{"format": 2}', "Upgrade"), ('{"format": 1}', "not a whole experiment"):
        (tmp_path / "experiment.json").write_text(content, encoding="utf-8")
        with pytest.raises(ResultError, match=said):
            load_experiment(tmp_path)


def test_a_notebook_gets_the_answer_the_table_and_the_curves_with_no_script(sweep):
    shown = ElementTree.fromstring(render(sweep, "notebook"))
    assert "".join(shown.find("p").itertext()) == "bench: finished. 8 runs: 8 passed."
    assert len(shown.findall("table/tr")) == 5
    assert not list(shown.iter("script"))
    charts = {svg.get("aria-label"): svg for svg in shown.findall(".//{*}svg")}
    assert list(charts) == [chart.title for chart in experiment_charts(sweep)]
    # 51 ms at 1 user and 102 ms at 4, on axes that run from 0 to 4 users and to 127.4 ms.
    assert charts["Latency p50"].find(".//{*}polyline").get("points") == "82.5,96.0 330.0,31.9 "
