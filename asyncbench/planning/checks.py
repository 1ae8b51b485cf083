"""The checks and warnings that need the spec's files to have been read."""

import re
from collections.abc import Iterator
from dataclasses import replace

from asyncbench.core import limits
from asyncbench.core.bodies.chat import DEFAULT_INPUT, TURN_TAG, PlannedChat
from asyncbench.core.errors import Note
from asyncbench.core.metrics import TIMES
from asyncbench.core.plan import MODEL_MARK, Plan, PlanMetadata, RequestKind
from asyncbench.core.slo import Rule
from asyncbench.core.units import MIB
from asyncbench.planning.bodies import TRITON_BINARY
from asyncbench.planning.target import SAGEMAKER
from asyncbench.spec.checks.aws_shapes import aws_shape, nearest
from asyncbench.spec.checks.routing import (
    FOR_ENDPOINTS,
    STREAM_WITH_TARGET_MODEL,
    is_sagemaker,
    request_key,
)
from asyncbench.spec.environment import Environment
from asyncbench.spec.model import Spec
from asyncbench.spec.problems import Problems, show
from asyncbench.spec.sections import MADE_UP_MODEL, Deploy, Simulator

_REAL_TIME_BODY_BYTES = 6 * MIB
_SERVERLESS_BODY_BYTES = 4 * MIB
_STREAM_TIMES = tuple(name for name, time in TIMES.items() if time.needs_tokens)
_NOT_FROM_SEND = ("connect", "first_byte", "first_chunk", "first_answer", "token_gap")
_NEEDS_NEW_DRIVER = re.compile(r"\.amazonaws\.com.*/(vllm|sglang)[^/]*$")
_GPU_FAMILIES = ("ml.g", "ml.p")


def check_plan(spec: Spec, plan: Plan, problems: Problems) -> None:
    """Adds the plan's mistakes to `problems`."""
    _check_slo(plan.metadata, problems)
    _check_good(plan.metadata, problems)
    is_all_open = all(each.is_open or each.is_preparation for each in plan.metadata.phases)
    if is_all_open and spec.load.given("think") and not plan.metadata.has_scenario:
        message = "is set, but applies only to a closed loop (users) or a scenario"
        problems.add("load.think", message, "remove it")
    if plan.metadata.simulated and spec.simulator.container:
        _check_container(spec.simulator, plan, problems)
    _check_monitors(spec, plan, problems)
    has_body = _makes_bodies(plan)
    for index, request in enumerate(plan.requests):
        key = request_key(spec, index)
        if request.chat:
            _check_chat(f"{key}.chat", request.chat, plan, problems)
        if request.unique and not has_body and (where := _lacking(request, request.unique)):
            message = f"is {show(request.unique.decode())}, but that is missing from {where}"
            problems.add(f"{key}.unique", message, "put the marker in every body")
        if plan.target is None:
            continue
        needs_mark = request.model_in_body and not has_body and MODEL_MARK not in request.path
        if needs_mark and (where := _lacking(request, MODEL_MARK.encode())):
            message = f'has no {MODEL_MARK} in {where}, but models.send_as is "body"'
            fix = 'put it where the name goes, as in "model": "{model}"'
            problems.add(key, message, "remove chat.model" if request.chat else fix)
        has_model = "scenario" in plan.metadata.hooks or always_has_model(plan, request)
        if MODEL_MARK in request.path and not has_model:
            fix = "add [models], or name a model in every row of the trace or the arguments"
            problems.add(key, "has {model} in its url or path, but no model to put there", fix)
        # `contains` has always taken the marker as plain text where there is no model.
        if replace(request, expect_contains=None).expects_model and not has_model:
            fix = "add [models], or write the name itself"
            problems.add(f"{key}.expect", "has {model}, but there is no model to put there", fix)
        as_target_model = plan.target.endpoint and plan.send_as == "target_model"
        if request.stream and as_target_model and _may_have_model(plan, request):
            cause, fix = STREAM_WITH_TARGET_MODEL
            fix = f"{fix}. {plan.metadata.model_column_fix}".rstrip(". ")
            problems.add(f"{key}.stream", cause, fix)


