"""The simulator in front of a container, by boto3's reading and the container's own log."""

import asyncio
import json
import threading
from collections import Counter
from contextlib import asynccontextmanager

import pytest
from botocore.exceptions import EventStreamError

import asyncbench as ab
from asyncbench.simulator.container import proxy
from asyncbench.simulator.runtime import Runtime
from asyncbench.simulator.server import listening
from asyncbench.simulator.settings import ACCESS_KEY_ID, SECRET_ACCESS_KEY, Settings
from asyncbench.simulator.signatures import Verifier
from tests.simulator.clients import boto_client, invoke
from tests.support.server import Server

FOLDER = "/opt/ml/models/{model}/model"


class MultiModel:
    """A script for a container with SageMaker's multi-model API, and room for so many models."""

    def __init__(self, room=99, load_s=0.0, invoke_s=0.0):
        self.loaded, self.loads, self.served = {}, [], Counter()
        self.most_loaded = self.unloaded_in_use = 0
        self._room, self._load_s, self._invoke_s = room, load_s, invoke_s
        self._in_use, self._lock = Counter(), threading.Lock()

    def __call__(self, exchange):
        if exchange.path == "/models":
            exchange.sleep(self._load_s)
            return exchange.reply(self._load(**json.loads(exchange.body)))
        if (name := exchange.path.split("/")[2]) not in self.loaded:
            return exchange.reply(404)
        if exchange.method == "DELETE":
            self.unloaded_in_use += self._in_use[name]
            del self.loaded[name]
            return exchange.reply()
        with self._lock:
            self._in_use[name] += 1
            self.served[name] += 1
        exchange.sleep(self._invoke_s)
        with self._lock:
            self._in_use[name] -= 1
        return exchange.reply(200, self.loaded[name].encode())

    def _load(self, model_name, url):
        with self._lock:
            if model_name in self.loaded:
                return 409
            if "missing" in url or len(self.loaded) >= self._room:
                return 404 if "missing" in url else 507
            self.loaded[model_name] = url
            self.loads.append(model_name)
            self.most_loaded = max(self.most_loaded, len(self.loaded))
            return 200


@asynccontextmanager
async def in_front_of(script, **settings):
    """Gives a function that invokes through the simulator, with boto3's client and the log."""
    verifier = Verifier({ACCESS_KEY_ID: SECRET_ACCESS_KEY}, accept_unknown_keys=False)
    with Server(script) as container:
        runtime = Runtime(Settings(container=container.url, **settings), verifier)
        async with listening(runtime, 0) as url:

            async def call(model=None, **arguments):
                arguments |= {"TargetModel": model} if model else {}
                return await asyncio.to_thread(invoke, call.client, **arguments)

            call.client, call.container = boto_client(url), container
            yield call


async def test_it_passes_on_the_body_and_only_the_headers_that_sagemaker_does():
    def answer(exchange):
        headers = {"Content-Type": "text/csv", "X-Amzn-SageMaker-Custom-Attributes": "out"}
        exchange.reply(202, b"\xff1,2", headers | {"X-Own": "1"})

    async with in_front_of(answer) as call:
        sent = {
            "Body": b"\x00\xfe",
            "ContentType": "a/b",
            "Accept": "c/d",
            "CustomAttributes": "in",
        }
        status, _, reply = await call(**sent)
    assert (status, reply["Body"], reply["ContentType"]) == (200, b"\xff1,2", "text/csv")
    assert (reply["CustomAttributes"], reply["InvokedProductionVariant"]) == ("out", "AllTraffic")
    assert "x-own" not in reply["ResponseMetadata"]["HTTPHeaders"]
    [seen] = call.container.log
    assert (seen.method, seen.path, seen.body) == ("POST", "/invocations", b"\x00\xfe")
    assert (seen.headers["content-type"], seen.headers["accept"]) == ("a/b", "c/d")
    assert seen.headers["x-amzn-sagemaker-custom-attributes"] == "in"
    assert "authorization" not in seen.headers


@pytest.mark.parametrize(
    ("script", "original", "words"),
    [
        (lambda each: each.reply(400, b"bad row"), 400, 'client error (400) from primary'),
        (lambda each: each.reply(503, b"busy"), 503, "server error (503)"),
        (lambda each: each.reset(), 0, "Connection reset by peer"),
        (lambda each: (each.stream([b"half"], end=False), each.close()), 0, "Connection reset"),
        (lambda each: each.sleep(), 0, "invocation timed out"),
    ],
)  # fmt: skip
async def test_a_container_that_fails_or_is_slow_gives_a_model_error(
    script, original, words, monkeypatch
):
    if "timed out" in words:
        monkeypatch.setattr(proxy, "REPLY_SECONDS", 0.05)
    async with in_front_of(script) as call:
        status, code, reply = await call()
    assert (status, code, reply["OriginalStatusCode"]) == (424, "ModelError", original)
    assert words in reply["Error"]["Message"]


