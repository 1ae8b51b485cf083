"""`check --aws`. After each test, the fake's record shows that it only read."""

from pathlib import Path

import pytest

from asyncbench import SpecError
from asyncbench.api.specs import check_aws, check_spec
from tests.sagemaker.account import BUCKET, IMAGE, LOOKALIKE, ROLE, notebook_spec
from tests.sagemaker.commands import command as real_command
from tests.sagemaker.commands import write_spec
from tests.sagemaker.fake_aws import Refusal
from tests.sagemaker.policies import documented, needed, not_allowed
from tests.support.identity import iso

READS = {
    "GetCallerIdentity", "DescribeEndpoint", "DescribeEndpointConfig", "DescribeModel",
    "DescribeInferenceComponent", "ListEndpoints", "HeadObject", "ListObjectsV2",
    "GetServiceQuota", "ListServiceQuotas", "GetMetricData", "DescribeScalingActivities",
}  # fmt: skip
METRICS = f"s3://{BUCKET}/archives/metrics.tar.gz"
OWN_MODEL = {"names": ["bert-very-own.tar.gz"]}


@pytest.fixture
def checked(fake, account):
    """Gives the text of each problem, and the subjects that were not checked."""
    fake.instance_quotas = {"ml.m5.large": 3, "ml.g4dn.2xlarge": 1}

    async def check(spec):
        findings = await check_aws(check_spec(spec))
        problems = [each.text for each in findings if each.status == "problem"]
        return problems, {each.subject for each in findings if each.status == "not checked"}

    yield check
    assert {each.operation for each in fake.log} <= READS
    assert not_allowed(needed(fake.log), documented("aws.md", BUCKET=f"{BUCKET}*")) == set()
    assert not account.added()


@pytest.fixture
def endpoints(fake, account):
    """Beside the user's plain endpoint: a multi-model one, and one with inference components."""
    account.add_endpoint("components", InstanceType="ml.c5.large", InitialInstanceCount=1)
    config = {"EndpointConfigName": "components", "ProductionVariants": [{"VariantName": "blue"}]}
    fake.requests["CreateEndpointConfig"].append(config)
    fake.components = {"part": ("components", "InService"), "new": ("components", "Creating")}
    container = {"Image": IMAGE, "Mode": "MultiModel", "ModelDataUrl": f"s3://{BUCKET}/mme/"}
    account.add_endpoint("mme", container, InstanceType="ml.c5.large", InitialInstanceCount=1)
    account.remember()


def assert_problems(found, expected):
    assert len(found) == len(expected), found
    assert all(text in problem for text, problem in zip(expected, found, strict=True)), found


async def test_scaling_activities_must_be_readable(checked, fake):
    spec = notebook_spec(report__scaling=True)
    assert (await checked(spec))[0] == []
    fake.denied = {"DescribeScalingActivities"}
    assert_problems((await checked(spec))[0], ["application-autoscaling:DescribeScalingActivities"])


async def test_an_existing_endpoint_against_the_spec(checked, endpoints):
    as_components = {"names": ["part", "new", "other"], "send_as": "inference_component"}
    in_a_header = {"request__headers": {"X-Amzn-SageMaker-Target-Model": "bert-very-own.tar.gz"}}
    rows = '{"Body": "1", "TargetModel": "bert-very-own.tar.gz"}\n{"Body": "2"}\n'
    Path("one-unnamed.jsonl").write_text(rows, encoding="utf-8")
    for endpoint, changes, expected in [
        (LOOKALIKE, {}, []),
        ("absent", {}, ["There is no absent in us-east-1"]),
        (LOOKALIKE, {"models": OWN_MODEL}, ["not a multi-model endpoint"]),
        (LOOKALIKE, {"target__inference_component": "part"}, ["this endpoint has none"]),
        (LOOKALIKE, {"target__variant": "green"}, ["one of its own: blue"]),
        ("mme", {"models": OWN_MODEL}, []),
        ("mme", {}, ["Add [models]"]),
        ("mme", in_a_header, []),
        (LOOKALIKE, in_a_header, ["not a multi-model endpoint"]),
        ("mme", {"request__invoke_args": "one-unnamed.jsonl"}, ["some requests name no model"]),
        ("mme", {"request__stream": True}, ["cannot stream"]),
        (
            "mme",
            {"models": {"names": ["a", *OWN_MODEL["names"], "z"]}},
            ["lacks 2 of 3 models: a, z"],
        ),
        ("components", {"target__inference_component": "part"}, []),
        ("components", {}, ["Name one with target.inference_component"]),
        ("components", {"models": as_components}, ["new is Creating, other is not on this"]),
    ]:
        spec = notebook_spec(target__endpoint=endpoint, **{"models": None} | changes)
        assert_problems((await checked(spec))[0], expected)


