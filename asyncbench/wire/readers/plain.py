"""Readers of replies that are not streams."""

from asyncbench.core import limits
from asyncbench.core.call import Call, Failure, KeptReply, Notice
from asyncbench.core.plan import RequestKind
from asyncbench.core.request import Outcome
from asyncbench.wire import failures
from asyncbench.wire.readers.base import keep_start, keep_whole
from asyncbench.wire.readers.captured import captured_miss
from asyncbench.wire.readers.expect import first_miss
from asyncbench.wire.readers.finder import TextFinder
from asyncbench.wire.tokens.whole import read_generation

_NO_USAGE = Notice(
    "no_usage",
    "A reply that was not streamed gave no count of its tokens, so output_tokens and tokens_per_s "
    "leave it out. It needs `usage`, or from TGI and LMI, `details` (parameters.details = true).",
)


class ErrorReader:
    """Reads a reply whose status is not a wanted one."""

    def __init__(
        self, reply: KeptReply, kind: RequestKind, error_type: str, *, signed: bool
    ) -> None:
        self._reply, self._error_type, self._signed = reply, error_type, signed
        self._most = limits.READ_BODY_BYTES if kind.keep_reply else limits.ERROR_BODY_BYTES

    def feed(self, data: bytes, now: int) -> None:
        keep_start(self._reply.body, data, self._most)

    def finish(self, call: Call, *, whole: bool) -> Failure:
        status, start = self._reply.status, bytes(self._reply.body[: limits.ERROR_BODY_BYTES])
        if 200 <= status < 300:
            message = f"The status was {status}, which expect.status does not allow"
            return Failure(Outcome.BAD_RESPONSE, status, "expect", message)
        return failures.from_reply(status, self._error_type, start, signed=self._signed)


class ContainsReader:
    """Checks `expect.contains`, in a body of any size."""

    def __init__(self, reply: KeptReply, kind: RequestKind) -> None:
        self._reply, self._finder = reply, TextFinder(kind)

    def feed(self, data: bytes, now: int) -> None:
        self._finder.feed(data)
        if not self._finder.is_found:
            keep_start(self._reply.body, data)

    def finish(self, call: Call, *, whole: bool) -> Failure | None:
        if not self._finder.is_found:
            call.extend().reply = self._reply
        return self._finder.failure(self._reply.status) if whole else None


class WholeReader:
    """Keeps a body until it has ended: for a hook, for `expect`, or for its count of tokens."""

    def __init__(self, reply: KeptReply, kind: RequestKind) -> None:
        self._reply, self._kind = reply, kind
        self._finder = TextFinder(kind) if kind.expect_contains else None

    def feed(self, data: bytes, now: int) -> None:
        if self._kind.needs_whole_body:
            keep_whole(self._reply.body, data)
        else:
            keep_start(self._reply.body, data, limits.USAGE_BODY_BYTES)
        if self._finder:
            self._finder.feed(data)

    def finish(self, call: Call, *, whole: bool) -> Failure | None:
        reply, failure = self._reply, None
        if whole and self._kind.checks_body:
            failure = self._finder.failure(reply.status) if self._finder else None
            failure = failure or first_miss(self._kind, reply.status, reply.body)
            captured = call.details.captured if call.details else None
            if captured and not failure:
                tolerance = self._kind.captured_tolerance or 0
                failure = captured_miss(captured, tolerance, reply.status, reply.body)
        if failure or not whole:
            call.extend().reply = reply
        if self._kind.read_usage:
            details = call.extend()
            details.tokens, prompt, details.finish_reason = read_generation(reply.body)
            details.is_counted = details.tokens > 0
            details.input_tokens, details.cached_tokens = prompt or (0, None)
            if whole and not (details.tokens or failure or self._kind.chat):
                details.notices += (_NO_USAGE,)
        return failure
