"""Where a spec's requests go, and the words for routing that cannot work."""

from asyncbench.spec.sections import SpecRoot

STREAM_WITH_TARGET_MODEL = (
    "is true, but SageMaker's streaming call takes no TargetModel",
    'name no models, or set send_as = "inference_component" or "body" under [models]',
)
COMPONENT_TWICE = (
    "is set, but [models] draws a component for each request",
    "remove one of the two",
)
FOR_ENDPOINTS = "a SageMaker endpoint, not a url"


def is_sagemaker(spec: SpecRoot) -> bool:
    if spec.target and spec.target.url:
        return bool(spec.deploy or spec.target.endpoint)
    has_own = any(request.endpoint for request in spec.request)
    return bool(spec.deploy or (spec.target and spec.target.endpoint) or has_own)


def request_key(spec: SpecRoot, index: int) -> str:
    """The dotted key of a request. A spec's only request has no index."""
    return f"request.{index}" if len(spec.request) > 1 else "request"
