"""The quota guard: a plan that may use up the account's InvokeEndpoint quota is asked about."""

import math
import os
from urllib.parse import urlsplit

from asyncbench.core.plan import Plan
from asyncbench.core.units import SECOND

_HIGHEST_UNASKED_RATE = 5_000
_LOOPBACK = ("localhost", "127.", "::1")


def quota_question(plan: Plan) -> str | None:
    """What to ask the user before this plan is run, or None if it is light enough."""
    target = plan.target
    if plan.metadata.simulated or not (target and target.endpoint):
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
    per_user = 1 / think_s if think_s else 0
    rate = max(each.peak_load * (1 if each.is_open else per_user) for each in plan.metadata.phases)
    # The nodes are counted only once the run starts, so any rate may add up to too much.
    is_per_node = plan.cluster is not None and plan.cluster.per_node
    if rate <= (0 if is_per_node else _HIGHEST_UNASKED_RATE):
        return None
    source = " from every node of the cluster" if is_per_node else ""
    return (
        f"This plan sends up to {math.ceil(rate):,} requests a second{source} to "
        f"{' and '.join(plan.endpoints)}. The account's InvokeEndpoint quota is shared by every "
        "endpoint in the region, production included."
    )
