"""Streams through the real readers and engine, on the virtual clock."""

import pytest

from asyncbench.reports.views.run_tables import extra_tables
from asyncbench.results.result import extended
from asyncbench.sagemaker.cost import instance_cost
from asyncbench.sagemaker.prices import Price
from tests.support.endings import finishing
from tests.support.figures import codes, outcomes
from tests.support.streams import chat, event, line, tgi
from tests.support.virtual_streams import STREAM, WORD, run_streams, usage, words


def run(parts, *stages, workers=1, **tables):
    return run_streams({"stage": list(stages), **tables}, parts, workers=workers).result


def users(seconds, count=4):
    return {"users": count, "duration": seconds}


def warnings(result):
    return {note.code: note.message for note in result.verdict.warnings}


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("seconds", [[3], [1], [3, 1], [0.5, 0.7, 2.3]])
def test_tokens_count_in_the_stage_in_which_they_arrived(seconds, workers):
    slo = {"require": ["tokens_per_s > 190"], "per": "stage"}
    result = run(words(100), *map(users, seconds), workers=workers, slo=slo)
    assert [stage.tokens_per_s for stage in result.stages] == [200] * len(seconds)
    assert (result.verdict.status, result.total.tokens_per_s) == ("passed", 200)
    assert result.total.output_tokens == 100 * result.total.ok
    assert codes(result.verdict.warnings) == ["short_stage"]


def test_every_breakdown_adds_up_to_the_rate_of_the_stages():
    result = run(
        words(100),
        users(3),
        workers=2,
        warmup={"duration": 1},
        request=[STREAM | {"name": "a"}, STREAM | {"name": "b"}],
        models={"names": ["x", "y"], "pick": "round-robin", "send_as": "inference_component"},
        slo={"require": ["tokens_per_s > 1"], "per": "model"},
    )
    tables = (
        result.by_model,
        result.by_request,
        result.by_variant,
        dict(enumerate(result.workers)),
    )
    for table in tables:
        assert sum(each.tokens_per_s for each in table.values()) == pytest.approx(200)
    judged = {rule.scope: rule.value for rule in result.verdict.rules if not rule.default}
    assert judged == {name: each.tokens_per_s for name, each in result.by_model.items()}
    assert result.warmup.tokens_per_s == 200


def test_the_servers_count_is_spread_over_the_time_in_which_text_came():
    result = run([*words(100), usage(300)], users(1), users(0.5))
    assert [stage.tokens_per_s for stage in result.stages] == [600, 600]


def test_the_tokens_of_a_stream_that_fails_do_not_count():
    aborted = [*words(100), (0, event(finishing("abort")))]
    result = run(lambda sent: aborted if sent.user else words(100), users(3))
    assert (outcomes(result.total), result.total.tokens_per_s) == ({"ok": 2, "model_error": 6}, 50)


@pytest.mark.parametrize(("seconds", "is_short"), [(1.9, True), (2, False)])
def test_a_stage_under_ten_latencies_long_is_warned_of(seconds, is_short):
    found = warnings(run(words(10), users(seconds), {"users": 1, "requests": 1}))
    assert ("1.9 s, under ten times its median request of 0.2 s" in str(found)) == is_short
    assert len(found) == is_short


@pytest.mark.parametrize(("first_ms", "warned"), [(10, []), (500, ["short_stage"])])
def test_a_growing_queue_does_not_make_an_open_stage_short(first_ms, warned):
    def queued(sent):
        return [(first_ms + 50 * sent.index, WORD), (5, WORD)]

    assert list(warnings(run(queued, {"rate": 10, "duration": 2}))) == warned


def test_a_cost_does_not_deny_successes_that_ended_after_the_stage():
    result = run(words(100), users(1))
    cost = instance_cost(result, {"ml.g5.xlarge": 1}, {"ml.g5.xlarge": Price(1.0, "the spec")})
    [table] = extra_tables(extended(result, {"cost": cost}))
    assert (result.total.ok, result.total.throughput) == (4, 0)
    assert table.note.startswith("No request ended within the stages")


STOP_IF = {"stop_if": ["tokens_per_s < 150"], "window": 3}


@pytest.mark.parametrize(
    "parts",
    [
        words(1000),
        words(1000, first_ms=2500),
        [*words(250, gap_ms=80, piece=event(chat(" word" * 4))), usage(1000)],
        lambda sent: words(1000) if sent.user else words(2),  # enough end to fill the window
    ],
)
def test_stop_if_sees_the_tokens_of_streams_that_have_not_ended(parts):
    result = run(parts, users(8), slo=STOP_IF)
    assert (result.verdict.status, result.total.duration_s) == ("passed", 8)


