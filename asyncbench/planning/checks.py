"""The checks and warnings that need the spec's files to have been read."""

from collections.abc import Iterator

from asyncbench.core.errors import Note
from asyncbench.core.plan import Plan, RequestKind
from asyncbench.core.slo import Rule
from asyncbench.core.units import MIB
from asyncbench.planning.bodies import TRITON_BINARY
from asyncbench.planning.target import MODEL_MARK, SAGEMAKER
from asyncbench.spec.checks import STREAM_WITH_TARGET_MODEL, is_sagemaker, request_key
from asyncbench.spec.model import Spec
from asyncbench.spec.problems import Problems, show

_REAL_TIME_BODY_BYTES = 6 * MIB
_SERVERLESS_BODY_BYTES = 4 * MIB
_STREAM_TIMES = ("first_chunk", "first_token", "per_token")
_NETWORK_TIMES = ("connect", "first_byte")


def check_plan(spec: Spec, plan: Plan, problems: Problems, *, has_body: bool) -> None:
    """Adds the plan's mistakes to `problems`."""
    if spec.slo.per == "model" and not plan.metadata.models:
        message = 'is "model", but there are no models, so no rule would be judged'
        problems.add("slo.per", message, "add [models], or remove it")
    for index, request in enumerate(plan.requests):
        key = request_key(spec, index)
        if request.unique and not has_body:
            lacking = sum(request.unique not in body.data for body in request.bodies)
            if lacking:
                where = f"{lacking:,} of the {len(request.bodies):,} bodies"
                where = where if len(request.bodies) > 1 else "the body"
                message = f"is {show(request.unique.decode())}, but that is missing from {where}"
                problems.add(f"{key}.unique", message, "put the marker in every body")
        if plan.target is None:
            continue
        if MODEL_MARK in request.path and not _always_has_model(plan, request):
            fix = "add [models], or name a model in every row of the trace or the arguments"
            problems.add(key, "has {model} in its url or path, but no model to put there", fix)
        as_target_model = plan.target.endpoint and plan.mix.send_as == "target_model"
        if request.stream and as_target_model and _may_have_model(plan, request):
            problems.add(f"{key}.stream", *STREAM_WITH_TARGET_MODEL)


def _always_has_model(plan: Plan, request: RequestKind) -> bool:
    if plan.mix.count or None not in request.named_models:
        return True
    traces = (
        plan.traces.get(index)
        for index, phase in enumerate(plan.metadata.phases)
        # These two kinds of warm-up take their models from the traces.
        if not (phase.is_pause or phase.kind == "each_model" or (phase.warmup and phase.is_open))
    )
    return plan.traced_models is not None and all(
        trace and trace.models is not None and trace.models.min() >= 0 for trace in traces
    )


def _may_have_model(plan: Plan, request: RequestKind) -> bool:
    return bool(plan.mix.count or plan.traced_models is not None or request.named_models != {None})


def plan_warnings(spec: Spec, plan: Plan, *, has_body: bool) -> Iterator[Note]:
    if all(phase.is_pause for phase in plan.metadata.phases if not phase.warmup):
        yield Note("no_load", "Every stage is a pause. Give one a rate or users above 0.")
    for rule in (*plan.metadata.slo.require, *plan.metadata.slo.stop_if):
        yield from _unfed_rule_warnings(rule, plan)
    if plan.target is None:
        yield from _send_warnings(spec, plan)
        return
    if not plan.target.verify and not plan.metadata.simulated:
        yield Note(
            "unverified_tls",
            "target.verify is false, so anyone on the way can read the requests and pose as the "
            "target. To trust a private certificate, set target.ca_bundle instead.",
        )
    unsent = not any(MODEL_MARK in request.path for request in plan.requests)
    if plan.target.origin and plan.metadata.models and unsent and not has_body:
        yield Note(
            "model_not_sent",
            "Models are drawn, but the target is never told which, so the figures by model mean "
            "nothing. Put {model} in target.url or request.path.",
        )
    if is_sagemaker(spec):
        for index, request in enumerate(plan.requests):
            yield from _sagemaker_warnings(spec, index, request)


def _unfed_rule_warnings(rule: Rule, plan: Plan) -> Iterator[Note]:
    """A warning if no request of the plan can give the rule a sample."""
    lack = f"{rule.text} will have no samples"
    if plan.target is None and rule.metric in (*_STREAM_TIMES, *_NETWORK_TIMES):
        yield Note(
            "no_tokens" if rule.metric in _STREAM_TIMES else "no_samples",
            f"{lack}, since a `send` function is timed only as a whole. Judge latency, or give a "
            "target in place of `send`.",
        )
    elif rule.metric in _STREAM_TIMES and not plan.metadata.streams:
        fix = "Set that, or remove the rule."
        yield Note("no_tokens", f"{lack}, since no request has stream = true. {fix}")


def _send_warnings(spec: Spec, plan: Plan) -> Iterator[Note]:
    for index, request in enumerate(plan.requests):
        if request.expect_status or request.expect_contains:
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
