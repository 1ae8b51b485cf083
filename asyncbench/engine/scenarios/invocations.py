"""Turns the arguments of `user.invoke` into a call, with what they leave out from the spec."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache

from asyncbench.core.bodies.base import Body, Headers
from asyncbench.core.bodies.rows import RowBodies
from asyncbench.core.call import Call, CallDetails, ScenarioRequest
from asyncbench.core.errors import as_unicode
from asyncbench.core.plan import SCENARIO_ITSELF, Plan, RequestKind
from asyncbench.hooks.user import CallOptions
from asyncbench.planning.bodies import BINARY, JSON
from asyncbench.planning.target import ARGUMENT_HEADERS, header_for, request_path
from asyncbench.schedule.draws import Draws
from asyncbench.spec import fields
from asyncbench.spec.checks.tables import header_name_problem
from asyncbench.spec.problems import BadValue

_SESSION_HEADER = ARGUMENT_HEADERS["SessionId"]
_HEADER_TYPES = (str, int, float)


class InvocationMaker:
    """Prepares one worker's scenario calls. It raises TypeError or ValueError at a bad argument."""

    def __init__(self, plan: Plan, draws: Draws) -> None:
        self._plan, self._stride = plan, plan.pick_stride
        self._numbers = {kind.name: number for number, kind in enumerate(plan.requests)}
        self._models = (*plan.metadata.models, None)
        self._is_signed = bool(plan.target and plan.target.endpoint)
        self._first_bodies = [Body(kind.bodies[0].data) for kind in plan.requests]
        self._content_types = [_content_type(kind.headers) for kind in plan.requests]
        self._bodies_of = cache(draws.bodies_of)
        self._kind = lru_cache(maxsize=1024)(self._new_kind)
        self._model = lru_cache(maxsize=1024)(_checked_model)

    def prepare(self, call: Call, options: CallOptions, pick: int, user_id: int) -> None:
        """Sets the call's pick and details. `pick` is the one drawn for its scenario."""
        drawn_body, drawn_model = divmod(pick, self._stride)
        request = self._numbers.get(options.name or "", -1)
        if request < 0:
            request = self._plan.body_requests.item(drawn_body)
        has_body = options.body is not None
        key = (request, options.name, has_body, *options.routing)
        kind = self._kind(*key)
        number, planned = self._plan.first_bodies[request], self._first_bodies[request]
        if not has_body or options.asked:  # a `chat` body still stands for its trace's row
            is_replayed = isinstance(kind.bodies, RowBodies) and 0 <= drawn_body - number < len(
                kind.bodies
            )
            place = drawn_body - number if is_replayed else self._bodies_of(request)()
            number, planned = number + place, kind.bodies[place]
        model = self._models[drawn_model if planned.model is None else planned.model]
        if options.model is not None:
            model = self._model(options.model)
        if kind.stream and model and self._is_signed and self._plan.send_as == "target_model":
            raise ValueError("SageMaker's streaming call takes no TargetModel. Set models.send_as")
        body = Body(
            planned.data, planned.headers + self._headers(options, request), None, planned.captured
        )
        call.pick = number * self._stride + drawn_model
        details = call.details = CallDetails()
        details.body, details.asked = options.body, options.asked
        details.invocation = ScenarioRequest(kind, body, model, user_id, key)

    def for_scenario(self, pick: int, user_id: int) -> CallDetails:
        """The details of a failure of the scenario itself."""
        kind, body, model = self._plan.resolve(pick)
        details = CallDetails()
        details.invocation = ScenarioRequest(
            replace(kind, name=SCENARIO_ITSELF), body, model, user_id, None
        )
        return details

    def _headers(self, options: CallOptions, request: int) -> Headers:
        headers: Headers = ()
        planned_type = self._content_types[request]
        if options.content_type is not None:
            headers = (_header("Content-Type", options.content_type),)
        elif options.is_json and "json" not in planned_type:
            headers = (("Content-Type", JSON),)
        elif options.body and not planned_type:
            headers = (("Content-Type", BINARY),)
        if options.session_id is not None:
            headers += (_header(_SESSION_HEADER, options.session_id),)
        for name, value in options.headers.items() if options.headers else ():
            if problem := header_name_problem(name, signed=self._is_signed):
                raise ValueError(f"The header {name!r} {problem[0]}: {problem[1]}")
            headers += (_header(name, value),)
        return headers

    def _new_kind(
        self,
        request: int,
        name: str | None,
        has_body: bool,
        stream: bool | None,
        endpoint: str | None,
        path: str | None,
        method: str | None,
    ) -> RequestKind:
        kind = self._plan.requests[request]
        if self._is_signed and (path or method):
            raise ValueError(
                "path and method are for a url, and the target is a SageMaker endpoint"
            )
        if endpoint and self._plan.target and not self._is_signed:
            raise ValueError("endpoint is for SageMaker, and the target is a url. Use path")
        if name is not None:
            kind = replace(kind, name=_checked("name", fields.line, name))
        if endpoint is not None and endpoint != self._plan.endpoint_of(kind):
            kind = replace(kind, endpoint=_checked("endpoint", fields.sent_name, endpoint))
        if path is not None:
            if "://" in _checked("path", fields.line, path).partition("?")[0]:
                raise ValueError("path is a whole address. The host is that of target.url")
            kind = replace(kind, path=request_path(f"//host{self._plan.url_path}", path))
        if method is not None:
            kind = replace(kind, method=_checked("method", fields.method, method))
        elif has_body and kind.method == "GET":
            kind = replace(kind, method="POST")
        if stream is not None and bool(stream) != kind.stream:
            if kind.chat and not has_body:
                raise ValueError("stream cannot change for a body from chat. Set request.stream")
            kind = self._with_stream_switched(kind)
        return kind

    def _with_stream_switched(self, kind: RequestKind) -> RequestKind:
        old, new = (
            header_for("Accept", sagemaker_stream=self._is_signed and stream)
            for stream in (kind.stream, not kind.stream)
        )
        headers = tuple((new if name == old else name, value) for name, value in kind.headers)
        counts_tokens = kind.stream and (self._plan.metadata.slo.counts_tokens or bool(kind.chat))
        return replace(kind, stream=not kind.stream, headers=headers, read_usage=counts_tokens)


def _content_type(headers: Headers) -> str:
    return next((value for name, value in headers if name.lower() == "content-type"), "")


def _checked_model(model: str) -> str:
    return _checked("model", fields.model_name, model)


def _checked(argument: str, check: Callable[[object], str], value: object) -> str:
    try:
        text = check(value)
    except BadValue as error:
        raise ValueError(f"{argument} is {value!r}, but {error.cause}") from None
    if text != as_unicode(text):
        raise ValueError(f"{argument} is {value!r}, which is not valid Unicode")
    return text


def _header(name: str, value: object) -> tuple[str, str]:
    """The value may be a server's own text, so a line break in it must not begin another header."""
    if not isinstance(value, _HEADER_TYPES):
        raise TypeError(f"The header {name} must be text, not {type(value).__name__}")
    if not (text := str(value).strip()).isprintable():
        raise ValueError(f"The header {name} must not hold a line break or other control character")
    return name, text
