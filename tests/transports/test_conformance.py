"""Both transports must put the same on the wire, and make the same of what comes back."""

import base64
import json
import re
from collections import Counter

import pytest

from asyncbench import StartError
from tests.support.figures import errors, outcomes
from tests.support.server import Server, server_tls
from tests.support.signatures import authorization, is_well_signed
from tests.transports.loading import in_turn, one_by_one, raw

OWN_HEADERS = {"authorization", "user-agent", "x-amz-date"}
OWN_HEADERS |= {"amz-sdk-invocation-id", "amz-sdk-request"}


def said(exchange):
    return {name: value for name, value in exchange.headers.items() if name not in OWN_HEADERS}


def test_the_request_on_the_wire_and_the_counts(every, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "to/ken+==")

    def script(exchange):
        variant = "blue" if exchange.index % 3 else "green"
        exchange.reply(200, b"x" * 11, {"x-Amzn-Invoked-Production-Variant": variant})

    request = {
        "body": "héllo",
        "content_type": "text/csv",
        "accept": "application/json",
        "custom_attributes": "a=1,  b=2",
        "headers": {
            "X-Trace": "one  two",
            "user-agent": "mine",
            "x-amzn-sagemaker-inference-id": "id-1",
        },
    }
    models = ["a b/ü+%.tar.gz", "m1.tar.gz"]
    with Server(script, tls=server_tls()) as server:
        result = every(
            f"{server.url}/stage/",
            {"users": 3, "requests": 12},
            target={"variant": "v", "container": "c", "region": "eu-west-1"},
            request=request,
            models={"names": models, "pick": "round-robin"},
        )
    for exchange in server.log:
        assert (exchange.method, exchange.path) == ("POST", "/stage/endpoints/demo/invocations")
        assert (exchange.body, exchange.headers["user-agent"]) == ("héllo".encode(), "mine")
        assert is_well_signed(exchange)
        assert authorization(exchange).group("key", "region") == ("testing", "eu-west-1")
        assert said(exchange) | {"x-amzn-sagemaker-target-model": None} == {
            "host": f"127.0.0.1:{server.port}",
            "content-length": "6",
            "content-type": "text/csv",
            "accept": "application/json",
            "x-trace": "one  two",
            "x-amz-security-token": "to/ken+==",
            "x-amzn-sagemaker-custom-attributes": "a=1,  b=2",
            "x-amzn-sagemaker-inference-id": "id-1",
            "x-amzn-sagemaker-target-container-hostname": "c",
            "x-amzn-sagemaker-target-variant": "v",
            "x-amzn-sagemaker-target-model": None,
        }
    asked = Counter(each.headers["x-amzn-sagemaker-target-model"] for each in server.log)
    assert asked == dict.fromkeys(models, 6)
    assert asked == {name: stats.ok for name, stats in result.by_model.items()}
    assert {name: stats.ok for name, stats in result.by_variant.items()} == {"blue": 8, "green": 4}
    assert (result.total.bytes_sent, result.total.bytes_received) == (12 * 6, 12 * 11)
    assert result.total.connect_ms.count == len({each.connection for each in server.log}) <= 3


