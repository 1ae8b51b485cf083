"""`send` and `body`, and the result in the caller's hands."""

import asyncio
import copy
import pickle
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas
import pytest

import asyncbench
from tests.e2e.runs import at_endpoint, at_url, spec_of
from tests.support.figures import outcomes
from tests.support.server import Server


async def succeed(request):
    return None


async def test_send_sees_every_request_and_its_replies_are_counted():
    seen = []

    async def send(request):
        seen.append(request)
        if request.model == "busy":
            return asyncbench.Reply(outcome="throttled", status=8, code="FULL", message="later")
        if request.model == "broken":
            raise KeyError("oops")
        return asyncbench.Reply(output_tokens=3) if request.model == "chatty" else None

    models = {"names": ["plain", "chatty", "busy", "broken"], "pick": "round-robin"}
    spec = spec_of({"users": 3, "requests": 40}, models=models, warmup={"each_model": 1})
    result = await asyncbench.run_async(spec, send=send)

    assert [request.index for request in seen] == list(range(44))
    assert {(request.name, request.body) for request in seen} == {("request", b"{}")}
    assert outcomes(result.total) == {"ok": 20, "throttled": 10, "exception": 10}
    assert result.total.output_tokens == 30
    assert {(each.status, each.code, each.message) for each in result.error_details} == {
        (8, "FULL", "later"),
        (None, "KeyError", "'oops'"),
    }


async def test_a_send_past_its_timeout_is_cancelled():
    cancelled = []

    async def send(request):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(request.index)

    spec = spec_of({"users": 1, "requests": 3}, load={"timeout": 0.05})
    assert outcomes((await asyncbench.run_async(spec, send=send)).total) == {"timeout": 3}
    assert cancelled == [0, 1, 2]


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"send": lambda request: "text"}, "Reply or None"),
        ({"send": lambda request: asyncio.sleep(0, "text")}, "Reply or None"),
        ({"send": succeed, "body": lambda request: "text"}, "must return bytes"),
    ],
)
async def test_a_function_of_the_wrong_kind_is_explained(options, told):
    result = await asyncbench.run_async(spec_of({"users": 1, "requests": 2}), **options)
    assert outcomes(result.total) == {"exception": 2}
    assert told in result.error_details[0].message


async def test_a_send_that_fills_the_loops_executor_cannot_hold_up_stop_if():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    release = threading.Event()

    async def send(request):
        await asyncio.to_thread(release.wait)

    spec = spec_of({"rate": 50, "duration": 60}, slo={"stop_if": ["p50 > 100ms"]})
    try:
        async with asyncio.timeout(30), asyncbench.start(spec, send=send) as running:
            async for _ in running:
                release.set()
    finally:
        release.set()
    assert [reason.code for reason in running.result.verdict.reasons][:1] == ["stop_if"]


@pytest.mark.parametrize("transport", ["native", "aiobotocore"])
async def test_body_makes_each_body_and_may_raise(transport):
    threads = set()

    def body(request):
        threads.add(threading.current_thread())
        if request.index == 50:
            raise ValueError("no such row")
        return b"row %d" % request.index

    with Server() as server:
        spec = at_endpoint(server, {"users": 4, "requests": 100})
        spec = spec.with_overrides({"target.transport": transport})
        result = await asyncbench.run_async(spec, body=body)

    assert outcomes(result.total) == {"ok": 99, "exception": 1}
    bodies = Counter(exchange.body for exchange in server.log)
    assert bodies == {b"row %d" % index: 1 for index in range(100) if index != 50}
    assert result.total.bytes_sent == sum(map(len, bodies))
    assert len(threads - {threading.current_thread()}) == len(threads) == 1


@pytest.mark.parametrize("load", [{"users": 1}, {"rate": 4}])
def test_the_time_that_body_takes_is_not_latency(load):
    def body(request):
        time.sleep(0.2)
        return b"slow"

    result = asyncbench.run(spec_of(load | {"requests": 4}), send=succeed, body=body)
    assert result.total.ok == 4
    assert result.total.latency_ms.min < 150


@pytest.mark.parametrize("options", [{"send": succeed}, {"body": bytes, "simulate": True}])
def test_functions_need_one_process(options):
    spec = spec_of({"users": 2, "requests": 2}, load={"processes": 2})
    with pytest.raises(asyncbench.SpecError, match="processes"):
        asyncbench.run(spec, **options)


async def test_a_result_goes_to_pandas_and_to_disk_with_its_samples(tmp_path):
    stages = [{"name": "a", "users": 1, "requests": 3}, {"name": "b", "users": 2, "requests": 4}]
    with Server() as server:
        result = await asyncbench.run_async(at_url(server, stages, report={"samples": True}))

    table = pandas.DataFrame(result.rows("stages")).set_index("name")
    assert table.requests.to_dict() == {"a": 3, "b": 4}
    assert table["latency_ms.p99"]["b"] == result.stages[1].latency_ms.p99
    result.save(tmp_path / "first")
    result.save(str(tmp_path / "second"))
    asyncbench.load_result(tmp_path / "first").save(tmp_path / "third")
    asyncbench.load_result(tmp_path / "first").save(tmp_path / "first")
    for folder in tmp_path.iterdir():
        samples = pandas.read_json(folder / "samples.jsonl", lines=True)
        assert samples.groupby("stage").size().to_dict() == {"a": 3, "b": 4}
        assert asyncbench.load_result(folder) == result
    assert pickle.loads(pickle.dumps(result)) == copy.deepcopy(result) == result


async def test_saving_over_another_result_leaves_none_of_its_samples(tmp_path):
    for samples in (True, False):
        spec = spec_of({"users": 1, "requests": 1}, report={"samples": samples})
        (await asyncbench.run_async(spec, send=succeed)).save(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"result.json", "report.html"}


def test_the_readmes_spec_and_python_run(tmp_path, monkeypatch):
    readme = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    blocks, names = dict(re.findall(r"```(toml|python)\n(.*?)```", readme, re.DOTALL)), {}
    monkeypatch.chdir(tmp_path)
    Path("spec.toml").write_text(blocks["toml"], encoding="utf-8")
    exec(blocks["python"], names)
    assert names["result"].total.requests == 550
