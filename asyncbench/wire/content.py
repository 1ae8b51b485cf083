"""What a request says, whichever transport carries it."""

import os

from asyncbench.core.call import Call
from asyncbench.core.plan import Body, Plan, RequestKind

MODEL_HEADERS = {
    "target_model": "X-Amzn-SageMaker-Target-Model",
    "inference_component": "X-Amzn-SageMaker-Inference-Component",
}


def headers_of(plan: Plan, kind: RequestKind, body: Body, model: str | None) -> dict[str, str]:
    """Later ones replace earlier ones, in any letter case."""
    headers = [*kind.headers, *body.headers]
    if model is not None and plan.target and plan.target.endpoint:
        headers.append((MODEL_HEADERS[plan.mix.send_as], model))
    return dict({name.lower(): (name, value) for name, value in headers}.values())


def body_of(call: Call, kind: RequestKind, planned: Body) -> bytes:
    """The planned body's own bytes, unless an embedder made one or a marker must be replaced."""
    made = call.details.body if call.details else None
    data = planned.data if made is None else made
    if kind.unique:
        # Not from the seed: a repeat of the run must not meet a warm prefix cache either.
        data = data.replace(kind.unique, os.urandom(8).hex().encode())
    if data is not planned.data:
        call.extend().resized = len(data) - len(planned.data)
    return data
