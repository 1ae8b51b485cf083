import asyncio
import pickle
import re

import pytest

from asyncbench.core.errors import StartError
from asyncbench.outputs.prompts import Prompts
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.deploy import gpu
from asyncbench.sagemaker.deploy.inventory import take_down
from asyncbench.sagemaker.deploy.leftovers import LeftBehind
from asyncbench.sagemaker.deploy.manifest import Manifest, Resource
from asyncbench.sagemaker.names import from_tag_value, to_tag_value, unique_name
from asyncbench.spec.model import Spec
from tests.sagemaker.account import BUCKET, LOOKALIKE, notebook_spec
from tests.sagemaker.fake_aws import Refusal
from tests.sagemaker.idle_runner import IdleRunner, codes

NO_FIT = {"deploy__fit_gpu_memory": None, "deploy__metrics_model": None, "models__count": 2}


async def run(*specs, inner=None, prompts=None):
    async with inner or IdleRunner() as runner:
        runner.prompts = prompts or runner.prompts
        runner.expect(list(map(runner.plan, specs)))
        results = [await runner.run_spec(spec) for spec in specs]
    return results if specs[1:] else results[0]


@pytest.mark.parametrize("label", ["a_b.c", "", "模型", "x" * 200, "x" * 42 + "-y"])
def test_names_are_valid_and_unique(label):
    name = unique_name(label)
    assert re.fullmatch(r"asyncbench(-[a-z0-9]+)+", name) and len(name) <= 63
    assert name != unique_name(label)


def test_any_file_name_survives_as_a_tag():
    value = to_tag_value("métrics (v=2)~%.tar.gz")
    assert re.fullmatch(r"[A-Za-z0-9_.:/=+@-]+", value)
    assert from_tag_value(value) == "métrics (v=2)~%.tar.gz"


def test_the_fill_stops_where_the_notebook_did_for_bert():
    def reading(copies):  # 7.9% for the first, and 88.2% with 26
        percent = 7.9 + (copies - 1) * (88.2 - 7.9) / 25
        return {"gpu_memory_used_mib": percent, "gpu_memory_total_mib": 100}

    assert next(k for k in range(1, 99) if gpu.is_full(reading(k), k, 0.9)) == 26


async def test_the_count_that_fits_is_run_and_saved(fake, account):
    fake.gpus, fake.model_mib, fake.not_ready_calls = 2, 7000, 2
    there, inner = [], IdleRunner(lambda spec: there.extend(account.added()))
    result = await run(notebook_spec(), inner=inner)

    fit, name = result.extras["gpu_fit"], result.extras["deploy"]["endpoint"]
    assert (fit["count"], fit["limited_by"]) == (3, "gpu_memory")
    last = fit["loads"][-1]
    assert (last["gpu_memory_used_mib"], last["gpu_memory_total_mib"]) == (21330, 30218)
    assert (last["cpu_percent"], last["memory_percent"], last["gpu_percent"]) == (30, 25, 40)
    assert (inner.specs[0].target.endpoint, inner.specs[0].models.count) == (name, 3)
    files = ("metrics.tar.gz", "bert-v0.tar.gz", "bert-v1.tar.gz", "bert-v2.tar.gz")
    assert set(there) == {
        *((kind, name) for kind in ("model", "endpoint-config", "endpoint")),
        *(("object", f"s3://{BUCKET}/mme/{file}") for file in files),
    }
    assert not account.added()
    saved = Spec.from_dict(result.spec)
    assert (saved.deploy.instance_type, saved.target.endpoint) == ("ml.g4dn.2xlarge", None)
    assert "hush-hush" not in str(result.to_dict())


async def test_a_failed_load_ends_the_fill_and_cuts_names_and_weights(fake, account):
    fake.loads_at_most, inner = 2, IdleRunner()
    spec = notebook_spec(
        models={"names": ["a.tar.gz", "b.tar.gz", "c.tar.gz"], "weights": [3, 2, 1]}
    )
    result = await run(spec, inner=inner)
    assert inner.specs[0].models.names == ["a.tar.gz", "b.tar.gz"]
    assert inner.specs[0].models.weights == [3, 2]
    assert "CUDA out of memory" in result.extras["gpu_fit"]["failure"]
    assert not account.added()


async def test_each_resource_is_written_down_before_it_is_made(fake):
    written = {}

    def look(operation):
        if operation.startswith(("Create", "Copy")):
            written[operation] = Manifest.read_all()[0].resources[-1].kind

    fake.before = look
    await run(notebook_spec(**NO_FIT))
    assert written == {
        "CopyObject": "object",
        "CreateModel": "model",
        "CreateEndpointConfig": "endpoint-config",
        "CreateEndpoint": "endpoint",
    }


