import asyncio
import io
import json
import time

import aiohttp
import pytest

from asyncbench.simulator.bodies import MAX_BODY_BYTES
from asyncbench.simulator.counts import Counts
from asyncbench.simulator.settings import Settings


@pytest.fixture
async def fetch(simulator):
    await simulator.reset(Settings(latency=(0, 0), tokens=2, token_time=0))
    async with aiohttp.ClientSession(simulator.url) as session:

        async def fetch(method="POST", path="/predict", **arguments):
            async with session.request(method, path, **arguments) as response:
                return response.status, response.content_type, await response.text()

        yield fetch


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "HEAD"])
async def test_any_method_and_path_is_served_unsigned(fetch, method):
    status, content_type, text = await fetch(method, "/v2/models/a/infer?x=1")
    assert (status, content_type) == (200, "application/json")
    assert ("predictions" in text) == (method != "HEAD")


async def test_it_streams_only_when_asked(fetch):
    for asks in ({"json": {"stream": True}}, {"headers": {"Accept": "text/event-stream"}}):
        _, content_type, text = await fetch(**asks)
        assert content_type == "text/event-stream"
        assert '"content":" simulated"' in text
        assert text.endswith("data: [DONE]\n\n")
    assert "generated_text" in (await fetch(json={"stream": True, "inputs": "Hello"}))[2]
    for body in (b'{"stream": false}', b'{"a": {"stream": true}}', b'["stream"]', b'"stream"\xff'):
        assert (await fetch(data=body))[:2] == (200, "application/json")


async def test_failures_are_500_or_an_error_event(simulator, fetch):
    await simulator.reset(Settings(latency=(0, 0), tokens=1, error_rate=1))
    assert (await fetch())[0] == 500
    status, _, text = await fetch(json={"stream": True})
    assert status == 200
    assert 'data: {"error":' in text


async def test_requests_queue_for_the_workers(simulator, fetch):
    await simulator.reset(Settings(latency=(0.02, 0.02), workers=2))
    began = time.perf_counter()
    replies = await asyncio.gather(*(fetch() for _ in range(20)))
    assert time.perf_counter() - began >= 0.2
    assert [reply[0] for reply in replies] == [200] * 20


async def test_the_request_beyond_the_queue_gets_429(simulator, fetch):
    await simulator.reset(Settings(latency=(600, 600), workers=2, queue=3))
    calls = [asyncio.create_task(fetch()) for _ in range(6)]
    assert (await next(asyncio.as_completed(calls)))[0] == 429
    counts = await simulator.counts()
    assert (counts.requests, counts.by_status) == (6, {429: 1})
    for call in calls:
        call.cancel()
    await asyncio.wait(calls)


async def test_a_body_may_reach_the_limit_but_not_pass_it(fetch):
    _, _, text = await fetch(data=io.BytesIO(bytes(MAX_BODY_BYTES)), expect100=True)
    assert f'"input_bytes": {MAX_BODY_BYTES}' in text
    assert (await fetch(data=io.BytesIO(bytes(MAX_BODY_BYTES + 1))))[0] == 413


@pytest.mark.parametrize(
    ("path", "arguments", "model"),
    [
        ("/v2/models/bert/versions/1/infer", {}, "bert"),
        ("/v1/models/bert:predict?x=1", {}, "bert"),
        ("/models/org%2Fllama:8b", {}, "org/llama:8b"),
        ("/v1/models", {}, None),
        ("/predict?next=/models/a", {}, None),
        ("/models/a", {"data": b' \n{"model": "b"}'}, "b"),
        ("/models/a", {"json": {"input": {"model": "b"}}}, "a"),
        ("/", {"json": {"data": [0.5] * 100_000, "model": "last"}}, "last"),
        ("/", {"json": {"data": ["word"] * 100_000, "model": "last"}}, "last"),
        ("/", {"json": {"model": 7}}, None),
        ("/", {"json": {"model": "m" * 1025}}, None),
        ("/", {"data": b'{"model": "cut'}, None),
        ("/", {"json": {"model": "b"}, "headers": {"X-Amzn-SageMaker-Target-Model": "c"}}, "c"),
    ],
)
async def test_the_answer_names_its_model_and_loads_none(path, arguments, model, simulator, fetch):
    assert json.loads((await fetch("POST", path, **arguments))[2])["model"] == model
    assert await simulator.counts() == Counts(1, {200: 1})


async def test_each_chunk_names_the_model(fetch):
    for model in ('a "b"', "modèle"):
        _, _, text = await fetch(json={"model": model, "stream": True})
        chunks = [json.loads(event.removeprefix("data: ")) for event in text.split("\n\n")[:-2]]
        assert [chunk["model"] for chunk in chunks] == [model] * 5


async def test_every_reply_has_its_own_request_id(simulator):
    await simulator.reset(Settings(latency=(0, 0), tokens=1, error_rate=1))
    seen = {}
    async with aiohttp.ClientSession(simulator.url) as session:
        for path, body in [("/", {}), ("/", {"stream": True}), ("/endpoints/a/invocations", {})]:
            async with session.post(path, json=body) as response:
                seen[response.headers["x-amzn-RequestId"]] = response.status
    assert list(seen.values()) == [500, 200, 403]
