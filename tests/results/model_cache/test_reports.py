"""The model cache in saved results, reports and sweeps."""

import json
from functools import cache

import pytest

import asyncbench as ab
from asyncbench.results.experiment import Experiment, ExperimentRun
from tests.support.caches import CachingEndpoint
from tests.support.virtual import run_virtually


@cache
def result_of(size):
    models = {"pattern": "m{i}", "count": 60, "pick": "zipf"}
    data = {"models": models, "stage": {"rate": 200, "requests": 2000}}
    return run_virtually(data, CachingEndpoint(size)).result


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_the_summary_says_it_in_a_sentence(form):
    result = result_of(25)
    at_40 = result.model_cache.cold_share_if_held[39]
    text = " ".join(ab.render(result, form).split())
    assert (
        f"The endpoint holds about 25 models; {result.model_cache.cold_share:.0%} of calls were "
        f"cold; holding 40 would make that {at_40.share:.0%}. These are estimates"
    ) in text
    assert "0 of 60 models had slow calls" not in text


def test_the_summary_says_when_there_is_no_estimate():
    assert "could not be estimated" in " ".join(ab.render(result_of(100), "text").split())


def test_both_curves_are_drawn_with_or_without_a_step():
    for size in (25, 100):
        page = ab.render(result_of(size), "html")
        assert "Latency by reuse distance" in page
        assert "Cold calls by cache size" in page
        assert ("no clear step" in page) == ("holds about" not in page) == (size == 100)


def test_the_file_has_the_keys_of_the_design_and_opens_again(tmp_path):
    result_of(25).save(tmp_path)
    saved = json.loads((tmp_path / "result.json").read_bytes())["model_cache"]
    assert list(saved) == [
        *("held", "cold_share", "warm_ms", "cold_ms", "by_distance", "cold_share_if_held")
    ]
    assert list(saved["by_distance"][0]) == ["from", "to", "count", "p50_ms", "p90_ms"]
    assert ab.load_result(tmp_path).model_cache == result_of(25).model_cache


@pytest.mark.parametrize(
    "change", [{"cold_share": None}, {"cold_share": 7}, {"cold_share_if_held": []}, {"held": -1}]
)
def test_a_damaged_estimate_is_refused(tmp_path, change):
    saved = result_of(25).to_dict()
    saved["model_cache"] |= change
    (tmp_path / "result.json").write_text(json.dumps(saved))
    with pytest.raises(ab.ResultError, match="model_cache"):
        ab.load_result(tmp_path)


def test_a_sweep_has_a_column_and_a_chart():
    sweep = Experiment.begin("sweep", "cache", {}, simulated=True)
    sweep.runs += [
        ExperimentRun.of(result_of(size), {"simulator.cache": size}) for size in (25, 100)
    ]
    share = result_of(25).model_cache.cold_share
    assert [row["cold_share"] for row in sweep.rows()] == [share, None]
    assert [row.get("cold_share") for row in sweep.rows("points")] == [share, None]
    assert f"{share:.1%}" in ab.render(sweep, "text")
    assert "Cold calls, estimated" in ab.render(sweep, "html")
