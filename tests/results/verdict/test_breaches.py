"""Breaches, on the virtual clock."""

import random

import pytest

from asyncbench import load_result
from asyncbench.core.units import SECOND
from tests.results.verdict import scenarios
from tests.support.runs import THROTTLE
from tests.support.virtual import MS, run_virtually

STEADY = {"rate": 100, "duration": 15}
FAST = "latency < 200ms"


def during(start_s, end_s, trouble):
    """A target that gives this answer to what is sent in that time."""
    return lambda sent: trouble if start_s * SECOND <= sent.at < end_s * SECOND else 5 * MS


def hangs(start_s, end_s):
    """A target that answers nothing in that time, and all of it afterwards."""
    start, end = start_s * SECOND, end_s * SECOND
    return lambda sent: end - sent.at + 5 * MS if start <= sent.at < end else 5 * MS


def spans(result):
    return [(each.start_s, each.end_s) for each in result.breaches]


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(("start_s", "end_s"), [(2, 6), (1.95, 6.04), (2.5, 5.5)])
def test_a_spell_of_throttling_is_one_breach_with_every_bad_request(start_s, end_s, workers):
    data = {"stage": STEADY, "slo": {"require": ["breach < 5s", "breach < 4s"]}}
    result = run_virtually(data, during(start_s, end_s, (MS, THROTTLE)), workers=workers).result
    (breach,) = result.breaches
    assert (breach.start_s, breach.end_s, breach.stage) == (2, 6, "stage 1")
    assert breach.bad == result.total.errors == round(100 * (end_s - start_s))
    assert breach.bad <= breach.requests < 410
    checks = [(each.status, each.value, each.shown) for each in result.verdict.rules]
    assert checks == [("passed", 4, "4 s"), ("failed", 4, "4 s")]  # and no default rule


def test_a_run_that_is_rebuilt_from_its_journal_has_the_same_breach(tmp_path):
    trial = run_virtually({"stage": STEADY}, during(2, 6, (MS, THROTTLE)), folder=tmp_path)
    lines = (journal := tmp_path / "intervals.jsonl").read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join(lines[:13]))
    assert load_result(tmp_path).breaches == trial.result.breaches != []


def test_a_request_counts_in_the_second_in_which_it_was_due_and_the_warm_up_is_left_out():
    data = {"stage": STEADY, "warmup": {"duration": 3}, "slo": {"good": FAST}}
    assert spans(run_virtually(data, during(1, 5, 4 * SECOND)).result) == [(3, 5)]


@pytest.mark.parametrize(
    ("slo", "expected"),
    [
        ({}, [(1, 7)]),
        ({"settle": "4s"}, [(1, 2), (6, 7)]),
        ({"settle": "9s"}, [(1, None)]),
        ({"good_floor": "80%"}, []),
        ({"good_floor": 0.81}, [(1, 7)]),
    ],
)
def test_the_floor_and_the_time_to_settle(slo, expected):
    def answer(sent):
        is_bad = sent.at // SECOND in (1, 6) and sent.index % 5 == 0
        return (MS, THROTTLE) if is_bad else MS

    assert spans(run_virtually({"stage": STEADY, "slo": slo}, answer).result) == expected


def test_a_breach_that_never_ended_is_above_any_limit():
    data = {"stage": STEADY, "slo": {"require": "breach < 1h"}}
    verdict = run_virtually(data, during(13, 14, (MS, THROTTLE))).result.verdict
    assert (verdict.status, verdict.rules[0].value) == ("failed", None)
    assert "it never ended" in verdict.reasons[0].message


def test_a_rule_takes_only_the_breaches_of_its_own_stages():
    stages = [
        {"name": "calm", "rate": 100, "duration": 2.5},
        {"name": "too much", "rate": 100, "duration": 3, "judge": False},
        {"name": "after", "rate": 100, "duration": 8},
    ]
    data = {"stage": stages, "slo": {"require": "breach < 1s"}}
    result = run_virtually(data, during(2.5, 5.5, (MS, THROTTLE))).result
    assert (result.verdict.status, result.breaches[0].stage) == ("passed", "too much")
    data["slo"]["per"] = "stage"
    rules = run_virtually(data, during(2.5, 7, (MS, THROTTLE))).result.verdict.rules
    assert [each.status for each in rules] == ["passed", "not_judged", "failed"]


def test_the_rule_is_judged_once_for_the_run_where_others_are_by_model():
    data = {"stage": STEADY, "models": {"names": ["a", "b"]}}
    data["slo"] = {"require": "breach < 1s", "per": "model"}
    rules = run_virtually(data, during(2, 6, (MS, THROTTLE))).result.verdict.rules
    assert [(each.scope, each.status) for each in rules] == [("run", "failed")]


@pytest.mark.parametrize("more", [{}, {"slo": {"good": FAST}}, {"load": {"timeout": 4}}])
def test_users_who_are_all_stuck_are_in_breach(more):
    data = {"stage": {"users": 4, "duration": 15}, **more}
    answer = during(2, 3, None) if "load" in more else hangs(2, 6)
    ((start_s, end_s),) = spans(run_virtually(data, answer, workers=2).result)
    assert (start_s in (2, 3), end_s) == (True, 6)


