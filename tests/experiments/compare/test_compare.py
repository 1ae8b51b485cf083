from collections import Counter
from functools import cache

import numpy as np
import pytest

from asyncbench import compare, render
from asyncbench.core.errors import ResultError, SpecError
from asyncbench.experiments.compare.intervals import RunSet, measure
from asyncbench.metrics.histogram import Histogram
from asyncbench.results.confidence import difference_of_means, student_t
from asyncbench.results.experiment import Experiment, ExperimentRun
from asyncbench.results.summary import describe
from asyncbench.spec.values import parse_metric
from tests.experiments.virtual import blame_generator, result_of, spec_of
from tests.support.runs import HOSTILE_NAME, THROTTLE, Server
from tests.support.virtual import MS, run_virtually

SPEC = spec_of(stage={"rate": 500, "duration": 2})
LIMIT = "p99 <= +10%"


@cache
def steady(ms=20.0, every=0):
    def failure(call):
        return THROTTLE if every and not call.index % every else None

    return result_of(SPEC, Server(lambda call: ms, failure))


def drawn(draws, median_ms):
    times = (median_ms * 1000 * draws.lognormal(0, 0.3, 1000)).astype(np.int64)
    total = steady().total.model_copy(update={"latency_ms": describe(Histogram.of(times))})
    return steady().model_copy(update={"total": total})


def sweep_of(results, values=({},), kind="sweep"):
    experiment = Experiment.begin(kind, "side", {}, simulated=True)
    experiment.runs = [
        ExperimentRun.of(result, each, repeat, None)
        for repeat, result in enumerate(results, 1)
        for each in values
    ]
    return experiment


def codes(comparison):
    return [note.code for note in comparison.warnings]


def test_students_t_matches_the_tables():
    table = {1: 12.706, 2: 4.303, 4: 2.776, 8: 2.306, 30: 2.042, 10**7: 1.960}
    assert {freedom: round(student_t(freedom), 3) for freedom in table} == table


def test_welchs_interval_with_one_steady_side_is_the_other_sides_own():
    found = difference_of_means([5, 5, 5], [6, 8, 10])
    assert found == pytest.approx((3, 3 - 4.968, 3 + 4.968), abs=0.001)


def test_noise_of_4_percent_is_not_a_regression_and_25_percent_slower_is():
    draws = np.random.default_rng(1)

    def side(median_ms):
        return sweep_of([drawn(draws, median_ms * draws.normal(1, 0.04)) for _ in range(5)])

    unchanged, slower = Counter(), Counter()
    for _ in range(100):
        base = side(20)
        unchanged[compare(base, side(20), LIMIT).status] += 1
        slower[compare(base, side(25), LIMIT).status] += 1
    assert unchanged["failed"] <= 5
    assert slower["failed"] >= 90


@pytest.mark.parametrize("name", ["p50", "p99", "latency.mean"])
def test_an_interval_over_requests_covers_the_true_change(name):
    draws, metric = np.random.default_rng(2), parse_metric(name)
    sides = [(RunSet([ExperimentRun.of(drawn(draws, ms))]) for ms in (20, 24)) for _ in range(40)]
    changes = [measure(metric, "relative", *pair).change for pair in sides]
    assert sum(each.low < 0.2 < each.high for each in changes) >= 35
    assert sum(each.low > 0 for each in changes) >= 20


@pytest.mark.parametrize(
    ("new_ms", "rule", "status"),
    [
        ((20, 21, 22), "p99 <= +30%", "passed"),
        ((21, 22, 23), LIMIT, "inconclusive"),
        ((29, 30, 31), LIMIT, "failed"),
        ((29, 30, 31), "latency.mean < +15ms", "passed"),
        ((29, 30, 31), "latency.mean < +5ms", "failed"),
        ((9, 10, 11), "p50 <= -20%", "passed"),
        ((20, 20, 20), "throughput >= +5%", "failed"),
        ((20, 20, 20), "throughput >= -5%", "passed"),
        ((20, 20, 20), "p99.99 <= +10%", "inconclusive"),
        ((20, 20, 20), "first_token.p50 <= +10%", "inconclusive"),
    ],
)
def test_the_whole_interval_decides(new_ms, rule, status):
    found = compare(sweep_of([steady()] * 3), sweep_of(map(steady, new_ms)), rule)
    assert (found.status, found.pairs[0].over, found.warnings) == (status, "runs", [])


def test_errors_are_always_compared():
    found = compare(steady(), steady(10, every=20), LIMIT)
    assert [(check.status, check.default) for check in found.pairs[0].rules] == [
        ("passed", False),
        ("failed", True),
    ]
    assert (found.pairs[0].rules[1].change, codes(found)) == (
        0.05,
        ["noise_unknown", "runs_failed"],
    )
    assert compare(steady(), steady(10, every=20), "error_rate <= +10%").status == "passed"
    short = result_of(spec_of())
    assert compare(short, short).status == "passed"
    assert compare(short, short, "error_rate <= +1%").status == "inconclusive"


def test_timing_out_does_not_pass_for_speed():
    spec = SPEC.with_overrides({"load.timeout": "100ms"})
    hanging = result_of(spec, Server(lambda call: 10 if call.index % 10 else 999))
    found = compare(steady(), hanging, [LIMIT, "p99 <= +900%"])
    assert hanging.total.latency_ms.p99 == 10
    assert [check.status for check in found.pairs[0].rules[:2]] == ["failed", "inconclusive"]


