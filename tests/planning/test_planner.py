import json
import pickle
import re

import numpy as np
import pytest

from asyncbench import SpecError, load_spec
from asyncbench.spec.model import Spec

REPLAY = [{"replay": "data"}]


def test_warm_up_comes_first_at_the_ramps_lower_end(planned):
    made = planned(
        models={"pattern": "m{i:02}", "count": 3, "start": 1, "pick": "zipf"},
        warmup={"each_model": 2, "requests": 7},
        stage=[{"rate": [0, 50], "duration": 1}],
    )
    phases = [(each.kind, each.load, each.requests, each.warmup) for each in made.metadata.phases]
    assert phases == [("each_model", 1, 6, True), ("rate", 50, 7, True), ("rate", 0, None, False)]
    assert (made.metadata.models, made.mix.weights) == (("m01", "m02", "m03"), (1, 1 / 2, 1 / 3))
    assert [rule.text for rule in made.metadata.slo.require] == ["error_rate < 1%"]


def test_a_stream_has_its_own_accept_header_and_timeout(planned):
    made = planned(request={"json": [1], "stream": True, "accept": "a/b"})
    headers = {"Content-Type": "application/json", "X-Amzn-SageMaker-Accept": "a/b"}
    assert (dict(made.requests[0].headers), made.timeout_ns) == (headers, 480 * 10**9)


def test_secrets_are_sent_but_never_saved_or_shown(planned, refused, monkeypatch):
    monkeypatch.setenv("TOKEN", "hush1")
    tables = {
        "target": {"url": "http://me:hush2@127.0.0.1/é?api_key=hush3", "proxy": "u:hush4@[::1]:1"},
        "request": {"headers": {"X-A": "${TOKEN}", "Cookie": "id=hush5"}},
    }
    made = planned(**tables)
    assert made.requests[0].path == "/%C3%A9?api_key=hush3"
    assert dict(made.requests[0].headers)["Authorization"] == "Basic bWU6aHVzaDI="
    assert {f"hush{number}" for number in range(1, 6)} <= set(made.secrets)
    assert made.metadata.spec["request"][0]["headers"] == {"X-A": "${TOKEN}", "Cookie": "***"}
    assert "hush" not in repr(made.metadata) + repr(Spec.from_dict(made.metadata.spec | tables))
    assert "hush" not in refused(target={"url": "ftp://me:hush@127.0.0.1"})
    monkeypatch.setenv("TOKEN", "a\nb")
    assert "line break" in refused(**tables)


def test_binary_tensors_hold_the_same_values_as_json(planned):
    request = {"tensors": [{"name": "x", "shape": [2, 3], "datatype": "FP32"}]}
    values = json.loads(planned(request=request).requests[0].bodies[0].data)["inputs"][0]["data"]
    binary = planned(request=request | {"binary": True}).requests[0]
    head = int(dict(binary.headers)["Content-Type"].partition("json-header-size=")[2])
    data = binary.bodies[0].data
    assert json.loads(data[:head])["inputs"][0]["parameters"] == {"binary_data_size": 24}
    assert np.frombuffer(data[head:], "<f4").tolist() == values


def test_lines_and_invoke_args(planned, refused):
    bodies = planned("\ufeffa\r\n \r\nb", request={"lines": "data"}).requests[0].bodies
    assert [body.data for body in bodies] == [b"a", b"b"]
    request = {"invoke_args": "data"}
    made = planned(
        'Calls\n{"body": "1", "TargetModel": "m"}\n\n{"BodyBase64": "AAE="}', request=request
    )
    assert [(b.data, b.model) for b in made.requests[0].bodies] == [(b"1", 0), (b"\0\1", None)]
    assert "BodyBase64" in refused(pickle.dumps([{"Body": b""}]), request=request)


def test_rules_that_could_never_be_judged_are_caught_before_the_run(planned, refused):
    assert "no models" in refused(slo={"per": "model"})
    [warning] = planned(slo={"stop_if": "first_token.p95 > 1s"}).metadata.warnings
    assert "stream = true" in warning.message


def test_a_body_that_the_result_could_not_hold_is_refused(refused):
    assert "64 bits" in refused(request={"json": {"id": 10**30}})