def test_stop_if_waits_for_a_whole_window_of_tokens_after_a_pause():
    result = run(words(200, first_ms=900), users(4.5), users(4, 0), users(4.5), slo=STOP_IF)
    assert (result.verdict.status, result.total.duration_s) == ("passed", 13)


def test_stop_if_stops_slow_streams_and_what_had_arrived_still_counts():
    result = run(
        words(1000, gap_ms=40), users(30), slo=STOP_IF | {"require": ["first_token.max < 11ms"]}
    )
    assert codes(result.verdict.reasons) == ["stop_if"]
    assert "measured 100" in result.verdict.reasons[0].message
    assert (outcomes(result.total), result.total.tokens_per_s) == ({"cancelled": 4}, 100)
    assert result.verdict.rules[0].status == "passed"


def test_reasoning_that_was_never_sent_does_not_shorten_the_time_per_token():
    parts = [*words(11), usage(51, completion_tokens_details={"reasoning_tokens": 40})]
    result = run(parts, users(3), slo={"require": ["per_token.p50 < 15ms"]})
    assert (result.verdict.status, result.total.per_token_ms.p50) == ("failed", 20)
    assert result.total.output_tokens == 51 * result.total.ok


@pytest.mark.parametrize(
    ("parts", "warning"),
    [
        ([(100, event(chat(" word" * 50))), usage(50)], "one_piece"),
        ([*words(11), usage(500)], "hidden_tokens"),
    ],
)
def test_a_rule_on_a_time_per_token_that_is_unknown_does_not_pass(parts, warning):
    result = run(parts, users(3), slo={"require": ["per_token.p50 < 1ms"]})
    assert (result.verdict.status, result.total.per_token_ms.count) == ("inconclusive", 0)
    assert warnings(result)[warning].startswith(f"{result.total.ok} times: ")


@pytest.mark.parametrize(
    ("piece", "ending"),
    [(WORD, event(finishing("stop"))), (line(tgi("a")), line(tgi("b") | {"generated_text": "ab"}))],
)
@pytest.mark.parametrize("ended", [0, 7, 10])
def test_streams_that_lack_the_ending_of_the_others_are_ok_with_a_warning(piece, ending, ended):
    parts = [(5, piece), (5, piece), (5, ending)]
    result = run(lambda sent: parts[: 3 if sent.index < ended else 2], {"users": 1, "requests": 10})
    assert (result.verdict.status, result.total.ok) == ("passed", 10)
    found = {code: message[:15] for code, message in warnings(result).items()}
    assert found == ({"no_finish_reason": "3 of 10 streams"} if ended == 7 else {})


def test_unreadable_events_are_added_up_over_workers_and_shown_masked(monkeypatch):
    monkeypatch.setenv("KEY", "hush-hush")
    cut = [(5, b'data: {"id": "hush-hush", "n": %d\n\n' % number) for number in range(8)]
    request = STREAM | {"headers": {"Authorization": "${KEY}"}}
    stage = {"users": 2, "requests": 6}
    result = run([(5, WORD), *cut, (5, WORD)], stage, workers=2, request=request)
    message = warnings(result)["unreadable_events"]
    assert message.startswith("48 times: ")
    assert message.endswith('The first: data: {"id": "***", "n": 0')


@pytest.mark.parametrize(
    ("part", "advice", "unfit"),
    [
        (event(finishing("length")), "min_tokens", '"stream": true'),
        (line({"generated_text": "a"}), '"stream": true', "min_tokens"),
    ],
)
def test_the_advice_for_streams_with_no_text_fits_the_case(part, advice, unfit):
    [note] = run([(5, part)], users(1)).verdict.warnings
    assert (note.code, advice in note.message, unfit in note.message) == ("no_tokens", True, False)


@pytest.mark.parametrize(
    ("reply", "status", "rate", "notes"),
    [
        ({"usage": {"completion_tokens": 50}}, "passed", 500, []),
        ({"usage": {"completion_tokens": 5}}, "failed", 50, ["rule_missed"]),
        ({"text": "a"}, "inconclusive", None, ["no_tokens", "no_usage"]),
    ],
)
def test_a_rule_on_tokens_counts_those_of_unstreamed_replies(reply, status, rate, notes):
    slo = {"require": ["tokens_per_s > 400"], "stop_if": ["tokens_per_s < 10"], "window": 2}
    result = run([(50, line(reply))], {"rate": 10, "duration": 3}, request={"body": "{}"}, slo=slo)
    verdict = result.verdict
    assert (verdict.status, result.total.tokens_per_s) == (status, rate)
    assert list(dict.fromkeys(codes(verdict.reasons + verdict.warnings))) == notes
