"""What `user.invoke` puts on the wire, by the server's own log."""

import asyncio
import json

import pytest

import asyncbench as ab
from tests.support.streams import chat, event, part

SAGEMAKER = "x-amzn-sagemaker-"
ONCE = {"users": 1, "requests": 1}


@pytest.mark.parametrize("transport", ["native", "aiobotocore"])
def test_what_is_left_out_comes_from_the_spec(transport, server):
    def script(exchange):
        if exchange.path.endswith("stream"):
            exchange.stream([part(event(chat("hello")))])
        else:
            exchange.reply(200, b"", {"X-Amzn-SageMaker-New-Session-Id": "s-1; Expires=2030"})

    texts = []

    async def scenario(user):
        opened = await user.invoke(session_id="NEW_SESSION")
        await user.invoke(json=None, session_id=opened.new_session_id, model="own")
        await user.invoke("é", headers={"X-Turn": 3}, content_type="text/plain", endpoint="other")
        texts.append((await user.invoke(stream=True)).text)
        await user.invoke()

    server.script = script
    spec = ab.Spec(
        target={"endpoint": "main", "endpoint_url": server.url, "transport": transport},
        request={"body": "1,2", "content_type": "text/csv", "accept": "text/csv"},
        models={"names": ["drawn"], "send_as": "inference_component"},
        stage=ONCE,
    )
    result = ab.run(spec, scenario=scenario)

    names = ("content-type", f"{SAGEMAKER}inference-component", f"{SAGEMAKER}session-id")
    assert [(e.path[11:], e.body, *map(e.headers.get, names)) for e in server.log] == [
        ("main/invocations", b"1,2", "text/csv", "drawn", "NEW_SESSION"),
        ("main/invocations", b"null", "application/json", "own", "s-1"),
        ("other/invocations", "é".encode(), "text/plain", "drawn", None),
        ("main/invocations-response-stream", b"1,2", "text/csv", "drawn", None),
        ("main/invocations", b"1,2", "text/csv", "drawn", None),
    ]
    assert server.log[2].headers["x-turn"] == "3"
    assert server.log[3].headers[f"{SAGEMAKER}accept"] == "text/csv"
    assert (texts, result.total.output_tokens) == (["hello"], 1)
    assert result.total.bytes_sent == sum(len(each.body) for each in server.log)
    assert {name: each.ok for name, each in result.by_model.items()} == {"drawn": 4, "own": 1}


def test_a_url_takes_a_path_and_a_method(server):
    async def scenario(user):
        await user.invoke()
        await user.invoke(json={"a": 1}, path="/items")
        await user.invoke(path="items/a b?full=1", method="delete")

    ab.run(ab.Spec(target={"url": f"{server.url}/v1?key=k"}, stage=ONCE), scenario=scenario)

    assert [(each.method, each.path) for each in server.log] == [
        ("GET", "/v1?key=k"),
        ("POST", "/v1/items?key=k"),
        ("DELETE", "/v1/items/a%20b?key=k&full=1"),
    ]


def test_each_name_has_the_expect_of_its_own_request(server):
    async def scenario(user):
        for name in ("open", "turn", "other"):
            await user.invoke(json={}, name=name)

    requests = [{"name": "turn", "expect": {"contains": "label"}}, {"name": "open", "weight": 0}]
    spec = ab.Spec(target={"url": server.url}, request=requests, stage=ONCE)
    result = ab.run(spec, scenario=scenario)

    assert {name: each.ok for name, each in result.by_request.items()} == {
        "turn": 0,
        "open": 1,
        "other": 0,
    }


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"session_id": "a\r\nX-Admin: 1"}, "line break"),
        ({"headers": {"X-A": "a\nb"}}, "line break"),
        ({"headers": {"X A": "a"}}, "not a valid header name"),
        ({"headers": {"Content-Length": "0"}}, "is set by asyncbench"),
        ({"headers": {"X-A": None}}, "must be text"),
        ({"model": "a\nb"}, "line break"),
        ({"model": "\ud800"}, "not valid Unicode"),
        ({"endpoint": "../a"}, "SageMaker name"),
        ({"path": "/a"}, "are for a url"),
        ({"body": {"a": 1}}, "Use json="),
        ({"body": b"", "json": 1}, "not both"),
        ({"stream": True, "model": "a"}, "takes no TargetModel"),
        ({"name": ""}, "must not be empty"),
    ],
)
def test_a_bad_argument_sends_nothing_and_says_why(arguments, words, server):
    spec = ab.Spec(target={"endpoint": "main", "endpoint_url": server.url}, stage=ONCE)
    result = ab.run(spec, scenario=lambda user: user.invoke(**arguments))

    assert not server.log
    assert result.total.outcomes["exception"] == 1
    assert words in result.error_details[0].message


def test_a_scenario_goes_with_send_and_body():
    sent = []

    async def send(request):
        sent.append((request.name, request.body, request.user))

    async def scenario(user):
        await user.invoke(name="made")
        await user.invoke(json=[1], name="own")

    ab.run(ab.Spec(stage=ONCE), scenario=scenario, send=send, body=lambda each: each.name.encode())

    assert sent == [("made", b"made", 0), ("own", json.dumps([1]).encode(), 0)]


def test_a_call_that_the_scenario_stops_waiting_for_is_still_counted(server):
    async def scenario(user):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(user.invoke(), 0.01)

    server.script = lambda exchange: (exchange.sleep(0.3), exchange.reply())
    result = ab.run(ab.Spec(target={"url": server.url}, stage=ONCE), scenario=scenario)

    assert result.total.ok == len(server.log) == 1


async def return_at_once(user):
    pass


async def raise_at_once(user):
    raise ValueError("no")


async def swallow_everything(user):
    while True:
        try:  # noqa: SIM105
            await user.invoke()
        except asyncio.CancelledError:
            pass


@pytest.mark.parametrize("stage", [{"users": 3, "duration": 0.2}, {"rate": 50, "duration": 0.2}])
@pytest.mark.parametrize(
    ("scenario", "status"), [(return_at_once, "inconclusive"), (raise_at_once, "failed")]
)
def test_a_scenario_that_never_awaits_cannot_hang_the_run(scenario, status, stage, server):
    result = ab.run(ab.Spec(target={"url": server.url}, stage=stage), scenario=scenario)

    assert result.scenarios.count >= 3
    assert result.scenarios.failed == result.total.requests
    assert result.verdict.status == status


def test_a_scenario_that_ignores_its_cancellation_cannot_hang_the_run(server, monkeypatch):
    monkeypatch.setattr("asyncbench.engine.engine.GRACE_NS", 10**8)
    stage = {"users": 2, "duration": 0.1}
    spec = ab.Spec(target={"url": server.url}, stage=stage, load={"timeout": 0.5})
    result = ab.run(spec, scenario=swallow_everything)

    assert result.scenarios.count == 2
    assert result.scenarios.duration_ms.count == 0


@pytest.mark.parametrize("hook", ["scenario", "on_response"])
def test_what_is_no_exception_reaches_the_caller(hook, server):
    with pytest.raises(pytest.fail.Exception, match="from the hook"):
        spec = ab.Spec(target={"url": server.url}, stage={"users": 2, "duration": 60})
        ab.run(spec, **{hook: lambda _: pytest.fail("from the hook")})
