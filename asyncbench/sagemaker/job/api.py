"""Describes a job, waits for it, stops it and fetches its results."""

from pathlib import Path, PurePosixPath
from typing import NamedTuple

from asyncbench.core.errors import ResultError, StartError
from asyncbench.outputs.prompts import Prompts
from asyncbench.reports.figures import printable
from asyncbench.results.files import write_atomically
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.errors import AwsError
from asyncbench.sagemaker.job import entry
from asyncbench.sagemaker.job.request import LONGEST_RUNTIME_S
from asyncbench.sagemaker.names import NAME_TAG, S3Path, is_valid_name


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
    async for waited in polling.polls(2 * LONGEST_RUNTIME_S):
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
