"""The multi-model GPU job from end to end, with the simulator as the runtime."""

import asyncio
import pickle
import signal
import subprocess
import sys

import pytest

import asyncbench
from asyncbench.outputs.prompts import Prompts
from asyncbench.sagemaker.deploy.inventory import abandoned, list_deployments, take_down, usage_of
from asyncbench.sagemaker.deploy.manifest import Manifest
from tests.sagemaker.account import BUCKET, LOOKALIKE, notebook_spec
from tests.sagemaker.commands import command, finish, launch, until_call, write_spec

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and terminals")


async def test_one_spec_deploys_fills_ramps_reports_and_deletes(runtime, account, tmp_path):
    stages = [{"users": 1, "duration": 1}, {"users": 3, "requests": 30}]
    spec = notebook_spec(stage=stages, report__cloudwatch=True, load__think="20ms")
    done = await command("run", write_spec(tmp_path / "bert.toml", spec), "--out", "out")

    result = asyncbench.load_result(tmp_path / "out")
    assert "1 x ml.g4dn.2xlarge, $0.94 an hour" in done.stderr
    assert set(result.by_model) == {f"bert-v{i}.tar.gz" for i in range(3)}
    assert result.spec["models"]["count"] == 3 and result.total.errors == 0
    assert [row["gpu_memory_used_mib"] for row in result.extras["readings"]] == [12165, 12165]
    assert (await runtime.simulator.counts()).requests == result.total.requests + 3
    assert result.extras["cloudwatch"]["total"]["model_latency_ms"] == 3
    expected = 0.94 / 3600 / result.total.throughput * 1e6
    assert result.extras["cost"]["per_million"] == pytest.approx(expected)
    assert runtime.calls.index("DeleteEndpoint") < runtime.calls.index("GetMetricData")
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    for title in ("GPU fill", "Instance readings", "where the time goes", "a million requests"):
        assert title in done.stdout and title in page
    assert not account.added() and not Manifest.read_all()

    runtime.metrics.put(result.extras["deploy"]["endpoint"], runtime.last_call, GPUUtilization=77)
    await command("report", "out", "--cloudwatch")
    assert asyncbench.load_result("out").extras["cloudwatch"]["total"]["gpu_percent"] == 77


async def test_a_sweep_over_two_specs_compares_two_engines(runtime, account):
    compiled = notebook_spec(
        name="trt", deploy__copies_of=f"s3://{BUCKET}/archives/bert-trt.tar.gz"
    )
    runtime.model_mib = 6000
    found = await asyncio.to_thread(asyncbench.sweep, [notebook_spec(), compiled])
    assert [(run.status, run.total.ok) for run in found.runs] == [("passed", 12)] * 2
    assert (runtime.calls.count("CreateEndpoint"), runtime.most_endpoints) == (2, 1)
    assert not account.added()


@posix_only
async def test_signals_during_creation_do_not_abandon_the_endpoint(fake, account, tmp_path):
    fake.creating_polls = 10**6
    process = await launch("run", write_spec(tmp_path / "bert.toml", notebook_spec()), "--quiet")
    fake.after = lambda name: name == "CreateEndpoint" and process.send_signal(signal.SIGTERM)
    assert b"asyncbench endpoint down" in await process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert b"Still deleting" in await process.stderr.readline()
    [endpoint] = fake.endpoints.values()
    endpoint.polls_left = 0
    await finish(process, 130)
    assert not account.added()


async def test_what_a_killed_run_left_is_cleared(fake, account, tmp_path):
    fake.creating_polls = 10**6
    process = await launch("run", write_spec(tmp_path / "bert.toml", notebook_spec()))
    await until_call(fake, "DescribeEndpoint", process)
    assert await abandoned(Prompts()) == []  # while it lives
    process.kill()
    await process.communicate()
    [endpoint] = fake.endpoints.values()
    endpoint.polls_left = 0
    assert len(account.added()) == 4
    await command("endpoint", "down", "--all")
    assert not account.added() and not Manifest.read_all()


@posix_only
async def test_by_hand_in_a_terminal_and_from_another_machine(fake, account, tmp_path, monkeypatch):
    import os

    keyboard, terminal = os.openpty()
    spec = write_spec(tmp_path / "bert.toml", notebook_spec())
    process = await launch("endpoint", "up", spec, stdin=terminal)
    assert b"$0.94 an hour" in await process.stderr.readuntil(b"[y/N]")
    assert not account.added()
    os.write(keyboard, b"y\n")
    done = await finish(process)
    os.close(keyboard), os.close(terminal)
    name = done.stdout.strip()
    assert "--set models.count=3" in done.stderr

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))
    monkeypatch.setenv("LOGNAME", "a-colleague")
    assert [(each.name, each.status) for each in await list_deployments(Prompts())] == [
        (name, "InService")
    ]
    assert (await usage_of(name))["gpu_memory_used_mib"] == 12165
    assert await abandoned(Prompts()) == []
    with pytest.raises(asyncbench.StartError, match="not made by asyncbench"):
        await take_down([LOOKALIKE], Prompts())
    await take_down([name], Prompts())
    assert not account.added()


async def test_a_manifest_is_kept_when_the_credentials_are_another_accounts(fake, account):
    async with asyncbench.deploy(notebook_spec(models__count=1), keep=True) as endpoint:
        path = Manifest.read(endpoint.name).path
    path.write_bytes(path.read_bytes().replace(b"123456789012", b"999999999999"))
    with pytest.raises(asyncbench.StartError, match="in the account 999999999999"):
        await take_down([endpoint.name], Prompts())
    assert path.exists() and account.added()


async def test_the_library_deploys_for_a_block_and_prints_nothing(runtime, account, capfd):
    def block():
        with asyncbench.deploy(notebook_spec()) as endpoint:
            assert endpoint.usage()["gpu_memory_percent"] == 80.51
            assert asyncbench.run(endpoint.spec).total.ok == 12
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await asyncio.to_thread(block)
    assert not account.added()
    assert capfd.readouterr() == ("", "")


async def test_a_failed_teardown_does_not_lose_the_result(runtime):
    runtime.denied = {"DeleteModel"}
    with pytest.raises(asyncbench.StartError, match="aws sagemaker delete-model") as caught:
        await asyncbench.run_async(notebook_spec(models__count=1))
    assert caught.value.result.total.ok == 12
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (asyncbench.LeftBehind, str(caught.value))
    assert copy.result.to_dict() == caught.value.result.to_dict()


async def test_a_simulated_run_neither_calls_aws_nor_needs_its_settings(fake):
    spec = notebook_spec(deploy__role="${UNSET}", report__cloudwatch=True, models__count=2)
    result = await asyncbench.run_async(spec, simulate=True)
    assert result.total.ok == 12 and result.extras["cost"]["price_per_hour"] == 0.94
    assert not fake.calls and not Manifest.read_all()


def test_the_runner_alone_imports_nothing_of_aws():
    code = "import sys, asyncbench.sagemaker.runner; sys.exit('botocore' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", code]) == 0
