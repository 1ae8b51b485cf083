"""The policy for AWS's errors, and what a teardown makes of them."""

import asyncio
import json
import signal
import sys
import time
from pathlib import Path

import pytest

import asyncbench
from asyncbench.outputs.prompts import Prompts
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.deploy import teardown
from asyncbench.sagemaker.deploy.manifest import Manifest
from asyncbench.sagemaker.errors import AwsError
from tests.sagemaker.account import IMAGE, LOOKALIKE, ROLE, notebook_spec
from tests.sagemaker.commands import finish, launch, until_call, write_spec
from tests.sagemaker.fake_aws import Refusal
from tests.sagemaker.idle_runner import IdleRunner
from tests.support.server import Server

INVOKE_ARGS = Path(__file__).parents[2] / "payloads" / "invoke-args.jsonl"
NO_FIT = {"deploy__fit_gpu_memory": None, "deploy__metrics_model": None, "models__count": 2}


@pytest.fixture(autouse=True)
def with_retries(monkeypatch, quick_and_contained):
    monkeypatch.setattr(polling, "ATTEMPTS", 4)
    monkeypatch.setattr(polling, "LONGEST_POLL_S", 0.05)


async def run(spec, **options):
    async with IdleRunner(**options) as runner:
        return await runner.run_spec(spec)


def refusing(status, code, message=None):
    body = json.dumps({"__type": code, "message": message}).encode()
    return lambda exchange: exchange.reply(status, body)


def once(fake, operation, refusal):
    def hook(name):
        if name == operation and fake.calls.count(name) == 1:
            raise refusal

    return hook


@pytest.mark.parametrize(
    ("failure", "attempts", "advice"),
    [
        (refusing(400, "ThrottlingException"), 7, None),
        (refusing(429, "Anything"), 7, None),
        (refusing(503, "ServiceUnavailable"), 4, "Try again later"),
        (lambda e: e.reset(), 4, "Check the network"),
        (refusing(400, "AccessDeniedException"), 1, "allow sagemaker:ListEndpoints"),
        (refusing(400, "ExpiredTokenException"), 1, "Log in again"),
        (refusing(400, "InvalidSignatureException", "Signature expired"), 1, "clock"),
        (refusing(400, "SomethingNew", "Who knows"), 1, "Who knows.$"),
        (refusing(501, "NotImplemented", "Never"), 1, "Never.$"),
        (lambda e: e.reply(200, b'{"Endpoints": [{"CreationTime": "?"}]}'), 1, "ValueError"),
    ],
)
async def test_what_is_waited_out_and_what_is_retried(failure, attempts, advice, monkeypatch):
    with Server(lambda e: failure(e) if e.index < 6 else e.reply(200, b"{}")) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        async with Aws() as aws:
            if advice:
                with pytest.raises(AwsError, match=advice):
                    await aws.call("sagemaker", "list_endpoints")
            else:
                await aws.call("sagemaker", "list_endpoints")
    assert len(server.log) == attempts


@pytest.mark.parametrize("through_a_proxy", [False, True])
async def test_with_no_way_to_aws_nothing_is_said_to_be_left(through_a_proxy):
    deploy = {"image": IMAGE, "role": ROLE, "instance_type": "ml.m5.large"}
    target = {"proxy": "http://127.0.0.1:9"} if through_a_proxy else None
    with pytest.raises(AwsError, match=r"CreateModel failed.*Check the network"):
        await run(notebook_spec(deploy=deploy, models=None, target=target))
    assert not Manifest.read_all()


async def test_a_connection_that_breaks_after_sending_leaves_a_doubt(monkeypatch):
    with Server(lambda e: e.reset()) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        async with Aws() as aws:
            with pytest.raises(AwsError) as caught:
                await aws.call("sagemaker", "create_model", ModelName="m")
    assert caught.value.in_doubt


async def test_copies_stay_while_another_endpoint_that_uses_them_does(fake, account):
    def deny_the_second(operation):
        if operation == "DeleteEndpoint" and fake.calls.count(operation) == 2:
            raise Refusal("AccessDeniedException", "no", 403)

    fake.before = deny_the_second
    specs = [notebook_spec(**NO_FIT, deploy__instance_count=count) for count in (1, 2, 1, 2)]
    with pytest.raises(asyncbench.LeftBehind, match="another endpoint still uses it") as caught:
        async with IdleRunner() as runner:
            runner.expect(list(map(runner.plan, specs)))
            for spec in specs:
                await runner.run_spec(spec)
    assert {each.resource for each in caught.value.leftovers} == account.added()
    assert sum(kind == "object" for kind, _ in account.added()) == 2


async def test_a_throttle_that_never_ends_is_exit_4_and_not_a_lost_size(fake, account, monkeypatch):
    def throttle(operation):
        if operation == "CreateEndpointConfig":
            raise Refusal("ThrottlingException", "Rate exceeded")

    monkeypatch.setattr(polling, "THROTTLE_S", 0.1)
    fake.before = throttle
    with pytest.raises(AwsError, match="Rate exceeded"):
        await asyncio.to_thread(asyncbench.serverless, LOOKALIKE, INVOKE_ARGS)
    assert not account.added()


