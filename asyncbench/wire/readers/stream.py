"""The reader of a streamed reply."""

from collections.abc import Callable
from dataclasses import replace

import orjson

from asyncbench.core import limits
from asyncbench.core.call import OTHER_FORMAT, Call, CallDetails, Failure, KeptReply, Notice
from asyncbench.core.plan import RequestKind
from asyncbench.core.request import Outcome
from asyncbench.core.units import KIB
from asyncbench.wire import failures
from asyncbench.wire.eventstream import FailedStream, FrameDecoder, is_failure, is_part
from asyncbench.wire.readers.base import keep_start, keep_whole
from asyncbench.wire.readers.expect import first_miss
from asyncbench.wire.readers.finder import TextFinder
from asyncbench.wire.tokens.counter import TokenCounter

_START_BYTES = 4 * KIB  # kept of every stream, in case it fails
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


class StreamReader:
    """Keeps the call's figures up to date as it reads, since a call can be given up at any time."""

    def __init__(
        self, details: CallDetails, reply: KeptReply, kind: RequestKind, *, framed: bool
    ) -> None:
        self._details, self._reply, self._kind = details, reply, kind
        self._status = reply.status
        self._may_be_empty = reply.status != 200 or kind.method == "HEAD"
        self._frames = FrameDecoder() if framed else None
        # What is expected may be in the stream's own bytes, or in the text that its tokens make.
        self._in_bytes = TextFinder(kind) if kind.expect_contains else None
        self._in_text = TextFinder(kind) if kind.expect_contains else None
        if kind.needs_whole_body:
            reply.text = bytearray()
        reads_text = self._in_text or reply.text is not None
        self._tokens = TokenCounter(_text_reader(self._in_text, reply) if reads_text else None)
        self._generation = generation = self._tokens.generation
        details.arrivals, details.piece_times = generation.arrivals, generation.piece_times

    def feed(self, data: bytes, now: int) -> None:
        if self._frames is None:
            self._read_payload(data, now)
            return
        if payload := self._frames.lone_part(data):
            self._read_payload(payload, now)
            return
        for headers, payload in self._frames.feed(data):
            if is_failure(headers):
                raise _failure_in(headers, payload)
            if payload and is_part(headers):
                self._read_payload(payload, now)

    def _read_payload(self, payload: bytes, now: int) -> None:
        details, tokens, reply = self._details, self._tokens, self._reply
        if reply.text is not None:
            keep_whole(reply.body, payload)
        elif len(reply.body) < _START_BYTES:
            keep_start(reply.body, payload, _START_BYTES)
        tokens.feed(payload, now)
        generation = self._generation
        if not details.first_answer:
            details.first_chunk = details.first_chunk or now
            details.first_token, details.first_answer = generation.first_at, generation.answer_at
        details.tokens, details.last_token = generation.pieces, generation.last_at
        if tokens.error is not None:
            raise FailedStream("stream_error", tokens.error)
        if self._in_bytes:
            self._in_bytes.feed(payload)

    def finish(self, call: Call, *, whole: bool) -> Failure | None:
        details, tokens, generation = self._details, self._tokens, self._generation
        tokens.finish()
        details.tokens, details.finish_reason = generation.tokens, generation.finish_reason
        details.is_counted = generation.usage is not None
        details.input_tokens, details.cached_tokens = generation.prompt_usage or (0, None)
        details.first_token, details.last_token = generation.first_at, generation.last_at
        details.first_answer = generation.answer_at
        self._reply.answer_start = generation.answer_start if generation.answer_at else None
        is_read = tokens.is_known_format or generation.pieces
        if not is_read:
            self._reply.text = None  # its bytes are all the text that it has
        failure = self._failure(whole)
        if whole and not (is_read or failure) and tokens.first_of_other_format:
            details.notices += (Notice(OTHER_FORMAT, "", example=tokens.first_of_other_format),)
        if whole and tokens.unreadable:
            example = tokens.first_unreadable.decode(errors="replace")
            details.notices += (replace(_UNREADABLE, count=tokens.unreadable, example=example),)
        if whole and not failure:
            details.has_ending = generation.has_ending
            self._share_time_among_tokens()
        return failure

    def _failure(self, whole: bool) -> Failure | None:
        tokens = self._tokens
        if tokens.error is not None:  # it was in a last line that had no end
            return Failure(Outcome.MODEL_ERROR, self._status, "stream_error", tokens.error)
        if self._frames and self._frames.is_inside_frame:
            message = "The stream ended inside a frame"
            return Failure(Outcome.BAD_RESPONSE, self._status, "cut_frame", message)
        has_content = self._generation.has_generated or tokens.first_of_other_format is not None
        if whole and not (has_content or self._may_be_empty):
            message = "The stream ended with no token that could be read, and no finish_reason"
            return Failure(Outcome.BAD_RESPONSE, self._status, "empty_stream", message)
        return self._miss() if whole else None

    def _miss(self) -> Failure | None:
        in_text, in_bytes, reply = self._in_text, self._in_bytes, self._reply
        if in_text and in_bytes and not (in_text.is_found or in_bytes.is_found):
            return in_bytes.failure(self._status)
        return first_miss(self._kind, self._status, reply.content)

    def _share_time_among_tokens(self) -> None:
        """Sets the tokens that `per_token` is divided by, or notes why there are none."""
        details, generation = self._details, self._generation
        if not generation.pieces:
            if self._tokens.is_known_format:  # it had tokens, although none had text
                details.last_token = details.first_chunk
        elif generation.last_at == generation.first_at:
            if generation.usage is None or generation.tokens > 1:
                details.notices += (_ONE_PIECE,)
        elif (later := generation.later_tokens()) is None:
            details.notices += (_HIDDEN_TOKENS,)
        else:
            details.later_tokens = later


def _text_reader(finder: TextFinder | None, reply: KeptReply) -> Callable[[bytes], None]:
    """Not a method, since a cycle would keep each stream's memory until the next collection."""

    def read(text: bytes) -> None:
        if finder:
            finder.feed(text)
        if reply.text is not None:
            reply.text += text

    return read


def _failure_in(headers: dict[str, str], payload: bytes) -> FailedStream:
    code = headers.get(":exception-type") or headers.get(":error-code") or "StreamError"
    try:
        fields = orjson.loads(payload)
        message = ": ".join(filter(None, (fields.get("ErrorCode"), fields.get("Message"))))
    except (orjson.JSONDecodeError, AttributeError, TypeError):
        message = payload[: limits.ERROR_BODY_BYTES].decode(errors="replace")
    return FailedStream(code[: failures.LONGEST_CODE], headers.get(":error-message") or message)
