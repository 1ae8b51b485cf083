import asyncio
import json

import pytest

import asyncbench
from asyncbench.experiments.store import ExperimentStore
from asyncbench.results.experiment import load_experiment
from asyncbench.sagemaker.serverless import findings
from asyncbench.sagemaker.serverless.plan import SizingOptions, base_spec
from asyncbench.sagemaker.serverless.run import ServerlessSizer
from tests.sagemaker.account import LOOKALIKE
from tests.sagemaker.commands import command
from tests.sagemaker.idle_runner import IdleRunner

BODY = "0.5,7,12"


@pytest.fixture
def examples(tmp_path):
    path = tmp_path / "examples.jsonl"
    path.write_text(
        json.dumps({"Body": BODY, "ContentType": "text/csv"}) + "\n\n", encoding="utf-8"
    )
    return path


def size_of(variant):
    return variant["ServerlessConfig"]["MemorySizeInMB"]


async def test_the_whole_job(runtime, account, examples, tmp_path):
    serverless = {"MemorySizeInMB": 1024, "MaxConcurrency": 7}
    account.add_endpoint("in-production", ServerlessConfig=serverless)
    account.remember()
    runtime.creating_polls, runtime.starved_below_mb, runtime.cold_start_s = 0, 2048, 0.4
    runtime.failure_of = lambda variant: size_of(variant) == 2048 and "The image is too large."
    runtime.server_ms = lambda variant: {3072: 199}.get(size_of(variant), 99)
    runtime.prices = {"ServerlessInf:Mem-3GB": 6e-5, "ServerlessInf:Mem-4GB": 1e-4}
    runtime.prices["Host:ml.c5.large"] = 0.125

    done = await command(
        *("serverless", LOOKALIKE, "--invoke-args", examples, "--out", "out"),
        *("--memory", "1024,2048,3072,4096", "--requests", 10, "--concurrency-requests", 20),
        *("--max-concurrency", "2,4", "--clients-multiplier", "1,1,4"),
    )

    found = json.loads((tmp_path / "out" / "experiment.json").read_bytes())
    starved, broken, slow, best = found["sizes"]
    assert (starved["status"], broken["status"]) == ("out_of_memory", "not_deployed")
    assert "The image is too large" in broken["reason"]
    assert (slow["status"], best["status"], best["requests"]) == ("passed", "passed", 10)
    assert (best["cold_starts"], best["setup_ms"]) == (1, 400) and best["first_call_ms"] >= 400
    assert (best["latency_source"], best["cost_latency_ms"]) == ("cloudwatch", 100)
    assert slow["cost_per_million"] == pytest.approx(12, abs=0.002)
    assert best["cost_per_million"] == pytest.approx(10, abs=0.002)
    assert found["recommended_memory_mb"] == 4096
    assert found["break_even_per_month"] == pytest.approx(9_000_000, rel=0.001)
    within, beyond, skipped = found["concurrency"]
    assert (within["clients"], within["errors"], beyond["clients"]) == (2, 0, 8)
    assert beyond["throttled"] == beyond["errors"] > 0
    assert (skipped["max_concurrency"], skipped["status"]) == (4, "over_quota")
    assert found["recommended_max_concurrency"] == 2
    assert runtime.most_concurrency <= 3
    assert "cloudwatch" in asyncbench.load_result(tmp_path / "out" / best["dir"]).extras
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    for text in ("Use 4096 MB, MaxConcurrency 2", "Cold starts", "out of memory"):
        assert text in done.stdout and text in page
    saved = load_experiment(tmp_path / "out")
    assert "Use 4096 MB" in asyncbench.render(saved, "markdown")
    assert not account.added()


async def test_with_few_permissions_and_room_for_one_endpoint(runtime, account, examples):
    runtime.denied = {"GetServiceQuota", "GetMetricData", "GetProducts", "ListEndpoints"}
    runtime.endpoints_at_most = 1
    settings = {"memory": [1024, 6144], "requests": 5, "concurrency": False}
    found = await asyncio.to_thread(asyncbench.serverless, LOOKALIKE, examples, **settings)
    assert [(size["status"], size["latency_source"]) for size in found.sizes] == [
        ("passed", "client")
    ] * 2
    warned = {note.code for note in found.warnings} - {"generator_hiccup"}
    assert warned == {"quota_unknown", "quota_use_unknown", "cloudwatch_failed", "price_from_table"}
    assert not account.added()


async def test_a_size_that_misses_the_slo_is_not_recommended(fake, examples):
    settings = {"memory": [1024], "requests": 3, "slo": ["latency.max < 1ms"], "simulate": True}
    found = await asyncio.to_thread(asyncbench.serverless, "model", examples, **settings)
    assert (found.sizes[0]["status"], found.recommended_memory_mb) == ("failed", None)
    assert "No size passed" in asyncbench.render(found, "html")
    assert not fake.calls


async def test_a_stop_while_the_sizes_deploy_leaves_none_of_them(fake, account, examples):
    fake.creating_polls, inner = 5, IdleRunner()
    fake.after = lambda operation: len(fake.endpoints) == 3 and inner.stopping.set()
    async with inner as runner:
        base = base_spec(LOOKALIKE, examples, SizingOptions(), {})
        store = ExperimentStore(runner, None)
        found = await ServerlessSizer(store, runner.sagemaker, base, SizingOptions()).run()
    assert not found.complete and fake.most_endpoints >= 3
    assert not account.added()


async def test_a_missing_model_ends_it_before_anything_is_made(fake, examples):
    with pytest.raises(asyncbench.StartError, match="no SageMaker model named absent"):
        await asyncio.to_thread(asyncbench.serverless, "absent", examples)
    assert fake.calls == ["GetCallerIdentity", "DescribeModel"]


def test_every_bad_option_is_named(examples):
    with pytest.raises(asyncbench.SpecError) as caught:
        asyncbench.serverless("m", examples, memory=[512], max_concurrency=[201], requests=0)
    keys = {problem.key for problem in caught.value.problems}
    assert keys == {"`memory`", "`max_concurrency`", "`requests`"}


def test_the_default_grid_has_eleven_cells():
    grid = [SizingOptions().clients(limit) for limit in SizingOptions.max_concurrency]
    assert grid == [[2, 3, 4], [4, 6, 7, 8], [8, 12, 14, 16]]
    assert SizingOptions(clients_multiplier=[1.1]).clients(50) == [55]


def test_the_concurrency_is_the_smallest_that_is_nearly_as_fast():
    cells = [
        {"max_concurrency": limit, "throughput": throughput, "status": status}
        for limit, throughput, status in [
            (2, 20, "passed"),
            (4, 38, "passed"),
            (8, 40, "passed"),
            (8, 90, "failed"),
        ]
    ]
    assert findings.best_max_concurrency(cells) == 4


@pytest.mark.parametrize(
    ("first", "median", "label"), [(900, 50, "cold"), (120, 5, "warm"), (1500, 1000, "warm")]
)
def test_a_first_call_is_cold_only_if_it_stands_out(first, median, label):
    assert findings.first_call_label(first, median) == label