@pytest.mark.parametrize("is_whole", [True, False])
async def test_a_stream_is_framed_and_a_broken_one_ends_in_an_error(is_whole):
    def answer(exchange):
        exchange.stream([b"one ", b"two"], gap=0.01, end=is_whole)
        exchange.sleep(0.1)
        exchange.close()

    def read(client):
        events = client.invoke_endpoint_with_response_stream(EndpointName="demo", Body=b"{}")
        text = b""
        try:
            for event in events["Body"]:
                text += event["PayloadPart"]["Bytes"]
        except EventStreamError as error:
            return text, error.response["Error"]["Code"]
        return text, None

    async with in_front_of(answer) as call:
        found = await asyncio.to_thread(read, call.client)
    assert found == (b"one two", None if is_whole else "ModelStreamError")


@pytest.mark.parametrize(("cache", "room"), [(2, 99), (99, 2)])
async def test_it_unloads_the_least_recently_used_at_its_limit_or_the_containers(cache, room):
    models = MultiModel(room)
    async with in_front_of(models, model_dir=FOLDER, cache=cache) as call:
        replies = [(await call(model))[2]["Body"] for model in "abacab"]
        assert set(models.loaded) == {"a", "b"}
    assert replies == [FOLDER.format(model=model).encode() for model in "abacab"]
    assert (models.loads, models.most_loaded, models.loaded) == (list("abcb"), 2, {})


@pytest.mark.parametrize(("cache", "room"), [(2, 99), (99, 2)])
async def test_a_crowd_never_loses_a_model_that_is_in_use(cache, room):
    models = MultiModel(room, load_s=0.005, invoke_s=0.01)
    async with in_front_of(models, model_dir=FOLDER, cache=cache) as call:
        answers = await asyncio.gather(*(call(f"m{turn * turn % 7}") for turn in range(30)))
    assert {status for status, _, _ in answers} == {200}
    assert (models.most_loaded, models.unloaded_in_use, models.loaded) == (2, 0, {})


async def test_a_slow_load_is_not_ready_and_goes_on(monkeypatch):
    models = MultiModel(load_s=0.3)
    async with in_front_of(models, model_dir=FOLDER) as call:
        with monkeypatch.context() as patch:
            patch.setattr(proxy, "MODEL_WAIT_SECONDS", 0.01)
            assert (await call("a"))[:2] == (429, "ModelNotReadyException")
        assert (await call("a"))[0] == 200
    assert models.loads == ["a"]


async def test_a_model_that_cannot_load_fails_alone_and_a_lost_one_is_loaded_again():
    models = MultiModel()
    async with in_front_of(models, model_dir=FOLDER) as call:
        assert (await call("missing"))[2]["OriginalStatusCode"] == 404
        assert (await call("team/a b.tar.gz"))[2]["Body"] == b"/opt/ml/models/team/a b.tar.gz/model"
        models.loaded.clear()
        assert [(await call("team/a b.tar.gz"))[0] for _ in range(2)] == [424, 200]
    async with in_front_of(MultiModel(room=0), model_dir=FOLDER) as call:
        assert (await call("a"))[2]["OriginalStatusCode"] == 507


@pytest.mark.parametrize(
    ("model_dir", "model", "words"),
    [
        (None, "a", "is not a multi-model endpoint"),
        (FOLDER, None, "missing a target model header"),
        (FOLDER, "../../etc", "Failed to download model data"),
    ],
)
async def test_a_call_that_does_not_suit_the_container_never_reaches_it(model_dir, model, words):
    async with in_front_of(MultiModel(), model_dir=model_dir) as call:
        status, code, reply = await call(model)
    assert (status, code, call.container.log) == (400, "ValidationError", [])
    assert words in reply["Error"]["Message"]


def spec_for(simulator, **tables):
    data = {"request": {"body": "x"}, "stage": {"users": 1, "requests": 150}}
    return ab.Spec.from_dict(data | {"simulator": simulator} | tables)


def test_a_run_agrees_with_the_containers_log_and_leaves_it_empty():
    models = MultiModel()
    with Server(models) as container:
        simulator = {"container": container.url, "model_dir": FOLDER, "cache": 3, "latency": 1}
        result = ab.run(spec_for(simulator, models={"pattern": "m{i}", "count": 6}), simulate=True)
    assert {name: stats.ok for name, stats in result.by_model.items()} == models.served
    assert result.model_cache.cold_share_if_held[2].share == len(models.loads) / 150
    assert (models.most_loaded, models.loaded) == (3, {})
    assert "ignores latency" in result.verdict.warnings[0].message
    assert f"in front of {container.url}" in " ".join(ab.render(result, "text").split())


@pytest.mark.parametrize(
    ("simulator", "tables", "told"),
    [
        ({"container": "127.0.0.1:9"}, {}, "must be an http:// address"),
        ({"container": "http://127.0.0.1:9/invocations"}, {}, "no login or path"),
        ({"model_dir": FOLDER}, {}, "applies only to simulator.container"),
        ({"container": "http://127.0.0.1:9", "model_dir": "/models"}, {}, "must hold {model}"),
        ({"container": "http://127.0.0.1:9"}, {"models": {"names": ["a"]}}, "no model_dir"),
        ({"container": "http://127.0.0.1:9"}, {"target": {"url": "http://127.0.0.1:9"}}, "url"),
    ],
)
def test_settings_that_cannot_work_are_refused(simulator, tables, told):
    with pytest.raises(ab.SpecError, match=told):
        ab.run(spec_for(simulator, **tables), simulate=True)
