"""Checks [target], [request] and [models]."""

import re
from string import Formatter

from asyncbench.core import limits
from asyncbench.spec import sections
from asyncbench.spec.checks.checker import Checker, is_sagemaker, request_key
from asyncbench.spec.paths import find_files, require_file
from asyncbench.spec.problems import show
from asyncbench.spec.secrets import VARIABLE
from asyncbench.spec.sections import SpecRoot
from asyncbench.spec.validation.messages import dotted

STREAM_WITH_TARGET_MODEL = (
    "is true, but SageMaker's streaming call takes no TargetModel",
    'name no models, or set send_as = "inference_component" under [models]',
)
_FOR_ENDPOINTS = "a SageMaker endpoint, not a url"
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_FRAMING_HEADERS = ("content-length", "transfer-encoding")
_SIGNING_HEADERS = ("authorization", "host", "x-amz-date", "x-amz-security-token")


def check_workload(spec: SpecRoot, check: Checker) -> None:
    if spec.target:
        _target(spec, spec.target, check)
    _requests(spec, check)
    if spec.models:
        _models(spec.models, check)
        _model_routing(spec, spec.models, check)


def _target(spec: SpecRoot, target: sections.Target, check: Checker) -> None:
    if target.endpoint and target.url:
        check.one_of("target", target, ("endpoint", "url"))
    elif target.url:
        check.unused("target", target, sections.ENDPOINT_ONLY, _FOR_ENDPOINTS)
        check.unused("report", spec.report, ("cloudwatch",), _FOR_ENDPOINTS)
    if target.ca_bundle and not VARIABLE.search(target.ca_bundle):
        with check.problems.gathering():
            require_file("target.ca_bundle", target.ca_bundle)


def _requests(spec: SpecRoot, check: Checker) -> None:
    names = set()
    for index, request in enumerate(spec.request):
        key = request_key(spec, index)
        check.one_of(key, request, sections.BODY_SOURCES)
        if request.name and request.name in names:
            check.add(f"{key}.name", f"is {show(request.name)} again", "give each its own name")
        names.add(request.name)
        if request.tensors == []:
            check.add(f"{key}.tensors", "is empty", "list at least one {name, shape, datatype}")
        if request.tensors is None and check.is_whole(f"request.{index}"):
            check.unused(key, request, ("binary",), "tensors")
        if is_sagemaker(spec):
            check.unused(key, request, ("method", "path"), "a url target")
        if request.path and re.match(r"https?://", request.path):
            check.add(f"{key}.path", "is a whole address", "put the host in target.url")
        _headers(key, request, check, signed=is_sagemaker(spec))
        for source in request.given("file", "lines", "invoke_args"):
            with check.problems.gathering():
                find_files(f"{key}.{source}", getattr(request, source))
    if spec.request and not any(request.weight for request in spec.request):
        check.add("request.weight", "is 0 for every request", "give one a weight above 0")


def _headers(key: str, request: sections.RequestSpec, check: Checker, *, signed: bool) -> None:
    seen = set()
    for name in request.headers:
        where = dotted((key, "headers", name))
        if not _HEADER_NAME.fullmatch(name):
            fix = 'use letters, digits and hyphens, with no line break, as in X-Tenant = "a"'
            check.add(where, "is not a valid header name", fix)
        elif name.lower() in _FRAMING_HEADERS + (_SIGNING_HEADERS if signed else ()):
            check.add(where, "is set by asyncbench on each request", "remove it")
        elif name.lower() in seen:
            check.add(where, "is given twice, in different letter case", "keep one")
        seen.add(name.lower())


def _models(models: sections.Models, check: Checker) -> None:
    if not check.one_of("models", models, sections.MODEL_SOURCES):
        check.missing(
            "models", "names no models", "give names, file, or pattern with count", code="no_models"
        )
    if models.pattern:
        _pattern(models, models.pattern, check)
    elif models.names is not None or models.file:
        check.unused("models", models, ("count", "start"), "pattern")
    if models.file:
        with check.problems.gathering():
            require_file("models.file", models.file)
    if models.names is not None and not 0 < len(models.names) <= limits.MODELS:
        message = f"has {len(models.names):,} names, but must have 1 to {limits.MODELS:,}"
        check.add("models.names", message, "list the models to call")
    if models.pick != "zipf" and check.is_whole("models"):
        check.unused("models", models, ("skew",), 'pick = "zipf"')
    if models.weights is not None:
        check.one_of("models", models, ("pick", "weights"))
        count = len(models.names) if models.names else models.count
        if count and count != len(models.weights):
            message = f"has {len(models.weights):,} weights for {count:,} models"
            check.add("models.weights", message, "give one weight to each model")
        elif not any(models.weights):
            check.add("models.weights", "has no weight above 0", "give at least one model a share")


def _pattern(models: sections.Models, pattern: str, check: Checker) -> None:
    if models.count is None:
        check.missing("models", "has a pattern but no count", "add one, such as count = 50")
    try:
        fields = [part[1:] for part in Formatter().parse(pattern) if part[1] is not None]
        # A huge width would be allocated before the name's length could be checked.
        valid = all(
            name == "i" and not re.search(r"\d{4}|[{c]", form or "") for name, form, _ in fields
        )
        valid = valid and bool(fields or models.count == 1) and bool(pattern.format(i=0))
    except ValueError:
        valid = False
    if not valid:
        message = f"is {show(pattern)}, but must hold {{i}} and no other braces"
        check.add("models.pattern", message, 'write it like "bert-v{i}.tar.gz" or "m-{i:03}"')


def _model_routing(spec: SpecRoot, models: sections.Models, check: Checker) -> None:
    if spec.target and spec.target.url:
        check.unused("models", models, ("send_as",), _FOR_ENDPOINTS)
    elif models.send_as == "inference_component":
        if spec.target and spec.target.inference_component:
            message = "is set, but [models] draws a component for each request"
            check.add("target.inference_component", message, "remove one of the two")
    elif is_sagemaker(spec) and check.is_whole("models"):
        for index, request in enumerate(spec.request):
            if request.stream:
                check.add(f"{request_key(spec, index)}.stream", *STREAM_WITH_TARGET_MODEL)
