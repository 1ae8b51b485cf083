"""What `expect` and `on_response` see of real replies, on both transports."""

import gzip
import json
import zlib

import pytest

import asyncbench as ab
from asyncbench.core import limits
from tests.support.streams import chat, event, part

MODEL = "x-amzn-sagemaker-target-model"
ANSWER = {"label": "yes", "scores": [0.5, 1], "meta": {"ok": True, "none": None}}


@pytest.fixture(params=["native", "aiobotocore"])
def run(request, server):
    def run(script, requests=1, *, hooks=None, out=None, **tables):
        server.script = script
        target = {"endpoint": "main", "endpoint_url": server.url, "transport": request.param}
        stage = {"users": min(4, requests), "requests": requests}
        return ab.run(ab.Spec(target=target, stage=stage, **tables), out=out, **hooks or {})

    return run


def replying(body, status=200, **headers):
    return lambda exchange: exchange.reply(status, body, headers)


def streaming(*texts):
    return lambda exchange: exchange.stream([part(event(chat(text))) for text in texts])


def test_the_wrong_models_answer_is_caught_exactly_and_its_request_ids_are_kept(run, tmp_path):
    def script(exchange):
        model = "other" if exchange.index % 50 == 49 else exchange.headers[MODEL]
        body = json.dumps({"model": model, "echo": exchange.headers["x-api-key"]}).encode()
        exchange.reply(200, body, {"x-amzn-RequestId": f"id-{exchange.index}"})

    request = {"expect": {"json": {"model": "{model}"}}, "headers": {"X-Api-Key": "hunter2-key"}}
    models = {"pattern": "m{i}.tar.gz", "count": 9}
    result = run(script, 400, request=request, models=models, out=tmp_path)

    assert (result.total.outcomes["bad_response"], result.total.ok) == (8, 392)
    lines = [json.loads(line) for line in (tmp_path / "failures.jsonl").read_text().splitlines()]
    assert lines == ab.load_result(tmp_path).rows("failures")
    assert [line["request_id"] for line in lines] == [f"id-{50 * n - 1}" for n in range(1, 6)]
    for line in lines:
        assert line["message"] == f'At model: wanted "{line["model"]}", found "other"'
        assert (line["outcome"], line["status"], line["request"]) == (
            "bad_response",
            200,
            "request",
        )
        assert line["body"] == '{"model": "other", "echo": "***"}'


def test_no_part_of_a_secret_is_kept_from_a_value_that_a_hook_cannot_record(server):
    server.script = replying(b"y" * 25 + b"hunter2-key-of-some-length")
    request = {"headers": {"X-Api-Key": "hunter2-key-of-some-length"}}
    spec = ab.Spec(target={"url": server.url}, request=request, stage={"users": 1, "requests": 1})

    result = ab.run(spec, on_response=lambda response: response.record("n", response.text))

    assert "must be a number" in result.error_details[0].message
    assert "hunter" not in str(result.to_dict())


def test_a_users_own_failures_file_is_kept_and_an_earlier_runs_is_not(server, tmp_path):
    def run(status):
        server.script = replying(b"", status)
        spec = ab.Spec(target={"url": server.url}, stage={"users": 1, "requests": 1})
        ab.run(spec, out=tmp_path, force=True)

    file = tmp_path / "failures.jsonl"
    run(500)
    assert json.loads(file.read_text())["status"] == 500
    run(200)
    assert not file.exists()
    file.write_text('{"mine": 1}\n')
    run(500)
    assert file.read_text() == '{"mine": 1}\n'


@pytest.mark.parametrize(
    ("expect", "message"),
    [
        ({"json": {"label": "yes", "scores[1]": 1.0, "meta": {"ok": True, "none": None}}}, None),
        ({"json": {"scores[0]": {"min": 0.5, "max": 0.5}, "length(scores)": 2}}, None),
        ({"json": {"label": {"one_of": ["yes", "no"]}, "scores": [0.5, 1]}}, None),
        ({"matches": r'"label": "(yes|no)"', "contains": "scores"}, None),
        ({"json": {"meta": {"ok": 1}}}, "At meta.ok: wanted 1, found true"),
        ({"json": {"lable": "yes"}}, 'At lable: wanted "yes", found nothing'),
        ({"json": {"scores[0]": {"min": 0.6}}}, "At scores[0]: wanted at least 0.6, found 0.5"),
        ({"json": {"label": {"max": 1}}}, 'At label: wanted at most 1, found "yes"'),
        ({"json": {"label": {"one_of": [1, 2]}}}, 'At label: wanted one of 1, 2, found "yes"'),
        ({"json": {"length(scores[0])": 1}}, "At length(scores[0]): wanted 1, but In function"),
        ({"matches": "^no"}, "The reply does not match ^no"),
    ],
)
def test_expect(expect, message, server):
    server.script = replying(json.dumps(ANSWER).encode())
    stage = {"users": 1, "requests": 1}
    result = ab.run(ab.Spec(target={"url": server.url}, request={"expect": expect}, stage=stage))

    assert [each.message[: len(message)] for each in result.error_details] == [message] * bool(
        message
    )


