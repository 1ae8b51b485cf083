"""Uploads a command and starts its job. If the job does not start, the uploads are deleted."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asyncbench.core.aio import shielded
from asyncbench.outputs.prompts import Prompts
from asyncbench.reports.figures import duration
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.deploy.expiry import TIME_TO_CREATE_S
from asyncbench.sagemaker.errors import AwsError
from asyncbench.sagemaker.job import entry
from asyncbench.sagemaker.job.bundle import JobBundle, package_zip, requirements
from asyncbench.sagemaker.job.request import JobOptions, job_request
from asyncbench.sagemaker.names import S3Path, unique_name
from asyncbench.spec.checks.aws_shapes import aws_shape, nearest


async def submit(aws: Aws, bundle: JobBundle, options: JobOptions, prompts: Prompts) -> str:
    """Uploads the bundle, starts the job, and returns its name."""
    name = unique_name(f"job-{bundle.command[0]}")
    folder = S3Path.parse(options.s3).child(name)
    request = job_request(name, folder, options, aws.region)
    inputs = _inputs(bundle, folder, options)
    await aws.log_in()
    for warning in _warnings(bundle, options):
        prompts.warn(warning)
    endpoints = " The command creates endpoints, which are billed too." if bundle.deploys else ""
    prompts.agree(
        f"This uploads asyncbench and {len(bundle.files):,} of your files to {folder}/input, and "
        f"runs a Processing job on an {options.instance_type} in {aws.region}, which is billed "
        f"until the command ends, or for {duration(options.runtime_s)} at most.{endpoints}"
    )
    submission = _Submission(aws, name, prompts)
    try:
        for file, content in inputs.items():
            await submission.upload(folder.child(f"input/{file}"), content, options.encryption)
        await submission.create_job(request)
    except BaseException as error:
        has_started = await shielded(submission.clean_up, lambda: None)
        if not (has_started and isinstance(error, AwsError)):
            raise
    return name


def _warnings(bundle: JobBundle, options: JobOptions) -> Iterator[str]:
    known = aws_shape("ProcessingInstanceType").enum
    if (named := options.instance_type) not in known:
        yield (
            f"This botocore knows no instance type {named} for jobs, so AWS may refuse it. Did "
            f"you mean {nearest(named, known)}?"
        )
    # Stopped during a creation, the command must wait for its end before it can delete.
    if bundle.deploys and options.command_s < TIME_TO_CREATE_S:
        yield (
            f"AWS ends the job after {duration(options.runtime_s)}. An endpoint that is still "
            "being created then cannot be deleted, and stays billed. Raise --max-runtime."
        )


def _inputs(bundle: JobBundle, folder: S3Path, options: JobOptions) -> dict[str, bytes]:
    # Arguments and variables may hold only 256 characters each, so the command goes as a file.
    job = {
        "command": bundle.command,
        "folder": bundle.folder,
        "seconds": options.command_s,
        "bucket": folder.bucket,
        "output_key": folder.child("output").key,
        "encryption": options.encryption,
    }
    return {
        "entry.py": Path(entry.__file__).read_bytes(),
        "job.json": json.dumps(job).encode(),
        "requirements.txt": requirements().encode(),
        "package.zip": package_zip(),
        "files.zip": bundle.zipped(),
    }


class _Submission:
    """The calls that start one job, and what each may have left in AWS."""

    def __init__(self, aws: Aws, name: str, prompts: Prompts) -> None:
        self._aws, self._name, self._prompts = aws, name, prompts
        self._uploads: list[S3Path] = []
        self._may_have_started = False

    async def upload(self, path: S3Path, content: bytes, encryption: dict[str, str]) -> None:
        self._uploads.append(path)
        try:
            await self._aws.call("s3", "put_object", **path.parameters, Body=content, **encryption)
        except AwsError as error:
            if not error.in_doubt:
                self._uploads.remove(path)
            raise

    async def create_job(self, request: dict[str, Any]) -> None:
        name = self._name
        self._prompts.say(
            f"Starting {name}. If you kill this process: asyncbench job status {name}"
        )
        self._may_have_started = True
        try:
            await self._aws.call("sagemaker", "create_processing_job", **request)
        except AwsError as error:
            self._may_have_started = error.in_doubt
            raise
        self._announce_start()

    async def clean_up(self) -> bool:
        """Deletes the uploads unless the job may need them. Returns whether the job is running."""
        try:
            if self._may_have_started and await self._job_exists():
                self._announce_start()
                return True
        except AwsError:
            self._prompts.alert(
                f"The job may have started. Ask with: asyncbench job status {self._name}\n"
                f"If it has, end it with: asyncbench job stop {self._name}"
            )
            self._announce_uploads("If it has not, delete what was uploaded:")
            return False
        try:
            while self._uploads:
                await self._aws.call("s3", "delete_object", **self._uploads[-1].parameters)
                self._uploads.pop()
        except AwsError as error:
            self._announce_uploads(f"{error}\nTo delete what was uploaded:")
        return False

    async def _job_exists(self) -> bool:
        named = {"ProcessingJobName": self._name}
        async for _ in polling.polls(polling.VISIBLE_S):
            if await self._aws.find("sagemaker", "describe_processing_job", **named):
                return True
        return False

    def _announce_start(self) -> None:
        name = self._name
        self._prompts.alert(f"Started {name}. To end it early: asyncbench job stop {name}")

    def _announce_uploads(self, heading: str) -> None:
        profile = ["--profile", self._aws.profile] if self._aws.profile else []
        commands = (shlex.join(["aws", "s3", "rm", str(path), *profile]) for path in self._uploads)
        self._prompts.alert("\n  ".join([heading, *commands]))
