"""How a stream ends, and which of its tokens share the time after the first."""

import pytest

from asyncbench.core.call import Call
from asyncbench.core.plan import RequestKind
from asyncbench.wire.reply import ReplyParser
from tests.support.endings import BAD_ENDINGS, CHAT, DONE, finishing, response
from tests.support.streams import chat, event, line, part, pieces, tgi
from tests.wire.fuzzing import CLOSED, OK, STREAM


def read(*reads, kind=STREAM, head=OK, signed=False):
    """The details of a reply whose reads come at the instants 1, 2, 3 and so on."""
    parser, call = ReplyParser(signed=signed), Call()
    parser.expect(call, kind)
    if not any(parser.feed(data, now) for now, data in enumerate([head + b"\r\n", *reads])):
        parser.closed(CLOSED, len(reads) + 1, cleanly=True)
    return call.extend()


def notices(details):
    return [notice.code for notice in details.notices]


def delta(**fields):
    return event({"choices": [{"delta": fields}]})


def usage(tokens, reasoning=None):
    details = None if reasoning is None else {"reasoning_tokens": reasoning}
    counts = {"completion_tokens": tokens, "completion_tokens_details": details}
    return event({"choices": [], "usage": counts})


ROLE = delta(role="assistant", content="")
WORD = event(chat(" word"))
THOUGHT = delta(reasoning_content=" think")


@pytest.mark.parametrize("name", BAD_ENDINGS)
def test_each_bad_ending_is_a_model_error_wherever_it_is_split(name):
    first, ending, words = BAD_ENDINGS[name]
    for cut in range(len(ending)):
        reads = [first, *pieces(ending, [cut])]
        for details in (read(*reads), read(*map(part, reads), signed=True)):
            assert details.failure[:3] == ("model_error", 200, "stream_error")
            assert words in details.failure.message
            assert (details.tokens, details.first_token) == (1, 1)


@pytest.mark.parametrize(
    "ending",
    [
        b"",
        DONE,
        *(event(finishing(each)) for each in ("stop", "length", "tool_calls", "repetition")),
        event(finishing("content_filter")),
        line(tgi("</s>", special=True) | {"details": {"finish_reason": "eos_token"}}),
        event(response("incomplete")),
        event({"error": None, "code": 200, "message": "done", "usage": None}),
        event(chat('{"error": "abort"}\nerror: 1')),
        b": error\n\nevent: done\ndata: [DONE]",
    ],
)
def test_a_stream_that_gave_text_and_closed_properly_is_ok(ending):
    details = read(WORD, WORD, ending)
    assert (details.failure, details.notices) == (None, ())


@pytest.mark.parametrize("depth", [200, 1_000, 5_000])
@pytest.mark.parametrize(("opening", "closing"), [(b'{"a":', b"}"), (b"[", b"]")])
@pytest.mark.parametrize("before", [b"", b'"id": 1, '])
def test_an_error_is_a_failure_however_deeply_it_is_nested(depth, opening, closing, before):
    nested = opening * depth + b"1" + closing * depth
    assert (
        read(CHAT, b'data: {%b"error": %b}\n\n' % (before, nested)).failure.code == "stream_error"
    )


def test_half_a_character_in_an_error_can_be_printed():
    assert read(b'{"error": "a\\ud83d"}\n').failure.message.encode() == b"a?"


@pytest.mark.parametrize(
    "reads",
    [
        [],
        [DONE],
        [b"\n", b": keep-alive\n\n", b"data:[DONE]"],
        [ROLE, DONE],
        [usage(0), DONE],
        [WORD[:30] + b"\n\n", DONE],
    ],
)
def test_a_stream_that_generated_nothing_is_a_failure(reads):
    for details in (read(*reads), read(*map(part, reads), signed=True)):
        assert details.failure[:3] == ("bad_response", 200, "empty_stream")


@pytest.mark.parametrize(
    ("reads", "is_known_format"),
    [
        ([ROLE, event(finishing("length")), usage(1), DONE], True),
        ([delta(content=""), DONE], True),
        ([event(tgi("</s>", special=True))], True),
        ([b"plain words"], False),
        ([b"data: plain words\n\n", DONE], False),
        ([event({"speech": "a"})], False),
        ([line({"choices": [{"message": {"content": "a"}, "finish_reason": "stop"}]})], False),
        ([b'{\n  "generated_text": "a"\n}'], False),
        ([b'{"audio": "' + b"x" * 600_000, b"x" * 600_000], False),
    ],
)
def test_a_stream_with_no_text_that_did_generate_is_ok(reads, is_known_format):
    details = read(*reads)
    assert (details.failure, details.first_token) == (None, 0)
    assert bool(details.last_token) == is_known_format


