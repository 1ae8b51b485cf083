"""Good requests and the gaps in streams, on the virtual clock."""

import pytest

from asyncbench import compare
from asyncbench.experiments.search.early_stop import with_early_stop
from asyncbench.sagemaker.cost import instance_cost
from asyncbench.sagemaker.prices import Price
from tests.support.figures import codes
from tests.support.runs import THROTTLE
from tests.support.streams import event
from tests.support.virtual import MS, run_virtually
from tests.support.virtual_streams import WORD, run_streams, usage, words

HUNDRED = {"rate": 20, "requests": 100}
THOUGHT = event({"choices": [{"delta": {"reasoning_content": "Hm"}}]})


def slo(good, *require):
    return {"good": good, "require": list(require)}


def one_stalls(sent):
    parts = words(200)
    return [*parts[:100], (800, WORD), *parts[101:]] if sent.at == 2000 * MS else parts


@pytest.mark.parametrize(("floor", "status"), [("99%", "passed"), ("99.5%", "failed")])
def test_one_stall_in_a_hundred_streams_shows_although_the_mean_hides_it(floor, status):
    data = {
        "stage": HUNDRED,
        "slo": slo(["itl < 250ms"], f"good_rate >= {floor}", "tpot.max < 25ms"),
    }
    result = run_streams(data, one_stalls, workers=2).result
    gaps = result.total.token_gap_ms
    assert (gaps.count, gaps.max, gaps.p99) == (100 * 199, 800, pytest.approx(20, rel=1e-3))
    assert (result.total.good_rate, result.verdict.status) == (0.99, status)


def test_good_rate_is_of_all_that_were_due_and_takes_the_place_of_the_default_rule():
    def answer(sent):
        return [(MS, THROTTLE), 300 * MS, *[5 * MS] * 8][sent.index % 10]

    data = {
        "stage": {"rate": 100, "duration": 2},
        "slo": slo("latency < 200ms", "good_rate >= 80%"),
    }
    result = run_virtually(data, answer).result
    assert (result.total.good_rate, result.total.goodput) == (0.8, 80)
    assert (result.verdict.status, len(result.verdict.rules)) == ("passed", 1)


def test_shed_load_does_not_flatter_good_rate():
    data = {"stage": {"rate": 100, "duration": 2}, "load": {"max_in_flight": 1}}
    total = run_virtually(data, 15 * MS).result.total
    assert total.good_rate == total.ok / 200 < 0.7


def test_each_model_has_its_own_good_rate_and_token_times():
    data = {
        "stage": HUNDRED,
        "models": {"names": ["a", "b"], "send_as": "inference_component"},
        "slo": slo("ttft < 100ms", "good_rate >= 95%") | {"per": "model"},
    }
    result = run_streams(
        data, lambda sent: words(3, first_ms=10 if sent.model == "a" else 200)
    ).result
    found = {
        n: (s.good_rate, s.first_token_ms.max, s.per_token_ms.max)
        for n, s in result.by_model.items()
    }
    assert (found, result.verdict.status) == ({"a": (1, 10, 20), "b": (0, 200, 20)}, "failed")


def test_first_answer_waits_for_the_reasoning_and_a_stream_of_none_is_not_good():
    def answer(sent):
        return [(10, THOUGHT), (90, THOUGHT), *(words(2) if sent.index % 2 else [])]

    total = run_streams({"stage": HUNDRED, "slo": slo("first_answer < 1s")}, answer).result.total
    assert (total.first_token_ms.max, total.first_answer_ms.max) == (10, 110)
    assert total.good_rate == 0.5


def test_a_limit_that_could_not_be_timed_gives_no_verdict():
    data = {"stage": HUNDRED, "slo": slo("per_token < 30ms", "good_rate >= 95%")}
    result = run_streams(data, [(400, WORD * 20)]).result
    assert result.verdict.status == "inconclusive"


@pytest.mark.parametrize("limit", ["token_gap < 250ms", "first_token < 250ms", "latency < 2.2s"])
def test_our_own_stall_fails_no_target(limit):
    data = {"stage": HUNDRED, "slo": slo(limit, "good_rate >= 95%")}
    assert run_streams(data, words(100)).result.verdict.status == "passed"
    result = run_streams(data, words(100), stalls=[(2000 * MS, 3000 * MS)]).result
    assert result.total.good_rate < 0.95
    assert result.verdict.status == "inconclusive"


def test_our_own_stall_excuses_no_slow_target():
    data = {"stage": HUNDRED, "slo": slo("first_token < 250ms", "good_rate >= 95%")}
    result = run_streams(data, words(5, first_ms=400), stalls=[(2000 * MS, 2500 * MS)]).result
    assert result.verdict.status == "failed"


@pytest.mark.parametrize(("slow", "ending"), [(30, (None, "passed")), (100, (2, "failed"))])
def test_a_trial_of_a_search_ends_once_good_rate_is_out_of_reach(slow, ending):
    data = {"stage": {"rate": 100, "duration": 6}, "slo": slo("latency < 50ms", "good_rate >= 95%")}
    trial = run_virtually(
        data,
        lambda sent: (90 if 100 <= sent.index < 100 + slow else 5) * MS,
        adjust=with_early_stop,
    )
    assert (trial.stopped_after_s, trial.result.verdict.status) == ending


