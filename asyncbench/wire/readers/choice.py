"""Chooses the reader that a reply needs."""

from asyncbench.core.call import Call, KeptReply
from asyncbench.core.plan import RequestKind
from asyncbench.wire.headers import HeadSummary
from asyncbench.wire.readers.base import BodyReader
from asyncbench.wire.readers.compression import decompressing
from asyncbench.wire.readers.plain import ContainsReader, ErrorReader, WholeReader
from asyncbench.wire.readers.stream import StreamReader


def body_reader(
    call: Call, kind: RequestKind, head: bytes, summary: HeadSummary, *, signed: bool
) -> BodyReader | None:
    """The reader for this reply, or None if its body need only be counted."""
    status = summary.status
    reply = KeptReply(status, head)
    is_error = not (status in kind.expect_status if kind.expect_status else 200 <= status < 300)
    is_stream = kind.stream and status < 300
    if is_error or is_stream or kind.keep_reply or kind.keep_head:
        call.extend().reply = reply
    reader: BodyReader
    if is_error:
        reader = ErrorReader(reply, kind, summary.error_type, signed=signed)
    elif is_stream:
        reader = StreamReader(call.extend(), reply, kind, framed=signed)
    elif kind.needs_whole_body or kind.read_usage:
        reader = WholeReader(reply, kind)
    elif kind.expect_contains:
        reader = ContainsReader(reply, kind)
    else:
        return None
    if summary.encoding:
        is_checked = not is_error and (is_stream or kind.checks_body)
        return decompressing(reader, summary.encoding, status, is_checked=is_checked)
    return reader
