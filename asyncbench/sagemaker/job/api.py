"""Runs an asyncbench command inside AWS, as a SageMaker Processing job."""

import json
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from asyncbench.core.errors import ResultError, StartError
from asyncbench.outputs.prompts import Prompts
from asyncbench.reports.figures import printable
from asyncbench.results.files import write_atomically
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws, AwsError
from asyncbench.sagemaker.job import entry
from asyncbench.sagemaker.job.bundle import JobBundle, package_zip, requirements
from asyncbench.sagemaker.names import NAME_TAG, S3Path, is_valid_name, tags_for, unique_name
from asyncbench.spec.problems import refusal

LONGEST_RUN_S = 24 * 3600

_TIME_TO_CLEAN_UP_S = 3600
_INPUT, _OUTPUT = "/opt/ml/processing/input", "/opt/ml/processing/output"
_IMAGE = "pytorch:2.13-cpu-amzn2023-sagemaker"
_USUAL_REGIONS = (
    "us-east-1", "us-east-2", "us-west-1", "us-west-2", "ca-central-1", "sa-east-1",
    "eu-west-1", "eu-west-2", "eu-west-3", "eu-central-1", "eu-north-1", "ap-south-1",
    "ap-northeast-1", "ap-northeast-2", "ap-southeast-1", "ap-southeast-2",
)  # fmt: skip
# The accounts that hold AWS's Deep Learning Containers.
_REGISTRIES = dict.fromkeys(_USUAL_REGIONS, "763104351884") | {
    "af-south-1": "626614931356",
    "ap-east-1": "871362719292",
    "ap-east-2": "975050140332",
    "ap-northeast-3": "364406365360",
    "ap-south-2": "772153158452",
    "ap-southeast-3": "907027046896",
    "ap-southeast-4": "457447274322",
    "ap-southeast-5": "550225433462",
    "ap-southeast-6": "633930458069",
    "ap-southeast-7": "590183813437",
    "ca-west-1": "204538143572",
    "cn-north-1": "727897471807",
    "cn-northwest-1": "727897471807",
    "eu-central-2": "380420809688",
    "eu-south-1": "692866216735",
    "eu-south-2": "503227376785",
    "il-central-1": "780543022126",
    "me-central-1": "914824155844",
    "me-south-1": "217643126080",
    "mx-central-1": "637423239942",
}


class Job(NamedTuple):
    name: str
    arn: str
    status: str
    message: str
    output: S3Path

    @property
    def has_ended(self) -> bool:
        return self.status in ("Completed", "Failed", "Stopped")

    def __str__(self) -> str:
        return printable(f"{self.name} is {self.status}. {self.message}".strip())


async def submit(
    aws: Aws,
    bundle: JobBundle,
    *,
    role: str,
    s3: str,
    instance_type: str,
    image: str | None = None,
    prompts: Prompts,
) -> str:
    """Uploads the bundle, starts the job, and returns its name."""
    if not s3.startswith("s3://") or not S3Path.parse(s3).bucket:
        raise refusal("--s3", f"is {s3}, not an S3 address", "write it like s3://bucket/prefix")
    if not role.startswith("arn:"):
        fix = "write it like arn:aws:iam::123456789012:role/Name"
        raise refusal("--role", f"is {role}, not a role's ARN", fix)
    name = unique_name(f"job-{bundle.command[0]}")
    folder = S3Path.parse(s3).child(name)
    request = _request(name, folder, role, instance_type, image or default_image(aws.region))
    request["Environment"] = {"AWS_REGION": aws.region, "AWS_DEFAULT_REGION": aws.region}
    inputs = _inputs(bundle, folder)
    prompts.agree(
        f"This uploads asyncbench and {len(bundle.files):,} of your files to {folder}/input, and "
        f"runs a Processing job on an {instance_type} in {aws.region}, which is billed until the "
        f"command ends, or for {LONGEST_RUN_S // 3600} hours at most."
    )
    await polling.shielded(lambda: _start(aws, request, folder.child("input"), inputs, prompts))
    return name


def _inputs(bundle: JobBundle, folder: S3Path) -> dict[str, bytes]:
    # Arguments and variables may hold only 256 characters each, so the command goes as a file.
    job = {
        "command": bundle.command,
        "folder": bundle.folder,
        "seconds": LONGEST_RUN_S - _TIME_TO_CLEAN_UP_S,
        "bucket": folder.bucket,
        "output_key": folder.child("output").key,
    }
    return {
        "entry.py": Path(entry.__file__).read_bytes(),
        "job.json": json.dumps(job).encode(),
        "requirements.txt": requirements().encode(),
        "package.zip": package_zip(),
        "files.zip": bundle.zipped(),
    }


def _request(
    name: str, folder: S3Path, role: str, instance_type: str, image: str
) -> dict[str, Any]:
    source = {
        "S3Uri": f"{folder}/input/",
        "LocalPath": _INPUT,
        "S3DataType": "S3Prefix",
        "S3InputMode": "File",
    }
    results = {"S3Uri": f"{folder}/output", "LocalPath": _OUTPUT, "S3UploadMode": "EndOfJob"}
    cluster = {"InstanceType": instance_type, "InstanceCount": 1, "VolumeSizeInGB": 30}
    return {
        "ProcessingJobName": name,
        "RoleArn": role,
        "AppSpecification": {
            "ImageUri": image,
            "ContainerEntrypoint": ["python3", f"{_INPUT}/entry.py"],
        },
        "ProcessingInputs": [{"InputName": "input", "S3Input": source}],
        "ProcessingOutputConfig": {"Outputs": [{"OutputName": "output", "S3Output": results}]},
        "ProcessingResources": {"ClusterConfig": cluster},
        "StoppingCondition": {"MaxRuntimeInSeconds": LONGEST_RUN_S},
        "Tags": tags_for(name),
    }


