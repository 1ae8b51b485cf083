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


def test_jitter_leaves_a_healthy_run_passed():
    jitter = [(at * MS, (at + 4 + at % 27) * MS) for at in range(50, 10_000, 97)]
    rules = ["p99 < 100ms", "latency.min >= 5ms", "errors == 0", "throughput > 95"]
    for stage in (STEADY, {"users": 1, "duration": 10}):
        assert verdict(rules, stages=[stage], stalls=jitter, busy=0.95).status == "passed"
        assert verdict(rules, 500 * MS, [stage], stalls=jitter, busy=0.95).status == "failed"


def test_time_that_a_closed_loop_lost_is_ours():
    user, stall = [{"users": 1, "duration": 10}], [(2 * SECOND, 5 * SECOND)]
    for rule in ("throughput > 190", "ok > 1900"):
        assert verdict([rule], stages=user).status == "passed"
        assert verdict([rule], stages=user, stalls=stall).status == "inconclusive"
        assert verdict([rule], 10 * MS, user, stalls=stall).status == "failed"


def test_failed_replies_stay_out_of_latency_rules():
    slow_failure = every(10, (SECOND, THROTTLED))
    assert verdict(["latency.max < 6ms", "error_rate < 11%"], slow_failure).status == "passed"


def test_drops_at_max_in_flight_are_the_targets():
    more = {"load": {"max_in_flight": 10}}
    found = verdict(["p90 < 1s", "error_rate < 99%"], 200 * MS, more=more)
    assert (found.status, found.rules[0].value) == ("failed", None)


MODELS = {"models": {"names": ["a", "rare"], "weights": [94, 6]}}


def per_model(answer, more=MODELS):
    found = verdict(["p99 < 300ms"], answer, slo={"per": "model"}, more=more)
    return found, {(rule.scope, rule.default): rule.status for rule in found.rules}


def test_a_rare_model_whose_calls_all_miss_fails():
    found, rules = per_model(lambda sent: (1500 if sent.model == "rare" else 5) * MS)
    assert (found.status, rules["a", False], rules["rare", False]) == ("failed", "passed", "failed")


def test_a_rare_model_with_no_miss_is_not_judged_and_warns():
    found, rules = per_model(5 * MS)
    assert (found.status, rules["rare", False]) == ("passed", "not_judged")
    assert "not_judged" in codes(found.warnings)


def test_a_rare_model_with_one_miss_is_undecided():
    cold = {"rare"}

    def answer(sent):
        is_cold = sent.model in cold
        cold.discard(sent.model)
        return (1500 if is_cold else 5) * MS

    found, rules = per_model(answer)
    assert (found.status, rules["rare", False]) == ("inconclusive", "inconclusive")


def test_requests_that_name_no_model_are_judged_under_per_model(tmp_path):
    trace = tmp_path / "trace.csv"
    rows = (f"{at / 100},{'' if at % 50 else 'a'}\n" for at in range(500))
    trace.write_text("time,model\n" + "".join(rows), encoding="utf-8")
    found = verdict(
        [],
        lambda sent: (5 * MS, None if sent.model else THROTTLED),
        [{"replay": str(trace)}],
        {"per": "model"},
    )
    assert [(rule.scope, rule.status) for rule in found.rules] == [
        ("a", "passed"),
        ("(no model)", "failed"),
    ]
    assert found.status == "failed"


@pytest.mark.parametrize("per", ["run", "stage"])
@pytest.mark.parametrize("stage", [{"rate": 0}, {"users": 0}, {"rate": 0.001}])
def test_a_run_in_which_no_request_was_due_is_inconclusive(stage, per):
    more = {"load": {"arrivals": "poisson"}} if "rate" in stage else {}
    found = verdict([], stages=[stage | {"duration": 1}], slo={"per": per}, more=more)
    assert (found.status, codes(found.reasons)) == ("inconclusive", ["too_few_samples"])


def test_a_run_with_no_judged_stage_passes_as_asked_and_warns():
    found = verdict([], (MS, THROTTLED), [STEADY | {"judge": False}])
    assert (found.status, codes(found.warnings)) == ("passed", ["not_judged"])
    assert "1,000 of 1,000 requests failed" in found.warnings[0].message
