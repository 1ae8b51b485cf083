import csv
import io
import json
import re
import subprocess
import sys
import tomllib
from html import unescape
from xml.etree import ElementTree

import pandas
import pytest
from hdrh.histogram import HdrHistogram
from hdrh.log import HistogramLogReader
from markdown_it import MarkdownIt

from asyncbench.core.errors import ResultError, SpecError
from asyncbench.outputs.cluster_json import ClusterJsonOutput
from asyncbench.reports.formats import FORMATS, plot, render, write_report
from asyncbench.reports.render.spec_text import as_toml
from asyncbench.results.result import load_result
from tests.support import runs

TEXT_FORMATS = [name for name in FORMATS if name != "locust"]
STEADY = {"stage": runs.stages("rate", [20], 3)}


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize(
    "odd_run",
    [
        lambda: runs.run(STEADY, runs.Server(failure=lambda call: runs.RESET)),
        lambda: runs.run(STEADY | {"warmup": {"duration": 2}}, stop_at_s=0.01),
        lambda: runs.run({"stage": [{"users": 0, "duration": 1}, {"users": 1, "duration": 0.01}]}),
    ],
    ids=["nothing ok", "stopped in the warm-up", "a pause and one request"],
)
def test_every_format_copes_with_a_run_that_has_little_to_say(odd_run, tmp_path):
    result = odd_run().result
    for name in FORMATS:
        write_report(result, name, tmp_path / name)
    assert all(path.stat().st_size for path in tmp_path.iterdir())
    assert result.verdict.status in result._repr_html_()


def test_a_saved_result_renders_as_the_fresh_one_did(tmp_path):
    result = runs.failing().result
    result.save(tmp_path)
    loaded = load_result(tmp_path)
    for name in TEXT_FORMATS:
        assert render(loaded, name) == render(result, name)
    assert (tmp_path / "report.html").read_text(encoding="utf-8") == render(result, "html")


@pytest.mark.parametrize(("name", "fix"), [("pdf", "cluster-json"), ("locust", "--output PREFIX")])
def test_a_format_that_cannot_be_rendered_says_what_to_do(name, fix):
    with pytest.raises(SpecError, match=fix):
        render(runs.steady().result, name)


def test_a_report_makes_its_folder_or_names_the_path_it_cannot_write(tmp_path):
    path = tmp_path / "new" / "report.md"
    write_report(runs.steady().result, "markdown", path)
    assert path.read_text(encoding="utf-8").startswith("## steady: failed")
    with pytest.raises(ResultError, match=r"Cannot write .*new: "):
        write_report(runs.steady().result, "markdown", path.parent)


def test_names_stay_text_in_markdown():
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    markdown = render(runs.hostile().result, "markdown")
    inline = [child for token in parser.parse(markdown) for child in token.children or ()]
    assert {token.type for token in inline} == {"text", "strong_open", "strong_close"}
    labels = re.findall("<strong>(.*?):</strong>", parser.render(markdown))
    assert labels == ["Tested", "Held", "Fell short", "Next"]
    assert f'">{runs.HOSTILE_NAME}</td>' in unescape(parser.render(markdown))
    assert "https://" not in markdown


def test_junit_has_the_verdict_and_each_check():
    suite = ElementTree.fromstring(render(runs.steady().result, "junit"))[0]
    assert {case.get("name"): bool(case.findall("failure")) for case in suite} == {
        "verdict": True,
        "p50 < 100ms [run]": False,
        "error_rate < 1% [run]": True,
    }
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["3", "2", "0"]


def test_junit_does_not_pass_an_interrupted_run():
    suite = ElementTree.fromstring(render(runs.run(STEADY, stop_at_s=1).result, "junit"))[0]
    assert suite.find("testcase/error").get("type") == "interrupted"


def test_names_stay_text_in_xml_spreadsheets_and_notebooks():
    result = runs.hostile().result
    assert ElementTree.fromstring(render(result, "junit"))[0].get("name") == runs.HOSTILE_NAME
    assert csv_rows(render(result, "csv"))[0]["name"] == f"'{runs.HOSTILE_NAME}"
    assert csv_rows(render(result, "line"))[0]["model"] == f"'{runs.HOSTILE_NAME}"
    shown = ElementTree.fromstring(result._repr_html_())
    assert shown.find("p/b").text == runs.HOSTILE_NAME
    assert not [*shown.iter("script"), *shown.iter("img")]


def test_csv_has_a_row_a_stage_even_when_only_one_is_a_ramp():
    result = runs.run({"stage": runs.stages("rate", [10, [10, 30]], 2)}).result
    rows = csv_rows(render(result, "csv"))
    assert [(row["requests"], row["end_rate"]) for row in rows] == [("20", ""), ("40", "30.0")]
    assert rows[0]["latency_ms.p99"] == "20.0"