def test_errors_are_read_as_aws_means_them(client):
    model_error = b'{"Message": "It broke", "OriginalStatusCode": 429}'
    script = one_by_one(
        lambda e: e.refuse(400, "ThrottlingException:http://internal.example/"),
        lambda e: e.refuse(429, "ModelNotReadyException", "Loading"),
        lambda e: e.refuse(400, "ValidationError", "Bad"),
        lambda e: e.reply(424, model_error, {"x-amzn-errortype": "ModelError"}),
        lambda e: e.reply(424, b""),
        lambda e: e.reply(429, b""),
        lambda e: e.reply(503, b'{"__type": "com.amazon#Throttling"}'),
        lambda e: e.reply(502, b"<h1>\xff gateway</h1>"),
        lambda e: e.reply(307, b"", {"Location": "/elsewhere"}),
        lambda e: e.reply(302, b"", {"Location": "/elsewhere", "Set-Cookie": "a=b"}),
    )
    with Server(script) as server:
        result = client(server.url, in_turn(11))
    assert {(e.outcome, e.status, e.code): e.message for e in result.error_details} == {
        ("throttled", 400, "ThrottlingException"): "",
        ("not_ready", 429, "ModelNotReadyException"): "Loading",
        ("http_error", 400, "ValidationError"): "Bad",
        ("model_error", 424, "ModelError"): "It broke",
        ("model_error", 424, None): "",
        ("throttled", 429, None): "",
        ("throttled", 503, "Throttling"): '{"__type": "com.amazon#Throttling"}',
        ("http_error", 502, None): "<h1>\ufffd gateway</h1>",
        ("http_error", 307, None): "",
        ("http_error", 302, None): "",
    }
    assert (result.total.ok, result.total.latency_ms.count) == (1, 1)
    assert [each.path for each in server.log] == ["/endpoints/demo/invocations"] * 11
    assert len({each.connection for each in server.log}) == 1
    assert "cookie" not in server.log[-1].headers


def test_expect(client):
    script = one_by_one(
        lambda e: e.stream([b"a ca", b"t!"], 0.01),
        lambda e: e.reply(404, b"no cat"),
        lambda e: e.reply(200, b"a dog"),
        lambda e: e.reply(201, b"a cat"),
        lambda e: e.reply(500, b"a cat"),
    )
    request = {"body": "x", "expect": {"status": [200, 404], "contains": "cat"}}
    with Server(script) as server:
        result = client(server.url, in_turn(5), request=request)
    assert result.total.ok == 2
    assert errors(result) == {
        ("bad_response", 200, "expect"): 1,
        ("bad_response", 201, "expect"): 1,
        ("http_error", 500, None): 1,
    }


def test_unique_bodies_are_each_signed_and_counted(either):
    with Server() as server:
        result = either(server.url, in_turn(20), request={"body": "<@> hi <@>", "unique": "@"})
    bodies = {each.body for each in server.log}
    assert len(bodies) == 20
    assert all(re.fullmatch(rb"<(\w+)> hi <\1>", body) for body in bodies)
    assert all(map(is_well_signed, server.log))
    assert result.total.bytes_sent == sum(map(len, bodies))