def _check_monitors(spec: Spec, plan: Plan, problems: Problems) -> None:
    if plan.metadata.simulated:
        return
    with problems.gathering():
        Environment().section("report", spec.report, spec.base_dir)
    if spec.report.scaling and plan.target and not plan.endpoints:
        problems.add("report.scaling", f"is true, but applies only to {FOR_ENDPOINTS}", "remove it")


def _check_chat(key: str, chat: PlannedChat, plan: Plan, problems: Problems) -> None:
    hooks = plan.metadata.hooks
    if "body" in hooks:
        problems.add(key, "makes the bodies, and so does the body hook", "remove one of the two")
    if chat.has_turns and "scenario" in hooks:
        fix = "remove it, and make the calls of a conversation in the scenario"
        problems.add(f"{key}.turns", "is a scenario itself, and a run has only one", fix)
    if chat.has_turns and "send" in hooks:
        fix = "remove it, or give a target in place of `send`"
        problems.add(f"{key}.turns", "needs each reply's text, which only your `send` sees", fix)
    if MODEL_MARK in (chat.model or "") and plan.send_as != "body":
        fix = 'add [models] with send_as = "body", or write the name itself'
        problems.add(f"{key}.model", "has {model}, but nothing replaces it", fix)
    if chat.prefix_tokens >= DEFAULT_INPUT.low and not (
        chat.input_tokens or chat.dataset or chat.longest_row
    ):
        cause = f"is not below the default input_tokens of {DEFAULT_INPUT.low}, which it is part of"
        problems.add(f"{key}.prefix.tokens", cause, "set input_tokens above it")


def _check_container(simulator: Simulator, plan: Plan, problems: Problems) -> None:
    if plan.target and plan.target.origin:
        fix = "remove target.url, or aim it at the container itself and do not simulate"
        problems.add("simulator.container", "is set, but takes only SageMaker's calls", fix)
    elif plan.metadata.models and plan.send_as == "target_model" and not simulator.model_dir:
        fix = 'say where it finds them, as in model_dir = "/opt/ml/models/{model}/model"'
        problems.add("simulator", "has a container but no model_dir, and models are called", fix)


def _check_slo(metadata: PlanMetadata, problems: Problems) -> None:
    slo, hooks = metadata.slo, metadata.hooks
    can_record = hooks.keys() - {"body"}
    if slo.per == "model" and not metadata.may_call_models:
        message = 'is "model", but there are no models, so no rule would be judged'
        problems.add("slo.per", message, "add [models], or remove it")
    known_tags = (*metadata.group_by, *([TURN_TAG] if metadata.has_conversations else []))
    if slo.tag_key and slo.tag_key not in known_tags and not can_record:
        fix = "name that header in report.group_by, in the same letter case, or tag in a hook"
        problems.add("slo.per", f"is {show(slo.per)}, but nothing gives that tag", fix)
    if len(slo.recorded_names) > limits.METRIC_NAMES:
        problems.add("slo", f"names over {limits.METRIC_NAMES} recorded metrics", "name fewer")
    for key, rules in (("slo.require", slo.require), ("slo.stop_if", slo.stop_if)):
        for rule in rules:
            if rule.is_about_scenarios and not metadata.has_scenario:
                fix = "name one under [hooks], or remove the rule"
                problems.add(key, f"has {show(rule.text)}, but there is no scenario", fix)
            elif rule.is_about_cache and key == "slo.stop_if":
                cause = f"has {show(rule.text)}, but that is estimated only when the run has ended"
                problems.add(key, cause, "put it under slo.require")
            elif rule.is_about_cache and not metadata.may_call_models:
                fix = "add [models], or remove the rule"
                problems.add(key, f"has {show(rule.text)}, but no models are called", fix)
            elif rule.recorded_name and not can_record:
                fix = "record it in on_response or a scenario, or remove the rule"
                problems.add(key, f"has {show(rule.text)}, but there is no hook to record it", fix)