@pytest.mark.parametrize("slo", [{}, {"good": "latency < 5s"}])
def test_users_who_wait_for_replies_that_are_always_slow_are_not(slo):
    data = {"stage": {"users": 2, "duration": 20}, "slo": slo}
    assert spans(run_virtually(data, 4 * SECOND).result) == []


def test_nor_are_those_with_some_far_slower_replies_or_one_quick_failure():
    data = {"stage": {"users": 2, "duration": 60}}
    mixed = run_virtually(data, lambda sent: 100 * MS if sent.index % 5 else 6 * SECOND)
    data["slo"] = {"good": "latency < 30s"}
    failing = run_virtually(data, lambda sent: (MS, THROTTLE) if sent.index == 2 else 20 * SECOND)
    assert (spans(mixed.result), spans(failing.result)) == ([], [(20, 21)])


def test_new_users_do_not_hide_a_hang_and_nor_does_its_start_in_the_warm_up():
    ramp = {"stage": {"users": [1, 40], "duration": 20}}
    assert spans(run_virtually(ramp, hangs(3, 12)).result) == [(4, 12)]
    data = {"stage": {"users": 4, "duration": 15}, "warmup": {"duration": 3}}
    data["slo"] = {"good": "first_byte < 200ms"}
    assert spans(run_virtually(data, hangs(2, 12)).result) == [(3, 12)]


@pytest.mark.parametrize(
    "stage",
    [{"rate": 0.1, "duration": 100}, [{"rate": 50, "duration": 2}, {"rate": 0, "duration": 20}]],
)
def test_seconds_in_which_nothing_was_due_show_no_recovery(stage):
    data = {"stage": stage, "slo": {"require": "breach < 10s"}}
    result = run_virtually(data, (MS, THROTTLE)).result
    assert (spans(result), result.verdict.status) == ([(0, None)], "failed")


def test_nor_do_seconds_whose_requests_were_cancelled_or_never_ended(tmp_path):
    data = {"stage": STEADY | {"duration": 300}, "slo": {"good": FAST, "stop_if": "breach > 5s"}}
    trial = run_virtually(data, during(5, 300, 20 * SECOND), folder=tmp_path)
    lines = (journal := tmp_path / "intervals.jsonl").read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join(lines[:30]))
    assert spans(trial.result) == spans(load_result(tmp_path)) == [(5, None)]


@pytest.mark.parametrize(("failures", "expected"), [(1, []), (20, [(10, None)])])
def test_the_last_part_of_a_second_is_judged_with_the_one_before(failures, expected):
    def answer(sent):
        return (MS, THROTTLE) if 1000 <= sent.index < 1000 + failures else MS

    stage = {"rate": 100, "duration": 10 + max(failures, 5) / 100}
    assert spans(run_virtually({"stage": stage}, answer).result) == expected


def test_users_who_think_are_not_stuck_and_nor_is_a_pause():
    data = {"stage": [{"users": 2, "duration": 9}, {"users": 0, "duration": 5}]}
    assert spans(run_virtually(data | {"load": {"think": 4}}).result) == []


@pytest.mark.parametrize("seed", scenarios.SEEDS)
def test_a_stall_of_our_own_is_no_breach(seed):
    draws = random.Random(seed)
    data = scenarios.load(draws)
    data["slo"] |= {"require": "breach < 1s", "good": draws.choice([None, FAST]), "settle": 1}
    target = scenarios.QueueingTarget(service_ms=20, servers=10, queue=20)
    result = run_virtually(data, target, workers=2, **scenarios.stalls(draws)).result
    assert (result.breaches, result.verdict.status != "failed") == ([], True)


def test_a_stall_that_may_hide_a_breach_leaves_the_rule_undecided():
    data = {"stage": STEADY, "slo": {"good": FAST, "require": ["breach < 2s", "breach < 10s"]}}
    verdict = run_virtually(data, stalls=[(2 * SECOND, 6 * SECOND)]).result.verdict
    assert [each.status for each in verdict.rules] == ["inconclusive", "passed"]
    assert verdict.reasons[-1].code == "generator_dropped"


def test_stop_if_ends_a_run_whose_breach_has_grown_too_long():
    data = {"stage": STEADY, "slo": {"stop_if": "breach > 3s", "require": "error_rate < 90%"}}
    assert run_virtually(data, during(2, 5, (MS, THROTTLE))).result.verdict.status == "passed"
    trial = run_virtually(data, during(2, 12, (MS, THROTTLE)))
    assert (trial.stopped_after_s, trial.result.verdict.status) == (6, "failed")


def test_stop_if_does_not_judge_a_second_by_its_quick_failures_alone():
    data = {"stage": STEADY, "slo": {"stop_if": "breach > 1s", "require": "error_rate < 90%"}}
    trial = run_virtually(data, lambda sent: 6 * SECOND if sent.index % 20 else (MS, THROTTLE))
    assert (trial.stopped_after_s, trial.result.breaches) == (None, [])