def test_invoke_args_keep_their_own_headers(either, tmp_path):
    rows = [
        {"Body": "1,2", "ContentType": "text/csv", "TargetModel": "a.tar.gz"},
        {"BodyBase64": base64.b64encode(b"\0\xff").decode(), "ContentType": "x/y"}
        | {"TargetVariant": "blue", "SessionId": "NEW_SESSION"},
        {"Body": "", "ContentType": "x/empty"},
    ]
    (tmp_path / "args.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    with Server() as server:
        request = {"invoke_args": str(tmp_path / "args.jsonl")}
        either(server.url, in_turn(30), request=request, load={"seed": 1})
    right = {
        b"1,2": {"content-type": "text/csv", "x-amzn-sagemaker-target-model": "a.tar.gz"},
        b"\0\xff": {"content-type": "x/y", "x-amzn-sagemaker-target-variant": "blue"}
        | {"x-amzn-sagemaker-session-id": "NEW_SESSION"},
        b"": {"content-type": "x/empty"},
    }
    assert {each.body for each in server.log} == set(right)
    for each in server.log:
        framing = {"host": f"127.0.0.1:{server.port}", "content-length": str(len(each.body))}
        assert said(each) == right[each.body] | framing
        assert is_well_signed(each)


def test_models_can_be_inference_components(either):
    models = {"names": ["a", "b"], "pick": "round-robin", "send_as": "inference_component"}
    with Server() as server:
        either(server.url, in_turn(4), models=models)
    asked = [each.headers["x-amzn-sagemaker-inference-component"] for each in server.log]
    assert asked == ["a", "b", "a", "b"]
    assert not any("x-amzn-sagemaker-target-model" in each.headers for each in server.log)
    assert all(map(is_well_signed, server.log))


def test_retries_are_only_for_what_may_pass_and_are_counted_apart(client):
    script = one_by_one(
        lambda e: e.refuse(400, "ThrottlingException"),
        lambda e: e.reset(),
        lambda e: e.reply(),
        lambda e: e.refuse(424, "ModelError"),
        lambda e: e.refuse(400, "ValidationError"),
        lambda e: e.refuse(429, "ModelNotReadyException"),
        lambda e: e.reply(500),
        lambda e: e.reply(503),
    )
    with Server(script) as server:
        result = client(server.url, in_turn(4), load={"retries": 2})
    assert (len(server.log), result.total.retries, result.total.ok) == (8, 4, 1)
    assert errors(result) == {
        ("model_error", 424, "ModelError"): 1,
        ("http_error", 400, "ValidationError"): 1,
        ("http_error", 503, None): 1,
    }
    assert all(map(is_well_signed, server.log))


def test_a_timeout_names_its_phase_and_its_late_reply_is_nobodys(either):
    def late(exchange):
        exchange.sleep(0.7)
        exchange.reply(500)

    begun = raw(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf", then="sleep")
    with Server(one_by_one(late, begun)) as server:
        result = either(server.url, in_turn(3), load={"timeout": "600ms"})
    assert errors(result) == {("timeout", None, "waiting"): 1, ("timeout", None, "reading"): 1}
    assert outcomes(result.total) == {"timeout": 2, "ok": 1}
    assert len({each.connection for each in server.log}) == 3


@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        ((403, "UnrecognizedClientException", "Invalid token"), "target.profile"),
        ((400, "ValidationError", "Endpoint demo of account 1 not found."), "target.endpoint"),
        ((400, "ValidationError", "Inference Component Name header is required"), "send_as"),
    ],
)
def test_a_target_that_refuses_everything_stops_the_start(either, refusal, advice):
    with Server(lambda e: e.refuse(*refusal)) as server, pytest.raises(StartError, match=advice):
        either(server.url, {"users": 1, "duration": "60s"})
    assert len(server.log) >= 20


def test_secrets_that_the_server_echoes_are_masked(either, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "s3cr3t/session+token")
    request = {"body": "x", "headers": {"X-Api-Key": "hunter2hunter2"}}
    with Server(
        lambda e: e.reply(500, b"\n".join(re.findall(rb"X-A(?:pi|mz-S).*", e.head)))
    ) as server:
        result = either(server.url, in_turn(1), request=request)
    assert "X-Api-Key: ***" in result.error_details[0].message
    assert "X-Amz-Security-Token: ***" in result.error_details[0].message
    assert not re.search("s3cr3t|hunter2", json.dumps(result.to_dict()))


def test_a_url_is_unsigned_and_takes_the_model_in_its_path(default):
    with Server() as server:
        url = f"{server.url}/v2/{{model}}/infer?x=1"
        default(url, in_turn(1), signed=False, request={}, models={"names": ["a b?"]})
    [exchange] = server.log
    assert (exchange.method, exchange.path) == ("GET", "/v2/a%20b%3F/infer?x=1")
    assert set(exchange.headers) == {"host", "user-agent"}


@pytest.mark.parametrize("more", [{}, {"unique": "@"}])
def test_a_reply_that_names_no_variant_goes_under_its_requests_own(either, more):
    heads = (b"HTTP/1.1 %d Any\r\nContent-Length: 0\r\n\r\n" % each for each in [500] + [200] * 9)
    with Server(one_by_one(*map(raw, heads))) as server:
        result = either(server.url, in_turn(10), request={"body": "@", "variant": "blue"} | more)
    assert {name: (each.ok, each.errors) for name, each in result.by_variant.items()} == {
        "blue": (9, 1)
    }
