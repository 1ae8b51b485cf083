"""Checks a plan's credentials and its permissions for reports, and runs the other checks."""

import math
import time
from datetime import UTC, datetime, timedelta

from asyncbench.core.errors import StartError
from asyncbench.planning.planner import PlannedSpec
from asyncbench.reports.figures import duration
from asyncbench.sagemaker.check.deploy import check_deployment
from asyncbench.sagemaker.check.endpoint import by_endpoint, check_endpoint
from asyncbench.sagemaker.check.findings import Finding, Findings
from asyncbench.sagemaker.client import Aws, access_for
from asyncbench.sagemaker.cloudwatch import REPORT_COMMAND
from asyncbench.sagemaker.deploy import expiry
from asyncbench.sagemaker.deploy.manager import sharing_key
from asyncbench.sagemaker.errors import AwsError
from asyncbench.sagemaker.scaling import AUTOSCALING


async def check_plan_in_aws(planned: PlannedSpec, runs: list[PlannedSpec]) -> list[Finding]:
    """`runs` are those of its sweep, for all of which the credentials must last."""
    findings, spec = Findings(), planned.spec
    try:
        async with Aws(access_for(spec)) as aws:
            await _check_identity(aws, findings)
            await _check_expiry(aws, runs, findings)
            plan = planned.plan
            for name, part in by_endpoint(plan).items():
                if spec.deploy and plan.target and name == plan.target.endpoint:
                    await check_deployment(aws, spec, part, findings)
                else:
                    await check_endpoint(aws, part, findings)
            if spec.report.cloudwatch:
                await _check_cloudwatch(aws, findings)
            if spec.report.scaling:
                await _check_scaling(aws, findings)
    except StartError as error:  # Any other failure has been noted by its own check.
        findings.problem("Credentials", str(error))
        findings.not_checked("The rest", "Every other check needs credentials and a region.")
    return findings.found


async def _check_identity(aws: Aws, findings: Findings) -> None:
    with findings.checking("Identity"):
        caller = await aws.call("sts", "get_caller_identity")
        findings.ok("Identity", f"{caller['Arn']}, in {aws.region}")


async def _check_expiry(aws: Aws, runs: list[PlannedSpec], findings: Findings) -> None:
    refresher = await aws.log_in()
    load_s = expiry.planned_seconds(each.metadata for each in runs)
    deployments = len({sharing_key(each.spec) for each in runs if each.spec.deploy})
    if warning := expiry.expiry_warning(refresher, load_s, deployments):
        findings.problem("Expiry", warning)
    elif math.isfinite(refresher.expires_at):
        left = duration(round(refresher.expires_at - time.time()))
        then = "new ones are asked for before then" if refresher.can_renew else "that is enough"
        findings.ok("Expiry", f"The credentials last another {left}, and {then}.")
    elif refresher.credentials.token:
        findings.not_checked("Expiry", "The credentials are temporary, but give no time.")
    else:
        findings.ok("Expiry", "The credentials do not expire.")


async def _check_cloudwatch(aws: Aws, findings: Findings) -> None:
    metric = {"Namespace": "AWS/SageMaker", "MetricName": "Invocations", "Dimensions": []}
    query = {"Id": "q", "MetricStat": {"Metric": metric, "Period": 60, "Stat": "Sum"}}
    now = datetime.now(UTC)
    span = {"StartTime": now - timedelta(minutes=1), "EndTime": now}
    with findings.checking("CloudWatch"):
        try:
            await aws.call("cloudwatch", "get_metric_data", MetricDataQueries=[query], **span)
        except AwsError as error:
            if not error.is_denied:
                raise
            later = f"Or turn report.cloudwatch off, and later run: {REPORT_COMMAND}"
            findings.problem("CloudWatch", f"{error} {later}")
        else:
            findings.ok("CloudWatch", "Its metrics can be read.")


async def _check_scaling(aws: Aws, findings: Findings) -> None:
    asked = {"ServiceNamespace": "sagemaker", "MaxResults": 1}
    with findings.checking("Scaling"):
        try:
            await aws.call(AUTOSCALING, "describe_scaling_activities", **asked)
        except AwsError as error:
            if not error.is_denied:
                raise
            findings.problem("Scaling", f"{error} Or turn report.scaling off.")
        else:
            findings.ok("Scaling", "Its activities can be read.")
