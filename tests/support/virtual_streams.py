"""Streams through the real readers and engine, on the virtual clock."""

from functools import partial
from unittest.mock import patch

from asyncbench.wire.reply import ReplyParser
from tests.support import virtual
from tests.support.endings import DONE
from tests.support.streams import chat, event
from tests.support.virtual import MS, ORIGIN

BLUE = b"x-Amzn-Invoked-Production-Variant: blue\r\n"
HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n" + BLUE + b"\r\n"
WORD = event(chat(" word"))
STREAM = {"body": "{}", "stream": True}


class StreamingTransport(virtual.ScriptedTransport):
    """`answer(sent)` gives the reply's parts, each with the milliseconds that pass before it.

    It may give an error instead, as (status, body).
    """

    def send(self, call):
        kind, body, model = call.resolve(self._plan)
        call.sent = self._clock.now()
        at, data = call.sent - ORIGIN, (call.details and call.details.body) or body.data
        sent = virtual.Sent(at, call.index, call.user, model, kind.name, data, self._worker)
        self._log.append(sent)
        parser = ReplyParser(signed=False)
        parser.expect(call, kind)
        head, parts = HEAD, self._answer(sent)
        if isinstance(parts, tuple):
            head, parts = HEAD.replace(b"200", b"%d" % parts[0]), [(1, parts[1])]
        self._read(call, parser, iter([*parts, (0, b"")]), call.sent, head)

    def _read(self, call, parser, parts, written_at, data):
        if parser.feed(data, self._clock.now()):
            self.listener.done(call)
            return
        gap_ms, part = next(parts)
        written_at += round(gap_ms * MS)  # the server does not wait for a stalled reader
        chunk = b"%x\r\n%b\r\n" % (len(part), part)
        call.holder = self._clock.at(
            written_at, partial(self._read, call, parser, parts, written_at, chunk)
        )


def run_streams(data, parts, **options):
    answer = parts if callable(parts) else lambda sent: parts
    with patch.object(virtual, "ScriptedTransport", StreamingTransport):
        return virtual.run_virtually({"request": STREAM, **data}, answer, **options)


def words(count, gap_ms=20, first_ms=10, piece=WORD):
    return [(first_ms, piece), *[(gap_ms, piece)] * (count - 1), (first_ms, DONE)]


def usage(tokens, **more):
    return (0, event({"choices": [], "usage": {"completion_tokens": tokens, **more}}))