async def test_nothing_is_made_if_it_cannot_be_written_down(fake, account, tmp_path):
    (tmp_path / "state").write_bytes(b"a file, not a folder")
    with pytest.raises(StartError, match="XDG_STATE_HOME"):
        await run(notebook_spec())
    assert not account.added()


async def test_objects_of_the_users_are_neither_overwritten_nor_deleted(fake, account):
    def put(name):
        account.s3.put_object(Bucket=BUCKET, Key=f"mme/{name}", Body=b"mine")

    put("bert-v0.tar.gz")
    fake.before = lambda operation: operation == "CopyObject" and put("bert-v1.tar.gz")
    inner = IdleRunner(lambda spec: put("bert-v2.tar.gz"))  # over our copy
    result = await run(notebook_spec(**NO_FIT | {"models__count": 4}), inner=inner)
    assert "existing_objects" in codes(result)
    kept = [name.rpartition("/")[2] for _, name in sorted(account.added())]
    assert kept == ["bert-v0.tar.gz", "bert-v1.tar.gz", "bert-v2.tar.gz"]
    for name in kept:
        assert account.s3.get_object(Bucket=BUCKET, Key=f"mme/{name}")["Body"].read() == b"mine"


async def test_copies_leave_no_version_behind(fake, account):
    account.s3.put_bucket_versioning(Bucket=BUCKET, VersioningConfiguration={"Status": "Enabled"})
    await run(notebook_spec(**NO_FIT))
    left = account.s3.list_object_versions(Bucket=BUCKET, Prefix="mme/bert-v0")
    assert "Versions" not in left and "DeleteMarkers" not in left


async def test_a_failed_endpoint_shows_the_reason_and_is_deleted(fake, account):
    fake.failure_of = lambda variant: "With hush-hush, it did not pass the ping health check."
    with pytest.raises(StartError, match=r"With \*\*\*, it did not pass the ping health check"):
        await run(notebook_spec(**NO_FIT))
    assert not account.added()


async def test_a_secret_that_aws_quotes_is_masked_and_a_blip_is_waited_out(fake, account):
    def hook(operation):
        if operation == "CreateModel":
            raise Refusal("ValidationException", "Value '{HF_TOKEN=hush-hush}' is too long")
        if operation == "DeleteObject" and fake.calls.count(operation) == 1:
            raise Refusal("SlowDown", "later", 503)

    fake.before = hook
    with pytest.raises(StartError, match=r"HF_TOKEN=\*\*\*}") as caught:
        await run(notebook_spec(**NO_FIT))
    pickled = pickle.dumps(caught.value)
    assert b"hush-hush" not in pickled and str(pickle.loads(pickled)) == str(caught.value)
    assert not account.added()


async def test_a_stop_during_creation_waits_for_aws_to_allow_the_delete(fake, account):
    fake.creating_polls, inner, said = 8, IdleRunner(), []
    fake.after = lambda operation: operation == "DescribeEndpoint" and inner.stopping.set()
    result = await run(notebook_spec(**NO_FIT), inner=inner, prompts=Prompts(said.append))
    assert result.verdict.status == "interrupted" and not inner.specs
    assert fake.calls.count("DeleteEndpoint") > 1
    assert any("asyncbench endpoint down asyncbench-bert-base-pt-" in line for line in said)
    assert not account.added()


async def test_teardown_outlives_the_cancelling_of_every_task(fake, account):
    def shut_down(operation):
        if operation == "DeleteEndpoint":
            fake.before = lambda _: None
            for each in asyncio.all_tasks():
                if "asyncbench/sagemaker" in each.get_coro().cr_code.co_filename or each is task:
                    each.cancel()

    fake.before = shut_down
    task = asyncio.create_task(run(notebook_spec(**NO_FIT)))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not account.added()


async def test_an_endpoint_is_deleted_even_with_no_right_to_describe_it(fake, account):
    fake.denied = {"DescribeEndpoint", "ListTags"}
    with pytest.raises(StartError, match="sagemaker:DescribeEndpoint"):
        await run(notebook_spec(**NO_FIT))
    assert not account.added()


async def test_in_an_outage_everything_is_named_with_its_command(fake, account, monkeypatch):
    def fail(operation):
        raise Refusal("ServiceUnavailable", "down", 503)

    monkeypatch.setattr(polling, "OUTAGE_S", 0.05)
    with pytest.raises(LeftBehind) as caught:
        await run(
            notebook_spec(**NO_FIT), inner=IdleRunner(lambda _: setattr(fake, "before", fail))
        )
    [manifest] = Manifest.read_all()
    assert set(manifest.resources) == account.added()
    command = f"aws sagemaker delete-endpoint --endpoint-name {manifest.name} --region us-east-1"
    assert command in str(caught.value)
    assert f"aws s3 rm s3://{BUCKET}/mme/bert-v1.tar.gz" in str(caught.value)


