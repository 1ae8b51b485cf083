import pytest

from asyncbench.core.call import Failure
from asyncbench.core.request import Outcome
from asyncbench.core.units import SECOND
from tests.support.figures import codes
from tests.support.virtual import MS, run_virtually

STEADY = {"rate": 100, "duration": 10}
THROTTLED = Failure(Outcome.THROTTLED, 400, "ThrottlingException")


def verdict(require, answer=5 * MS, stages=(STEADY,), slo=None, more=None, **conditions):
    data = {"stage": list(stages), "slo": {"require": require, **(slo or {})}, **(more or {})}
    return run_virtually(data, answer, **conditions).result.verdict


def every(nth, answer):
    return lambda sent: answer if sent.index % nth == nth - 1 else 5 * MS


def test_a_clean_run_passes_with_the_default_rule_shown():
    found = verdict(["p99 < 6ms", "latency.mean <= 5ms", "throughput > 99", "timeout == 0"])
    assert (found.status, found.reasons, found.warnings) == ("passed", [], [])
    assert [(rule.value, rule.default) for rule in found.rules] == [
        *((5, False), (5, False), (100, False), (0, False)),
        (0, True),
    ]


def test_the_default_rule_fails_one_error_in_a_hundred_unless_errors_are_named():
    answer = every(100, (MS, THROTTLED))
    assert verdict([], answer).status == "failed"
    assert verdict(["errors <= 10"], answer).status == "passed"


def test_a_timeout_took_at_least_its_age_and_may_have_taken_for_ever():
    more = {"load": {"timeout": 1}}
    assert verdict(["p99 < 5s", "errors < 50"], every(100, None), more=more).status == "passed"
    found = verdict(["p99 < 500ms", "errors < 50"], every(50, None), more=more)
    assert (found.status, found.rules[0].value) == ("failed", None)
    assert found.rules[0].shown == "at least 1,000 ms (unanswered requests)"
    found = verdict(["p99 < 5s", "errors < 50"], every(50, None), more=more)
    assert (found.status, codes(found.reasons)) == ("inconclusive", ["unanswered"])


@pytest.mark.parametrize(
    ("requests", "answer", "status", "notes"),
    [
        (99, 5 * MS, "inconclusive", ["too_few_samples"]),
        (100, 5 * MS, "passed", ["few_samples"]),
        (50, every(50, SECOND), "inconclusive", ["too_few_samples"]),
        (50, SECOND, "failed", ["rule_missed", "few_samples"]),
    ],
)
def test_a_percentile_needs_enough_samples(requests, answer, status, notes):
    found = verdict(["p99 < 100ms"], answer, [{"rate": 100, "requests": requests}])
    assert (found.status, codes(found.reasons + found.warnings)) == (status, notes)


def test_pauses_and_unjudged_stages_are_listed_and_left_out():
    stages = [STEADY, {"rate": 0, "duration": 1}, STEADY | {"judge": False}]
    for per in ("run", "stage"):
        found = verdict(
            ["p99 < 9ms"], lambda sent: (5 if sent.index < 1000 else 50) * MS, stages, {"per": per}
        )
        assert found.status == "passed"
        assert [rule.status for rule in found.rules[:3]] == ["passed", "not_judged", "not_judged"]


def test_per_model_finds_the_one_slow_model_and_skips_the_rare_one():
    models = {"models": {"names": ["a", "b", "rare"], "weights": [80, 19, 1]}}
    found = verdict(
        ["service_time.p99 < 9ms"],
        lambda sent: (50 if sent.model == "b" else 5) * MS,
        slo={"per": "model"},
        more=models,
    )
    assert [(rule.scope, rule.status) for rule in found.rules[:3]] == [
        ("a", "passed"),
        ("b", "failed"),
        ("rare", "not_judged"),
    ]


def test_a_miss_that_our_own_stall_explains_is_inconclusive():
    stall = [(4 * SECOND, 4500 * MS)]
    found = verdict(["p99 < 100ms"], stalls=stall)
    assert (found.status, codes(found.reasons)) == ("inconclusive", ["generator_delay"])
    assert verdict(["p99 < 100ms"], 150 * MS, stalls=stall).status == "failed"
    harmless = verdict(["p90 < 100ms"], stalls=stall)
    assert (harmless.status, codes(harmless.warnings)) == ("passed", ["generator_hiccup"])


