"""Whole runs of `chat`, against a scripted server and against the simulator."""

import json
from statistics import mean

import pytest

import asyncbench as ab
from tests.support.figures import codes
from tests.support.language import CALIBRATION_CALLS, Model
from tests.support.server import Server
from tests.support.streams import part

STAGE = {"users": 4, "requests": 24}
FAST = {"latency": 0.001, "token_time": 0.001}


def script_of(model):
    def script(exchange):
        asked = model.read(exchange.body)
        if asked.input_tokens > 1000:
            exchange.reply(400, b"Over the context")
        elif not asked.body["stream"]:
            usage = {"prompt_tokens": asked.input_tokens, "completion_tokens": asked.output_tokens}
            choice = {"message": {"content": "Whole"}, "finish_reason": "length"}
            exchange.reply(200, json.dumps({"choices": [choice], "usage": usage}).encode())
        else:
            is_framed = exchange.path.endswith("response-stream")
            exchange.stream(map(part if is_framed else bytes, model.events(asked)), 0.001)

    return script


def run(chat, stage=STAGE, *, simulate=False, **tables):
    spec = ab.Spec.from_dict({"request": {"chat": chat}, "stage": stage, **tables})
    return ab.run(spec, simulate=simulate)


@pytest.mark.parametrize(
    ("transport", "stream", "processes"),
    [
        (None, True, 2),
        (None, False, 1),
        ("native", True, 1),
        ("aiobotocore", True, 1),
        ("aiobotocore", False, 1),
    ],
)
def test_our_counts_are_the_servers(transport, stream, processes):
    model = Model()
    with Server(script_of(model)) as server:
        endpoint = {"endpoint": "llm", "endpoint_url": server.url, "transport": transport}
        target = endpoint if transport else {"url": server.url}
        chat = {"input_tokens": 800, "output_tokens": 4, "stream": stream}
        result = run(chat, target=target, load={"processes": processes})
    total, lengths = result.total, [asked.input_tokens for asked in model.log[-24:]]
    assert (total.ok, total.input_tokens, total.output_tokens) == (24, sum(lengths), 96)
    assert mean(lengths) == pytest.approx(800, rel=0.03)
    assert total.first_token_ms.count == (24 if stream else 0)
    assert {"authorization" in each.headers for each in server.log} == {bool(transport)}


def test_a_seed_repeats_the_lengths_but_not_the_text_that_a_cache_would_hold():
    def sent():
        model, chat = Model(), {"input_tokens": 50, "output_tokens": [1, 9]}
        with Server(script_of(model)) as server:
            run(chat, {"users": 1, "requests": 6}, target={"url": server.url}, load={"seed": 1})
        return [asked.output_tokens for asked in model.log], {asked.texts[0] for asked in model.log}

    (lengths, texts), (lengths_again, texts_again) = sent(), sent()
    assert lengths == lengths_again
    assert texts.isdisjoint(texts_again)


def test_a_killed_run_keeps_its_figures(tmp_path):
    chat = {"input_tokens": 100, "output_tokens": 3, "prefix": {"tokens": 64}}
    spec = ab.Spec(request={"chat": chat}, stage=STAGE, simulator=FAST, slo={"good": "itl < 1s"})
    whole = ab.run(spec, simulate=True, out=tmp_path).total
    (tmp_path / "result.json").unlink()
    assert ab.load_result(tmp_path).total == whole
    assert (whole.cached_tokens, whole.finish_reasons) == (23 * 64, {"length": 24})


def test_an_unstreamed_reply_is_fed_back():
    model = Model()
    with Server(script_of(model)) as server:
        chat = {"input_tokens": 30, "output_tokens": 2, "stream": False, "turns": 2}
        run(chat, {"users": 1, "requests": 1}, target={"url": server.url})
    assert model.log[-1].texts[1] == "Whole"


def test_a_prompt_over_the_limit_ends_the_run_before_its_load():
    with Server(script_of(Model())) as server, pytest.raises(ab.StartError) as caught:
        run({"input_tokens": [10, 1200]}, target={"url": server.url}, load={"processes": 2})
    assert "Over the context" in str(caught.value)
    assert "Lower chat.input_tokens" in str(caught.value)
    assert len(server.log) == CALIBRATION_CALLS


@pytest.mark.parametrize("api", ["chat", "completions", "tgi"])
def test_the_simulator_answers_each_api_with_usage(api):
    chat = {"api": api, "input_tokens": 200, "output_tokens": 3}
    result = run(chat, simulate=True, simulator=FAST)
    total = result.total
    assert (total.input_tokens, total.output_tokens) == (24 * 200, 24 * 3)
    assert (total.finish_reasons, result.verdict.status) == ({"length": 24}, "passed")
    assert result.warmup.requests == 3


def test_a_send_function_gets_the_prompts_and_may_count_them():
    async def send(request):
        asked = Model().read(request.body)
        return ab.Reply(input_tokens=asked.input_tokens, output_tokens=asked.output_tokens)

    result = ab.run(ab.Spec(request={"chat": {"input_tokens": 99}}, stage=STAGE), send=send)
    assert result.total.mean_input_tokens == 99
    assert "no_tokens" not in codes(result.verdict.warnings)