def test_stop_if_watches_good_rate():
    rules = {"good": "latency < 50ms", "stop_if": "good_rate < 50%", "window": "2s"}
    data = {"stage": {"rate": 100, "duration": 30}, "slo": rules}
    trial = run_virtually(data, lambda sent: (90 if sent.index >= 500 else 5) * MS)
    assert (trial.stopped_after_s, trial.result.verdict.status) == (7, "failed")


def watched(good, stop_if, answer, **options):
    rules = {"good": good, "stop_if": stop_if, "window": "2s"}
    trial = run_streams({"stage": {"rate": 40, "duration": 8}, "slo": rules}, answer, **options)
    return trial.stopped_after_s, trial.result.verdict.status


@pytest.mark.parametrize(
    ("good", "stalled"),
    [
        ("latency < 200ms", words(2, gap_ms=60_000)),
        ("token_gap < 200ms", words(2, gap_ms=60_000)),
        ("first_token < 200ms", words(2, first_ms=60_000)),
        ("first_answer < 200ms", [(10, THOUGHT), (60_000, WORD)]),
    ],
)
@pytest.mark.parametrize("every", [1, 2])
def test_stop_if_sees_requests_in_flight_that_have_already_missed(good, stalled, every):
    def answer(sent):
        return words(2) if sent.index % every else stalled

    stopped_after_s, status = watched(good, "good_rate < 90%", answer, workers=2)
    assert (stopped_after_s <= 2, status) == (True, "failed")


def test_misses_in_flight_are_held_against_all_in_flight():
    def one_in_20_is_late(sent):
        return words(20, gap_ms=900, first_ms=10 if sent.index % 20 else 400)

    assert watched("ttft < 200ms", "good_rate < 90%", one_in_20_is_late) == (None, "passed")


def test_our_own_stall_makes_no_request_in_flight_miss():
    stalls = [(2100 * MS, 2990 * MS)]
    _, status = watched("itl < 200ms", "good_rate < 90%", words(150), stalls=stalls)
    assert status != "failed"


@pytest.mark.parametrize(("floor", "status"), [(3000, "passed"), (5000, "failed")])
def test_a_floor_on_input_tokens_waits_for_their_counts(floor, status):
    parts = [*words(3, gap_ms=1100), usage(3, prompt_tokens=100)]
    assert watched(None, f"input_tokens_per_s < {floor}", parts)[1] == status


@pytest.mark.parametrize(
    ("thought_ms", "rule", "status"),
    [(500, "p90", "failed"), (20, "p90", "inconclusive"), (500, "p10", "passed")],
)
def test_streams_that_never_answer_count_in_a_rule_on_first_answer(thought_ms, rule, status):
    def answer(sent):
        return [(10, THOUGHT), *([(thought_ms, THOUGHT)] if sent.index % 5 else words(2))]

    data = {"stage": HUNDRED, "slo": {"require": f"first_answer.{rule} < 100ms"}}
    assert run_streams(data, answer).result.verdict.status == status


def with_slow(every, limit="latency < 50ms"):
    data = {"stage": {"rate": 500, "duration": 4}, "slo": slo(limit)}
    return run_virtually(data, lambda sent: (5 if sent.index % every else 90) * MS).result


@pytest.mark.parametrize("rule", ["good_rate >= -5%", "goodput >= -10%"])
def test_compare_judges_good_requests_only_under_equal_limits(rule):
    base = with_slow(100)
    assert compare(base, with_slow(100, "latency < 0.05s"), require=[rule]).status == "passed"
    assert compare(base, with_slow(4), require=[rule]).status == "failed"
    other = compare(base, with_slow(4, "latency < 99ms"), require=[rule])
    assert other.status == "inconclusive"
    assert "good_differs" in codes(other.warnings)


def test_a_million_tokens_have_a_price():
    parts = [*words(10), usage(10, prompt_tokens=90)]
    data = {"stage": {"rate": 10, "duration": 10}, "warmup": {"duration": 1}}
    result = run_streams(data, parts).result
    assert (result.total.tokens_per_s, result.total.input_tokens_per_s) == (100, 900)
    cost = instance_cost(result, {"ml.g5.xlarge": 2}, {"ml.g5.xlarge": Price(1.8, "spec")})
    assert (cost["per_million_output_tokens"], cost["per_million_tokens"]) == (10, 1)


def test_a_stream_that_cannot_be_read_is_shown_by_its_first_event():
    result = run_streams(
        {"stage": HUNDRED}, [(1, event({"piece": "Hi"})), (1, event({"n": 2}))]
    ).result
    (warning,) = result.verdict.warnings
    assert warning.code == "no_tokens"
    assert '{"piece": "Hi"}' in warning.message


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ("p99 < 1s", "slo.good"),
        ("latency > 1s", "slo.good"),
        ("ttft < 1s", "no request is a stream"),
    ],
)
def test_a_limit_that_no_request_can_be_held_to_is_refused(refused, limit, cause):
    assert cause in refused(request={"body": "x"}, slo={"good": limit})
