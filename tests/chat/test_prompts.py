"""Prompts of a given length, held against the log of a model that has its own tokenizer."""

from collections import Counter
from statistics import mean, stdev

import pytest

from asyncbench.engine.events import Refused, Stop
from tests.support.figures import codes
from tests.support.language import CALIBRATION_CALLS, Model, run_chat, tokens_in
from tests.support.virtual_streams import run_streams

MANY = {"rate": 500, "requests": 400}


def openings(log, words=4):
    return Counter(tuple(asked.texts[0].split()[:words]) for asked in log)


@pytest.mark.parametrize("api", ["chat", "completions", "tgi"])
@pytest.mark.parametrize("length", [128, 3000])
def test_lengths_are_learnt_from_the_server_by_every_worker(api, length):
    chat = {"api": api, "input_tokens": length, "output_tokens": 5}
    trial, log = run_chat(chat, workers=2)
    total = trial.result.total
    assert (total.ok, len(log), trial.result.warmup.ok) == (40, 40, CALIBRATION_CALLS)
    assert total.input_tokens == sum(asked.input_tokens for asked in log)
    assert (total.output_tokens, total.finish_reasons) == (200, {"length": 40})
    for worker in (0, 1):
        own = [a for a, sent in zip(log, trial.sent[-40:], strict=True) if sent.worker == worker]
        assert mean(asked.input_tokens for asked in own) == pytest.approx(length, rel=0.03)
    assert trial.result.verdict.warnings == []


def test_lengths_are_drawn_as_the_spec_says():
    chat = {"input_tokens": {"mean": 400, "stddev": 80}, "output_tokens": [1, 3]}
    _, log = run_chat(chat, MANY)
    lengths = [asked.input_tokens for asked in log]
    assert mean(lengths) == pytest.approx(400, rel=0.05)
    assert stdev(lengths) == pytest.approx(80, rel=0.15)
    assert {asked.output_tokens for asked in log} == {1, 2, 3}


def test_no_two_prompts_begin_alike():
    _, log = run_chat({"input_tokens": 40, "output_tokens": 1}, MANY, workers=3)
    assert len(openings(log)) == 400


def test_all_workers_share_the_prefixes_and_they_are_part_of_the_length():
    chat = {"input_tokens": 600, "output_tokens": 1, "prefix": {"tokens": 400, "count": 3}}
    _, log = run_chat(chat, MANY, workers=2)
    systems = {asked.texts[0] for asked in log}
    assert [tokens_in(text) for text in systems] == [pytest.approx(400, rel=0.1)] * 3
    assert len({asked.texts[1] for asked in log}) == 400
    assert mean(asked.input_tokens for asked in log) == pytest.approx(600, rel=0.05)


def test_the_body_asks_for_a_stream_usage_and_an_exact_length():
    extra = {"temperature": 0, "stream_options": {"continuous_usage_stats": True}}
    _, log = run_chat({"model": "m", "output_tokens": 2, "extra": extra})
    assert log[0].body | {"messages": []} == {
        "model": "m",
        "messages": [],
        "max_tokens": 2,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True, "continuous_usage_stats": True},
        "temperature": 0,
    }


def test_a_server_that_does_not_know_ignore_eos_is_not_sent_it():
    model = Model(lambda usage: usage | {"completion_tokens": 1})
    trial, log = run_chat({"output_tokens": 9, "extra": {"ignore_eos": False}}, model=model)
    assert "ignore_eos" not in log[0].body
    assert "short_replies" not in codes(trial.result.verdict.warnings)


def test_a_conversation_feeds_the_replies_back_after_each_pause():
    chat = {"input_tokens": 40, "output_tokens": 2, "turns": 3}
    trial, log = run_chat(chat, {"users": 1, "requests": 2}, load={"think": "1s"})
    assert [len(asked.texts) for asked in log] == [1, 3, 5, 1, 3, 5]
    assert log[2].texts[:3] == log[1].texts
    assert log[2].texts[1::2] == [" r11 r11", " r12 r12"]
    assert trial.times[-1] - trial.times[-2] == pytest.approx(1.006e9)
    turns = trial.result.by_tag["turn"]
    assert {turn: stats.first_token_ms.count for turn, stats in turns.items()} == dict.fromkeys(
        "123", 2
    )
    assert trial.result.scenarios.count == 2


def test_a_failed_call_ends_its_conversation():
    model = Model()

    def answer(sent):
        return (503, b"Busy") if len(model.log) >= CALIBRATION_CALLS else model(sent)

    data = {"request": {"chat": {"turns": 3}}, "stage": {"users": 1, "requests": 4}}
    result = run_streams(data, answer).result
    assert (result.total.requests, result.scenarios.failed) == (4, 4)


@pytest.mark.parametrize(
    ("chat", "change", "code"),
    [
        ({}, lambda usage: usage | {"completion_tokens": 4}, "short_replies"),
        ({}, lambda usage: usage | {"completion_tokens": 30}, "long_replies"),
        ({}, lambda usage: None, "no_usage"),
        ({"input_tokens": 5}, lambda usage: usage, "input_length"),
    ],
)
def test_a_test_that_is_not_the_one_asked_for_is_warned_of(chat, change, code):
    def only_the_load(usage):
        return change(usage) if usage["completion_tokens"] > 1 or code == "no_usage" else usage

    trial, _ = run_chat({"output_tokens": 10, **chat}, model=Model(only_the_load))
    assert codes(trial.result.verdict.warnings) == [code]
    assert (trial.result.total.input_tokens is None) == (code == "no_usage")