def test_a_long_stall_excuses_only_the_requests_that_it_delayed():
    stall = [(SECOND, 2900 * MS)]
    found = verdict(["p90 < 100ms"], stalls=stall)
    assert found.status == "inconclusive"
    assert codes(found.reasons) == ["generator_behind", "generator_delay"]
    assert verdict(["p50 < 1ms"], stalls=stall).status == "failed"
    harmless = verdict(["p50 < 100ms"], stalls=stall)
    assert (harmless.status, codes(harmless.warnings)) == ("passed", ["generator_behind"])


def test_a_miss_of_an_exact_count_is_not_proved_by_a_part_of_the_run():
    found = verdict(["ok == 2000"], stages=[STEADY, STEADY], stalls=[(SECOND, 4 * SECOND)])
    assert found.status == "inconclusive"


def test_the_burst_after_our_own_stall_may_overflow_max_in_flight():
    conditions = {"more": {"load": {"max_in_flight": 10}}, "stalls": [(4 * SECOND, 4500 * MS)]}
    found = verdict(["p99 < 100ms"], **conditions)
    assert (found.status, set(codes(found.reasons))) == ("inconclusive", {"generator_delay"})
    assert verdict([], 200 * MS, **conditions).status == "failed"
    assert verdict([], every(20, (MS, THROTTLED)), **conditions).status == "failed"


def test_a_near_miss_is_shown_with_the_digits_that_make_it_one():
    assert verdict(["p50 <= 200ms"], 200_040_000).rules[0].shown == "200.04 ms"
    assert verdict([], every(3, (MS, THROTTLED))).rules[0].shown == "33.3%"


def test_a_busy_worker_excuses_latency_and_throughput_but_not_errors():
    user = [{"users": 1, "duration": 10}]
    for rule in ("throughput > 300", "p50 < 1ms"):
        assert codes(verdict([rule], stages=user, busy=0.95).reasons) == ["generator_busy"]
        assert verdict([rule], stages=user, busy=0.85).status == "failed"
    assert verdict(["p50 < 50ms"], 100 * MS, busy=0.95).status == "failed"
    assert verdict([], (MS, THROTTLED), busy=0.95).status == "failed"
    assert codes(verdict([], busy=0.95).warnings) == ["generator_busy"]


def test_a_closed_loop_warns_that_it_hides_a_stall():
    found = verdict(["p99 < 9ms"], every(700, 2 * SECOND), [{"users": 1, "duration": 10}])
    assert (found.status, codes(found.warnings)) == ("passed", ["target_stalled"])


def stopped_at(stop_if, answer, stage=STEADY, **more):
    data = {"stage": [stage], "slo": {"stop_if": [stop_if], "window": 3}, **more}
    after_s = run_virtually(data, answer).stopped_after_s
    return after_s and after_s - 1


def hangs_from(second):
    return lambda sent: None if sent.at >= second * SECOND else 5 * MS


def test_stop_if_sees_requests_that_hang():
    assert stopped_at("p99 > 200ms", hangs_from(2), load={"timeout": 20}) == 2
    one_user = {"users": 1, "duration": 10}
    assert stopped_at("p99 > 200ms", hangs_from(2), one_user, load={"timeout": 20}) == 5


def test_stop_if_counts_over_the_run_and_rates_over_the_window():
    assert stopped_at("errors > 50", every(10, (MS, THROTTLED))) == 5
    failing = lambda sent: (MS, THROTTLED if sent.at >= 6 * SECOND else None)  # noqa: E731
    assert stopped_at("error_rate > 50%", failing) == 7


def test_stop_if_does_not_take_the_wait_for_the_first_responses_for_low_throughput():
    assert stopped_at("throughput < 90", 200 * MS) is None
    assert stopped_at("throughput < 90", hangs_from(1), load={"timeout": 20}) == 2


def test_stop_if_forgets_what_has_left_the_window():
    slow_start = lambda sent: (90 if sent.at < 1500 * MS else 5) * MS  # noqa: E731
    assert stopped_at("latency.max < 6ms", slow_start) == 4
    assert stopped_at("latency.mean <= 5ms", slow_start) == 4


def test_stop_if_needs_twenty_samples_and_spares_the_warm_up():
    assert stopped_at("error_rate > 1%", (MS, THROTTLED), {"rate": 6, "duration": 10}) is None
    cold = lambda sent: (900 if sent.at < SECOND else 5) * MS  # noqa: E731
    assert stopped_at("p99 > 200ms", cold, warmup={"duration": 2}) is None
