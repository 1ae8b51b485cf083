import pytest

from asyncbench.experiments.search.early_stop import with_early_stop
from tests.support.runs import THROTTLE
from tests.support.virtual import MS, run_virtually

STAGE = {"rate": 100, "duration": 6}
SLO = {"require": ["p90 <= 12ms", "error_rate <= 5%"]}


def trial(data, answer, **conditions):
    return run_virtually(data, answer, adjust=with_early_stop, **conditions)


def bad_at_first(slow, failing):
    def answer(sent):
        failure = THROTTLE if sent.index < failing else None
        return (15 if sent.index < slow + failing else 10) * MS, failure

    return answer


@pytest.mark.parametrize("load", [{"rate": 100}, {"rate": [0, 200]}, {"users": 10}])
def test_a_trial_with_all_its_bad_requests_first_is_cut_only_if_it_would_fail(load):
    think = {"think": "90ms"} if "users" in load else {}
    data = {"stage": load | {"duration": 3}, "load": think, "slo": SLO}
    seen = set()
    for slow, failing in [(0, 14), (27, 14), (29, 0), (31, 0), (0, 16), (0, 25), (60, 0)]:
        whole = run_virtually(data, bad_at_first(slow, failing))
        cut = trial(data, bad_at_first(slow, failing))
        assert cut.result.verdict.status == whole.result.verdict.status
        seen.add((whole.result.verdict.status, cut.result.total.duration_s < 3))
    assert {("passed", False), ("failed", True)} <= seen
    assert ("passed", True) not in seen


def test_requests_that_hang_cut_a_trial_long_before_they_time_out():
    found = trial({"stage": STAGE, "slo": SLO}, lambda sent: None if sent.index % 2 else MS)
    assert (found.stopped_after_s, found.result.verdict.status) == (2, "failed")


def test_slow_failures_that_the_rules_allow_cut_no_trial():
    data = {"stage": STAGE, "slo": {"require": ["p99 < 300ms", "error_rate < 5%"]}}
    found = trial(data, lambda sent: (5000 * MS, THROTTLE) if sent.index % 25 == 0 else MS)
    assert (found.stopped_after_s, found.result.verdict.status) == (None, "passed")


def test_our_own_stall_cuts_no_trial():
    found = trial({"stage": STAGE, "slo": SLO}, 5 * MS, stalls=[(1000 * MS, 2500 * MS)])
    assert (found.stopped_after_s, found.result.verdict.status) == (None, "inconclusive")


def test_a_stage_that_is_not_judged_cuts_no_trial():
    data = {"stage": [STAGE | {"judge": False}, STAGE], "slo": SLO}
    assert trial(data, bad_at_first(600, 0)).result.verdict.status == "passed"
    assert trial(data, 15 * MS).stopped_after_s == 7


def test_each_stage_has_its_own_allowance_under_per_stage():
    data = {"stage": [STAGE, STAGE], "slo": SLO}
    assert trial(data, bad_at_first(90, 0)).result.verdict.status == "passed"
    assert trial(data | {"slo": SLO | {"per": "stage"}}, bad_at_first(90, 0)).stopped_after_s == 1


@pytest.mark.parametrize(
    "tables",
    [
        {"stage": {"users": 1, "duration": 3}},
        {"models": {"names": ["a"]}, "slo": SLO | {"per": "model"}},
    ],
)
def test_no_trial_is_cut_where_no_count_could_prove_it_lost(tables):
    assert trial({"stage": STAGE, "slo": SLO} | tables, 15 * MS).stopped_after_s is None
