"""Checks how a plan routes its requests against the kind of model that will get them."""

from collections.abc import Collection, Mapping
from typing import Any

from asyncbench.core.plan import Plan, RequestKind
from asyncbench.planning.checks import always_has_model
from asyncbench.planning.target import ARGUMENT_HEADERS
from asyncbench.sagemaker.check.findings import Findings
from asyncbench.sagemaker.check.model_data import some_of
from asyncbench.sagemaker.deploy.endpoints import models_prefix
from asyncbench.wire.encoder import MODEL_HEADERS

SUBJECT = "Routing"

_MODEL_HEADER = MODEL_HEADERS["target_model"]


def sent_as(plan: Plan, argument: str) -> set[str | None]:
    """The values that requests give an argument of InvokeEndpoint, with None if any gives none."""
    header = ARGUMENT_HEADERS[argument]
    return {value for request in plan.requests for value in request.header_values(header)}


def target_models(plan: Plan) -> tuple[str, ...]:
    """The models that requests name: drawn, in rows of a file, or in the spec's headers."""
    planned = plan.metadata.models if plan.send_as == "target_model" else ()
    in_headers = {
        name
        for request in _without_planned_model(plan)
        for name in request.header_values(_MODEL_HEADER)
        if name
    }
    return (*planned, *sorted(in_headers.difference(planned)))


def _without_planned_model(plan: Plan) -> list[RequestKind]:
    return [each for each in plan.requests if each.weight and not always_has_model(plan, each)]


def components(plan: Plan) -> tuple[str, ...]:
    drawn = plan.metadata.models if plan.send_as == "inference_component" else ()
    return drawn or plan.metadata.inference_components


def check_variants(plan: Plan, variants: Collection[str], findings: Findings) -> bool:
    """Says whether the endpoint has every variant that the requests name."""
    unknown = sorted(
        name for name in sent_as(plan, "TargetVariant") if name and name not in variants
    )
    if unknown:
        fix = f"Name one of its own: {some_of(variants)}."
        findings.problem(SUBJECT, f"The endpoint has no variant {unknown[0]}. {fix}")
    return not unknown


def check_routing(plan: Plan, model: Mapping[str, Any], findings: Findings) -> bool:
    """Says whether the requests suit a model, as DescribeModel or CreateModel has it."""
    is_multi_model = models_prefix(model) is not None
    if problem := _mismatch(plan, model, is_multi_model=is_multi_model):
        findings.problem(SUBJECT, problem)
    else:
        kind = "a multi-model endpoint" if is_multi_model else "a single model"
        findings.ok(SUBJECT, f"The requests suit {kind}.")
    return not problem


def _mismatch(plan: Plan, model: Mapping[str, Any], *, is_multi_model: bool) -> str:
    if components(plan):
        return (
            "The spec names an inference component, and this endpoint has none. Remove "
            "target.inference_component, models.send_as, and any InferenceComponentName."
        )
    if is_multi_model and plan.metadata.streams:
        return "A multi-model endpoint cannot stream. Remove request.stream."
    unnamed = (None in each.header_values(_MODEL_HEADER) for each in _without_planned_model(plan))
    if is_multi_model and any(unnamed):
        return "This is a multi-model endpoint, and some requests name no model. Add [models]."
    if target_models(plan) and not is_multi_model:
        fix = plan.metadata.model_column_fix or "Remove [models]."
        return f"The spec names models, and this is not a multi-model endpoint. {fix}"
    hostnames = [each.get("ContainerHostname", "") for each in model.get("Containers", ())]
    is_direct = model.get("InferenceExecutionConfig", {}).get("Mode") == "Direct"
    if is_direct and hostnames[1:] and sent_as(plan, "TargetContainerHostname") - set(hostnames):
        return (
            f"The model has several containers. Set target.container to one: {some_of(hostnames)}."
        )
    return ""