def test_tokens_are_compared():
    spec = spec_of(request={"body": "x", "stream": True})
    base, new = (result_of(spec, Server(tokens=tokens)) for tokens in (40, 20))
    changes = {row["metric"]: row["change"] for row in compare(base, new).rows()}
    assert (changes["tokens_per_s"], changes["first_token.p50"]) == (-0.5, 0)


def test_other_loads_and_bodies_are_told_and_another_seed_is_not():
    def told(overrides):
        return codes(compare(result_of(spec_of()), result_of(spec_of().with_overrides(overrides))))

    assert told({"load.seed": 3}) == ["noise_unknown"]
    assert told({"stage.rate": 30}) == ["noise_unknown", "loads_differ"]
    assert told({"request.body": "y"}) == ["noise_unknown", "bodies_differ"]


def test_a_run_that_the_generator_spoiled_decides_nothing():
    blame_generator(spoiled := steady(90).model_copy())
    base = sweep_of([steady()] * 3)
    found = compare(base, sweep_of([*[steady()] * 3, spoiled]), LIMIT)
    assert (found.status, codes(found)) == ("passed", ["runs_left_out"])
    assert compare(base, sweep_of([spoiled] * 3), LIMIT).status == "inconclusive"


def test_sweeps_are_compared_combination_by_combination():
    base = sweep_of([steady()] * 3, [{"n": 1}, {"n": 2}, {"n": 3}])
    new = sweep_of([steady()] * 3, [{"n": 2}])
    new.runs += sweep_of([steady(30)] * 3, [{"n": 1}]).runs
    found = compare(base, new, LIMIT)
    verdicts = [(pair.label, pair.rules[0].status) for pair in found.pairs]
    assert (verdicts, codes(found)) == ([("n=1", "failed"), ("n=2", "passed")], ["unmatched"])
    with pytest.raises(ResultError, match="no combination in common"):
        compare(base, sweep_of([steady()], [{"n": 4}]))
    with pytest.raises(ResultError, match="only results and sweeps"):
        compare(base, sweep_of([steady()], kind="search"))


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ("p99 < 200ms", "with its sign"),
        ("p99 <= +10", "percentage"),
        ("p99 <= +10 furlongs", "duration"),
        ("throughput >= -5ms", "percentage"),
        ("latncy.p99 <= +1%", "did you mean latency"),
        ("errors <= +1%", "cannot be compared"),
        ("latency.max <= +1%", "cannot be compared"),
    ],
)
def test_a_bad_rule_is_refused(rule, said):
    with pytest.raises(SpecError, match=said):
        compare(steady(), steady(), rule)


def test_every_format_shows_the_change_and_keeps_names_as_text():
    found = compare(steady(), steady(30).model_copy(update={"name": HOSTILE_NAME}), LIMIT)
    for name in ("text", "markdown", "html"):
        assert "from 20.0 ms to 30.0 ms, +50.0%" in render(found, name)
    assert "<img" not in render(found, "html")


def virtual(answer, slo=None, **conditions):
    data = {"stage": {"rate": 200, "duration": 5}, "slo": slo or {}}
    return run_virtually(data, answer, **conditions).result


@cache
def half_hung():
    return virtual(lambda sent: None if sent.index % 2 else 5 * MS, {"stop_if": ["p99 > 200ms"]})


@pytest.mark.parametrize("rule", ["p90 <= +50%", "latency.mean <= +50%", "first_byte.p90 <= +1s"])
def test_cancelled_requests_count_as_at_least_their_age(rule, tmp_path):
    half_hung().save(tmp_path)
    assert compare(virtual(5 * MS), tmp_path, rule).status == "failed"
    assert (
        compare(sweep_of([virtual(5 * MS)] * 3), sweep_of([half_hung()] * 3), rule).status
        == "failed"
    )


def test_cancelled_requests_never_pass_for_successes():
    assert compare(virtual(5 * MS), half_hung()).status == "inconclusive"
    without_ages = half_hung().model_copy(update={"best_case": None})  # as format 1 allows
    check = compare(virtual(5 * MS), without_ages, "p90 <= +50%").pairs[0].rules[0]
    assert (check.status, check.note) == (
        "inconclusive",
        "it depends on requests that were never answered",
    )


@pytest.mark.parametrize("rule", ["p99 <= +10%", "latency.mean <= +10%"])
def test_our_own_stall_decides_no_comparison(rule):
    stall = {"stalls": [(2000 * MS, 2300 * MS)]}
    calm, stalled = virtual(5 * MS), virtual(5 * MS, **stall)
    assert stalled.verdict.status == "passed"
    assert compare(calm, stalled, rule).status == "inconclusive"
    assert compare(stalled, virtual(10 * MS), rule).status == "inconclusive"
    assert compare(calm, virtual(50 * MS, **stall), rule).status == "failed"
    assert compare(calm, stalled, "p50 <= +10%").status == "passed"


def test_drops_at_max_in_flight_rank_above_any_time():
    full = result_of(SPEC.with_overrides({"load.max_in_flight": 5}))
    found = compare(steady(), full, LIMIT)
    assert found.pairs[0].rules[0].status == "failed"
    assert "requests that were dropped" in render(found, "markdown")


def test_failed_runs_and_their_warnings_are_told():
    slo = {"require": ["p99.9 < 1ms"]}
    side = sweep_of([virtual(5 * MS, slo)] * 3)
    found = compare(side, side, LIMIT)
    assert (found.status, codes(found)) == ("passed", ["runs_failed", "few_samples"] * 2)
    assert "In 3 of 3 new runs, the spec's own SLO was missed" in found.warnings[2].message