def test_a_reply_that_can_have_no_body_is_not_an_empty_stream():
    assert read(head=b"HTTP/1.1 204 No Content\r\n").failure is None
    assert read(kind=RequestKind("head", method="HEAD", stream=True)).failure is None


def counted(text, so_far):
    return event(chat(text) | {"usage": {"completion_tokens": so_far}})


@pytest.mark.parametrize(
    ("reads", "tokens", "later"),
    [
        ([ROLE, *[WORD] * 11], 11, 10),
        ([*[WORD] * 11, usage(11, 0)], 11, 10),
        ([*[WORD] * 11, usage(51, 40)], 51, 10),
        (
            [*[WORD] * 11, event({"usage": {"completion_tokens": 51, "reasoning_tokens": 40}})],
            51,
            10,
        ),
        ([*[delta(content="")] * 40, *[WORD] * 11, usage(51)], 51, 10),
        ([*[THOUGHT] * 40, *[WORD] * 11, usage(51, 40)], 51, 50),
        ([*[WORD] * 51, usage(51, 40)], 51, 50),  # its reasoning is in `content`
        ([*[WORD] * 11, usage(11, 40)], 11, 10),  # its count leaves reasoning out
        ([*[event(chat(" word" * 5))] * 10, usage(50)], 50, 45),
        ([WORD, *[event(chat(" word" * 5))] * 10, usage(51)], 51, 50),
        ([counted("a", 41), counted("bc", 43), counted("de", 45)], 45, 4),
        (
            [
                *[event(tgi(" word"))] * 3,
                event(tgi("", True) | {"details": {"generated_tokens": 4}}),
            ],
            4,
            2,
        ),
    ],
)
def test_only_tokens_that_came_after_the_first_text_share_the_time(reads, tokens, later):
    details = read(*reads)
    assert (details.tokens, details.later_tokens, details.notices) == (tokens, later, ())


@pytest.mark.parametrize(
    ("reads", "warning"),
    [
        ([event(chat(" word" * 50)), usage(50)], ["one_piece"]),
        (
            [line({"choices": [{"text": " word" * 50}], "usage": {"completion_tokens": 50}})],
            ["one_piece"],
        ),
        ([event(chat(" word" * 50))], ["one_piece"]),
        ([WORD * 50 + DONE], ["one_piece"]),
        ([WORD, usage(1)], []),
        ([*[WORD] * 11, usage(400)], ["hidden_tokens"]),
        ([delta(reasoning_content=""), *[WORD] * 11, usage(51)], ["hidden_tokens"]),
        ([delta(reasoning_details=[{"data": "x"}]), *[WORD] * 11, usage(51)], ["hidden_tokens"]),
        ([*[THOUGHT] * 5, *[WORD] * 11, usage(51, 40)], ["hidden_tokens"]),
    ],
)
def test_a_time_per_token_that_cannot_be_known_is_not_given(reads, warning):
    details = read(*reads)
    assert (details.failure, details.later_tokens, notices(details)) == (None, 0, warning)


@pytest.mark.parametrize("write", [event, line])
def test_unreadable_events_are_counted_and_the_first_is_kept(write):
    whole = write(chat(" word"))
    cut = [whole[:length] + b"\n\n" for length in (30, 25, 20, 15, 12, 10, 8)]
    details = read(whole, *cut, whole, whole[:40])
    [notice] = details.notices
    assert (details.failure, details.tokens) == (None, 2)
    assert (notice.code, notice.count) == ("unreadable_events", 8)
    assert notice.example == whole[:30].decode().strip()


@pytest.mark.parametrize(
    ("reply", "tokens"),
    [
        ({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 7}}, 7),
        ({"usage": {"output_tokens": 7}}, 7),
        ({"meta_info": {"completion_tokens": 7}}, 7),
        ([{"details": {"generated_tokens": 3}}, {"details": {"generated_tokens": 4}}, 5], 7),
        ({"generated_text": '"completion_tokens": 7'}, 0),
        ({"usage": {"completion_tokens": True}}, 0),
        ("text", 0),
    ],
)
def test_a_whole_reply_gives_its_count_of_tokens_or_a_warning(reply, tokens):
    details = read(*pieces(line(reply), [5, 20]), kind=RequestKind("whole", read_usage=True))
    assert (details.failure, details.tokens) == (None, tokens)
    assert notices(details) == ([] if tokens else ["no_usage"])


def test_expect_is_checked_on_a_reply_whose_usage_is_read():
    kind = RequestKind("whole", read_usage=True, expect_contains=b"cat")
    assert read(line({"usage": {"completion_tokens": 7}}), kind=kind).failure.code == "expect"