@pytest.mark.parametrize(
    ("expect", "words"),
    [
        ({"json": {"scores[": 1}}, "is not a JMESPath"),
        ({"json": {"top-label": 1}}, "is not a JMESPath"),
        ({"json": {"lenght(a)": 1}}, "did you mean length?"),
        ({"json": {"length(a, b)": 1}}, "length takes 1, not 2"),
        ({"json": {"a": {"min": 2, "max": 1}}}, "min must not be above max"),
        ({"json": {"a": {"min": "0"}}}, "must be numbers"),
        ({"json": {"a": {"min": 0, "mean": 1}}}, '"a.min" = 0'),
        ({"json": {"a": {"one_of": []}}}, "must list values"),
        ({"json": {"a": "{model}"}}, "there is no model"),
        ({"json": "label"}, "must be a table"),
        ({"matches": "(yes"}, "is not a regular expression"),
    ],
)
def test_a_bad_expectation_is_a_spec_error(expect, words, refused):
    message = refused(request={"expect": expect})
    assert message.startswith("request.expect")
    assert words in message


@pytest.mark.parametrize(
    ("encoding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_compressed_replies_are_read_as_plain_ones(run, encoding, pack):
    def script(exchange):
        body = {"message": "too hot"} if exchange.index else ANSWER | {"pad": "x" * 600_000}
        packed = pack(json.dumps(body).encode())
        exchange.reply(500 if exchange.index else 200, packed, {"Content-Encoding": encoding})

    seen = []
    request = {"expect": {"json": {"label": "yes"}, "contains": "scores"}}
    result = run(script, 2, request=request, hooks={"on_response": seen.append})

    assert (result.total.ok, result.error_details[0].message) == (1, "too hot")
    assert sorted(len(each.json()) for each in seen) == [1, 4]
    assert result.total.bytes_received < 10_000


@pytest.mark.parametrize(
    ("encoding", "body", "code"),
    [
        ("br", b"\x0b\x01\x80cat\x03", "encoding"),
        ("gzip", b"a cat", "encoding"),
        ("gzip", gzip.compress(b"a cat", mtime=0)[:-4], "encoding"),
        ("gzip", None, "reply_size"),
    ],
)
def test_a_body_that_cannot_be_decoded_fails_its_check(run, encoding, body, code):
    body = body or gzip.compress(bytes(limits.READ_BODY_BYTES + 1), 1)
    script = replying(body, **{"Content-Encoding": encoding})
    result = run(script, request={"expect": {"contains": "cat"}})

    assert [each.code for each in result.error_details] == [code]


def test_a_stream_is_checked_and_shown_by_its_generated_text(run):
    seen = []
    request = {"stream": True, "expect": {"json": {"n": 42}, "matches": r"^\{.*\}$"}}
    result = run(
        streaming('{"n"', ": 4", "2}"), request=request, hooks={"on_response": seen.append}
    )

    assert result.total.ok == 1
    assert (seen[0].text, seen[0].json()) == ('{"n": 42}', {"n": 42})
    assert seen[0].body.startswith(b'data: {"choices"')


def test_on_response_sees_every_response_with_its_request(run, server):
    def script(exchange):
        if exchange.index == 3:
            exchange.sleep()
        exchange.reply(503 if exchange.index == 2 else 200, b"caf\xc3\xa9", {"X-Cache": "hit"})

    seen = []
    tables = {"warmup": {"users": 1, "requests": 1}, "load": {"timeout": 1}}
    tables["request"] = {"name": "ask", "body": "id=@", "unique": "@"}
    run(script, 4, hooks={"on_response": seen.append}, **tables)

    assert sorted((each.outcome, each.ok, each.status or 0, each.text) for each in seen) == [
        ("http_error", False, 503, "café"),
        *[("ok", True, 200, "café")] * 3,
        ("timeout", False, 0, ""),
    ]
    assert seen[0].headers["x-CACHE"] == "hit"
    assert seen[-1].latency_ms >= 1000
    assert [(each.request.stage, each.request.warmup) for each in seen[:2]] == [
        ("warm-up", True),
        ("stage 1", False),
    ]
    assert {each.request.user for each in seen} <= {0, 1, 2, 3}
    assert {each.request.body for each in seen if each.status} < {e.body for e in server.log}


def test_group_by_tags_by_a_header_with_no_code(run):
    def script(exchange):
        value = [None, "hit", "hit", "miss"][exchange.index % 4]
        exchange.reply(200, b"", {"X-Cache": value} if value else {})

    result = run(script, 20, report={"group_by": "x-cache"}, slo={"per": "tag:x-cache"})

    found = {value: each.ok for value, each in result.by_tag["x-cache"].items()}
    assert found == {"(none)": 5, "hit": 10, "miss": 5}


def test_the_tokens_of_a_stream_count_under_its_tags(run):
    hooks = {"on_response": lambda response: response.tag("words", len(response.text.split()))}
    result = run(streaming("a ", "b ", "c"), 4, request={"stream": True}, hooks=hooks)

    tagged = result.by_tag["words"]["3"]
    assert (tagged.output_tokens, tagged.tokens_per_s) == (12, result.total.tokens_per_s)


def test_a_reply_from_send_brings_tokens_tags_and_metrics():
    async def send(request):
        figures = {"first_token_ms": 0, "input_tokens": 7, "output_tokens": 3}
        return ab.Reply(status=200, tags={"user": request.user}, metrics={"cost": 0.25}, **figures)

    seen = []
    spec = ab.Spec(stage={"users": 2, "requests_per_user": 5})
    result = ab.run(spec, send=send, on_response=seen.append)

    total = result.total
    assert (total.input_tokens, total.output_tokens, total.first_token_ms.count) == (70, 30, 10)
    assert total.tokens_per_s == pytest.approx(3 * total.throughput)
    assert {value: each.ok for value, each in result.by_tag["user"].items()} == {"0": 5, "1": 5}
    assert (result.metrics["cost"].count, result.metrics["cost"].p99) == (10, 0.25)
    assert [each.status for each in seen] == [200] * 10
