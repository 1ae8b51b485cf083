"""Fuzz targets for the readers of replies. test_fuzzing.py runs them briefly.

For a long run, install atheris: python -m tests.wire.fuzzing TARGET -max_total_time=180
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import orjson

from asyncbench.core.call import Call, Failure
from asyncbench.core.plan import RequestKind
from asyncbench.core.request import Outcome
from asyncbench.wire.reply import ReplyParser
from tests.support.endings import BAD_ENDINGS, CHAT, DONE
from tests.support.streams import event, exception, frame, line, part, raw_frame

STREAM = RequestKind("stream", stream=True)
KINDS = [
    RequestKind("plain"),
    RequestKind("head", method="HEAD"),
    RequestKind("picky", expect_contains=b"cat", expect_status=(200, 404)),
    RequestKind("counted", read_usage=True, keep_reply=True),
    STREAM,
    replace(STREAM, expect_contains=b"aa", keep_reply=True),
]
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
CLOSED = Failure(Outcome.CONNECTION_ERROR, code="closed")


def check_replies(kind, data, *, signed, read_size):
    """Reads as a connection would, and checks that each call could be recorded and saved."""
    parser, call = ReplyParser(signed=signed), Call()
    parser.expect(call, kind)
    for now, start in enumerate(range(0, len(data), read_size), 1):
        if parser.feed(data[start : start + read_size], now):
            check_call(call, len(data))
            if not parser.is_reusable:
                return
            call = Call()
            parser.expect(call, kind)
    parser.closed(CLOSED, len(data) + 1, cleanly=True)
    check_call(call, len(data))


def check_call(call, size):
    details = call.extend()
    assert call.end > 0
    assert call.received <= size
    assert details.first_token <= details.last_token <= call.end
    assert 0 <= details.tokens < 2**62
    assert 0 <= details.later_tokens < 2**62
    assert bool(details.first_token) == bool(details.arrivals)
    assert not details.later_tokens or details.first_token < details.last_token
    assert orjson.dumps([call.variant, list(details.failure or ()), details.notices])


def choices(data):
    """The first two bytes of an input choose how the rest is read."""
    first, second = data[:2].ljust(2)
    return first, second or 4096, data[2:]


def http(data):
    choice, read_size, reply = choices(data)
    check_replies(
        KINDS[choice // 2 % len(KINDS)], reply, signed=bool(choice % 2), read_size=read_size
    )


def lines(data):
    """SSE and JSON Lines, as a stream or as a whole reply with `usage`."""
    choice, read_size, body = choices(data)
    check_replies(KINDS[3 + choice % 3], OK + b"\r\n" + body, signed=False, read_size=read_size)


def frames(data):
    """Event streams. Mostly the checksums are made right, or little would get past them."""
    choice, read_size, body = choices(data)
    if choice % 4:
        halves = (each.partition(b"|") for each in body.split(b"~"))
        body = b"".join(raw_frame(headers, payload) for headers, _, payload in halves)
    check_replies(STREAM, OK + b"\r\n" + body, signed=True, read_size=read_size)


def unframed(whole):
    headers_end = 12 + int.from_bytes(whole[4:8])
    return whole[12:headers_end] + b"|" + whole[headers_end:-4]


def sized(head, body):
    return head + b"Content-Length: %d\r\n\r\n" % len(body) + body


USAGE = {"completion_tokens": 51, "completion_tokens_details": {"reasoning_tokens": 40}}
DELTAS = [
    {"role": "assistant", "reasoning_content": ""},
    {"reasoning": "Well, let me see"},
    {"tool_calls": [{"function": {"name": "f", "arguments": "{"}}]},
]
BODIES = [
    *(first + ending for first, ending, _ in BAD_ENDINGS.values()),
    *(event({"choices": [{"delta": each}]}) + CHAT + event({"usage": USAGE}) for each in DELTAS),
    b"\xef\xbb\xbf: ping\n\nid: 1\n" + CHAT[:20] + b"\n\n" + DONE,
    line([{"generated_text": "a", "details": {"generated_tokens": 3}}]),
    b'{"token": {"text": "\\ud83d", "log_prob": -Infinity}}{"error": "\\ud83d"}',
]
FRAMES = [
    part(CHAT),
    exception("ModelStreamError", Message="Gone", ErrorCode="StreamBroken"),
    frame({":message-type": "error", ":error-code": "Oops", ":error-message": "No"}),
]
REPLIES = [
    sized(OK + b"x-Amzn-Invoked-Production-Variant: blue\r\n", line({"usage": USAGE})) * 2,
    b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n",
    b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\nmore",
    sized(
        b"HTTP/1.1 424 Failed\r\nx-amzn-ErrorType: ModelError:x\r\n",
        line({"Message": "Signature expired", "OriginalStatusCode": 503, "__type": "a#b"}),
    ),
    *(CHUNKED + b"%x\r\n%b\r\n0\r\nA: b\r\n\r\n" % (len(it), it) for it in (CHAT, FRAMES[0])),
]
SEEDS = {
    http: [bytes([choice, 0]) + reply for reply in REPLIES for choice in range(2 * len(KINDS))],
    lines: [bytes([choice, 40]) + body for body in BODIES for choice in range(3)],
    frames: [
        *(b"\0\x09" + FRAMES[0] + each for each in FRAMES),
        *(b"\1\x40" + unframed(FRAMES[0]) + b"~" + unframed(each) for each in FRAMES),
    ],
}

if __name__ == "__main__":
    import atheris

    name, *options = sys.argv[1:]
    [target] = [each for each in SEEDS if each.__name__ == name]
    atheris.instrument_all()
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS[target]):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([name, *options, corpus], target)
        atheris.Fuzz()
