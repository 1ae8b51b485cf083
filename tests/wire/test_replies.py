import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncbench.core.call import Call, Failure
from asyncbench.core.plan import RequestKind
from asyncbench.wire.failures import from_reply, redact
from asyncbench.wire.reply import ReplyParser
from tests.support.streams import chat, event, exception, part, pieces

PLAIN = RequestKind("plain")
STREAM = RequestKind("stream", stream=True)
PICKY = RequestKind("picky", expect_contains=b"cat")
CUT = Failure("connection_error", code="cut")
OK = b"HTTP/1.1 200 OK\r\n"
BLUE = b"x-Amzn-Invoked-Production-Variant: blue\r\n"
TOKENS = part(event(chat("é"))) * 2
BROKEN = TOKENS + exception("ModelStreamError")


def sized(body, head=OK):
    return head + b"Content-Length: %d\r\n\r\n" % len(body) + body


def chunked(*chunks):
    body = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in (*chunks, b""))
    return OK + b"Transfer-Encoding: chunked\r\n\r\n" + body


def read(kind, reads, parser=None):
    """Its code or "ok", bytes, variant and tokens. The server closes after the last read."""
    parser, call = parser or ReplyParser(signed=True), Call()
    parser.expect(call, kind)
    if not any(parser.feed(data, 1) for data in reads):
        parser.closed(CUT, 1, cleanly=True)
    details = call.extend()
    return (
        details.failure.code if details.failure else "ok",
        call.received,
        call.variant,
        details.tokens,
    )


KEPT_ALIVE = [
    (PLAIN, sized(b"hi", OK + BLUE), ("ok", 2, "blue", 0)),
    (PLAIN, sized(b"", OK + BLUE.replace(b"blue", b"blue-2")), ("ok", 0, "blue-2", 0)),
    (PLAIN, sized(b"\r\n" + BLUE), ("ok", 2 + len(BLUE), "", 0)),
    (PLAIN, b"HTTP/1.1 100 Continue\r\n\r\n" + sized(b"hi", OK + BLUE), ("ok", 2, "blue", 0)),
    (PLAIN, b"HTTP/1.1 204 No Content\r\n\r\n", ("ok", 0, "", 0)),
    (PLAIN, sized(b"{}", b"HTTP/1.1 400 Bad\r\nX-Amzn-ErrorType: Odd:x\r\n"), ("Odd", 2, "", 0)),
    (RequestKind("head", method="HEAD"), OK + b"Content-Length: 9\r\n\r\n", ("ok", 0, "", 0)),
    (PICKY, chunked(b"a c", b"a", b"t"), ("ok", 5, "", 0)),
    (PICKY, chunked(b"ca", b"-t"), ("expect", 4, "", 0)),
    (STREAM, chunked(TOKENS[:50], TOKENS[50:]), ("ok", len(TOKENS), "", 2)),
]
LAST_ON_ITS_CONNECTION = [
    (STREAM, sized(BROKEN), ("ModelStreamError", len(BROKEN), "", 2)),
    (PLAIN, OK + b"\r\nuntil the end", ("ok", 13, "", 0)),
    (PLAIN, sized(b"whole")[:-1], ("cut", 4, "", 0)),
    (PLAIN, chunked(b"whole")[:-2], ("cut", 5, "", 0)),
    (PLAIN, b"HTTP/1.1 100 Continue\r\n\r\n", ("cut", 0, "", 0)),
    (PLAIN, b"220 mail.test ready\r\n", ("not_http", 0, "", 0)),
]


@pytest.mark.parametrize(("kind", "reply", "right"), KEPT_ALIVE + LAST_ON_ITS_CONNECTION)
def test_a_reply_reads_the_same_wherever_it_is_split(kind, reply, right):
    for cuts in [range(len(reply)), *([cut] for cut in range(len(reply)))]:
        assert read(kind, pieces(reply, cuts)) == right


@given(st.lists(st.tuples(st.sampled_from(KEPT_ALIVE), st.lists(st.integers(0, 999), max_size=4))))
def test_nothing_of_one_reply_carries_over_to_the_next(replies):
    parser = ReplyParser(signed=True)
    for (kind, reply, right), cuts in replies:
        assert read(kind, pieces(reply, cuts), parser) == right
        assert parser.is_reusable


@given(st.sampled_from(KEPT_ALIVE), st.integers(0, 999), st.binary(min_size=1, max_size=8))
def test_a_damaged_reply_is_an_outcome_and_never_an_exception(case, at, damage):
    kind, reply, _ = case
    at %= len(reply)
    damaged = reply[:at] + damage + reply[at + 1 :]
    code, received, _, tokens = read(kind, [damaged])
    assert received <= len(damaged)
    if kind is STREAM and code == "ok":
        assert tokens in (0, 2)


@pytest.mark.parametrize(
    ("status", "header", "body", "right"),
    [
        (500, "", b'{"Code": "SlowDown", "Message": "Wait"}', ("throttled", "SlowDown", "Wait")),
        (
            429,
            "ModelError",
            b'{"code": "Other"}',
            ("model_error", "ModelError", '{"code": "Other"}'),
        ),
        (400, "", b'{"code": 7, "message": null}', ("http_error", None, "")),
        (424, "", b"[1]", ("http_error", None, "[1]")),
    ],
)
def test_the_code_wins_over_the_status(status, header, body, right):
    failure = from_reply(status, header, body, signed=False)
    assert (failure.outcome, failure.code, failure.message) == right


def test_a_secret_is_masked_in_every_spelling_and_before_the_cut():
    assert redact("ab/c+d ab%2Fc%2Bd\nab\\/c+d", ["ab/c+d"]) == "*** *** ***"
    assert redact("x" * 490 + "secret" * 50 + "y" * 50, ["secret" * 50]).endswith("x***yyyy...")


@pytest.mark.parametrize(
    ("message", "key"),
    [
        ("Inference Component Name header is required for endpoints", "target.inference_component"),
        ("Inference Component Name header is not allowed for", "Remove target.inference_component"),
        ("Inference Component part of account 1 not found.", "target.inference_component"),
        ("Endpoint e is not a multi-model endpoint and does not support", "Remove [models]"),
        ("Request 18 is missing a target model header, which is required", "Add [models]"),
        ("Variant green not found for Request 18", "target.variant"),
        ("Inference Component has no capacity to process this request", ""),
        ("Failed to download model data: the key was not found", ""),
    ],
)
def test_a_request_that_is_routed_wrongly_is_a_refusal_that_names_our_key(message, key):
    body = json.dumps({"message": message}).encode()
    refusal = from_reply(400, "ValidationError", body, signed=True).refusal
    assert key in refusal and bool(refusal) == bool(key)
    assert not from_reply(424, "ModelError", body, signed=True).refusal
