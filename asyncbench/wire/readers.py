"""Readers for the reply bodies that must be inspected: errors, streams, usage and `expect`."""

from dataclasses import replace
from typing import Protocol

import orjson

from asyncbench.core import limits
from asyncbench.core.call import Call, CallDetails, Failure, Notice
from asyncbench.core.plan import RequestKind
from asyncbench.core.request import Outcome
from asyncbench.wire import failures
from asyncbench.wire.eventstream import BrokenStream, FailedStream, FrameDecoder
from asyncbench.wire.messages import usage_in
from asyncbench.wire.tokens import TokenCounter

_ONE_PIECE = Notice(
    "one_piece",
    "A stream's text came all at once, so it has no per_token, and its first_token is the time to "
    "the whole. If replies are longer than a token, check that the body asks for a stream "
    '("stream": true), and that no proxy buffers it.',
)
_HIDDEN_TOKENS = Notice(
    "hidden_tokens",
    "The server counted tokens that it never sent, such as reasoning, and did not say how many, so "
    "that stream has no per_token. Have it send its reasoning, or its usage with every chunk "
    "(stream_options.continuous_usage_stats).",
)
_UNREADABLE = Notice(
    "unreadable_events",
    "An event of a stream was not valid JSON, so its text was neither counted nor timed. Check the "
    "server, and any proxy that rewrites its replies.",
)
_NO_USAGE = Notice(
    "no_usage",
    "A reply that was not streamed gave no count of its tokens, so output_tokens and tokens_per_s "
    "leave it out. It needs `usage`, or from TGI and LMI, `details` (parameters.details = true).",
)


class BodyReader(Protocol):
    """Inspects one reply's body as it arrives."""

    def feed(self, data: bytes, now: int) -> None:
        """Reads the next bytes. Raises BrokenStream if there is no point in reading on."""

    def finish(self, call: Call, *, whole: bool) -> Failure | None:
        """Fills in the call, and returns any failure in the body, even if it was cut short."""


def body_reader(
    call: Call, kind: RequestKind, status: int, error_type: str, *, signed: bool
) -> BodyReader | None:
    """The reader for this reply, or None if its body need only be counted."""
    if kind.keep_reply:
        unkept = replace(kind, keep_reply=False)
        return _KeepingReader(status, body_reader(call, unkept, status, error_type, signed=signed))
    if not (status in kind.expect_status if kind.expect_status else 200 <= status < 300):
        return _ErrorReader(status, error_type, signed)
    if kind.stream and status < 300:
        return _StreamReader(call.extend(), kind, status, framed=signed)
    contains = _ContainsReader(status, kind.expect_contains) if kind.expect_contains else None
    return _UsageReader(contains) if kind.read_usage else contains


def end_stream(reader: BodyReader, call: Call, status: int, error: BrokenStream) -> Failure:
    """Keeps the figures of a stream up to where it broke, and returns the failure."""
    reader.finish(call, whole=False)
    return Failure(error.outcome, status, *error.args)


class _KeepingReader:
    def __init__(self, status: int, inner: BodyReader | None) -> None:
        self._status, self._inner = status, inner
        self._body = b""

    def feed(self, data: bytes, now: int) -> None:
        self._body += data[: limits.ERROR_BODY_BYTES - len(self._body)]
        if self._inner:
            self._inner.feed(data, now)

    def finish(self, call: Call, *, whole: bool) -> Failure | None:
        call.extend().reply = (self._status, self._body)
        return self._inner.finish(call, whole=whole) if self._inner else None


class _ErrorReader:
    def __init__(self, status: int, error_type: str, signed: bool) -> None:
        self._status, self._error_type, self._signed = status, error_type, signed
        self._body = b""

    def feed(self, data: bytes, now: int) -> None:
        self._body += data[: limits.ERROR_BODY_BYTES - len(self._body)]

    def finish(self, call: Call, *, whole: bool) -> Failure:
        if 200 <= self._status < 300:
            message = f"The status was {self._status}, which expect.status does not allow"
            return Failure(Outcome.BAD_RESPONSE, self._status, "expect", message)
        return failures.from_reply(self._status, self._error_type, self._body, signed=self._signed)


class _ContainsReader:
    def __init__(self, status: int, wanted: bytes) -> None:
        self.is_found = False
        self._status, self._wanted = status, wanted
        self._tail = b""

    def feed(self, data: bytes, now: int = 0) -> None:
        if not self.is_found:
            seen = self._tail + data
            self.is_found = self._wanted in seen
            self._tail = seen[-len(self._wanted) :]

    def finish(self, call: Call, *, whole: bool) -> Failure | None:
        if self.is_found or not whole:
            return None
        message = f"The reply does not contain {self._wanted.decode(errors='replace')!r}"
        return Failure(Outcome.BAD_RESPONSE, self._status, "expect", message)


