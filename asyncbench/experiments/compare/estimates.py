"""Confidence intervals for one figure of a set of requests, which are taken to be independent."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal

from asyncbench.core.slo import Rule
from asyncbench.metrics.histogram import rank_of
from asyncbench.results.confidence import CONFIDENCE, Estimate, student_t
from asyncbench.results.experiment import ExperimentRun
from asyncbench.results.verdict.bounds import RankedTimes

# "measured" is the worst case where that is finite, and otherwise the best.
Reading = Literal["measured", "best", "worst"]
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


def of_times(metric: Rule, times: RankedTimes) -> Estimate:
    """The rule's percentile, or else the mean."""
    return (_percentile if metric.percentile else _mean)(metric, times)


def of_count(figure: float, count: int) -> Estimate:
    """A figure in proportion to a count of events, which come as a Poisson process's would."""
    spread = math.exp(_Z / math.sqrt(max(count, 1)))
    return Estimate(figure, figure / spread, figure * spread)


def of_failures(
    runs: Sequence[ExperimentRun], case: Reading, *, failed: int, ended: int, unknown: int
) -> Estimate | None:
    """The share of `ended` that failed. `unknown` more might have ended in either way."""
    if not ended:
        return None
    if case == "measured":
        return of_proportion(failed / ended, ended)
    excused = sum(run.best_case.excused_errors for run in runs if run.best_case)
    failed = max(0, failed - excused) if case == "best" else failed + unknown
    return of_proportion(min(1, failed / (ended + unknown)), ended + unknown)


def _percentile(metric: Rule, times: RankedTimes) -> Estimate:
    # How many samples fall below the true percentile is binomial, which brackets it by rank.
    percentile, count = metric.percentile or 0, times.count
    share = percentile / 100
    margin = _Z * math.sqrt(count * share * (1 - share))
    low, high = math.floor(count * share - margin), math.ceil(count * share + margin) + 1
    if share**count < (1 - CONFIDENCE) / 2:  # then the slowest is surely past it
        high = min(high, count)
    return Estimate(*map(times.at_rank_ms, (rank_of(percentile, count), low, high)))


def _mean(metric: Rule, times: RankedTimes) -> Estimate:
    mean, count = times.figure_ms(metric), times.histogram.count
    if count < 2:
        return Estimate.around(mean, math.inf)
    error = times.histogram.stddev / math.sqrt(count - 1)
    return Estimate.around(mean, student_t(count - 1) * error / 1000)


def of_proportion(share: float, count: int) -> Estimate:
    """Wilson's interval, which has a width even when nothing failed."""
    weight = _Z**2 / count
    middle = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return Estimate(share, middle - margin, middle + margin)
