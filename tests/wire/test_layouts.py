"""A reply that is recognised by its layout reads as it does when it is parsed."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncbench.core.call import Call
from asyncbench.core.plan import RequestKind
from asyncbench.wire.layouts import Layouts
from asyncbench.wire.reply import ReplyParser
from tests.support.streams import chat, event, part

PLAIN = RequestKind("plain")
KINDS = [
    PLAIN,
    RequestKind("picky", expect_contains=b"cat"),
    RequestKind("kept", keep_reply=True),
    RequestKind("stream", stream=True),
    RequestKind("created", expect_status=(201,)),
    RequestKind("closing", keep_alive=False),
]
# The choices in each list have one length, so that only their bytes tell two replies apart.
STATUSES = [b"200", b"201", b"400", b"413"]
HEADERS = [
    b"x-Amzn-Invoked-Production-Variant: blue",
    b"x-Amzn-Invoked-Production-Variant: pink",
    b"x-amzn-ErrorType:   ThrottlingException",
    b"Connection:                       close",
    b"Content-Encoding:                  gzip",
    b"Not a header                           ",
]
TOKEN = part(event(chat("cat")))
BODIES = [each.ljust(len(TOKEN)) for each in (b"cat", b'{"code": "Odd"}', gzip.compress(b"cat"))]


def reply(status=b"200", header=HEADERS[0], body=BODIES[0], number=0):
    return (
        b"HTTP/1.1 %b Any\r\nx-amzn-RequestId: id-%04d\r\n%b\r\nDate: second %04d\r\n"
        b"Content-Length: %d\r\n\r\n%b" % (status, number, header, number, len(body), body)
    )


def read(kind, data, layouts):
    """All that is known once a new connection has read the reply."""
    parser, call = ReplyParser(layouts, signed=True), Call()
    parser.expect(call, kind)
    has_ended = parser.feed(data, 7)
    details, kept = call.extend(), call.extend().reply
    return (
        (has_ended, parser.is_reusable, parser.is_stream, parser.status, parser.replies),
        (call.first_byte, call.end, call.received, call.variant),
        (details.failure, details.tokens, kept and (kept.status, kept.head, kept.body)),
    )


def taught(data, kind=PLAIN):
    layouts = Layouts()
    read(kind, data, layouts)
    return layouts


def test_only_the_date_the_id_and_the_body_may_differ():
    layout = taught(reply()).by_size[len(reply())]
    assert layout.fixed_parts_of(reply(body=BODIES[1], number=1234)) == layout.fixed_parts
    free = [
        at
        for at in range(layout.body_at)
        if layout.fixed_parts_of(reply()[:at] + b"\0" + reply()[at + 1 :]) == layout.fixed_parts
    ]
    assert bytes(reply()[at] for at in free) == b" id-0000 second 0000"


heads = st.tuples(st.sampled_from(STATUSES), st.sampled_from(HEADERS))


@settings(max_examples=400)
@given(heads, st.none() | heads, st.sampled_from([*BODIES, TOKEN]), st.sampled_from(KINDS))
def test_a_reply_reads_the_same_whatever_came_before(first, other, body, kind):
    data = reply(*(other or first), body, number=42)
    layouts = taught(reply(*first))
    read(PLAIN, reply(*first, BODIES[1]), layouts)  # an error's failure is kept from here on
    assert read(kind, data, layouts) == read(kind, data, Layouts())


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", PLAIN),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + reply(), PLAIN),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n", RequestKind("head", method="HEAD")),
        (b"HTTP/1.1 200 OK\r\n\r\nuntil the close", PLAIN),
        (reply() + b"HTT", PLAIN),
        (reply()[:-1], PLAIN),
    ],
)
def test_a_reply_whose_size_is_not_that_of_its_head_and_body_teaches_nothing(data, kind):
    assert taught(data, kind).by_size == {}
