import random
from collections import Counter

import pytest

from asyncbench.core.errors import Note
from asyncbench.core.units import SECOND
from asyncbench.reports.document import Mark
from asyncbench.reports.formats import plot
from asyncbench.reports.saturation import find_saturation
from asyncbench.reports.views.run_charts import (
    History,
    error_charts,
    load_charts,
    spectrum_charts,
    traffic_charts,
)
from tests.support import runs
from tests.support.runs import Server, run, stages


def saturation_of(stage, server, **load):
    return find_saturation(run({"stage": stage, "load": load}, server).result)


def test_the_last_part_second_does_not_read_as_a_collapse():
    result = runs.steady().result
    assert result.timeline[-1].throughput < 60
    throughput, offered = traffic_charts(History.of(result))[0].series
    assert offered.values == [100] * 11 + [None]
    assert min(throughput.values[:-1]) >= 96
    assert throughput.values[-1] is None


def test_stages_the_warm_up_and_a_long_drain_are_marked():
    bands = History.of(runs.saturated().result).bands
    assert [(band.name, band.start, band.shaded) for band in (*bands[:2], bands[-1])] == [
        ("warm-up", 0, True),
        ("stage 1", 3, False),
        ("drain", 33, True),
    ]


def test_the_error_chart_gives_no_rate_for_a_part_second_and_counts_what_it_leaves_out():
    server = Server(lambda call: 1, lambda call: runs.THROTTLE if call.index % 2 else runs.CRASH)
    [chart] = error_charts(History.of(run({"stage": stages("rate", [100], 2.2)}, server).result))
    rates = {series.name: series.values for series in chart.series}
    assert rates == {"throttled": [50, 50, None], "model_error": [50, 50, None]}
    assert "leaves out 20 errors" in chart.note


def test_the_spectrum_agrees_with_the_table_and_ends_with_the_samples():
    result = runs.saturated().result
    [chart] = spectrum_charts(result)
    curve = dict(zip(chart.labels, chart.series[0].values, strict=True))
    latency = result.total.latency_ms
    assert (curve["p50"], curve["p99"], curve["p99.9"]) == (latency.p50, latency.p99, latency.p99_9)
    assert max(filter(None, curve.values())) == latency.max
    assert curve["p99.99"] is None


def test_saturation_is_one_figure_in_words_and_on_the_charts_and_is_the_servers_limit():
    result = run({"stage": stages("rate", [100, 320, 480, 640], 3)}, Server(workers=8)).result
    assert [chart.marks for chart in load_charts(result)] == [[Mark("saturation: 400/s", 400)]] * 2
    assert "saturates near 400 ok/s" in find_saturation(result).sentence


def test_a_collapse_is_not_given_as_the_limit():
    spec = {"stage": stages("rate", [80, 300], 6), "load": {"timeout": 1}}
    found = find_saturation(run(spec, Server(workers=2)).result)
    assert found.sentence == "The target stopped keeping up in 'stage 2', where it fell to 0 ok/s."
    assert (found.name, found.load) == ("overload", 300)


def test_saturation_is_where_more_users_stop_adding_throughput():
    saturation = find_saturation(runs.crowded().result)
    assert saturation.load == pytest.approx(38, abs=1)
    assert "150 ok/s" in saturation.sentence


def test_saturation_is_found_along_a_ramp():
    rate = saturation_of(stages("rate", [[0, 150]], 15), Server(workers=2))
    assert rate.load == pytest.approx(100, abs=1)
    users = saturation_of(stages("users", [[1, 40]], 20), Server(lambda call: 50, workers=10))
    assert 10 <= users.load <= 15


@pytest.mark.parametrize(
    ("stage", "took_ms"),
    [
        (stages("rate", [20], 3), lambda call: 1000),
        (stages("rate", [50, 100], 20), lambda call: random.Random(call.index).uniform(500, 6000)),
        (stages("rate", [[0, 200]], 12), lambda call: random.Random(call.index).uniform(500, 3000)),
        (stages("users", [5, 10, 20], 3), lambda call: 100),
    ],
)
def test_a_slow_target_with_room_is_not_called_saturated(stage, took_ms):
    assert saturation_of(stage, Server(took_ms)) is None


def test_failures_that_more_load_does_not_cause_are_not_saturation():
    broken = Server(failure=lambda call: None if call.index % 4 else runs.CRASH)
    assert saturation_of(stages("rate", [50, 100], 3), broken) is None
    cold = Server(failure=lambda call: runs.THROTTLE if call.index < 150 else None)
    assert saturation_of(stages("rate", [50, 100], 3), cold) is None
    for rates in ([[10, 100]], [50, 100]):
        stingy = Server(failure=lambda call: None if call.index % 5 else runs.THROTTLE)
        assert saturation_of(stages("rate", rates, 4), stingy) is None


def test_a_quota_that_even_the_first_stage_is_over_is_saturation():
    def past_40_a_second(call):
        served[call.end // SECOND] += 1
        return runs.THROTTLE if served[call.end // SECOND] > 40 else None

    served = Counter()
    assert saturation_of(stages("rate", [50, 100], 3), Server(failure=past_40_a_second)).load == 40


def test_the_generators_limit_is_not_called_the_targets():
    result = runs.crowded().result
    verdict = result.verdict.model_copy(update={"warnings": [Note("generator_busy", "")]})
    assert find_saturation(result.model_copy(update={"verdict": verdict})) is None


def test_plot_draws_the_results_own_figures():
    result = runs.saturated().result
    figure = plot(result)
    over_time, by_stage = (trace for trace in figure.data if trace.name == "p99")
    assert list(over_time.y) == [row.p99_ms for row in result.timeline]
    assert list(by_stage.y) == [stage.latency_ms.p99 for stage in result.stages]
    labels = {shape.label.text for shape in figure.layout.shapes}
    assert {"warm-up", find_saturation(result).name} <= labels
    assert [figure.layout[f"xaxis{row}"].matches for row in (2, 3, 4)] == ["x", "x", None]


def test_names_stay_text_in_a_plot():
    figure = plot(runs.hostile().result)
    assert "&lt;img" in figure.layout.title.text
    assert "<img" not in str(figure.to_dict())