def test_several_bad_rows_are_named_at_once(refused):
    message = refused("name\na\na\nb\n#N/A\nc\n", models={"file": "data"})
    assert re.findall(r"line (\d)", message) == ["3", "5"]
    message = refused(
        '{"BodyBase64": "?"}\n{"Body": "1"}\n{"Accept": "a"}', request={"invoke_args": "data"}
    )
    assert re.findall(r"line (\d)", message) == ["1", "3"]


def test_a_mistake_in_a_data_file_is_listed_with_the_specs_own(tmp_path):
    (tmp_path / "data").write_text("time\n1\nsoon\n")
    (tmp_path / "spec.toml").write_text('stage.replay = "data"\nload.retires = 1')
    with pytest.raises(SpecError, match=r"(?s)load\.retires.*line 3"):
        load_spec(tmp_path / "spec.toml")


def test_a_warm_up_that_would_never_end_is_refused(refused):
    stage = [{"rate": 1e-12, "duration": 1}]
    assert "over a year" in refused(stage=stage, warmup={"requests": 10})


def test_an_empty_weight_column_is_pointed_out(planned):
    [warning] = planned("name,weight\na,\nb,\n", models={"file": "data"}).metadata.warnings
    assert "empty weight column" in warning.message
    assert not planned("a\nb\n", models={"file": "data"}).metadata.warnings


@pytest.mark.parametrize(
    "data", ["Seconds\n45730.3958\n45731.3958\n", '{"time": 45730.3958}\n{"time": 45731.3958}']
)
def test_times_that_can_only_be_seconds_are_not_taken_for_days(planned, data):
    assert planned(data, stage=REPLAY).traces[0].offsets_ns.tolist() == [0, 10**9]


def test_a_large_body_is_only_a_warning(planned):
    assert [note.code for note in planned(request={"random": "7MB"}).metadata.warnings] == [
        "large_body"
    ]


@pytest.mark.parametrize(
    "data",
    [
        "time,model\n0,a\n1.5,b\n",
        "Export, March\r\n\r\nModel;TIME\r\nb;11,5\r\n;\r\na;10\r\n".encode("utf-16"),
        "time,model\n2025-01-01T01:00:00+01:00,a\n2025-01-01T00:00:01.5Z,b\n",
        "time,model\n3/14/2025 11:59:59 PM,a\n3/15/2025 12:00:00.5 AM,b\n",
        "time,model\n1700000000000,a\n1700000001500,b\n",
        '{"Time": 1.5, "model": "b"}\n{"time": 0, "model": "a"}\n',
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(planned, data):
    made = planned(data, stage=[{"replay": "data", "speed": 2}], warmup={"duration": 1})
    assert made.traces[1].offsets_ns.tolist() == [0, 750_000_000]
    assert (made.metadata.models, made.traces[1].models.tolist()) == (("a", "b"), [0, 1])


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("time\n01/02/2025 10:00:00\n", "1 February or 2 January"),
        ("time\n2025-01-01T00:00:00Z\n2025-01-01T00:00:01\n", "time zone"),
        ('time\n"1,234"\n', "thousands or decimals"),
        ("time\n1\nnan\n", "line 3"),
        ("time,model\n1,a\n#DIV/0!,b\n", "line 3"),
        ("time\n45730.395833\n45730.395856\n", "count of days"),
        ("when,model\n1,a\n", "no time column"),
    ],
)
def test_an_ambiguous_trace_is_refused(refused, data, words):
    assert words in refused(data, stage=REPLAY)


@pytest.mark.parametrize(
    ("data", "weights"),
    [
        ("a\nb\n", None),
        ("```csv\n#####\n# ours\na\nb\n```\n", None),
        ("Our tenants\n\na\nb\n", None),
        ("a,3\nb,0.5\n", (3, 0.5)),
        ("\ufeffTenants;\r\nWeight;Name\r\n3;a\r\n0,5;b\r\n", (3, 0.5)),
        ("name,weight\na,3\nb,0.5\nTotal,3.5\n", (3, 0.5)),
    ],
)
def test_a_model_list_reads_the_same_however_it_was_saved(planned, data, weights):
    made = planned(data, models={"file": "data"})
    assert (made.metadata.models, made.mix.weights) == (("a", "b"), weights)