def _check_good(metadata: PlanMetadata, problems: Problems) -> None:
    """Refuses a limit that no request could be held to, since all would then seem to meet it."""
    may_stream = metadata.streams or metadata.hooks.keys() & {"scenario", "send"}
    for limit in metadata.slo.good:
        if "send" in metadata.hooks and limit.metric in _NOT_FROM_SEND:
            cause = f"has {show(limit.text)}, but a `send` function gives no such time"
            problems.add("slo.good", cause, "limit latency, first_token or per_token")
        elif limit.metric in _STREAM_TIMES and not may_stream:
            cause = f"has {show(limit.text)}, but no request is a stream"
            problems.add("slo.good", cause, "set stream = true, or limit latency")


def _makes_bodies(plan: Plan) -> bool:
    return not plan.metadata.hooks.keys().isdisjoint(("body", "scenario"))


def _lacking(request: RequestKind, marker: bytes) -> str:
    """Which of its bodies lack a marker, in words. It is empty if none does."""
    if not (lacking := sum(marker not in body.data for body in request.bodies)):
        return ""
    bodies = len(request.bodies)
    return f"{lacking:,} of the {bodies:,} bodies" if bodies > 1 else "the body"


def always_has_model(plan: Plan, request: RequestKind) -> bool:
    if None not in request.named_models:
        return True
    phases = range(len(plan.metadata.phases))
    return bool(plan.metadata.models) and all(_names_every_model(plan, at) for at in phases)


def _names_every_model(plan: Plan, index: int) -> bool:
    """Whether a phase gives each of its requests a model, whatever the body."""
    phase, trace = plan.metadata.phases[index], plan.traces.get(index)
    if plan.mix_of(index).count or phase.is_pause or phase.kind == "each_model":
        return True
    if phase.warmup:  # an open one takes its models from the traces
        return (phase.is_open or phase.is_preparation) and plan.traced_models is not None
    return trace is not None and trace.models is not None and trace.models.min() >= 0


def _may_have_model(plan: Plan, request: RequestKind) -> bool:
    has_mix = plan.drawn_models or plan.traced_models is not None
    return bool(has_mix or request.named_models != {None})


def plan_warnings(spec: Spec, plan: Plan) -> Iterator[Note]:
    if all(phase.is_pause for phase in plan.metadata.phases if not phase.warmup):
        yield Note("no_load", "Every stage is a pause. Give one a rate or users above 0.")
    for rule in (*plan.metadata.slo.require, *plan.metadata.slo.stop_if):
        yield from _unfed_rule_warnings(rule, plan)
    if plan.target is None:
        yield from _send_warnings(spec, plan)
        return
    if plan.metadata.simulated and spec.simulator.container:
        unused = MADE_UP_MODEL if spec.simulator.model_dir else (*MADE_UP_MODEL, "cache")
        if given := spec.simulator.given(*unused):
            message = (
                f"The container serves the requests, so [simulator] ignores {', '.join(given)}."
            )
            yield Note("simulator_ignored", message)
    if not plan.target.verify and not plan.metadata.simulated:
        yield Note(
            "unverified_tls",
            "target.verify is false, so anyone on the way can read the requests and pose as the "
            "target. To trust a private certificate, set target.ca_bundle instead.",
        )
    unsent = not any(MODEL_MARK in each.path or each.model_in_body for each in plan.requests)
    if plan.target.origin and plan.metadata.models and unsent and not _makes_bodies(plan):
        yield Note(
            "model_not_sent",
            "Models are drawn, but the target is never told which, so the figures by model mean "
            'nothing. Put {model} in target.url or request.path, or set models.send_as = "body". '
            f"{plan.metadata.model_column_fix}".rstrip(),
        )
    is_about_one = spec.report.cloudwatch or spec.report.price_per_hour is not None or spec.deploy
    if is_about_one and len(plan.endpoints) > 1:
        yield Note(
            "several_endpoints",
            "The requests go to several endpoints. CloudWatch's figures and the price are of the "
            "target's alone, and a cost divides that price among the requests to all of them.",
        )
    if is_sagemaker(spec):
        for index, request in enumerate(plan.requests):
            yield from _sagemaker_warnings(spec, index, request)