class _UsageReader:
    """Takes the server's count of tokens from a reply that is not a stream."""

    def __init__(self, inner: BodyReader | None) -> None:
        self._inner = inner
        self._body = bytearray()

    def feed(self, data: bytes, now: int) -> None:
        self._body += data[: limits.USAGE_BODY_BYTES - len(self._body)]
        if self._inner:
            self._inner.feed(data, now)

    def finish(self, call: Call, *, whole: bool) -> Failure | None:
        details = call.extend()
        try:
            document = orjson.loads(self._body)
        except orjson.JSONDecodeError:
            document = None
        self._body.clear()  # an idle connection keeps its last reader
        replies = document if isinstance(document, list) else [document]
        usages = (usage_in(reply) for reply in replies if isinstance(reply, dict))
        details.tokens = sum(usage.tokens for usage in usages if usage)
        failure = self._inner.finish(call, whole=whole) if self._inner else None
        if whole and not (details.tokens or failure):
            details.notices += (_NO_USAGE,)
        return failure


class _StreamReader:
    """Keeps the call's figures up to date as it reads, since a call can be given up at any time."""

    def __init__(
        self, details: CallDetails, kind: RequestKind, status: int, *, framed: bool
    ) -> None:
        self._details, self._status = details, status
        self._may_be_empty = status != 200 or kind.method == "HEAD"
        wanted = kind.expect_contains
        self._frames = FrameDecoder() if framed else None
        # What is expected may be in the stream's own bytes, or in the text that its tokens make.
        self._in_bytes = _ContainsReader(status, wanted) if wanted else None
        self._in_text = _ContainsReader(status, wanted) if wanted else None
        self._tokens = TokenCounter(self._in_text.feed if self._in_text else None)
        details.arrivals = self._tokens.arrivals

    def feed(self, data: bytes, now: int) -> None:
        if self._frames is None:
            self._read_payload(data, now)
            return
        for headers, payload in self._frames.feed(data):
            if headers.get(":message-type") in ("exception", "error"):
                raise _failure_in(headers, payload)
            if payload and headers.get(":event-type") == "PayloadPart":
                self._read_payload(payload, now)

    def _read_payload(self, payload: bytes, now: int) -> None:
        details, tokens = self._details, self._tokens
        tokens.feed(payload, now)
        if not details.first_token:
            details.first_chunk, details.first_token = details.first_chunk or now, tokens.first_at
        details.tokens, details.last_token = tokens.pieces, tokens.last_at
        if tokens.error is not None:
            raise FailedStream("stream_error", tokens.error)
        if self._in_bytes:
            self._in_bytes.feed(payload)

    def finish(self, call: Call, *, whole: bool) -> Failure | None:
        details, tokens = self._details, self._tokens
        tokens.finish()
        details.tokens = tokens.tokens
        details.first_token, details.last_token = tokens.first_at, tokens.last_at
        failure = self._failure(call, whole)
        if whole and tokens.unreadable:
            example = tokens.first_unreadable.decode(errors="replace")
            details.notices += (replace(_UNREADABLE, count=tokens.unreadable, example=example),)
        if whole and not failure:
            details.has_ending = tokens.has_ending
            self._share_time_among_tokens()
        return failure

    def _failure(self, call: Call, whole: bool) -> Failure | None:
        tokens = self._tokens
        if tokens.error is not None:  # it was in a last line that had no end
            return Failure(Outcome.MODEL_ERROR, self._status, "stream_error", tokens.error)
        if self._frames and self._frames.is_inside_frame:
            message = "The stream ended inside a frame"
            return Failure(Outcome.BAD_RESPONSE, self._status, "cut_frame", message)
        if whole and not (tokens.has_generated or tokens.has_other_format or self._may_be_empty):
            message = "The stream ended with no token that could be read, and no finish_reason"
            return Failure(Outcome.BAD_RESPONSE, self._status, "empty_stream", message)
        if self._in_bytes and self._in_text and not self._in_text.is_found:
            return self._in_bytes.finish(call, whole=whole)
        return None

    def _share_time_among_tokens(self) -> None:
        """Sets the tokens that `per_token` is divided by, or notes why there are none."""
        details, tokens = self._details, self._tokens
        if not tokens.pieces:
            if tokens.is_known_format:  # it had tokens, although none had text
                details.last_token = details.first_chunk
        elif tokens.last_at == tokens.first_at:
            if tokens.usage is None or tokens.tokens > 1:
                details.notices += (_ONE_PIECE,)
        elif (later := tokens.later_tokens()) is None:
            details.notices += (_HIDDEN_TOKENS,)
        else:
            details.later_tokens = later


def _failure_in(headers: dict[str, str], payload: bytes) -> FailedStream:
    code = headers.get(":exception-type") or headers.get(":error-code") or "StreamError"
    try:
        fields = orjson.loads(payload)
        message = ": ".join(filter(None, (fields.get("ErrorCode"), fields.get("Message"))))
    except (orjson.JSONDecodeError, AttributeError, TypeError):
        message = payload[: limits.ERROR_BODY_BYTES].decode(errors="replace")
    return FailedStream(code[: failures.LONGEST_CODE], headers.get(":error-message") or message)
