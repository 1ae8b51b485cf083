"""Real boto3 against the simulator."""

import asyncio
import json
import time

import pytest
from botocore.exceptions import EventStreamError

from asyncbench.simulator import runtime
from asyncbench.simulator.counts import Counts
from asyncbench.simulator.server import listening
from asyncbench.simulator.settings import Settings
from asyncbench.simulator.signatures import Verifier
from tests.simulator.clients import boto_client, invoke

INSTANT = {"latency": (0, 0), "load_time": 0, "token_time": 0}


@pytest.fixture
def client(simulator):
    client = boto_client(simulator.url)
    yield client
    client.close()


def stream(client, body=b"{}", **arguments):
    response = client.invoke_endpoint_with_response_stream(
        EndpointName="demo", Body=body, **arguments
    )
    assert response["ContentType"] == "text/event-stream"
    for part in response["Body"]:
        for event in part["PayloadPart"]["Bytes"].decode().removesuffix("\n\n").split("\n\n"):
            data = event.removeprefix("data: ")
            yield data if data == "[DONE]" else json.loads(data)


async def test_a_call_gets_a_prediction_a_variant_and_a_request_id(simulator, client):
    await simulator.reset(Settings(**INSTANT))
    status, _, first = invoke(client, Body=bytes(3_000_000), TargetModel="a/m 1.tar.gz")
    _, _, second = invoke(client, TargetVariant="blue")
    assert status == 200
    assert json.loads(first["Body"]) == {
        "predictions": [0.5],
        "model": "a/m 1.tar.gz",
        "input_bytes": 3_000_000,
    }
    assert first["InvokedProductionVariant"] == "AllTraffic"
    assert second["InvokedProductionVariant"] == "blue"
    assert first["ResponseMetadata"]["RequestId"] != second["ResponseMetadata"]["RequestId"]


async def test_the_wrong_keys_are_refused(simulator):
    wrong_secret = boto_client(simulator.url, (simulator.keys[0], "wrong"))
    assert invoke(wrong_secret)[:2] == (403, "InvalidSignatureException")
    stranger = boto_client(simulator.url, ("testing", "testing-secret"))
    assert invoke(stranger)[:2] == (403, "UnrecognizedClientException")


async def test_models_and_components_share_a_cache_that_a_reset_empties(simulator, client):
    await simulator.reset(Settings(**INSTANT, cache=2))
    for model in "abac":
        invoke(client, TargetModel=model)
    list(stream(client, InferenceComponentName="b"))
    by_model = {"a": 2, "b": 2, "c": 1}
    assert await simulator.counts() == Counts(5, {200: 5}, by_model, loads=4, evictions=2)

    await simulator.reset(Settings(latency=(0.02, 0.02), load_time=0.1))
    began = time.perf_counter()
    invoke(client, InferenceComponentName="b")
    assert time.perf_counter() - began >= 0.12
    assert await simulator.counts() == Counts(1, {200: 1}, {"b": 1}, loads=1)


async def test_a_full_endpoint_throttles_until_it_is_reset(simulator, client):
    await simulator.reset(Settings(latency=(600, 600), workers=1, queue=0))
    holder = client.invoke_endpoint_with_response_stream(EndpointName="demo", Body=b"{}")
    status, code, response = invoke(client)
    assert (status, code) == (400, "ThrottlingException")
    assert response["Error"]["Message"] is None
    await simulator.reset(Settings(**INSTANT, workers=1, queue=0))
    assert invoke(client)[0] == 200
    holder["Body"].close()


async def test_a_failure_is_a_model_error(simulator, client):
    await simulator.reset(Settings(**INSTANT, error_rate=1))
    status, code, response = invoke(client)
    assert (status, code, response["OriginalStatusCode"]) == (424, "ModelError", 500)


async def test_a_load_that_outlasts_the_wait_is_not_ready_and_goes_on(monkeypatch):
    monkeypatch.setattr(runtime, "MODEL_WAIT_SECONDS", 0.01)
    server = runtime.Runtime(Settings(load_time=600), Verifier({}, accept_unknown_keys=True))
    async with listening(server, 0) as url:
        client = boto_client(url)
        for _ in range(2):
            answer = await asyncio.to_thread(invoke, client, TargetModel="big")
            assert answer[:2] == (429, "ModelNotReadyException")
    assert server.counts().loads == 1


async def test_a_stream_is_in_openai_style(simulator, client):
    await simulator.reset(Settings(**INSTANT, tokens=3))
    role, *tokens, finish, usage, done = stream(client)
    assert role["choices"][0]["delta"] == {"role": "assistant", "content": ""}
    text = [token["choices"][0]["delta"]["content"] for token in tokens]
    assert text == [" The", " simulated", " model"]
    assert finish["choices"][0]["finish_reason"] == "length"
    assert (usage["usage"]["completion_tokens"], done) == (3, "[DONE]")


async def test_a_body_with_inputs_streams_in_tgi_style(simulator, client):
    await simulator.reset(Settings(**INSTANT, tokens=2))
    first, last = stream(client, b'{"inputs": "Hello"}')
    assert (first["token"]["text"], first["generated_text"]) == (" The", None)
    assert (last["generated_text"], last["details"]["generated_tokens"]) == (" The simulated", 2)
    assert "choices" in next(stream(client, b'{"messages": [{"content": "inputs"}]}'))


async def test_no_token_comes_before_its_time(simulator, client):
    await simulator.reset(Settings(latency=(0.05, 0.05), tokens=20, token_time=0.005))
    began = time.perf_counter()
    times = [time.perf_counter() - began for _ in stream(client, b'{"inputs": ""}')]
    assert len(times) == 20
    assert all(at >= 0.05 + index * 0.005 for index, at in enumerate(times))


async def test_a_stream_fails_half_way(simulator, client):
    await simulator.reset(Settings(**INSTANT, tokens=6, error_rate=1))
    events = []
    with pytest.raises(EventStreamError, match="ModelStreamError"):
        events.extend(stream(client, b'{"inputs": ""}'))
    assert len(events) == 3
    assert await simulator.counts() == Counts(1, {200: 1}, broken_streams=1)


async def test_a_model_in_the_body_names_the_answer_and_loads_nothing(simulator, client):
    await simulator.reset(Settings(**INSTANT))
    body = b'{"model": "in-body"}'

    def named(**arguments):
        return json.loads(invoke(client, Body=body, **arguments)[2]["Body"])["model"]

    assert named() == "in-body"
    assert {chunk["model"] for chunk in list(stream(client, body))[:-1]} == {"in-body"}
    assert await simulator.counts() == Counts(2, {200: 2})
    assert named(InferenceComponentName="part") == "part"
    assert named(InferenceComponentName="part", TargetModel="m.tar.gz") == "m.tar.gz"
    assert next(stream(client, body, InferenceComponentName="part"))["model"] == "part"
    assert next(stream(client))["model"] == "simulated"


async def test_any_endpoint_answers_as_the_variant_asked_for(simulator, client):
    await simulator.reset(Settings(**INSTANT))
    asked = {"EndpointName": "Another-1", "TargetVariant": "green", "Body": b"{}"}
    assert invoke(client, **asked)[2]["InvokedProductionVariant"] == "green"
    streamed = client.invoke_endpoint_with_response_stream(**asked)
    assert streamed["InvokedProductionVariant"] == "green"
    assert len(list(streamed["Body"])) == 34
