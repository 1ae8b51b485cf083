import asyncio
import importlib.metadata
import io
import os
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import asyncbench
from asyncbench.cli.app import app
from asyncbench.outputs.prompts import Prompts
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.deploy.manifest import Manifest, Resource
from asyncbench.sagemaker.job import api, entry
from asyncbench.sagemaker.job.bundle import JobBundle
from asyncbench.sagemaker.job.request import JobOptions
from asyncbench.sagemaker.job.submit import submit as submit_job
from asyncbench.sagemaker.names import S3Path
from tests.sagemaker.account import BUCKET, ROLE, notebook_spec
from tests.sagemaker.commands import command, finish, launch, until_call, write_spec

SPEC = """
[target]
endpoint = "production"
[request]
file = "../bodies/*.json"
[[stage]]
users = 1
requests = 5
"""


@pytest.fixture
def spec(tmp_path):
    for name, text in {"specs/a.toml": SPEC, "bodies/1.json": "[1]", "bodies/not.txt": ""}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path / "specs" / "a.toml"


def clean_environment(folder, requirements):
    """Holds pip and what `requirements` lead to, linked from here so that no index is needed."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    wanted, seen = [Requirement(line) for line in ("pip", *requirements)], set()
    while wanted:
        requirement = wanted.pop()
        if requirement.name in seen or not (
            requirement.marker is None or requirement.marker.evaluate()
        ):
            continue
        seen.add(requirement.name)
        found = importlib.metadata.distribution(requirement.name)
        wanted += map(Requirement, found.requires or ())
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(found.locate_file(top))
    assert "asyncbench" not in seen
    return folder / "bin"


async def play_sagemaker(request, s3, root):
    """Downloads the inputs under `root`, and runs the entry point there."""
    [source] = (each["S3Input"] for each in request["ProcessingInputs"])
    [results] = (each["S3Output"] for each in request["ProcessingOutputConfig"]["Outputs"])
    given, uploaded = root / source["LocalPath"].lstrip("/"), S3Path.parse(source["S3Uri"])
    given.mkdir(parents=True)
    (root / results["LocalPath"].lstrip("/")).mkdir()
    for each in s3.list_objects_v2(Bucket=BUCKET, Prefix=uploaded.key)["Contents"]:
        content = s3.get_object(Bucket=BUCKET, Key=each["Key"])["Body"].read()
        (given / each["Key"].removeprefix(uploaded.key)).write_bytes(content)
    requirements = (given / "requirements.txt").read_text(encoding="utf-8").splitlines()
    programs = clean_environment(root / "venv", requirements)
    environment = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    environment |= {"PATH": str(programs), "PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull}
    program, *words = request["AppSpecification"]["ContainerEntrypoint"]
    process = await asyncio.create_subprocess_exec(
        programs / program,
        *(word.replace("/opt/ml", f"{root}/opt/ml") for word in words),
        cwd=root,
        env=environment | request["Environment"],
    )
    return await process.wait()


@pytest.mark.skipif(sys.platform == "win32", reason="the container is Linux")
async def test_the_job_runs_from_what_was_uploaded(fake, account, spec, tmp_path):
    pytest.importorskip("uvloop", reason="the job installs it, from what is installed here")
    fake.job_status = "InProgress"
    long_name = "n" * 300
    hook = Path(spec).with_name("mark.py")
    hook.write_text("def mark(response): response.tag('in', 'job')", encoding="utf-8")
    waiting = await launch(
        *("job", "submit", "--role", ROLE, "--s3", f"s3://{BUCKET}/bench/", "--wait"),
        *("--subnet", "subnet-a", "--subnet", "subnet-b", "--security-group", "sg-a"),
        *("--kms-key", "alias/bench", "--max-runtime", "2h", "--"),
        *("run", spec, "--simulate", "--slo", "latency.max < 1ms", "--csv", "locust/out"),
        *("--set", f"request.name={long_name}", "--out", "/nowhere"),
        *("--set", "hooks.on_response=mark.py:mark"),
    )
    await until_call(fake, "DescribeProcessingJob", waiting)
    [request] = fake.requests["CreateProcessingJob"]
    assert request["StoppingCondition"]["MaxRuntimeInSeconds"] == 7200
    vpc = {"Subnets": ["subnet-a", "subnet-b"], "SecurityGroupIds": ["sg-a"]}
    assert request["NetworkConfig"] == {"VpcConfig": vpc}
    assert request["ProcessingOutputConfig"]["KmsKeyId"] == "alias/bench"
    assert request["ProcessingResources"]["ClusterConfig"]["VolumeKmsKeyId"] == "alias/bench"
    (tmp_path / "bodies" / "1.json").unlink()
    hook.unlink()
    root = tmp_path / "container"
    assert await play_sagemaker(request, account.s3, root) == 1
    assert "exit code 1" in (root / "opt/ml/output/message").read_text(encoding="utf-8")
    fake.job_status = "Failed"
    name = (await finish(waiting, 1)).stdout.strip()

    folder = (await command("job", "fetch", name)).stdout.strip()
    result = asyncbench.load_result(folder)
    assert (result.by_request[long_name].ok, result.total.bytes_sent) == (5, 15)
    assert result.by_tag["in"]["job"].ok == 5
    assert (tmp_path / folder / "locust" / "out_stats.csv").is_file()
    assert "done" in (tmp_path / folder / "stderr.txt").read_text(encoding="utf-8")
    assert "FAILED" in (await command("report", folder)).stdout
    assert all(key.startswith(f"s3://{BUCKET}/bench/{name}/") for _, key in account.added())
    uploads = [each for each in fake.log if each.operation == "PutObject"]
    assert {each.path.split("/")[4] for each in uploads} == {"input", "output"}
    keys = {each.headers["x-amz-server-side-encryption-aws-kms-key-id"] for each in uploads}
    assert keys == {"alias/bench"}


def test_files_keep_their_relative_places(spec, tmp_path, monkeypatch):
    (tmp_path / "specs" / "b.json").write_bytes(b"2")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    bundle = JobBundle.of(["sweep", str(spec), "--vary=request.file=b.json"], [str(spec)])
    assert bundle.command == ["sweep", "../specs/a.toml", "--vary", "request.file=b.json"]
    assert bundle.folder == "work"
    names = zipfile.ZipFile(io.BytesIO(bundle.zipped())).namelist()
    assert names == ["bodies/1.json", "specs/a.toml", "specs/b.json"]
    with pytest.raises(asyncbench.SpecError, match="absolute path"):
        JobBundle.of(["run", "--set", f"request.file={spec}"])


async def submit(aws):
    options = JobOptions(ROLE, f"s3://{BUCKET}", "ml.c5.xlarge")
    return await submit_job(aws, JobBundle.of(["demo"]), options, Prompts())


@pytest.mark.parametrize(
    "words",
    [
        ("run", "--slo", "p99 < soon"),
        ("sweep", "--set", "stage.rat=1"),
        ("sweep", "--vary", "load.timeout=1s,soon"),
        ("search", "--max", "stage.rat=1..9"),
        ("serverless", "model", "--set", "stage.rat=1", "--invoke-args"),
    ],
)
def test_a_bad_spec_is_refused_before_a_job_is_paid_for(words, spec):
    submitting = ["job", "submit", "--role", ROLE, "--s3", f"s3://{BUCKET}", "--"]
    with pytest.raises(asyncbench.SpecError, match=r"soon|did you mean rate"):
        app([*submitting, *words, str(spec)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subnets": ["subnet-a"]}, "--subnet and --security-group go together"),
        ({"subnets": ["subnet-a,subnet-b"], "security_groups": ["sg-a"]}, "--subnet is .*pattern"),
        ({"subnets": ["subnet-a"], "security_groups": list("abcdef")}, "at most 5 entries"),
        ({"kms_key": "my key"}, "--kms-key"),
        ({"kms_key": ""}, "--kms-key is empty"),
        ({"max_runtime": "soon"}, "--max-runtime is soon"),
        ({"max_runtime": "217h"}, "9 days"),
    ],
)
def test_a_wrong_flag_is_named(options, message):
    with pytest.raises(asyncbench.SpecError, match=message):
        JobOptions(ROLE, f"s3://{BUCKET}", "ml.c5.xlarge", **options)


async def test_a_job_that_deploys_says_so_and_warns_of_too_little_time(fake, tmp_path):
    done = await command(
        *("job", "submit", "--role", ROLE, "--s3", f"s3://{BUCKET}", "--max-runtime", "10m"),
        *("--instance-type", "ml.c5.2xlarg", "--", "sweep", "--vary", "stage.users=1,2"),
        write_spec(tmp_path / "spec.toml", notebook_spec()),
    )
    for text in ("creates endpoints", "Raise --max-runtime", "Did you mean ml.c5.2xlarge?"):
        assert text in done.stderr
    assert "ml.c5.2xlarg" in fake.invalid.pop()  # sent all the same, since botocore may be old


def test_the_exit_message_names_what_is_still_deployed(tmp_path):
    assert entry._left_deployed(tmp_path / "state") == ""
    manifest = Manifest("asyncbench-left", "us-east-1")
    manifest.add([Resource("endpoint", manifest.name)])
    manifest.close()
    assert "asyncbench endpoint down asyncbench-left" in entry._left_deployed(tmp_path / "state")


@pytest.mark.parametrize(("runtime", "command_s"), [("24h", 23 * 3600), ("20m", 15 * 60)])
def test_the_command_is_stopped_in_time_to_clean_up(runtime, command_s):
    assert JobOptions(ROLE, "s3://b", "ml.c5.xlarge", max_runtime=runtime).command_s == command_s


async def test_a_job_stopped_before_it_wrote_anything(fake):
    async with Aws() as aws:
        name, fake.job_status = await submit(aws), "InProgress"
        await api.stop_job(aws, await api.describe_job(aws, name), Prompts())
        fake.job_status = None
        stopped = await api.describe_job(aws, name)
        assert (stopped.status, await api.exit_code(aws, stopped)) == ("Stopped", 130)
        with pytest.raises(asyncbench.AsyncbenchError, match="no results"):
            await api.output_files(aws, stopped)