async def test_what_a_deployment_needs(checked):
    existing = {"model": LOOKALIKE, "instance_type": "ml.m5.large"}
    new = {"image": IMAGE, "role": ROLE, "instance_type": "ml.m5.large"}
    for changes, expected in [
        ({}, []),
        ({"deploy__copies_of": f"s3://{BUCKET}/gone.tar.gz"}, ["correct deploy.copies_of"]),
        ({"deploy__model_data": f"s3://{BUCKET}-2/mme/"}, [f"no bucket {BUCKET}-2"]),
        ({"deploy__copies_of": None, "deploy__fit_gpu_memory": None}, ["lacks 50 of 50 models"]),
        ({"deploy__instance_count": 2}, ["ml.g4dn.2xlarge: 1 allowed, and the plan needs 2"]),
        ({"deploy": existing, "models": None}, []),
        ({"deploy": existing | {"instance_count": 2}, "models": None}, ["3 allowed, 2 in use"]),
        ({"deploy": existing | {"model": "absent"}, "models": None}, ["There is no absent"]),
        ({"deploy": new | {"model_data": f"s3://{BUCKET}/archives/"}, "models": None}, []),
        ({"deploy": new | {"model_data": f"s3://{BUCKET}/none/"}, "models": None}, ["nothing at"]),
        ({"request__headers": {"X-Amzn-SageMaker-Target-Variant": "b"}}, ["no variant b"]),
        (
            {"deploy": existing | {"metrics_model": METRICS}, "models": None},
            ["Remove deploy.metrics_model"],
        ),
        ({"deploy": new}, ["not a multi-model endpoint"]),
        (
            {
                "deploy": {"model": LOOKALIKE, "memory_mb": 1024, "max_concurrency": 11},
                "models": None,
            },
            ["10 allowed, and the plan needs 11"],
        ),
    ]:
        assert_problems((await checked(notebook_spec(**changes)))[0], expected)


async def test_a_check_that_is_not_allowed_is_not_checked(checked, fake):
    deploying, existing = notebook_spec(), notebook_spec(target__endpoint=LOOKALIKE, models=None)
    for spec, denied, unchecked in [
        (deploying, "GetCallerIdentity", {"Identity"}),
        (deploying, "HeadObject", {"Model data"}),
        (deploying, "ListObjectsV2", {"Model data"}),
        (deploying, "ListServiceQuotas", {"Quota"}),
        (deploying, "ListEndpoints", {"Quota"}),
        (existing, "DescribeEndpoint", {"Endpoint", "Routing"}),
        (existing, "DescribeModel", {"Routing"}),
    ]:
        fake.denied = {denied}
        problems, subjects = await checked(spec)
        assert (problems, subjects - {"Permissions"}) == ([], unchecked), denied


async def test_the_keys_must_last_for_the_whole_sweep(checked, monkeypatch):
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", iso(31 * 60))
    spec = notebook_spec(stage__duration="10m")
    assert_problems((await checked(spec))[0], [])
    swept = spec.with_overrides({"sweep.repeat": 3, "sweep.vary": {"deploy.tags.n": [1, 2]}})
    assert_problems((await checked(swept))[0], ["needs about 1 h 36 min"])
    swept = spec.with_overrides({"sweep.vary": {"stage.duration": ["1m", "5h"]}})
    assert_problems((await checked(swept))[0], ["needs about 5 h 19 min"])


async def test_a_misspelt_value_of_the_sweep_is_a_spec_error(checked, fake):
    routing = {"deploy.variant.RoutingConfig.RoutingStrategy": ["RANDOM", "LEAST"]}
    with pytest.raises(SpecError, match="LEAST_OUTSTANDING_REQUESTS"):
        await checked(notebook_spec(sweep__vary=routing))
    assert not fake.calls


async def test_credentials_that_aws_refuses(checked, fake):
    def refuse(operation):
        raise Refusal("InvalidClientTokenId", "The token is invalid", 403)

    fake.before = refuse
    problems, unchecked = await checked(notebook_spec())
    assert_problems(problems, ["Log in again"])
    assert unchecked == {"The rest"} and fake.calls == ["GetCallerIdentity"]


async def test_the_command(checked, fake, monkeypatch, tmp_path):
    spec = write_spec(tmp_path / "spec.toml", notebook_spec(report__cloudwatch=True))
    passed = await real_command("check", spec, "--aws")
    assert "Identity: arn:aws:sts::123456789012" in passed.stdout
    assert passed.stdout.endswith("No problem found, and 1 not checked.\n")
    fake.denied = {"GetMetricData"}
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", iso(600))
    failed = await real_command("check", spec, "--aws", code=4)
    assert "allow cloudwatch:GetMetricData" in failed.stdout
    assert "cannot be renewed" in failed.stdout and "2 problems" in failed.stdout


@pytest.mark.parametrize(
    "flags", [("--url", "http://127.0.0.1:9"), ("--endpoint-name", "e", "--simulate")]
)
def test_it_needs_a_real_endpoint(flags, command):
    done = command("check", *flags, "-u", 1, "-t", 1, "--aws")
    assert done.returncode == 2 and done.stderr.startswith("--aws ")
