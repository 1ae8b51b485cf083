"""Checks the target, the requests and the stages of a spec."""

import re
from collections.abc import Iterable

from asyncbench.core import limits
from asyncbench.core.shapes import is_by_request, shape_of, total_rate
from asyncbench.core.units import SECOND
from asyncbench.spec import sections
from asyncbench.spec.checks.chat import check_chat
from asyncbench.spec.checks.checker import Checker
from asyncbench.spec.checks.deploy import check_deploy
from asyncbench.spec.checks.models import check_models
from asyncbench.spec.checks.routing import COMPONENT_TWICE, FOR_ENDPOINTS, is_sagemaker, request_key
from asyncbench.spec.checks.simulator import check_simulator
from asyncbench.spec.paths import S3, find_files, require_file
from asyncbench.spec.problems import show, suggest
from asyncbench.spec.secrets import VARIABLE
from asyncbench.spec.sections import ENDINGS, LOADS, SpecRoot, Stage, Warmup
from asyncbench.spec.validation import dotted, unknown_key_fix

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_FRAMING_HEADERS = ("content-length", "transfer-encoding")
_SIGNING_HEADERS = ("authorization", "host", "x-amz-date", "x-amz-security-token")
_LOOP_OF = {"rate": "open", "replay": "open", "users": "closed"}


def check_spec(spec: SpecRoot, check: Checker) -> None:
    """Adds to `check` every problem between the keys of a spec."""
    if spec.target:
        _target(spec, spec.target, check)
    _requests(spec, check)
    check_models(spec, check)
    _stages(spec, check)
    _group_by(spec.report.group_by or [], check)
    check_simulator(spec.simulator, check)
    if spec.deploy:
        check_deploy(spec, spec.deploy, check)
    if spec.cluster and not spec.cluster.ray:
        check.missing("cluster", "has no ray address", 'add ray = "auto", or the head\'s address')
    for key, values in spec.sweep.vary.items():
        where = dotted(("sweep", "vary", key))
        if fix := unknown_key_fix(SpecRoot, key):
            check.add(where, "is not a known key", fix)
        elif not values:
            check.add(where, "has no values", "list the values to try, such as [10, 20]")


def _target(spec: SpecRoot, target: sections.Target, check: Checker) -> None:
    if target.endpoint and target.url:
        check.one_of("target", target, ("endpoint", "url"))
    elif target.url:
        check.unused("target", target, sections.ENDPOINT_ONLY, FOR_ENDPOINTS)
        check.unused("report", spec.report, ("cloudwatch",), FOR_ENDPOINTS)
    if target.ca_bundle and not VARIABLE.search(target.ca_bundle):
        with check.problems.gathering():
            require_file("target.ca_bundle", target.ca_bundle)


def _requests(spec: SpecRoot, check: Checker) -> None:
    names, signed = set(), is_sagemaker(spec)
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
        if request.chat:
            check_chat(key, request, request.chat, check)
        if signed:
            check.unused(key, request, ("method", "path"), "a url target")
        if request.path and re.match(r"https?://", request.path):
            check.add(f"{key}.path", "is a whole address", "put the host in target.url")
        if request.expect and check.is_whole(f"request.{index}"):
            _expect(f"{key}.expect", request.expect, check, is_stream=request.stream)
        _own_routing(spec, key, request, check, signed=signed)
        _headers(key, request, check, signed=signed)
        for source in request.given("file", "lines", "invoke_args"):
            with check.problems.gathering():
                find_files(f"{key}.{source}", getattr(request, source))
    if spec.request and not any(request.weight for request in spec.request):
        check.add("request.weight", "is 0 for every request", "give one a weight above 0")


def _expect(key: str, expect: sections.Expect, check: Checker, *, is_stream: bool) -> None:
    if not expect.captured:
        check.unused(key, expect, ("tolerance",), "captured = true")
    elif is_stream:
        check.add(f"{key}.captured", "is true, but streams are not compared", "remove one of them")


def _own_routing(
    spec: SpecRoot, key: str, request: sections.RequestSpec, check: Checker, *, signed: bool
) -> None:
    target = spec.target or sections.Target()
    if target.url:
        check.unused(key, request, sections.OWN_ROUTING, FOR_ENDPOINTS)
    has_endpoint = request.endpoint or target.endpoint or spec.deploy
    if signed and check.is_whole("target") and not (has_endpoint or target.url):
        check.missing(key, "has no endpoint", "give it one, or set target.endpoint")
    if request.inference_component and spec.send_as == "inference_component":
        check.add(f"{key}.inference_component", *COMPONENT_TWICE)


def header_name_problem(name: str, *, signed: bool) -> tuple[str, str] | None:
    """Why a request cannot be given a header of this name, and the fix."""
    if not _HEADER_NAME.fullmatch(name):
        fix = 'use letters, digits and hyphens, with no line break, as in X-Tenant = "a"'
        return "is not a valid header name", fix
    if name.lower() in _FRAMING_HEADERS + (_SIGNING_HEADERS if signed else ()):
        return "is set by asyncbench on each request", "remove it"
    return None


def _group_by(names: list[str], check: Checker) -> None:
    if len(names) > limits.TAG_KEYS:
        check.add("report.group_by", f"has over {limits.TAG_KEYS} headers", "name fewer")
    for name in names:
        if not _HEADER_NAME.fullmatch(name):
            fix = 'name a header of the replies, such as "x-cache"'
            check.add("report.group_by", f"has {show(name)}, which is not a header's name", fix)


