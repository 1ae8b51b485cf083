"""Each documented IAM policy allows every call that its commands make, and little else."""

import asyncio
import re
from pathlib import Path

import pytest

import asyncbench
from asyncbench.api.sagemaker import add_cloudwatch_to_saved
from asyncbench.outputs.prompts import Prompts
from asyncbench.sagemaker import errors, polling
from asyncbench.sagemaker.deploy import inventory
from tests.sagemaker.account import BUCKET, LOOKALIKE, ROLE, notebook_spec
from tests.sagemaker.fake_aws import Refusal, service_model
from tests.sagemaker.policies import DOCS, documented, needed, not_allowed, unused

INVOKE_ARGS = Path(__file__).parents[2] / "payloads" / "invoke-args.jsonl"


def assert_fits(fake, policy, spare=()):
    needs = needed(fake.log)
    assert not_allowed(needs, policy) == set()
    assert unused(needs, policy) == set(spare)


async def test_deploying(fake, account, monkeypatch, tmp_path):
    await asyncbench.run_async(notebook_spec(models__count=1))
    account.s3.put_bucket_versioning(Bucket=BUCKET, VersioningConfiguration={"Status": "Enabled"})
    async with asyncbench.deploy(notebook_spec(models__count=1), keep=True) as endpoint:
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    await inventory.usage_of(endpoint.name)
    await inventory.take_down(await inventory.abandoned(Prompts()), Prompts())
    names = {"BUCKET": BUCKET, "MODEL_DATA_PREFIX": "mme", "EXECUTION_ROLE": "Serving"}
    assert_fits(fake, documented("deploy.md", **names))


async def test_cloudwatch(fake, monkeypatch):
    monkeypatch.setattr(polling, "LATE_METRICS_S", 0)
    result = await asyncbench.run_async(
        notebook_spec(target__endpoint=LOOKALIKE, report__cloudwatch=True),
        send=lambda request: None,
        out="out",
    )
    await add_cloudwatch_to_saved(Path("out"), Prompts())
    assert result.total.ok
    assert_fits(fake, documented("cloudwatch.md", ENDPOINT=LOOKALIKE, CONFIG=LOOKALIKE))


async def test_serverless(fake, monkeypatch):
    def lose_the_first_answer(operation):  # which makes the teardown look at the tags
        if operation == "CreateEndpointConfig" and fake.calls.count(operation) == 1:
            raise Refusal("InternalFailure", "lost", 500)

    def size():
        settings = {"memory": [1024], "requests": 2, "concurrency": False}
        return asyncio.to_thread(asyncbench.serverless, LOOKALIKE, INVOKE_ARGS, **settings)

    fake.after = lose_the_first_answer
    with pytest.raises(asyncbench.StartError, match="lost"):
        await size()
    await size()
    assert_fits(fake, documented("serverless.md"))


async def test_jobs(fake, account, command):
    def job(*arguments):
        return command("job", *arguments)

    def commands():
        submitting = ("submit", "--role", ROLE, "--s3", f"s3://{BUCKET}/bench", "--wait", "demo")
        fake.denied = {"CreateProcessingJob"}
        assert job(*submitting).returncode == 4
        fake.denied = set()
        name = job(*submitting).stdout.strip()
        account.s3.put_object(Bucket=BUCKET, Key=f"bench/{name}/output/stdout.txt", Body=b"")
        assert job("status", name).returncode == job("fetch", name).returncode == 0
        fake.job_status = "InProgress"
        assert job("stop", name).returncode == 0

    await asyncio.to_thread(commands)
    policy = documented("job.md", BUCKET=BUCKET, PREFIX="bench", JOB_ROLE="Serving")
    # SageMaker uses these for the job's disk, in the caller's name.
    assert_fits(fake, policy, spare={"kms:CreateGrant", "kms:DescribeKey"})


def test_a_policy_that_lacks_an_action_or_a_resource_is_caught():
    needs = {("s3:GetObject", "arn:aws:s3:::b/key")}
    assert not_allowed(needs, {("s3:PutObject", "*"), ("s3:GetObject", "arn:aws:s3:::b")}) == needs


def test_every_action_in_the_docs_and_in_advice_is_real():
    s3 = {"ListBucket", "GetObject", "PutObject", "DeleteObject", "DeleteObjectVersion"}
    real = {
        "s3": s3 | {"GetObjectTagging", "PutObjectTagging"},
        "iam": {"PassRole", "PassedToService"},
    }
    real["sagemaker"] = {*service_model("sagemaker").operation_names, "InvokeEndpoint"}
    real["servicequotas"] = service_model("service-quotas").operation_names
    for name in ("kms", "cloudwatch", "pricing", "application-autoscaling"):
        real[name] = service_model(name).operation_names
    text = " ".join(page.read_text("utf-8") for page in DOCS.glob("*.md"))
    for call in ("HeadObject", "CopyObject", "ListObjectsV2", "DeleteObject", "PutObject"):
        text += str(errors.AwsError("s3", call, "AccessDenied", status=403))
    for service, call in [
        ("service-quotas", "GetServiceQuota"),
        (errors.RUNTIME, "InvokeEndpoint"),
    ]:
        assert f"{service}:" not in str(errors.AwsError(service, call, "AccessDenied", status=403))
    named = re.findall(rf"\b({'|'.join(real)}):([A-Z]\w+)", text)
    assert len(named) > 80
    assert [(service, action) for service, action in named if action not in real[service]] == []
