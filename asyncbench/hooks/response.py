"""A request and its response, as hooks see them."""

import sys
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import orjson

from asyncbench.core.call import Call, Failure, KeptReply
from asyncbench.core.plan import Plan, Share
from asyncbench.core.request import Outcome, Request
from asyncbench.core.units import MILLISECOND
from asyncbench.hooks.values import add_tag, checked_value
from asyncbench.wire.headers import ReplyHeaders, find_header
from asyncbench.wire.tokens.whole import answer_in

_NEW_SESSION = b"\r\nx-amzn-sagemaker-new-session-id:"
_NO_REPLY = KeptReply(0)


def request_of(plan: Plan, share: Share, call: Call) -> Request:
    """The call as a Request, with its body as far as that has been made."""
    kind, planned, model = call.resolve(plan)
    body, user = planned.data, None if call.user < 0 else share.unique(call.user)
    if details := call.details:
        made = details.body if details.sent_body is None else details.sent_body
        body = body if made is None else made
        user = details.invocation.user_id if details.invocation else user
    phase = plan.metadata.phases[call.phase]
    return Request(share.unique(call.index), kind.name, model, body, user, phase.name, phase.warmup)


class Response:
    """How one request ended, before it is counted.

    With no reply, as after a timeout, `status` is None, and the headers and the body are empty.
    """

    __slots__ = ("_details", "_headers", "_is_counted", "_reply", "_source", "latency_ms")

    def __init__(self, plan: Plan, share: Share, call: Call) -> None:
        # Few hooks look at the request, and the Call is reused.
        self._source = (plan, share, call.user, call.index, call.pick, call.phase)
        self.latency_ms = (call.end - call.due) / MILLISECOND
        self._details = call.extend()
        self._reply = self._details.reply or _NO_REPLY
        self._headers: ReplyHeaders | None = None
        self._is_counted = False

    @property
    def request(self) -> Request:
        plan, share, user, *numbers = self._source
        call = Call(user)
        (call.index, call.pick, call.phase), call.details = numbers, self._details
        return request_of(plan, share, call)

    @property
    def outcome(self) -> Outcome:
        failure = self._details.failure
        return failure.outcome if failure else Outcome.OK

    @property
    def ok(self) -> bool:
        return self._details.failure is None

    @property
    def status(self) -> int | None:
        return self._reply.status or None

    @property
    def headers(self) -> Mapping[str, str]:
        """The reply's headers, by a name in any letter case."""
        if self._headers is None:
            self._headers = ReplyHeaders(self._reply.head)
        return self._headers

    @property
    def body(self) -> bytes:
        """The reply's bytes, decompressed. For a stream, they are all that the model sent."""
        return bytes(self._reply.body)

    @property
    def text(self) -> str:
        """The body as UTF-8, or for a stream, the generated text."""
        return self._reply.content.decode(errors="replace")

    @property
    def new_session_id(self) -> str | None:
        """The id of the SageMaker session that this request opened."""
        return find_header(self._reply.head, _NEW_SESSION)[2].partition(";")[0].strip() or None

    def json(self) -> Any:
        """The text, parsed. Raises ValueError if it is not JSON."""
        return orjson.loads(self._reply.content)

    def fail(self, message: str) -> None:
        """Counts the request as `bad_response`. One that has already failed keeps its cause."""
        self._require_uncounted("fail")
        if self._details.failure is None:
            # Messages may all differ, so errors are grouped by the line that found them.
            caller = sys._getframe(1)
            code = f"{PurePath(caller.f_code.co_filename).name}:{caller.f_lineno}"
            self._details.failure = Failure(Outcome.BAD_RESPONSE, self.status, code, str(message))

    def tag(self, key: str, value: object) -> None:
        """Counts the request under `result.by_tag[key][str(value)]` too."""
        self._require_uncounted("tag")
        add_tag(self._details, key, value)

    def record(self, name: str, value: float) -> None:
        """Adds a number, 0 or more, to `result.metrics[name]`."""
        self._require_uncounted("record")
        self._details.values += (checked_value(name, value),)

    def __repr__(self) -> str:
        status = f" {self.status}" if self.status else ""
        return f"<Response {self.request.name!r} {self.outcome}{status}, {self.latency_ms:,.1f} ms>"

    def _require_uncounted(self, method: str) -> None:
        if self._is_counted:
            raise RuntimeError(
                f"This response has been counted, so it is too late for {method}(). Call that "
                "before the next await"
            )


def mark_counted(response: Response) -> None:
    response._is_counted = True


def answer_of(response: Response) -> str:
    """What a language model answered, without its reasoning, whether streamed or not."""
    reply = response._reply
    if reply.text is None:
        return answer_in(reply.body)
    answer = b"" if reply.answer_start is None else reply.text[reply.answer_start :]
    return answer.decode(errors="replace")
