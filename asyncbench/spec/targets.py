"""Where requests go, and the path and headers that they carry."""

import base64
from urllib.parse import quote, unquote_to_bytes, urlsplit

from asyncbench.core.plan import Headers, Target
from asyncbench.spec.environment import Environment
from asyncbench.spec.problems import Problems
from asyncbench.spec.secrets import Secrets
from asyncbench.spec.sections import RequestSection, TargetSection

SAGEMAKER = "X-Amzn-SageMaker-"
MODEL_MARK = "{model}"


def plan_target(target: TargetSection, stand_in: str) -> Target:
    """`stand_in` is the endpoint's name where the spec has neither an endpoint nor a url."""
    return Target(
        endpoint=None if target.url else target.endpoint or stand_in,
        origin=_origin(target.url) if target.url else None,
        region=target.region,
        profile=target.profile,
        endpoint_url=target.endpoint_url,
        transport=target.transport,
        ca_bundle=target.ca_bundle,
        verify=target.verify,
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


def accept_header(*, sagemaker_stream: bool) -> str:
    return f"{SAGEMAKER}Accept" if sagemaker_stream else "Accept"


def spec_headers(
    key: str,
    request: RequestSection,
    target: TargetSection,
    environment: Environment,
    secrets: Secrets,
) -> Headers:
    """The headers that the spec itself sets. Those under `headers` win."""
    named = {
        "Content-Type": request.content_type,
        accept_header(sagemaker_stream=request.stream and not target.url): request.accept,
        f"{SAGEMAKER}Custom-Attributes": request.custom_attributes,
        f"{SAGEMAKER}Target-Variant": target.variant,
        f"{SAGEMAKER}Target-Container-Hostname": target.container,
        f"{SAGEMAKER}Inference-Component": target.inference_component,
        "Authorization": _basic_authorization(target.url, secrets) if target.url else None,
    }
    problems = Problems()
    written = []
    for name, value in request.headers.items():
        with problems.gathering():
            written.append((name, environment.header(f"{key}.headers.{name}", value)))
    problems.raise_any()
    return merge_headers(tuple((n, v) for n, v in named.items() if v is not None), tuple(written))


def merge_headers(*layers: Headers) -> Headers:
    """Later layers replace headers of the same name, in any letter case."""
    return tuple({name.lower(): (name, value) for each in layers for name, value in each}.values())


def _basic_authorization(url: str, secrets: Secrets) -> str | None:
    parts = urlsplit(url)
    if not (parts.username or parts.password):
        return None
    pair = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    value = f"Basic {base64.b64encode(pair).decode()}"
    secrets.add(value)
    return value
