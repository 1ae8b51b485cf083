"""AWS's own settings in [deploy]."""

import asyncio
import json
from pathlib import Path

import pytest

import asyncbench
from asyncbench.api.specs import check_spec
from tests.sagemaker.account import BUCKET, IMAGE, ROLE
from tests.sagemaker.commands import command as real_command
from tests.sagemaker.idle_runner import IdleRunner

EXAMPLE = Path(__file__).parents[3] / "examples" / "deploy-llm-routing.toml"
AMI = "al2-ami-sagemaker-inference-gpu-3-1"
ROUTING = "deploy.variant.RoutingConfig.RoutingStrategy"
PREFIX = f"s3://{BUCKET}/llama/"
POOLS = [{"InstanceType": "ml.g5.xlarge", "Priority": 1}]


def spec_with(settings):
    deploy = {"image": IMAGE, "role": ROLE, "instance_type": "ml.g5.xlarge"}
    spec = asyncbench.Spec(deploy=deploy, stage={"users": 1, "requests": 1})
    return spec.with_overrides({f"deploy.{key}": value for key, value in settings.items()})


async def test_each_table_is_merged_into_its_call(fake, account, monkeypatch):
    monkeypatch.setenv("SUBNET", "subnet-1")
    spec = spec_with(
        {
            "model_data": PREFIX,
            "environment": {"A": "ours", "B": "ours"},
            "container.Environment": {"B": 2, "HF_TOKEN": "hush-hush"},
            "container.ModelDataSource.S3DataSource.ModelAccessConfig.AcceptEula": True,
            "model_options.VpcConfig": {"Subnets": ["${SUBNET}"], "SecurityGroupIds": ["sg-1"]},
            "variant": {"InferenceAmiVersion": AMI, "VariantName": "gpu", "VolumeSizeInGB": 99.0},
            "endpoint_config.MetricsConfig.MetricPublishFrequencyInSeconds": 10,
            "tags": {"team": "søk 7"},
        }
    )
    async with IdleRunner() as runner:
        result = await runner.run_spec(spec)
    [model], [config] = fake.requests["CreateModel"], fake.requests["CreateEndpointConfig"]
    source = {"S3Uri": PREFIX, "S3DataType": "S3Prefix", "CompressionType": "None"}
    assert model["PrimaryContainer"] == {
        "Image": IMAGE,
        "Environment": {"A": "ours", "B": "2", "HF_TOKEN": "hush-hush"},
        "ModelDataSource": {"S3DataSource": source | {"ModelAccessConfig": {"AcceptEula": True}}},
    }
    assert model["VpcConfig"]["Subnets"] == ["subnet-1"]
    assert config["MetricsConfig"] == {"MetricPublishFrequencyInSeconds": 10}
    assert config["ProductionVariants"] == [
        {
            "VariantName": "gpu",
            "ModelName": model["ModelName"],
            "InstanceType": "ml.g5.xlarge",
            "InitialInstanceCount": 1,
            "InferenceAmiVersion": AMI,
            "VolumeSizeInGB": 99,
        }
    ]
    for request in (model, config, *fake.requests["CreateEndpoint"]):
        assert {"Key": "team", "Value": "søk 7"} in request["Tags"]
    assert result.extras["deploy"]["variant"] == "gpu"
    assert result.spec["deploy"]["container"]["Environment"] == {"B": "2", "HF_TOKEN": "***"}
    assert "hush-hush" not in json.dumps(result.to_dict()) + repr(spec)
    assert not account.added()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"variant.InferenceAMIVersion": AMI}, r"mean deploy.variant.InferenceAmiVersion\?"),
        ({"variant.inference_ami_version": AMI}, r"mean deploy.variant.InferenceAmiVersion\?"),
        ({"variant.InferenceAmi": AMI}, r"did you mean InferenceAmiVersion\?"),
        ({"InferenceAmiVersion": AMI}, r"\[deploy.variant\]"),
        ({"variant.RoutingStrategy": "RANDOM"}, rf"did you mean {ROUTING}\?"),
        ({"variant.VpcConfig": {}}, r"did you mean deploy.\w+.VpcConfig\?"),
        ({"variant.KmsKeyId": "k"}, r"did you mean deploy.endpoint_config.KmsKeyId\?"),
        ({"variant.RoutingConfig.Strategy": "RANDOM"}, r"^[^\n]*mean RoutingStrategy\?[^\n]*$"),
        ({"variant.RoutingConfig.RoutingStrategy": "random"}, r"did you mean RANDOM\?"),
        ({"variant.RoutingConfig": "RANDOM"}, "must be a table"),
        ({"variant.ModelDataDownloadTimeoutInSeconds": "10m"}, "must be a whole number"),
        ({"variant.ModelDataDownloadTimeoutInSeconds": True}, "must be a whole number"),
        ({"variant.ModelDataDownloadTimeoutInSeconds": 3601}, "must be at most 3,600"),
        ({"variant.InstanceType": "ml.g5.xlarge"}, "use deploy.instance_type"),
        ({"variant.InstancePools": POOLS}, "takes the place of instance_type"),
        ({"variant.InstancePools": [{"Priority": 1}]}, r"InstancePools.0.InstanceType is missing"),
        ({"endpoint_config.EndpointConfigName": "mine"}, "must know what to delete"),
        ({"endpoint_config.KmsKeyId": "my key"}, "must match AWS's pattern"),
        ({"model_options.VpcConfig.Subnets": ["a"]}, "SecurityGroupIds is missing"),
        ({"container.Environment.A-B": "x"}, "has a name that must match"),
        ({"container.Environment.TOKEN": "s" * 2000}, "TOKEN must have at most 1,024 characters"),
        ({"container.ModelDataSource.S3DataSource.S3Uri": PREFIX}, "CompressionType is missing"),
        ({"model": "m", "container.ContainerHostname": "a"}, "applies only to a new model"),
        ({"tags.asyncbench:name": "mine"}, "reserved"),
        ({"tags.team": "a,b"}, "does not take in a tag"),
        ({"memory_mb": 2048, "model_data": PREFIX}, "serverless cannot use"),
    ],
)
def test_a_mistake_is_found_as_the_spec_is_read(settings, message):
    with pytest.raises(asyncbench.SpecError, match=message):
        spec_with(settings)


