"""Checks an existing endpoint: its status, and its kind against the plan."""

from dataclasses import replace
from typing import Any

from asyncbench.core.plan import Plan
from asyncbench.planning.target import named_components
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.check import routing
from asyncbench.sagemaker.check.findings import Findings
from asyncbench.sagemaker.check.model_data import check_models, some_of
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.deploy.endpoints import models_prefix
from asyncbench.sagemaker.hosting import describe_config

# An endpoint or a component goes on serving while it is updated.
_SERVING = ("InService", "Updating", "SystemUpdating", "RollingBack", "UpdateRollbackFailed")


def by_endpoint(plan: Plan) -> dict[str, Plan]:
    """For each endpoint, the plan with only the requests that go there."""
    assert plan.target
    plans = {}
    for name in plan.endpoints:
        requests = tuple(each for each in plan.requests if plan.endpoint_of(each) == name)
        metadata = replace(
            plan.metadata,
            streams=any(each.stream for each in requests),
            inference_components=named_components(requests),
        )
        target = replace(plan.target, endpoint=name)
        plans[name] = replace(plan, metadata=metadata, target=target, requests=requests)
    return plans


async def check_endpoint(aws: Aws, plan: Plan, findings: Findings) -> None:
    assert plan.target
    name, found = plan.target.endpoint, None
    with findings.checking("Endpoint"):
        found = await aws.find("sagemaker", "describe_endpoint", EndpointName=name)
        if not found:
            fix = "Check target.endpoint, the region and the account."
            findings.problem("Endpoint", f"There is no {name} in {aws.region}. {fix}")
    if not found:
        findings.not_checked(routing.SUBJECT, "It needs the endpoint's description.")
        return
    if (status := found["EndpointStatus"]) in _SERVING:
        findings.ok("Endpoint", f"{name} is {status}.")
    else:
        reason = found.get("FailureReason", "Run once it is InService.")
        findings.problem("Endpoint", f"{name} is {status}. {reason}")
    with findings.checking(routing.SUBJECT):
        await _check_kind(aws, plan, await describe_config(aws, found), findings)


async def _check_kind(aws: Aws, plan: Plan, config: dict[str, Any], findings: Findings) -> None:
    if "AsyncInferenceConfig" in config:
        text = "This is an asynchronous endpoint, which InvokeEndpoint cannot call."
        findings.problem(routing.SUBJECT, text)
        return
    variants = {each["VariantName"]: each for each in config["ProductionVariants"]}
    if not routing.check_variants(plan, variants, findings):
        return
    asked = routing.sent_as(plan, "TargetVariant")
    called = [variant for name, variant in variants.items() if None in asked or name in asked]
    for model_name in dict.fromkeys(variant.get("ModelName") for variant in called):
        if not model_name:
            await _check_components(aws, plan, findings)
            continue
        model = await aws.call("sagemaker", "describe_model", ModelName=model_name)
        if routing.check_routing(plan, model, findings) and (prefix := models_prefix(model)):
            await check_models(aws, prefix, routing.target_models(plan), findings)


async def _check_components(aws: Aws, plan: Plan, findings: Findings) -> None:
    names = routing.components(plan)
    if not names or routing.target_models(plan):
        findings.problem(
            routing.SUBJECT,
            "This endpoint hosts inference components. Name one with target.inference_component, "
            'or several under [models] with send_as = "inference_component".',
        )
        return
    faults = []

    async def check(name: str) -> None:
        assert plan.target
        named = {"InferenceComponentName": name}
        found = await aws.find("sagemaker", "describe_inference_component", **named)
        if not found or found["EndpointName"].lower() != (plan.target.endpoint or "").lower():
            faults.append(f"{name} is not on this endpoint")
        elif (status := found["InferenceComponentStatus"]) not in _SERVING:
            faults.append(f"{name} is {status}")

    await polling.for_each(names, check)
    if faults:
        fix = "Check target.inference_component, or the names under [models]."
        findings.problem(routing.SUBJECT, f"Of the components, {some_of(sorted(faults))}. {fix}")
    else:
        findings.ok(routing.SUBJECT, "Every inference component that the plan calls is in service.")