async def _start(
    aws: Aws, request: dict[str, Any], folder: S3Path, inputs: dict[str, bytes], prompts: Prompts
) -> None:
    name = request["ProcessingJobName"]
    uploaded = 0
    try:
        for file, content in inputs.items():
            await aws.call("s3", "put_object", **folder.child(file).parameters, Body=content)
            uploaded += 1
        await aws.call("sagemaker", "create_processing_job", **request)
    except AwsError as error:
        if uploaded == len(inputs) and (error.is_transient or error.code == "ResourceInUse"):
            raise StartError(
                f"{error} The job may have started even so. Ask with: asyncbench job status {name}"
            ) from error
        if error.is_transient:  # An upload whose answer was lost may have landed.
            uploaded += 1
        try:
            for file in list(inputs)[:uploaded]:
                await aws.call("s3", "delete_object", **folder.child(file).parameters)
        except AwsError:
            raise StartError(
                f"{error} To delete what was uploaded: aws s3 rm --recursive {folder}/"
            ) from error
        raise
    prompts.alert(f"Started {name}. To end it early: asyncbench job stop {name}")


async def describe_job(aws: Aws, name: str) -> Job:
    found = None
    if is_valid_name(name):
        found = await aws.find("sagemaker", "describe_processing_job", ProcessingJobName=name)
    outputs = found.get("ProcessingOutputConfig", {}).get("Outputs") if found else None
    if not found or not outputs:
        raise StartError(f"There is no asyncbench job {name} in {aws.region}. Check the region.")
    return Job(
        name,
        found["ProcessingJobArn"],
        found["ProcessingJobStatus"],
        " ".join(filter(None, map(found.get, ("ExitMessage", "FailureReason")))),
        S3Path.parse(outputs[0]["S3Output"]["S3Uri"]),
    )


async def wait_for_job(aws: Aws, name: str, prompts: Prompts) -> Job:
    last_status = ""
    answered_at = 0.0
    async for waited in polling.polls(2 * LONGEST_RUN_S):
        try:
            job = await describe_job(aws, name)
        except AwsError as error:
            if not error.is_transient or waited - answered_at >= polling.OUTAGE_S:
                raise
            continue
        answered_at = waited
        if job.has_ended:
            return job
        if job.status != last_status:
            last_status = job.status
            prompts.say(f"{name} is {last_status}")
    raise StartError(f"{name} has not ended. Stop it with: asyncbench job stop {name}")


async def exit_code(aws: Aws, job: Job) -> int:
    """The command's exit code or, if it never had one, a code for the job's status."""
    found = await aws.find("s3", "get_object", **job.output.child(entry.EXIT_CODE_FILE).parameters)
    if found and found["Body"].strip().isdigit():
        return int(found["Body"])
    return {"Completed": 0, "Stopped": 130}.get(job.status, 4)


async def stop_job(aws: Aws, job: Job, prompts: Prompts) -> None:
    if (await aws.tags(job.arn)).get(NAME_TAG) != job.name:
        raise StartError(f"{job.name} was not made by asyncbench: it lacks the tag {NAME_TAG}.")
    if not job.has_ended:
        prompts.agree(f"This stops the job {job.name}.")
        await aws.call("sagemaker", "stop_processing_job", ProcessingJobName=job.name)


async def output_files(aws: Aws, job: Job) -> list[str]:
    """The paths of the job's output files, relative to its output folder."""
    prefix = job.output.child("")
    names = [each["Key"].removeprefix(prefix.key) async for each in aws.objects(prefix)]
    if not names:
        when = "left none" if job.has_ended else "has none until it ends"
        raise ResultError(
            f"There are no results at {job.output}: the job is {job.status}, and {when}. "
            f"{job.message}".strip()
        )
    return [name for name in names if name and not name.endswith("/")]


async def download(aws: Aws, job: Job, names: list[str], folder: Path) -> None:
    async def fetch(name: str) -> None:
        path = folder.joinpath(*PurePosixPath(name).parts)
        if not path.resolve().is_relative_to(folder.resolve()):
            raise ResultError(f"{job.output.child(name)} would land outside {folder}. Delete it.")
        found = await aws.call("s3", "get_object", **job.output.child(name).parameters)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, found["Body"], sync=False)
        except OSError as error:
            raise ResultError(f"Cannot write {path}: {error.strerror}.") from error

    await polling.for_each(names, fetch)


def default_image(region: str) -> str:
    if region not in _REGISTRIES:
        fix = "name any image that has Python 3.11 or later, and pip"
        raise refusal("--image", f"has no default in {region}", fix)
    domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
    return f"{_REGISTRIES[region]}.dkr.ecr.{region}.{domain}/{_IMAGE}"
