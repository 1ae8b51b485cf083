"""Parses HTTP replies into calls."""

from typing import Final

from httptools import (
    HttpParserCallbackError,
    HttpParserError,
    HttpParserUpgrade,
    HttpResponseParser,
)

from asyncbench.core import limits
from asyncbench.core.call import Call, Failure, KeptReply
from asyncbench.core.plan import RequestKind
from asyncbench.core.units import KIB
from asyncbench.wire.eventstream import BrokenStream
from asyncbench.wire.failures import BODY_UNREAD, HEAD_TOO_LONG, not_http
from asyncbench.wire.headers import VARIANT, HeadSummary, find_header
from asyncbench.wire.layouts import Layouts, ReplyLayout
from asyncbench.wire.readers.base import BodyReader, end_stream
from asyncbench.wire.readers.choice import body_reader

_HEAD_END: Final = b"\r\n\r\n"
_SMALL_REPLY: Final = 2048
_LARGEST_LAID_OUT: Final = 16 * KIB  # a larger reply seldom comes in one read


class ReplyParser:
    """Parses the replies on one connection, with httptools to check and frame them.

    The few headers that matter are looked up in the raw head, since a callback for each would cost
    more than all the rest of a request.
    """

    __slots__ = (
        "_call", "_head", "_in_head", "_is_done", "_kind", "_layouts", "_parser", "_reader",
        "_signed", "_variant", "_variant_at", "_variant_line", "fed_at", "is_reusable",
        "is_stream", "replies", "status",
    )  # fmt: skip

    def __init__(self, layouts: Layouts | None = None, *, signed: bool) -> None:
        self._layouts = layouts or Layouts()
        self.is_reusable = self.is_stream = False
        self._signed = signed
        self._parser = HttpResponseParser(self)
        self._variant_at, self._variant_line, self._variant = 0, b"", ""
        self.status = self.fed_at = self.replies = 0

    @property
    def awaits_reuse(self) -> bool:
        """Whether the last reply said keep-alive, and nothing of another has come."""
        return self.is_reusable and (self._is_done or not self._head)

    def expect(self, call: Call, kind: RequestKind) -> None:
        self._call = call
        self._kind = kind
        self._head = b""
        self._in_head = True
        self._is_done = False
        self._reader: BodyReader | None = None

    def feed(self, data: bytes, now: int) -> bool:
        """Parses more bytes, and says whether the call has ended. Only a bug of ours raises."""
        self.fed_at = now
        call, is_first = self._call, False
        if self._in_head:
            if is_first := not call.first_byte:
                call.first_byte = now
                layout = self._layouts.by_size.get(len(data))
                if layout is not None and layout.fixed_parts_of(data) == layout.fixed_parts:
                    self._read_laid_out(data, layout)
                    return True
            self._head += data
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            self._on_parser_error(error)
        if self._is_done:
            call.end = now
            if self._reader is not None:
                self._finish_body(None)
            if is_first and self.is_reusable and self._layouts.wants_another():
                self._learn_layout(data)
            return True
        if self._in_head and len(self._head) > limits.RESPONSE_HEAD_BYTES:
            self._fail(HEAD_TOO_LONG)
            call.end = now
        return self._is_done

    def _read_laid_out(self, reply: bytes, layout: ReplyLayout) -> None:
        call, kind, summary = self._call, self._kind, layout.summary
        call.variant, call.end = summary.variant, self.fed_at
        self.status = summary.status
        self.replies += 1
        self._in_head = self.is_stream = False
        self.is_reusable = kind.keep_alive
        if summary.status == 200 and kind.is_plain:
            call.received, self._is_done = len(reply) - layout.body_at, True
            return
        head, body = reply[: layout.body_at - len(_HEAD_END)], reply[layout.body_at :]
        if layout.failure is not None and kind.is_plain and body == layout.error_body:
            details = call.extend()
            details.failure, details.reply = layout.failure, KeptReply(summary.status, head)
            details.reply.body += body
            call.received, self._is_done = len(body), True
            return
        self._choose_reader(head, summary)
        if body:
            self.on_body(body)
        self._is_done = True
        self._finish_body(None)
        if kind.is_plain and self.is_reusable and call.details is not None and not summary.encoding:
            layout.failure, layout.error_body = call.details.failure, body

    def _learn_layout(self, reply: bytes) -> None:
        head, _, body = reply.partition(_HEAD_END)
        # The sizes differ if the body was in chunks, or anything else came with the reply.
        is_whole = len(body) == self._call.received and self._kind.method != "HEAD"
        if is_whole and len(reply) <= _LARGEST_LAID_OUT:
            self._layouts.learn(reply, len(reply) - len(body), HeadSummary(self.status, head))

    def closed(self, cut: Failure, now: int, *, cleanly: bool) -> None:
        """Ends the call with the failure `cut`, unless a close is how this body ends."""
        self._call.end = now
        head = self._head.partition(_HEAD_END)[0].lower()
        is_framed = b"\r\ncontent-length:" in head or b"\r\ntransfer-encoding:" in head
        self._finish_body(None if cleanly and not self._in_head and not is_framed else cut)

    def on_headers_complete(self) -> None:
        if self._is_done:  # a reply that nobody asked for
            self.is_reusable = False
            return
        status = self.status = self._parser.get_status_code()
        self.replies += 1
        head, line = self._head, self._variant_line
        # Nearly every reply is a small success that names the same variant as the last, or none.
        if (
            status == 200
            and len(head) < _SMALL_REPLY
            and self._kind.is_plain
            and (
                head.startswith(line, self._variant_at) if line else head.lower().find(VARIANT) < 0
            )
        ):
            self._in_head = self.is_stream = False
            self._call.variant = self._variant
        else:
            self._read_head(status)

    def _read_head(self, status: int) -> None:
        head, _, rest = self._head.partition(_HEAD_END)
        if status < 200 and status != 101:
            self._head = rest
            self.replies -= 1
            return
        self._head, self._in_head = head, False
        if not (self._variant_line and head.startswith(self._variant_line, self._variant_at)):
            self._variant_at, self._variant_line, self._variant = find_header(head, VARIANT)
        self._call.variant = self._variant
        if len(head) > limits.RESPONSE_HEAD_BYTES:
            self._fail(HEAD_TOO_LONG)
            return
        self._choose_reader(head, HeadSummary(status, head))
        if self._kind.method == "HEAD":  # the parser would wait for a body, so it is replaced
            self.on_message_complete()
            self._parser = HttpResponseParser(self)

    def _choose_reader(self, head: bytes, summary: HeadSummary) -> None:
        self.is_stream = self._kind.stream and summary.status == 200
        self._reader = body_reader(self._call, self._kind, head, summary, signed=self._signed)

    def on_body(self, data: bytes) -> None:
        if self._is_done:
            self.is_reusable = False
            return
        self._call.received += len(data)
        if self._reader is not None:
            try:
                self._reader.feed(data, self.fed_at)
            except BrokenStream as error:
                self._fail(end_stream(self._reader, self._call, self.status, error))

    def on_message_complete(self) -> None:
        if not (self._in_head or self._is_done):
            self._is_done = True
            self.is_reusable = self._parser.should_keep_alive() and self._kind.keep_alive

    def _on_parser_error(self, error: Exception) -> None:
        if isinstance(error, HttpParserCallbackError):
            raise error.__context__ or error
        self.is_reusable = False
        if not self._is_done:
            self._fail(not_http(str(error)))

    def _fail(self, failure: Failure) -> None:
        self._call.extend().failure = failure
        self._is_done, self.is_reusable, self._reader = True, False, None

    def _finish_body(self, cut: Failure | None) -> None:
        if self.status in BODY_UNREAD:
            self.is_reusable = False
        found = self._reader and self._reader.finish(self._call, whole=cut is None)
        self._reader = None  # or an idle connection would hold the body
        if failure := found or cut:
            self._call.extend().failure = failure