@pytest.mark.parametrize(("cached", "warned"), [(20, ["repeated_prompt"]), (0, [])])
def test_a_repeated_prompt_is_warned_of_if_the_cache_answers_it(cached, warned):
    details = {"prompt_tokens": 21, "prompt_tokens_details": {"cached_tokens": cached}}
    body = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 3}
    data = {"request": {"json": body, "stream": True}, "stage": {"rate": 10, "requests": 5}}
    result = run_streams(data, Model(lambda usage: usage | details)).result
    assert (codes(result.verdict.warnings), result.total.cached_tokens) == (warned, 5 * cached)


def refusal_of(chat, model):
    """The message. A real coordinator would end the run there."""

    def stop_soon(trial):
        trial.clock.at(trial.clock.now() + 10**10, lambda: trial.engines[0].tell(Stop(0)))

    data = {"request": {"chat": chat}, "stage": {"rate": 10, "requests": 5}}
    trial = run_streams(data, model, script=stop_soon)
    assert trial.result.total.requests == 0
    (refusal,) = (each for each in trial.other_events if isinstance(each, Refused))
    return refusal.message


@pytest.mark.parametrize(
    "chat",
    [
        {"input_tokens": [100, 1100]},
        {"input_tokens": 9000},
        {"input_tokens": {"mean": 800, "stddev": 100}},
        {"input_tokens": 300, "output_tokens": 100, "turns": [1, 3]},
    ],
)
def test_a_prompt_over_the_limit_is_found_before_the_load(chat):
    message = refusal_of(chat, Model(context=1000))
    assert "refused a long prompt (400: The prompt is over the limit)" in message


def test_a_server_that_cuts_prompts_in_silence_is_found_before_the_load():
    model = Model(lambda usage: usage | {"prompt_tokens": min(usage["prompt_tokens"], 2048)})
    assert "cut short a long prompt (it counted 2,048" in refusal_of({"input_tokens": 4000}, model)


@pytest.mark.parametrize(("failures", "warned"), [(2, False), (3, True)])
def test_passing_errors_do_not_spoil_the_lengths(failures, warned):
    model, errors = Model(), [(503, b"context deadline exceeded"), (500, b"Oh"), (429, b"Wait")]
    errors = errors[:failures]
    data = {"request": {"chat": {"output_tokens": 1}}, "stage": {"rate": 50, "requests": 40}}
    result = run_streams(data, lambda sent: errors.pop() if errors else model(sent)).result
    assert (result.warmup.errors, result.verdict.status) == (failures, "passed")
    assert ("not_calibrated" in codes(result.verdict.warnings)) == warned
    assert result.total.mean_input_tokens == pytest.approx(512, rel=0.03)


def test_mean_lengths_leave_out_the_requests_that_have_none():
    model, requests = Model(), [{"chat": {"input_tokens": 99, "output_tokens": 4}}, {"body": "hi"}]
    data = {"request": requests, "stage": {"rate": 50, "requests": 40}}
    result = run_streams(
        data, lambda sent: [(1, b"ok")] if sent.body == b"hi" else model(sent)
    ).result
    assert (result.total.mean_input_tokens, result.total.mean_output_tokens) == (99, 4)
    assert result.total.output_tokens < 4 * result.total.ok


@pytest.mark.parametrize(
    ("request_keys", "fix"),
    [
        ({"chat": {"input_tokens": [9, 2]}}, "write [2, 9]"),
        ({"chat": {"input_tokens": {"mean": 9, "std": 2}}}, "stddev"),
        ({"chat": {"output_tokens": 0}}, "whole numbers from 1"),
        ({"chat": {"turns": 101}}, "from 1 to 100"),
        ({"chat": {"input_tokens": 64, "prefix": {"tokens": 64}}}, "raise input_tokens"),
        ({"chat": {"prefix": {"tokens": 600}}}, "set input_tokens above it"),
        ({"chat": {"extra": {"max_tokens": 5}}}, "set chat.output_tokens"),
        ({"chat": {"dataset": "none.json"}}, "none.json"),
        ({"chat": {}, "body": "x"}, "chat"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(refused, request_keys, fix):
    assert fix in refused(request=request_keys)


@pytest.mark.parametrize(
    ("url", "api", "path"),
    [
        ("http://127.0.0.1:9", "chat", "/v1/chat/completions"),
        ("http://127.0.0.1:9/openai/v1/", "completions", "/openai/v1/completions"),
        ("http://127.0.0.1:9/", "tgi", "/generate_stream"),
        ("http://127.0.0.1:9/invocations", "chat", "/invocations"),
    ],
)
def test_a_bare_address_gets_the_usual_path(planned, url, api, path):
    made = planned(target={"url": url}, request={"chat": {"api": api}})
    assert made.requests[0].path == path