def _headers(key: str, request: sections.RequestSpec, check: Checker, *, signed: bool) -> None:
    seen = set()
    for name in request.headers:
        where = dotted((key, "headers", name))
        if problem := header_name_problem(name, signed=signed):
            check.add(where, *problem)
        elif name.lower() in seen:
            check.add(where, "is given twice, in different letter case", "keep one")
        seen.add(name.lower())


def _stages(spec: SpecRoot, check: Checker) -> None:
    if not spec.stage and check.is_whole(""):
        fix = 'add a [[stage]], with rate = 10 and duration = "30s", say'
        check.add("stage", "is missing", fix)
    for index, stage in enumerate(spec.stage):
        _stage(f"stage.{index}", stage, check)
        if is_by_request(stage.rate):
            _named_requests(spec, f"stage.{index}.rate", stage.rate, check)
    loads = [stage.given(*LOADS) for stage in spec.stage]
    loops = {_LOOP_OF[given[0]] for given in loads if len(given) == 1}
    if len(loops) > 1:
        message = "mixes an open loop (rate, replay) with a closed one (users)"
        check.add("stage", message, "use one kind in all stages, or make two specs")
    if spec.warmup:
        _warmup(spec.warmup, check, open_stages=loops == {"open"})
        loops |= {_LOOP_OF[key] for key in spec.warmup.given("rate", "users")}
    if loops == {"closed"}:
        for_open = ("arrivals", "arrival_cv", "max_in_flight")
        check.unused("load", spec.load, for_open, "an open loop (rate)")
    elif spec.load.arrivals != "gamma" and check.is_whole("load"):
        check.unused("load", spec.load, ("arrival_cv",), 'arrivals = "gamma"')
    elif spec.load.arrivals == "gamma" and spec.load.arrival_cv is None:
        fix = "add arrival_cv = 2, say: 1 is Poisson, and more is burstier"
        check.missing("load", 'has arrivals = "gamma", but no arrival_cv', fix)


def _named_requests(spec: SpecRoot, key: str, names: Iterable[str], check: Checker) -> None:
    if not all(check.is_whole(f"request.{index}") for index in range(len(spec.request))):
        return
    known = [request.name for request in spec.request if request.name]
    for name in names:
        if name not in known:
            fix = suggest(name, known) if known else "give each [[request]] a name"
            check.add(key, f"has a rate for {show(name)}, but no request has that name", fix)


def _stage(key: str, stage: Stage, check: Checker) -> None:
    loads = check.one_of(key, stage, LOADS)
    if not loads:
        check.missing(key, "has no load", "give rate, users or replay", code="no_load")
    if stage.replay:
        check.unused(key, stage, ENDINGS, "rate and users: a replay ends with its trace")
        _replay(key, stage, stage.replay, check)
    elif not check.one_of(key, stage, ENDINGS):
        check.missing(
            key, "has no end", 'give duration = "30s", requests or requests_per_user', code="no_end"
        )
    if loads and not stage.replay:
        check.unused(key, stage, sections.REPLAY_ONLY, "replay")
    if loads and not isinstance(stage.users, int):
        check.unused(key, stage, ("spawn_rate",), "a stage with one users figure")
    _counted_end(key, stage, check)


def _replay(key: str, stage: Stage, source: str, check: Checker) -> None:
    if not source.startswith(S3):
        with check.problems.gathering():
            find_files(f"{key}.replay", source, folders=True)
    since, until = stage.since or 0.0, stage.until
    if isinstance(since, float) and isinstance(until, float) and until <= since:
        check.add(f"{key}.until", "is not after since", "count both from the start of the trace")


def _counted_end(key: str, section: Stage | Warmup, check: Checker) -> None:
    """Checks that an end by a count of requests suits the load."""
    is_open = section.rate is not None
    if is_open:
        check.unused(key, section, ("requests_per_user",), "a closed loop (users)")
    load = total_rate(section.rate) if is_open else section.users
    counted = section.given("requests", "requests_per_user")
    if load is None or not counted:
        return
    shape = shape_of(load)
    where = f"{key}.{counted[0]}"
    if not shape.is_steady or not shape.peak:
        message = f"needs a steady load above 0, but the load is {show(load)}"
        check.add(where, message, "give one figure above 0, or end by duration")
    elif is_open and (section.requests or 0) / shape.peak * SECOND > limits.DURATION_NS:
        check.add(where, "would take over a year at this rate", "raise the rate, or send fewer")
    elif (section.requests_per_user or 0) * shape.peak > limits.REQUESTS:
        check.add(where, f"comes to more than {limits.REQUESTS:,} requests", "send fewer")


def _warmup(warmup: Warmup, check: Checker, *, open_stages: bool) -> None:
    loads = check.one_of("warmup", warmup, ("rate", "users"))
    if not check.one_of("warmup", warmup, ENDINGS) and loads:
        check.missing("warmup", f"has {loads[0]} but no end", "give duration or requests")
    if not loads and open_stages and warmup.requests_per_user:
        message = "has requests_per_user, but the stages have no users"
        check.missing("warmup", message, "give users here, or end by requests")
    _counted_end("warmup", warmup, check)
