"""Captures replayed against a real server, by its own log."""

import json

import pytest

import asyncbench as ab
from asyncbench.planning.replay import store
from tests.support.captures import record, write
from tests.support.server import Server

PRIVATE = "jane.doe"


def capture_spec(folder, server, rows=100, **tables):
    lines = (
        record(row // 50, json.dumps({PRIVATE: row}), json.dumps({PRIVATE: [row / 3]}))
        for row in range(rows)
    )
    write(folder, {"capture.jsonl": "".join(lines)})
    data = {
        "target": {"endpoint": "demo", "endpoint_url": server.url} | tables.pop("target", {}),
        "request": {"expect": {"captured": True}},
        "stage": {"replay": "capture.jsonl", "speed": 8},
    }
    return ab.Spec.from_dict(data | tables, base_dir=folder)


def changes_one_in_ten(exchange):
    row = json.loads(exchange.body)[PRIVATE]
    answer = row / 3 + 1 if row % 10 == 3 else round(row / 3, 7)
    exchange.reply(200, json.dumps({PRIVATE: [answer]}).encode())


def files_with_private_text(folder):
    return {path.name for path in folder.iterdir() if PRIVATE in path.read_text("utf-8")}


@pytest.mark.parametrize(("transport", "processes"), [("native", 2), ("aiobotocore", 1)])
def test_exactly_the_changed_answers_are_reported(tmp_path, monkeypatch, transport, processes):
    monkeypatch.setattr(store, "MOST_IN_MEMORY", 0)  # so that workers read the bodies from disk
    tables = {"load": {"processes": processes}, "report": {"samples": True}}
    with Server(changes_one_in_ten) as server:
        spec = capture_spec(tmp_path, server, target={"transport": transport}, **tables)
        result = ab.run(spec, out=tmp_path / "out")
    assert sorted(json.loads(each.body)[PRIVATE] for each in server.log) == list(range(100))
    assert {each.headers["content-type"] for each in server.log} == {"application/json"}
    assert (result.total.ok, result.total.outcomes["bad_response"]) == (90, 10)
    missed = {row["trace_row"] for row in result.rows("samples") if row["outcome"] != "ok"}
    assert missed == {f"{tmp_path / 'capture.jsonl'}:{row + 1}" for row in range(3, 100, 10)}
    kept = (tmp_path / "out/failures.jsonl").read_text().splitlines()
    assert {json.loads(line)["trace_row"] for line in kept} <= missed
    assert all(json.loads(line)["captured"] != json.loads(line)["body"] for line in kept)
    assert files_with_private_text(tmp_path / "out") == {"failures.jsonl"}


def test_text_that_may_quote_a_body_is_only_in_failures_jsonl(tmp_path):
    def echoes(exchange):
        body = exchange.body.decode()
        said = {"Message": f'Received client error (400) from primary with message "{body}"'}
        error = json.dumps(said | {"OriginalStatusCode": 400}).encode()
        answers = [(424, error, {"x-amzn-ErrorType": "ModelError"}), (500, exchange.body)]
        exchange.reply(*[*answers, (200, exchange.body), (200, exchange.body)][exchange.index % 4])

    def on_response(response):
        if response.ok and response.request.index % 2:
            raise ValueError(f"two\n  lines: {response.text}")
        response.fail(response.text)

    with Server(echoes) as server:
        spec = capture_spec(tmp_path, server, rows=20, request={})
        result = ab.run(spec, on_response=on_response)
    assert len(result.error_details) == 4
    assert "Received client error (400)" in ab.render(result, "html")
    assert PRIVATE not in json.dumps(result.to_dict()) + ab.render(result, "text")
    result.save(tmp_path / "out")
    ab.load_result(tmp_path / "out").save(tmp_path / "copy")
    for folder in (tmp_path / "out", tmp_path / "copy"):
        assert files_with_private_text(folder) == {"failures.jsonl"}


def test_a_refusal_of_a_traces_models_names_its_column(tmp_path):
    def refuses(exchange):
        exchange.refuse(400, "ValidationError", "Endpoint demo is not a multi-model endpoint")

    write(tmp_path, {"trace.csv": "Timestamp,Model\n" + "0,GPT-4\n" * 25})
    with Server(refuses) as server, pytest.raises(ab.StartError) as caught:
        ab.run(capture_spec(tmp_path, server, request={}, stage={"replay": "trace.csv"}))
    assert "column 'Model'" in str(caught.value)
    assert "columns = { model = false }" in str(caught.value)
    assert "[models]" not in str(caught.value)
