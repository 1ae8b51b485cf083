import numpy as np
import pytest
from hdrh.histogram import HdrHistogram
from hypothesis import given
from hypothesis import strategies as st

from asyncbench.core.metrics.counters import BYTES_SENT
from asyncbench.core.plan import Phase, PlanMetadata
from asyncbench.metrics.builder import Grouping, TallyBuilder
from asyncbench.metrics.histogram import (
    Histogram,
    bucket_of,
    highest_in,
    locust_rounded_ms,
    two_digits,
)
from asyncbench.metrics.keys import TallyTable
from asyncbench.metrics.tally import ErrorGroup, ErrorKey, Tally, merge, pack, unpack
from asyncbench.results.timeline import Timeline
from tests.support.virtual import run_virtually

PERCENTILES = {"p50": 50, "p75": 75, "p90": 90, "p95": 95, "p99": 99, "p99_9": 99.9}


@pytest.mark.parametrize("workers", [1, 3])
def test_figures_agree_with_numpy_on_the_raw_values(workers):
    raw_us = np.random.default_rng(5).lognormal(np.log(20_000), 1.2, 9001).astype(int)
    replies = iter(raw_us.tolist())
    data = {"models": {"pattern": "m{i}", "count": 20}, "stage": [{"rate": 3000, "requests": 9001}]}
    trial = run_virtually(data, lambda sent: next(replies) * 1000, workers=workers)
    raw_ms, latency = raw_us / 1000, trial.result.total.latency_ms
    assert (latency.count, latency.min, latency.max) == (9001, raw_ms.min(), raw_ms.max())
    assert latency.mean == pytest.approx(raw_ms.mean(), abs=0.001)
    assert latency.stddev == pytest.approx(raw_ms.std(), rel=0.001)
    of_model = raw_ms[[each.model == "m7" for each in trial.sent]]
    for name, percentile in PERCENTILES.items():
        for figures, values, error in (
            (latency, raw_ms, 1.001),
            (trial.result.by_model["m7"].latency_ms, of_model, 1.008),
        ):
            true = np.percentile(values, percentile, method="inverted_cdf")
            assert true <= getattr(figures, name) <= true * error


@given(st.lists(st.integers(0, 3_600_000_000), min_size=1, max_size=30))
def test_the_encoding_is_that_of_the_hdrhistogram_library(values):
    theirs = HdrHistogram(1, 3_600_000_000, 3)
    for value in values:
        theirs.record_value(value)
    ours = Histogram.of(np.array(values))
    assert ours.encode() == theirs.encode().decode()
    assert Histogram.decode(ours.encode()).buckets.tolist() == ours.buckets.tolist()


def test_a_value_over_an_hour_is_not_lost():
    two_hours = 7_200_000_000
    decoded = HdrHistogram.decode(Histogram.of(np.array([two_hours])).encode())
    assert decoded.get_max_value() == pytest.approx(two_hours, rel=0.001)


@given(st.integers(0, 2**44))
def test_rounding_goes_up_and_stays_within_its_digits(value):
    values = np.array([value])
    assert value <= highest_in(bucket_of(values))[0] <= value * 1.001
    assert value <= two_digits(values)[0] <= value * 1.008


def test_locusts_rounding():
    us = np.array([651, 2_500, 99_400, 147_000, 3_432_000, 58_760_000])
    assert locust_rounded_ms(us).tolist() == [1, 2, 99, 150, 3400, 59_000]


@st.composite
def tallies(draw):
    pairs = draw(
        st.lists(st.tuples(st.integers(0, 3), st.integers(0, 10**7)), min_size=1, max_size=8)
    )
    rows, values = np.array(pairs).T
    builder, grouping = TallyBuilder(), Grouping.by(TallyTable.MODEL, rows)
    builder.distribution(grouping, "latency", values)
    builder.counter(grouping, BYTES_SENT.number, values)
    at = draw(st.integers(0, 5))
    group = ErrorGroup(at, draw(st.sampled_from("ab")), at, 1)
    errors = {ErrorKey("timeout", None, draw(st.sampled_from("xy")), 0, False): group}
    return merge(builder.take(), Tally(errors=errors))


def same(one, other):
    return pack(one) == pack(other) and one.errors == other.errors


@given(tallies(), tallies(), tallies())
def test_merging_is_associative_and_commutative(a, b, c):
    assert same(merge(merge(a, b), c), merge(a, merge(b, c)))
    assert same(merge(a, b), merge(b, a))
    assert not same(merge(a, b), a)


@given(tallies())
def test_packing_loses_nothing(tally):
    back = unpack(pack(tally))
    for ours, theirs in zip((*tally.sums, *tally.peaks), (*back.sums, *back.peaks), strict=True):
        assert ours.tolist() == theirs.tolist()


def test_a_long_timeline_widens_and_keeps_true_percentiles():
    timeline = Timeline(PlanMetadata("day", {}, (Phase("s", "rate", 1, 1, 1),), ("request",)))
    seconds = np.arange(0, 86_400, 30)
    builder, grouping = TallyBuilder(), Grouping.by(TallyTable.SECOND, seconds)
    builder.outcomes(grouping, np.zeros_like(seconds))
    builder.distribution(grouping, "latency", 1000 * (1 + seconds % 300))
    timeline.add(merge(builder.take()))
    rows = [row for row, _ in timeline.rows()]
    assert [row.t_s for row in rows] == list(range(0, 86_400, 300))
    assert {(round(row.throughput * 300), row.p99_ms) for row in rows} == {(10, 271)}
    assert [row.p50_ms for row in rows] == pytest.approx([121] * len(rows), rel=0.01)
