import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.streams import chat, event, line, pieces, tgi
from tests.wire.counting import count


def delta(**fields):
    return {"choices": [{"delta": fields}]}


formats = st.sampled_from(
    [
        chat,
        tgi,
        lambda text: {"choices": [{"text": text}]},
        lambda text: delta(content=None, reasoning_content=text),
        lambda text: delta(tool_calls=[{"function": {"arguments": text}}]),
        lambda text: {"token": {"id": 1, "text": text, "log_prob": float("-inf")}},
        lambda text: {"outputs": [text]},
    ]
)
framings = st.sampled_from(
    [
        event,
        line,
        lambda message: b"data:" + line(message)[:-1] + b"\r\n\r\n",
        lambda message: b"data: " + line(message)[:-1] + b"\r\r",
        lambda message: b": keep-alive\n\nid: 1\nevent: message\n" + event(message),
        lambda message: b"\n" + line(message)[:-1],
        lambda message: line(message)[:-1],
        lambda message: b"data:" + line(message)[:-1],
    ]
)
texts = st.lists(st.text() | st.sampled_from([" ", "\n", "}", '"}}]}', "\u2028", "data: {}"]))


@given(formats, framings, texts, st.sampled_from([b"", b"\xef\xbb\xbf"]), st.lists(st.integers()))
def test_every_piece_of_text_is_one_token_wherever_the_reads_fall(form, write, sent, mark, cuts):
    stream = mark + b"".join(write(form(text)) for text in sent)
    counter, found = count(pieces(stream, cuts))
    assert found == [text for text in sent if text]
    assert (counter.generation.tokens, counter.error) == (len(found), None)


def test_only_generated_text_sets_the_times():
    reads = [delta(role="assistant", content=""), chat("a"), chat("b"), tgi("</s>", special=True)]
    counter, _ = count([*map(event, reads), event({"choices": []}), b"data: [DONE]\n\n"])
    assert (counter.generation.tokens, counter.generation.first_at, counter.generation.last_at) == (
        2,
        2,
        3,
    )


@pytest.mark.parametrize(
    ("last", "tokens"),
    [
        ({"choices": [], "usage": {"completion_tokens": 7}}, 7),
        (tgi("") | {"details": {"generated_tokens": 5, "finish_reason": "length"}}, 5),
        ({"choices": [], "usage": None, "error": None}, 1),
        ({"usage": {"completion_tokens": 10**30}}, 1),
    ],
)
def test_a_count_that_the_server_reports_wins(last, tokens):
    counter, _ = count([event(chat("several words")), event(last)])
    assert (counter.generation.tokens, counter.error) == (tokens, None)


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (event({"error": {"message": "No room", "code": 400}}) + b"data: [DONE]\n\n", "No room"),
        (event({"error": "No room", "error_type": "overloaded"}), "No room"),
        (event({"object": "error", "message": "No room"}), "No room"),
        (b"event: error\n" + event({"message": "No room"}), "No room"),
        (b"event: error\r\ndata: No room", "No room"),
        (line({"token": {"id": -1}, "details": {"finish_reason": "error"}}), "finish_reason"),
        (line({"choices": [{"delta": {}, "finish_reason": "error"}]}), "finish_reason"),
    ],
)
def test_a_failure_inside_the_stream(failure, message):
    for cut in range(len(failure)):
        counter, _ = count([event(chat("a")), *pieces(failure, [cut])])
        assert counter.generation.tokens == 1
        assert message in counter.error


def test_half_a_character_is_still_a_token():
    counter, _ = count([b'{"token": {"text": "\\ud83d"}}\n{"token": {"text": "\xf0\x9f"}}\n'])
    assert counter.generation.tokens == 2


def test_an_endless_line_is_let_go_of():
    counter, _ = count([b"x" * 500_000] * 5 + [b"\n" + line(tgi("a"))])
    assert counter.generation.tokens == 1


KEYS = "choices delta content text token outputs usage details error message tool_calls function"
anything = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=2),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS.split()), inner),
    max_leaves=8,
)


@given(anything.map(line) | st.binary() | st.just(b'{"error":' * 3000 + b"1" + b"}" * 3000))
def test_no_other_format_breaks_the_counter(odd):
    _, found = count([odd + b"\n", line(tgi("last"))])
    assert found[-1] == "last"
