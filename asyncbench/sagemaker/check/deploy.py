"""Checks what [deploy] needs: its model, its model data, and room in the account's quota."""

from collections.abc import Iterator, Mapping
from typing import Any

from asyncbench.core.plan import Plan
from asyncbench.sagemaker import quotas
from asyncbench.sagemaker.check import model_data, routing
from asyncbench.sagemaker.check.findings import Findings
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.deploy.deployment import deploy_section
from asyncbench.sagemaker.deploy.endpoints import models_prefix
from asyncbench.sagemaker.deploy.requests import model_request
from asyncbench.sagemaker.hosting import Hosting
from asyncbench.spec.model import Spec
from asyncbench.spec.sections import Deploy

_MORE = "Ask for more in Service Quotas, or delete what is not in use."


async def check_deployment(aws: Aws, spec: Spec, plan: Plan, findings: Findings) -> None:
    deploy = deploy_section(spec)
    if model := await _model(aws, deploy, findings):
        await _check_model(aws, plan, deploy, model, findings)
    for key in deploy.given("copies_of", "metrics_model"):
        await model_data.check_stored(aws, getattr(deploy, key), f"deploy.{key}", findings)
    with findings.checking("Quota"):
        if deploy.memory_mb:
            await _check_concurrency(aws, deploy.max_concurrency or 1, findings)
        else:
            await _check_instances(aws, Hosting.of(deploy), findings)
    findings.not_checked(
        "Permissions",
        "No read call shows whether you may create and delete, or what the model's role may read.",
    )


async def _model(aws: Aws, deploy: Deploy, findings: Findings) -> dict[str, Any] | None:
    if not deploy.model:
        return model_request(deploy)
    with findings.checking("Model"):
        if found := await aws.find("sagemaker", "describe_model", ModelName=deploy.model):
            findings.ok("Model", f"{deploy.model} exists.")
            return found
        fix = "Check deploy.model, the region and the account."
        findings.problem("Model", f"There is no {deploy.model} in {aws.region}. {fix}")
    findings.not_checked(model_data.SUBJECT, "It needs the model's description.")
    return None


async def _check_model(
    aws: Aws, plan: Plan, deploy: Deploy, model: dict[str, Any], findings: Findings
) -> None:
    has_variant = routing.check_variants(plan, [Hosting.of(deploy).variant], findings)
    is_suited = has_variant and routing.check_routing(plan, model, findings)
    if not (prefix := models_prefix(model)):
        for key in deploy.given("copies_of", "metrics_model"):
            text = f"{deploy.model} is not multi-model, so nothing can be copied into it."
            findings.problem("Model", f"{text} Remove deploy.{key}.")
        for uri in _data_of(model):
            key = "the model" if deploy.model else "[deploy]"
            await model_data.check_stored(aws, uri, key, findings)
        return
    copied = len(plan.drawn_models) if deploy.copies_of else 0
    if is_suited and (names := routing.target_models(plan)[copied:]):
        await model_data.check_models(aws, prefix, names, findings)
    else:
        with findings.checking(model_data.SUBJECT):
            await model_data.has_bucket(aws, prefix, findings)


def _data_of(model: Mapping[str, Any]) -> Iterator[str]:
    for container in (model.get("PrimaryContainer", {}), *model.get("Containers", ())):
        sources = [container.get("ModelDataSource", {})]
        sources += container.get("AdditionalModelDataSources", ())
        uris = [each.get("S3DataSource", {}).get("S3Uri") for each in sources]
        yield from dict.fromkeys(filter(None, [container.get("ModelDataUrl"), *uris]))


async def _check_concurrency(aws: Aws, needed: int, findings: Findings) -> None:
    quota = await quotas.concurrency_quota(aws)
    taken = await quotas.concurrency_in_use(aws) if needed <= quota else 0
    text = f"Serverless concurrency: {_room(quota, taken)}, and the plan needs {needed:,}."
    _judge_room(findings, text, is_enough=needed <= quota - taken)


async def _check_instances(aws: Aws, hosting: Hosting, findings: Findings) -> None:
    types, needed = list(hosting.instance_pools or hosting.instances), hosting.instance_count
    limits = await quotas.instance_quotas(aws, types)
    if unlisted := [name for name in types if name not in limits]:
        text = f"AWS lists none for {unlisted[0]} in {aws.region}, which may not offer that type."
        findings.not_checked("Quota", text)
        return
    # A quota that is too low by itself needs no count, and so no further permission.
    taken: Mapping[str, int] = {}
    if needed <= sum(limits.values()):
        taken = await quotas.instances_in_use(aws)
    rooms = "; ".join(f"{name}: {_room(limits[name], taken.get(name, 0))}" for name in types)
    spare = sum(max(0, limits[name] - taken.get(name, 0)) for name in types)
    _judge_room(findings, f"{rooms}, and the plan needs {needed:,}.", is_enough=needed <= spare)


def _room(quota: int, taken: int) -> str:
    return f"{quota:,} allowed, {taken:,} in use" if taken else f"{quota:,} allowed"


def _judge_room(findings: Findings, text: str, *, is_enough: bool) -> None:
    if is_enough:
        findings.ok("Quota", text)
    else:
        findings.problem("Quota", f"{text} {_MORE}")