@pytest.mark.parametrize(
    ("settings", "value", "message"),
    [
        ({"variant.InferenceAmiVersion": "${X}"}, AMI[:-1] + "7", "AWS's choices"),
        ({"memory_mb": 2048, "model_data": "${X}"}, PREFIX, "serverless cannot use"),
    ],
)
def test_a_variable_is_checked_once_it_is_expanded(settings, value, message, monkeypatch):
    check_spec(spec := spec_with(settings), simulate=True)
    monkeypatch.setenv("X", value)
    with pytest.raises(asyncbench.SpecError, match=message):
        check_spec(spec)


def test_likely_failures_are_warned_of():
    vllm = "763104351884.dkr.ecr.us-east-1.amazonaws.com/vllm:server-sagemaker-cuda"

    def warned(settings):
        return [note.code for note in check_spec(spec_with(settings)).metadata.warnings]

    assert warned({"image": vllm}) == ["no_ami_version"]
    assert warned({"image": vllm, "variant.InferenceAmiVersion": AMI}) == []
    assert warned({"instance_type": "ml.g5.xlarg"}) == ["unknown_instance_type"]


@pytest.fixture
def example(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("ROLE", ROLE)
    return EXAMPLE


async def test_one_misspelt_value_of_a_sweep_makes_nothing(fake, example, command):
    done = await asyncio.to_thread(
        command, "sweep", example, "--vary", f"{ROUTING}=RANDOM,LEAST_OUTSTANDING"
    )
    assert done.returncode == 2 and "did you mean LEAST_OUTSTANDING_REQUESTS?" in done.stderr
    assert not fake.calls


async def test_the_example_compares_two_routing_strategies(runtime, account, example):
    brief = ("--set", "stage.rate=20", "--set", "stage.requests=6", "--set", "warmup.duration=0")
    done = await real_command("sweep", example, *brief, "--out", "out")
    configs = runtime.requests["CreateEndpointConfig"]
    variants = [config["ProductionVariants"][0] for config in configs]
    strategies = ["RANDOM", "LEAST_OUTSTANDING_REQUESTS"]
    assert [each["RoutingConfig"]["RoutingStrategy"] for each in variants] == strategies
    assert {each["InferenceAmiVersion"] for each in variants} == {AMI}
    runs = asyncbench.load_experiment("out").runs
    assert [(run.values[ROUTING], run.total.ok) for run in runs] == [(s, 6) for s in strategies]
    assert all(run.total.output_tokens for run in runs) and "RANDOM" in done.stdout
    assert runtime.most_endpoints == 1 and not account.added()


def test_a_role_must_be_an_arn_unless_the_run_is_simulated():
    spec = spec_with({"role": "MyRole"})
    assert check_spec(spec, simulate=True).metadata.simulated
    with pytest.raises(asyncbench.SpecError, match=r"deploy\.role .* not a role's ARN"):
        check_spec(spec)


def test_a_setting_that_serverless_lacks_is_refused():
    serverless = {"instance_type": None, "memory_mb": 1024, "model_data": None}
    isolation = "model_options.EnableNetworkIsolation"
    assert spec_with({**serverless, isolation: False}).deploy.memory_mb == 1024
    with pytest.raises(asyncbench.SpecError, match="not offered on serverless"):
        spec_with({**serverless, isolation: True})