async def test_every_size_is_deployed_when_aws_allows_one_config_at_a_time(fake, account):
    allowed_at = []

    def throttle(operation):
        if operation == "CreateEndpointConfig":
            if allowed_at and time.monotonic() < allowed_at[-1] + 0.2:
                raise Refusal("ThrottlingException", "Rate exceeded")
            allowed_at.append(time.monotonic())

    fake.before = throttle
    settings = {"requests": 2, "concurrency": False, "cloudwatch": False}
    found = await asyncio.to_thread(asyncbench.serverless, LOOKALIKE, INVOKE_ARGS, **settings)
    assert [size["requests"] for size in found.sizes] == [2] * 6
    assert fake.calls.count("CreateEndpointConfig") > 6 and not account.added()


@pytest.mark.parametrize("operation", ["CreateEndpoint", "CopyObject", "DeleteEndpoint"])
async def test_a_call_that_took_effect_and_is_retried_does_no_harm(operation, fake, account):
    fake.after = once(fake, operation, Refusal("InternalFailure", "the answer was lost", 500))
    assert "deploy" in (await run(notebook_spec(**NO_FIT))).extras
    assert not account.added() and not Manifest.read_all()


async def test_a_copy_leaves_annotations_out_and_outlasts_a_conflict(fake, account):
    fake.before = once(fake, "CopyObject", Refusal("ConditionalRequestConflict", "later", 409))
    await run(notebook_spec(**NO_FIT))
    copies = [each for each in fake.log if each.operation == "CopyObject"]
    assert [each.headers["x-amz-object-annotation-directive"] for each in copies] == ["EXCLUDE"] * 3


async def test_nothing_is_deleted_under_an_endpoint_that_stays(fake, account):
    fake.denied = {"DeleteEndpoint"}
    with pytest.raises(asyncbench.LeftBehind, match="allow sagemaker:DeleteEndpoint") as caught:
        await run(notebook_spec(**NO_FIT))
    kinds = [each.resource.kind for each in caught.value.leftovers]
    assert kinds == ["endpoint", "object", "object", "endpoint-config", "model"]
    assert [name for name in fake.calls if name.startswith("Delete")] == ["DeleteEndpoint"]


async def test_an_endpoint_that_is_not_visible_yet_is_not_taken_for_gone(
    fake, account, monkeypatch
):
    monkeypatch.setattr(polling, "VISIBLE_S", 60)
    hidden = Refusal("ValidationException", "Could not find endpoint")
    fake.before = once(fake, "DeleteEndpoint", hidden)
    await run(notebook_spec(**NO_FIT))
    assert not account.added()


async def test_a_bug_in_one_deletion_does_not_stop_the_others(fake, account, monkeypatch):
    monkeypatch.setattr(teardown, "tag_values", lambda tags: 1 / 0)
    with pytest.raises(asyncbench.LeftBehind, match="ZeroDivisionError") as caught:
        await run(notebook_spec(**NO_FIT))
    assert {each.resource for each in caught.value.leftovers} == account.added()
    assert {kind for kind, _ in account.added()} == {"object"}


async def test_a_bug_in_the_run_is_raised_with_what_is_left(fake, account):
    fake.denied, said = {"DeleteModel"}, []
    with pytest.raises(ZeroDivisionError) as caught:
        await run(notebook_spec(**NO_FIT), during=lambda _: 1 / 0, prompts=Prompts(said.append))
    assert "aws sagemaker delete-model" in said[-1] == caught.value.__notes__[0]


async def test_expired_keys_do_not_pass_for_a_full_gpu(fake, account):
    def expire(operation):
        if operation == "InvokeEndpoint" and fake.calls.count(operation) == 4:
            raise Refusal("ExpiredTokenException", "expired", 403)

    fake.before = expire
    with pytest.raises(AwsError, match="Log in again"):
        await run(notebook_spec())


async def test_the_figures_are_saved_before_anything_is_deleted(fake, tmp_path):
    fake.hanging = {"DeleteEndpoint"}
    spec = write_spec(tmp_path / "bert.toml", notebook_spec(**NO_FIT))
    await until_call(fake, "DeleteEndpoint", await launch("run", spec, "--out", "out"))
    result = asyncbench.load_result("out/result.json")
    assert result.total.ok == 12
    assert result.extras["deploy"]["endpoint"] in fake.endpoints


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
async def test_ctrl_c_that_leaves_an_endpoint_is_exit_4(fake, account, tmp_path):
    fake.denied, fake.creating_polls = {"DeleteEndpoint"}, 10**6
    process = await launch(
        "endpoint", "up", write_spec(tmp_path / "s.toml", notebook_spec(**NO_FIT))
    )
    await until_call(fake, "DescribeEndpoint", process)
    process.send_signal(signal.SIGINT)
    assert "To try again: asyncbench endpoint down" in (await finish(process, 4)).stderr
