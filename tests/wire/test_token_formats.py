"""A reply of two pieces, in the stream format of each server."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.streams import chat, event, line, pieces
from tests.wire.counting import count


def named(*messages):
    return [b"event: %b\n" % each["type"].encode() + event(each) for each in messages]


def spread(message):
    lines = json.dumps(message, indent=1).encode().splitlines()
    return b"".join(b"data: %b\r\n" % each for each in lines) + b"\r\n"


def sglang(*texts):
    counts = {"prompt_tokens": 11, "cached_tokens": 8}
    endings = [None, {"type": "length", "length": 2}]
    return [
        event({"text": text, "meta_info": counts | {"completion_tokens": n, "finish_reason": end}})
        for n, text, end in zip((1, 2), texts, endings, strict=True)
    ]


def block(**delta):
    return {"type": "content_block_delta", "index": 0, "delta": delta}


TEXTS = ("Hé", " you")
OLLAMA_END = {"done": True, "done_reason": "length", "prompt_eval_count": 11, "eval_count": 2}
OPENAI_USAGE = {
    "prompt_tokens": 11,
    "completion_tokens": 2,
    "prompt_tokens_details": {"cached_tokens": 8},
}
OPENAI_END = {"choices": [{"delta": {}, "finish_reason": "length"}], "usage": OPENAI_USAGE}
RESPONSE = {
    "status": "incomplete",
    "incomplete_details": {"reason": "max_output_tokens"},
    "usage": {"input_tokens": 11, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 8}},
}
ANTHROPIC_USAGE = {"input_tokens": 3, "cache_read_input_tokens": 8, "output_tokens": 1}
LLAMA_END = {"stop_type": "limit", "tokens_predicted": 2, "tokens_evaluated": 11}

# Each is the events, the prompt's tokens and those of them that were cached, and the reason.
FORMATS = {
    "triton": ([event({"model_name": "m", "text_output": text}) for text in TEXTS], None, None),
    "responses": (
        named(
            {"type": "response.created", "response": {"status": "in_progress", "usage": None}},
            *({"type": "response.output_text.delta", "delta": text} for text in TEXTS),
            {"type": "response.output_text.done", "text": "".join(TEXTS)},
            {"type": "response.incomplete", "response": RESPONSE},
        ),
        (11, 8),
        "max_output_tokens",
    ),
    "anthropic": (
        named(
            {"type": "message_start", "message": {"content": [], "usage": ANTHROPIC_USAGE}},
            {"type": "content_block_start", "content_block": {"type": "text", "text": ""}},
            {"type": "ping"},
            *(block(type="text_delta", text=text) for text in TEXTS),
            {
                "type": "message_delta",
                "delta": {"stop_reason": "max_tokens"},
                "usage": {"output_tokens": 2},
            },
            {"type": "message_stop"},
        ),
        (11, 8),
        "max_tokens",
    ),
    "ollama-chat": (
        [line({"model": "m", "message": {"content": text}, "done": False}) for text in TEXTS]
        + [line({"model": "m", "message": {"content": ""}} | OLLAMA_END)],
        (11, None),
        "length",
    ),
    "ollama-generate": (
        [line({"response": text, "done": False}) for text in TEXTS]
        + [line({"response": ""} | OLLAMA_END)],
        (11, None),
        "length",
    ),
    "llama.cpp": (
        [event({"content": text, "stop": False}) for text in TEXTS]
        + [event({"content": "", "stop": True, "timings": {"cache_n": 8}} | LLAMA_END)],
        (11, 8),
        "limit",
    ),
    "sglang-all-so-far": (sglang("Hé", "Hé you"), (11, 8), "length"),
    "sglang-only-new": (sglang(*TEXTS), (11, 8), "length"),
    "data-over-lines": ([*(spread(chat(t)) for t in TEXTS), spread(OPENAI_END)], (11, 8), "length"),
}


@pytest.mark.parametrize("name", FORMATS)
@given(cuts=st.lists(st.integers(), max_size=5))
def test_text_counts_and_reason_wherever_the_reads_fall(name, cuts):
    events, prompt, reason = FORMATS[name]
    counter, texts = count(pieces(b"".join(events), cuts))
    generation = counter.generation
    assert (tuple(texts), generation.tokens) == (TEXTS, 2)
    assert (generation.prompt_usage, generation.finish_reason) == (prompt, reason)
    assert (counter.error, counter.unreadable, counter.first_of_other_format) == (None, 0, None)


@pytest.mark.parametrize(
    "messages",
    [
        [{"choices": [{"delta": {"reasoning_content": "Hm"}}]}] * 2 + [chat("Yes")],
        [chat("<think>Hm"), chat("</think>\n"), chat("Yes")],
        [block(thinking="Hm")] * 2 + [block(text="Yes")],
        [{"type": "response.reasoning_text.delta", "delta": "Hm"}] * 2
        + [{"type": "response.output_text.delta", "delta": "Yes"}],
        [{"response": "", "thinking": "Hm", "done": False}] * 2
        + [{"response": "Yes", "done": False}],
    ],
)
def test_the_answer_begins_after_the_reasoning(messages):
    generation = count(map(event, messages))[0].generation
    assert (generation.first_at, generation.answer_at, generation.tokens) == (1, 3, 3)


def test_a_count_for_each_choice_is_added_up():
    one_choice = [*map(chat, TEXTS), OPENAI_END]
    assert count(map(event, one_choice * 2))[0].generation.tokens == 4