def deploy_warnings(deploy: Deploy) -> Iterator[Note]:
    """Warnings for a [deploy] that will really be made, with its variables expanded."""
    known = aws_shape("ProductionVariantInstanceType").enum
    if (named := deploy.instance_type) and named not in known:
        yield Note(
            "unknown_instance_type",
            f"This botocore knows no instance type {named}, so AWS may refuse it. Did you mean "
            f"{nearest(named, known)}?",
        )
    variant = deploy.variant or {}
    is_on_gpu = (named or "").startswith(_GPU_FAMILIES) or "InstancePools" in variant
    needs_driver = is_on_gpu and _NEEDS_NEW_DRIVER.search(deploy.image or "")
    if needs_driver and "InferenceAmiVersion" not in variant:
        yield Note(
            "no_ami_version",
            "AWS's vLLM and SGLang images do not start on the default GPU driver. Set "
            "deploy.variant.InferenceAmiVersion to the one that the image's guide names.",
        )


def _unfed_rule_warnings(rule: Rule, plan: Plan) -> Iterator[Note]:
    """A warning if no request of the plan can give the rule a sample."""
    lack = f"{rule.text} will have no samples"
    if plan.target is None:
        if rule.metric in _NOT_FROM_SEND:
            yield Note(
                "no_tokens" if rule.metric in _STREAM_TIMES else "no_samples",
                f"{lack}, since a `send` function is timed only as a whole. Judge latency, or give "
                "a target in place of `send`.",
            )
    elif rule.metric in _STREAM_TIMES and not (plan.metadata.streams or plan.metadata.has_scenario):
        fix = "Set that, or remove the rule."
        yield Note("no_tokens", f"{lack}, since no request has stream = true. {fix}")


def _send_warnings(spec: Spec, plan: Plan) -> Iterator[Note]:
    if plan.metadata.group_by:
        message = "report.group_by needs headers, which only your `send` sees. Use Reply(tags=...)."
        yield Note("group_by_ignored", message)
    for index, request in enumerate(plan.requests):
        if request.expect_status or request.checks_body:
            yield Note(
                "expect_ignored",
                f"{request_key(spec, index)}.expect is not checked, since only your `send` "
                'sees the reply. Check it there, and return Reply(outcome="bad_response").',
            )


def _sagemaker_warnings(spec: Spec, index: int, request: RequestKind) -> Iterator[Note]:
    key = request_key(spec, index)
    serverless = spec.deploy is not None and spec.deploy.memory_mb is not None
    limit = _SERVERLESS_BODY_BYTES if serverless else _REAL_TIME_BODY_BYTES
    if (largest := int(request.body_sizes.max())) > limit:
        yield Note(
            "large_body",
            f"{key} has a body of {largest:,} bytes, and SageMaker may refuse one over {limit:,}. "
            "Try one request first, with check --probe.",
        )
    passed_on = ("content-type", "accept", "user-agent", SAGEMAKER.lower())
    if dropped := [name for name, _ in request.headers if not name.lower().startswith(passed_on)]:
        yield Note(
            "header_dropped",
            f"SageMaker does not pass {', '.join(dropped)} on to the model. "
            f"To reach the container, use {key}.custom_attributes.",
        )
    binary = spec.request and spec.request[index].binary
    if binary and not any(value.startswith(TRITON_BINARY) for _, value in request.headers):
        yield Note(
            "binary_content_type",
            "Behind SageMaker, Triton finds binary tensors through the content type, which "
            f"{key} replaces. Leave content_type out.",
        )