def test_rows_make_data_frames():
    result = runs.many_models().result
    models = pandas.DataFrame(result.rows("by_model")).set_index("model")
    assert (len(models), models["slow"].idxmax()) == (2000, "bert-v7.tar.gz")
    assert result.rows("warmup") == []
    with pytest.raises(ValueError, match="by_model"):
        result.rows("modles")


def test_the_hdrhistogram_library_reads_the_log_back_to_the_total(tmp_path):
    result = runs.steady().result
    write_report(result, "hlog", tmp_path / "run.hlog")
    whole = HdrHistogram(1, 3_600_000_000, 3)
    reader = HistogramLogReader(str(tmp_path / "run.hlog"), whole)
    starts = []
    while interval := reader.get_next_interval_histogram():
        whole.add(interval)
        starts.append(interval.get_start_time_stamp() / 1000 - runs.STARTED_AT)
    reader.close()
    assert starts == list(range(1, 12))
    assert whole.get_total_count() == 980
    assert whole.encode().decode() == result.total.latency_ms.hdr


def test_the_line_format():
    result = runs.run({"name": "cifar", "stage": runs.stages("users", [4], 2)}).result
    assert render(result, "line").splitlines() == [
        "model,workers,r/s,ms/req,mb/s,total s,requests,errors,payload kb",
        "cifar,4,200.000,20.000,0.391,2.000,400,0,2.000",
    ]


def test_cluster_json_has_the_worst_nodes_percentiles_and_the_true_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_OUTPUT_JSON", str(tmp_path / "out.json"))
    ClusterJsonOutput().stop(runs.cluster().result)
    assert json.loads((tmp_path / "out.json").read_bytes()) == {
        "per_thread_latency_avg_ms": 4.667,
        "per_thread_latency_max_ms": 10,
        "per_thread_avg_tps": 30,
        "per_thread_max_tps": 30,
        "per_node_avg_tps": 30,
        "per_node_avg_transfer_per_sec_KB": 15,
        "cluster_total_thoughput": 360,
        "cluster_total_transfer_KB": 180,
        "cluster_total_timeout_requests": 0,
        **{f"cluster_max_P{at}_latency_ms": 10 for at in (50, 75, 90, 99)},
        **{f"cluster_P{at}_latency_ms": 10 for at in (75, 90, 99)},
        "cluster_P50_latency_ms": 2,
    }


def test_the_spec_in_the_report_repeats_the_run():
    result = runs.hostile().result
    spec = tomllib.loads(as_toml(result.spec))
    assert runs.run(spec).result.by_model["b"].requests == result.by_model["b"].requests
    awkward = {"a b": {"c.d": [{"e": "\x7f\n\U0001f600"}, 1e-9, True]}, "f": [{"g": {}}]}
    assert tomllib.loads(as_toml(awkward)) == awkward


@pytest.mark.parametrize(
    ("stated", "content_type"),
    [
        ({}, "application/json"),
        ({"content_type": "text/json"}, "text/json"),
        ({"headers": {"content-type": "text/json"}}, None),
    ],
)
def test_a_json_null_survives_in_the_reports_spec(stated, content_type):
    request = {"json": {"top_k": None, "inputs": ["\u6a21", None]}} | stated
    ran = runs.run(STEADY | {"target": {"url": "http://127.0.0.1:9"}, "request": request}).result
    page = render(ran, "html")
    spec = tomllib.loads(unescape(page.partition("<pre>")[2].partition("</pre>")[0]))
    assert json.loads(spec["request"][0]["body"]) == request["json"]
    assert spec["request"][0].get("content_type") == content_type
    assert runs.run(spec).result.bodies_digest == ran.bodies_digest


def test_the_reports_spec_says_so_when_it_cannot_show_a_sweep():
    ran = runs.run(STEADY | {"sweep": {"vary": {"load.seed": [None, 1]}}}).result
    assert "# [sweep] is left out: it holds a null." in render(ran, "html")


@pytest.mark.parametrize("function", [render, plot])
def test_only_results_experiments_and_comparisons_can_be_drawn(function):
    with pytest.raises(SpecError, match="has the type str, but must be a Result, Experiment or"):
        function("results/today")


def test_the_assertion_has_the_status_the_reasons_the_warnings_and_the_rules():
    result = runs.steady().result
    lines = render(result, "assertion").splitlines()
    assert lines[:3] == [
        "steady: failed. The target broke a rule.",
        f"- {result.verdict.reasons[0].message}",
        f"- Warning: {result.verdict.warnings[0].message}",
    ]
    assert [" ".join(line.split()) for line in lines[-3:]] == [
        "Rule Scope Measured Result",
        "p50 < 100ms run 15 ms passed",
        "error_rate < 1% run 2% failed",
    ]


def test_naming_the_formats_imports_nothing_heavy():
    code = "import sys, asyncbench.reports.formats; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pydantic", "jinja2", "rich"} & set(loaded)
