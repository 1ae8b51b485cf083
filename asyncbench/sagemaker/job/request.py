"""The options of a job, and the parameters of CreateProcessingJob that they give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from asyncbench.sagemaker.job.images import default_image
from asyncbench.sagemaker.names import S3Path, tags_for
from asyncbench.spec.checks.aws_shapes import aws_shape, shape_problems
from asyncbench.spec.problems import BadValue, Problems
from asyncbench.spec.values import parse_duration

LONGEST_RUNTIME_S = 9 * 24 * 3600  # AWS's limit

_INPUT, _OUTPUT = "/opt/ml/processing/input", "/opt/ml/processing/output"
_TIME_TO_CLEAN_UP_S = 3600


@dataclass(frozen=True)
class JobOptions:
    """The flags of `job submit`. Making it raises SpecError for any that is wrong."""

    role: str
    s3: str
    instance_type: str
    image: str | None = None
    subnets: Sequence[str] = ()
    security_groups: Sequence[str] = ()
    kms_key: str | None = None
    max_runtime: str = "24h"

    def __post_init__(self) -> None:
        problems = Problems()
        if not self.s3.startswith("s3://") or not S3Path.parse(self.s3).bucket:
            fix = "write it like s3://bucket/prefix"
            problems.add("--s3", f"is {self.s3}, not an S3 address", fix)
        if not self.role.startswith("arn:"):
            fix = "write it like arn:aws:iam::123456789012:role/Name"
            problems.add("--role", f"is {self.role}, not a role's ARN", fix)
        if bool(self.subnets) != bool(self.security_groups):
            problems.add("--subnet", "and --security-group go together", "give both, or neither")
        for flag, value, shape in (
            ("--subnet", list(self.subnets), "Subnets"),
            ("--security-group", list(self.security_groups), "VpcSecurityGroupIds"),
            ("--kms-key", self.kms_key, "KmsKeyId"),
        ):
            if value == "":
                problems.add(flag, "is empty", "give a value, or leave the flag out")
            found = shape_problems(value, aws_shape(shape), (flag,)) if value else ()
            problems.found += (replace(problem, key=flag) for problem in found)
        try:
            if not 1 <= self.runtime_s <= LONGEST_RUNTIME_S:
                raise BadValue(self.max_runtime, "must be from 1 second to 9 days")
        except BadValue as error:
            message = f"is {self.max_runtime}, but {error.cause}"
            problems.add("--max-runtime", message, "write it like 90m or 6h")
        problems.raise_any()

    @property
    def runtime_s(self) -> int:
        return round(parse_duration(self.max_runtime))

    @property
    def command_s(self) -> float:
        """When the command is stopped, so that it can save and delete before AWS ends the job."""
        return self.runtime_s - min(_TIME_TO_CLEAN_UP_S, self.runtime_s / 4)

    @property
    def encryption(self) -> dict[str, str]:
        """The parameters of PutObject that encrypt with the user's key."""
        if not self.kms_key:
            return {}
        return {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": self.kms_key}


def job_request(name: str, folder: S3Path, options: JobOptions, region: str) -> dict[str, Any]:
    source = {
        "S3Uri": f"{folder}/input/",
        "LocalPath": _INPUT,
        "S3DataType": "S3Prefix",
        "S3InputMode": "File",
    }
    results = {"S3Uri": f"{folder}/output", "LocalPath": _OUTPUT, "S3UploadMode": "EndOfJob"}
    cluster = {"InstanceType": options.instance_type, "InstanceCount": 1, "VolumeSizeInGB": 30}
    request: dict[str, Any] = {
        "ProcessingJobName": name,
        "RoleArn": options.role,
        "AppSpecification": {
            "ImageUri": options.image or default_image(region),
            "ContainerEntrypoint": ["python3", f"{_INPUT}/entry.py"],
        },
        "Environment": {"AWS_REGION": region, "AWS_DEFAULT_REGION": region},
        "ProcessingInputs": [{"InputName": "input", "S3Input": source}],
        "ProcessingOutputConfig": {"Outputs": [{"OutputName": "output", "S3Output": results}]},
        "ProcessingResources": {"ClusterConfig": cluster},
        "StoppingCondition": {"MaxRuntimeInSeconds": options.runtime_s},
        "Tags": tags_for(name),
    }
    if options.subnets:
        vpc = {"Subnets": list(options.subnets), "SecurityGroupIds": list(options.security_groups)}
        request["NetworkConfig"] = {"VpcConfig": vpc}
    if options.kms_key:
        request["ProcessingOutputConfig"]["KmsKeyId"] = options.kms_key
        cluster["VolumeKmsKeyId"] = options.kms_key
    return request
