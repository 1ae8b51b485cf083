"""Whether a plan is heavy enough to ask about first."""

import os
from urllib.parse import urlsplit

from asyncbench.core.plan import Plan
from asyncbench.core.units import SECOND

_HIGHEST_UNASKED_RATE = 5_000
_LOOPBACK = ("localhost", "127.", "::1")


def quota_question(plan: Plan) -> str | None:
    target = plan.target
    if plan.outline.simulated or not (target and target.endpoint):
        return None
    url = (
        target.endpoint_url
        or os.environ.get("AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME")
        or os.environ.get("AWS_ENDPOINT_URL", "")
    )
    if (urlsplit(url).hostname or "").startswith(_LOOPBACK):
        return None
    # Users who do not think have no planned rate: the target sets it.
    think_s = sum(plan.think_ns) / 2 / SECOND
    rate = max(
        max(phase.load, phase.end_load) * (1 if phase.is_open else 1 / think_s if think_s else 0)
        for phase in plan.outline.phases
    )
    if rate <= _HIGHEST_UNASKED_RATE:
        return None
    return (
        f"This plan sends up to {rate:,.0f} requests a second to {target.endpoint}. The account's "
        "InvokeEndpoint quota is shared by every endpoint in the region, production included."
    )