async def test_no_more_is_deployed_once_an_endpoint_is_stuck(fake):
    fake.denied = {"DeleteEndpoint"}
    with pytest.raises(LeftBehind, match="No more is deployed"):
        await run(notebook_spec(**NO_FIT), notebook_spec(**NO_FIT, deploy__instance_count=2))
    assert fake.calls.count("CreateEndpoint") == 1


async def test_the_question_names_the_price_and_a_no_creates_nothing(fake, account):
    fake.prices = {"Train:ml.g4dn.2xlarge": 9, "Host:ml.g4dn.2xlarge": 1.25}
    asked = []

    def decline(question):
        asked.append(question)
        return False

    with pytest.raises(StartError, match="answer was no"):
        await run(notebook_spec(deploy__instance_count=2), prompts=Prompts(confirm=decline))
    assert "2 x ml.g4dn.2xlarge, $2.50 an hour (AWS Price List API)" in asked[0]
    assert set(fake.calls) == {"GetCallerIdentity", "GetProducts"}


@pytest.mark.parametrize(("order", "at_once"), [("aabb", 1), ("abab", 2)])
async def test_each_setting_is_deployed_once_and_no_longer_than_needed(
    order, at_once, fake, account
):
    types = {"a": "ml.g4dn.xlarge", "b": "ml.g4dn.2xlarge"}
    specs = [notebook_spec(**NO_FIT, deploy__instance_type=types[each]) for each in order]
    copies, said = [], []
    inner = IdleRunner(lambda _: copies.append(sum(k == "object" for k, _ in account.added())))
    await run(*specs, inner=inner, prompts=Prompts(said.append))
    assert (fake.calls.count("CreateEndpoint"), fake.most_endpoints) == (2, at_once)
    assert ("2 endpoints are billed at once" in said[0]) == (at_once == 2)
    assert copies == [2, 2, 2, 2]
    assert not account.added()


async def test_two_archives_are_never_mistaken_for_each_other(fake, account):
    other = f"s3://{BUCKET}/archives/bert-trt.tar.gz"
    first, second = notebook_spec(**NO_FIT), notebook_spec(**NO_FIT, deploy__copies_of=other)
    with pytest.raises(StartError, match="copy of another archive"):
        await run(first, second, first)
    assert not account.added()


async def test_copies_of_an_archive_that_was_since_replaced_are_not_used(fake, account):
    async with IdleRunner(keep=True) as runner:
        await runner.run_spec(notebook_spec(**NO_FIT))
    account.s3.put_object(Bucket=BUCKET, Key="archives/bert.tar.gz", Body=b"retrained")
    with pytest.raises(StartError, match="copy of another archive"):
        await run(notebook_spec(**NO_FIT))


async def test_no_endpoint_is_billed_while_a_search_asks_about_the_next(fake):
    running = []

    def agree(question):
        running.append(len(fake.endpoints))
        return True

    async with IdleRunner(prompts=Prompts(confirm=agree)) as runner:
        for count in (8, 4):
            deploy = {"model": LOOKALIKE, "instance_type": "ml.m5.large", "instance_count": count}
            await runner.run_spec(notebook_spec(deploy=deploy, models=None))
    assert running == [0, 0]


async def test_a_profile_that_is_gone_does_not_keep_another_endpoint_running(fake, account):
    async with IdleRunner(keep=True) as runner:
        name = (await runner.run_spec(notebook_spec(**NO_FIT))).extras["deploy"]["endpoint"]
    stale = Manifest("asyncbench-a", "us-east-1", "gone", "999999999999")
    stale.add([Resource("endpoint", stale.name)])
    stale.close()
    with pytest.raises(LeftBehind, match="--profile gone"):
        await take_down([stale.name, name], Prompts())
    assert not account.added()


async def test_an_existing_model_is_used_and_kept(fake, account, monkeypatch):
    monkeypatch.setenv("MODEL", LOOKALIKE)
    deploy = {"model": "${MODEL}", "memory_mb": 2048, "max_concurrency": 3}
    result = await run(notebook_spec(deploy=deploy, models=None))
    [variant] = fake.requests["CreateEndpointConfig"][0]["ProductionVariants"]
    assert variant["ModelName"] == LOOKALIKE
    assert variant["ServerlessConfig"] == {"MemorySizeInMB": 2048, "MaxConcurrency": 3}
    assert result.spec["deploy"]["model"] == "${MODEL}"
    assert not account.added()


def test_a_manifest_cut_short_is_still_read_and_its_lock_tells_of_a_live_run():
    manifest = Manifest("asyncbench-x", "eu-west-1")
    manifest.add([Resource("model", "asyncbench-x")])
    assert Manifest.read("asyncbench-x").is_in_use()
    manifest.close()
    with manifest.path.open("ab") as file:
        file.write(b'["endpoint-con')
    again = Manifest.read("asyncbench-x")
    assert (again.region, again.resources, again.is_in_use()) == (
        "eu-west-1",
        manifest.resources,
        False,
    )
