import numpy as np
import pytest

from asyncbench.core.units import SECOND
from asyncbench.metrics.histogram import Histogram
from asyncbench.results.verdict.breaches.recent import RecentSeconds
from asyncbench.results.verdict.evidence import Evidence
from asyncbench.results.verdict.stop_if import StopIfMonitor
from asyncbench.spec.model import Spec
from tests.results.verdict.scenarios import NO_DESCRIPTORS
from tests.results.verdict.test_verdict import STEADY, THROTTLED, every, verdict
from tests.support.figures import codes
from tests.support.plans import plan
from tests.support.virtual import MS, run_virtually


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


@pytest.mark.parametrize(("queued", "stops"), [(0, True), (29, False)])
def test_one_hung_request_does_not_stand_for_those_in_our_own_queue(queued, stops):
    spec = Spec.from_dict({"stage": [STEADY], "slo": {"stop_if": ["p50 > 200ms"], "window": 1}})
    metadata = plan(spec, simulated=True).metadata
    monitor = StopIfMonitor(metadata, RecentSeconds(metadata, 70))
    ages_us = Histogram.of(np.array([900_000] + [0] * queued))
    assert bool(monitor.check(0, {0: Evidence()}, {0: ages_us})) == stops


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
    assert stopped_at("error_rate > 1%", (MS, THROTTLED), {"rate": 6, "duration": 10}) == 3
    cold = lambda sent: (900 if sent.at < SECOND else 5) * MS  # noqa: E731
    assert stopped_at("p99 > 200ms", cold, warmup={"duration": 2}) is None


def watched(stop_if, answer, require=(), load=None, **conditions):
    slo = {"stop_if": [stop_if], "require": list(require), "window": 3}
    return run_virtually({"stage": STEADY, "slo": slo, "load": load or {}}, answer, **conditions)


@pytest.mark.parametrize("rule", ["p99 > 200ms", "latency.mean > 50ms", "throughput < 90"])
def test_our_own_stall_leaves_stop_if_undecided_and_the_run_goes_on(rule):
    trial = watched(rule, 5 * MS, stalls=[(4500 * MS, 5300 * MS)])
    found = trial.result.verdict
    assert (trial.stopped_after_s, found.status) == (None, "inconclusive")
    assert "generator_delay" in codes(found.reasons)


def test_a_target_that_breaks_after_our_stall_still_stops_the_run():
    trial = watched("p99 > 200ms", hangs_from(6), stalls=[(2 * SECOND, 2800 * MS)])
    assert (trial.stopped_after_s, trial.result.verdict.status) == (7, "failed")


@pytest.mark.parametrize("rule", ["errors > 10", "error_rate > 5%"])
def test_our_own_drops_stop_a_run_only_as_inconclusive(rule):
    trial = watched(rule, every(2, (MS, NO_DESCRIPTORS)))
    found = trial.result.verdict
    assert (trial.stopped_after_s, found.status) == (7, "inconclusive")
    assert set(codes(found.reasons)) == {"stop_if", "generator_dropped"}


def test_timeouts_within_the_limit_stop_a_run_at_once_as_inconclusive():
    trial = watched("p90 > 5s", every(2, None), ["error_rate < 99%"], {"timeout": 0.5})
    found = trial.result.verdict
    assert (trial.stopped_after_s, found.status) == (1, "inconclusive")
    assert codes(found.reasons) == ["stop_if", "unanswered"]


def test_a_request_that_hangs_counts_in_one_window_only():
    # One in 25 hangs, so those in flight soon outnumber a tenth of a window's requests.
    assert watched("p90 > 100ms", every(25, None), load={"timeout": 20}).stopped_after_s is None


@pytest.mark.parametrize("rule", ["p90 < 500ms", "service_time.p90 < 500ms", "latency.mean < 1s"])
def test_requests_that_a_stop_cancels_count_as_at_least_their_age(rule):
    result = watched("p99 > 200ms", every(2, None), [rule]).result
    assert (result.total.outcomes["cancelled"], result.total.latency_ms.max) == (50, 5)
    assert [check.status for check in result.verdict.rules] == ["failed", "inconclusive"]


@pytest.mark.parametrize("rule", ["latency.mean > 200ms", "latency.stddev > 100ms"])
@pytest.mark.parametrize("answer", [lambda sent: (400 if sent.index == 275 else 20) * MS, 190 * MS])
def test_a_request_in_flight_does_not_leave_a_mean_unknown(rule, answer):
    trial = watched(rule, answer)
    assert (trial.stopped_after_s, trial.result.verdict.status) == (None, "passed")


def test_requests_that_hang_prove_a_mean_too_high():
    trial = watched("latency.mean > 200ms", hangs_from(2), load={"timeout": 20})
    assert (trial.stopped_after_s, trial.result.verdict.status) == (4, "failed")


def test_a_timeout_leaves_a_mean_undecided_as_under_require_and_the_run_goes_on():
    answer, load, errors = every(200, None), {"timeout": 0.5}, "error_rate < 1%"
    trial = watched("latency.mean > 5s", answer, [errors], load)
    required = verdict(["latency.mean <= 5s", errors], answer, more={"load": load})
    assert trial.stopped_after_s is None
    for found in (trial.result.verdict, required):
        assert (found.status, codes(found.reasons)) == ("inconclusive", ["unanswered"])


def with_users(users, rule, answer):
    data = {"stage": {"users": users, "duration": 60}, "slo": {"stop_if": [rule]}}
    return run_virtually(data, answer).result.verdict


@pytest.mark.parametrize("took_ms", [300, 600, 2500])
@pytest.mark.parametrize(("users", "rule"), [(1, "p50 > 200ms"), (4, "throughput < 100")])
def test_a_target_too_slow_to_fill_the_window_still_stops_the_run(users, rule, took_ms):
    assert with_users(users, rule, took_ms * MS).status == "failed"


def test_a_rule_that_is_met_on_too_few_samples_in_all_is_no_pass():
    found = with_users(1, "p50 > 200ms", 5 * SECOND)
    assert (found.status, codes(found.reasons)) == ("inconclusive", ["too_few_samples"])
    assert with_users(1, "p50 > 6s", 5 * SECOND).status == "passed"


def test_a_bad_start_on_few_samples_is_forgotten():
    answer = lambda sent: (900 if sent.index < 3 else 100) * MS  # noqa: E731
    assert with_users(1, "p50 > 200ms", answer).status == "passed"


def test_users_who_all_hang_are_low_throughput():
    stage = {"users": 4, "duration": 20}
    answer = lambda sent: None if sent.at >= 4500 * MS else MS  # noqa: E731
    assert stopped_at("throughput < 50", answer, stage, load={"timeout": 30}) == 7


def test_users_in_step_who_leave_a_window_empty_are_not_low_throughput():
    assert with_users(100, "throughput < 2", 15 * SECOND).status == "passed"


def test_one_stall_does_not_stop_a_run_whose_samples_are_few():
    data = {"stage": {"rate": 1, "duration": 60}, "slo": {"stop_if": ["latency.max > 200ms"]}}
    data["slo"]["window"] = 3
    trial = run_virtually(data, stalls=[(25 * SECOND, 27 * SECOND)])
    assert (trial.stopped_after_s, trial.result.verdict.status) == (None, "inconclusive")
