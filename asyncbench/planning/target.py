"""Where requests go, and the path and headers that they carry."""

import base64
from urllib.parse import quote, unquote_to_bytes, urlsplit

from asyncbench.core.bodies.base import Headers
from asyncbench.core.plan import MODEL_MARK, PlannedTarget, RequestKind
from asyncbench.spec.environment import Environment
from asyncbench.spec.problems import Problems
from asyncbench.spec.secrets import Secrets
from asyncbench.spec.sections import RequestSpec, Target

SAGEMAKER = "X-Amzn-SageMaker-"
ARGUMENT_HEADERS = {
    "ContentType": "Content-Type",
    "Accept": "Accept",
    "CustomAttributes": f"{SAGEMAKER}Custom-Attributes",
    "TargetVariant": f"{SAGEMAKER}Target-Variant",
    "TargetContainerHostname": f"{SAGEMAKER}Target-Container-Hostname",
    "InferenceComponentName": f"{SAGEMAKER}Inference-Component",
    "InferenceId": f"{SAGEMAKER}Inference-Id",
    "SessionId": f"{SAGEMAKER}Session-Id",
    "PrefixAwareId": f"{SAGEMAKER}Prefix-Aware-Id",
    "EnableExplanations": f"{SAGEMAKER}Enable-Explanations",
}
COMPONENT_HEADER = ARGUMENT_HEADERS["InferenceComponentName"].lower()


def plan_target(target: Target, default_endpoint: str) -> PlannedTarget:
    """The target to connect to. `default_endpoint` is for a spec with no endpoint or url."""
    return PlannedTarget(
        endpoint=None if target.url else target.endpoint or default_endpoint,
        origin=_origin(target.url) if target.url else None,
        region=target.region,
        profile=target.profile,
        endpoint_url=target.endpoint_url,
        transport=target.transport,
        ca_bundle=target.ca_bundle,
        verify=target.verify,
        keep_alive=target.keep_alive is not False,
        proxy=target.proxy,
    )


def _origin(url: str) -> str:
    parts = urlsplit(url)
    host = (parts.hostname or "").encode("idna").decode()
    port = f":{parts.port}" if parts.port else ""
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}"


def request_path(url: str, path: str | None) -> str:
    """The url's path with `path` added to it, and the queries of both."""
    parts = urlsplit(url)
    extra, _, extra_query = (path or "").partition("#")[0].partition("?")
    whole = f"{parts.path.rstrip('/')}/{extra.removeprefix('/')}" if extra else parts.path or "/"
    if query := "&".join(filter(None, (parts.query, extra_query))):
        whole += f"?{query}"
    pieces = (quote(piece, safe="%/?:@!$&'()*+,;=[]") for piece in whole.split(MODEL_MARK))
    return MODEL_MARK.join(pieces)


def header_for(argument: str, *, sagemaker_stream: bool) -> str:
    """The header that carries an InvokeEndpoint argument. Streams have their own for Accept."""
    moved = sagemaker_stream and argument == "Accept"
    return f"{SAGEMAKER}Accept" if moved else ARGUMENT_HEADERS[argument]


def spec_headers(
    key: str, request: RequestSpec, target: Target, environment: Environment, secrets: Secrets
) -> Headers:
    """The headers that the spec itself sets. Those under `headers` win."""
    variant = environment.resource(f"{key}.variant", request.variant)
    component = environment.resource(f"{key}.inference_component", request.inference_component)
    arguments = {
        "ContentType": request.content_type,
        "Accept": request.accept,
        "CustomAttributes": request.custom_attributes,
        "TargetVariant": variant or target.variant,
        "TargetContainerHostname": target.container,
        "InferenceComponentName": component or target.inference_component,
    }
    named = [
        (header_for(argument, sagemaker_stream=request.stream and not target.url), value)
        for argument, value in arguments.items()
        if value is not None
    ]
    if target.url and (authorization := _basic_authorization(target.url, secrets)):
        named.append(("Authorization", authorization))
    problems = Problems()
    written = []
    for name, value in request.headers.items():
        with problems.gathering():
            written.append((name, environment.header(f"{key}.headers.{name}", value)))
    problems.raise_any()
    return merge_headers(tuple(named), tuple(written))


def named_components(requests: tuple[RequestKind, ...]) -> tuple[str, ...]:
    """The inference components that these requests name, apart from drawn models."""
    named = {name for each in requests for name in each.header_values(COMPONENT_HEADER) if name}
    return tuple(sorted(named))


def merge_headers(*layers: Headers) -> Headers:
    """All the headers. A later layer replaces those of the same name, in any letter case."""
    return tuple({name.lower(): (name, value) for each in layers for name, value in each}.values())


def _basic_authorization(url: str, secrets: Secrets) -> str | None:
    parts = urlsplit(url)
    if not (parts.username or parts.password):
        return None
    pair = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    value = f"Basic {base64.b64encode(pair).decode()}"
    secrets.add(value)
    return value
