"""The change in one figure between two sets of runs, with its confidence interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist, fmean

from asyncbench.core.slo import Rule
from asyncbench.metrics.histogram import Histogram, rank_of
from asyncbench.results.analysis import merged
from asyncbench.results.comparison import Unit
from asyncbench.results.confidence import CONFIDENCE, Estimate, difference_of_means, student_t
from asyncbench.results.model import FullStats
from asyncbench.results.verdict.bounds import samples_needed

FEWEST_RUNS = 3
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
# Stands for zero under a logarithm. It is below anything that can be measured.
_TINY = 1e-9


@dataclass(frozen=True)
class Measured:
    """A figure on both sides. `change` is None where a side has no such figure."""

    base: float | None
    new: float | None
    change: Estimate | None


class RunSet:
    """The requests of one run, or of several taken as one."""

    def __init__(self, totals: Sequence[FullStats]) -> None:
        self.totals = totals
        self._histograms: dict[str, Histogram] = {}

    @cached_property
    def each_run(self) -> list["RunSet"]:
        return [RunSet([total]) for total in self.totals]

    def estimate(self, metric: Rule) -> Estimate | None:
        """The figure, with an interval that takes the requests to be independent."""
        if metric.is_time:
            times = self._times(metric)
            if not times.count + self._unanswered(metric):
                return None
            return self._percentile(metric) if metric.percentile else _mean(times)
        if metric.metric == "error_rate":
            errors, judged = self._count("errors"), self._count("errors") + self._count("ok")
            return _proportion(errors / judged, judged) if judged else None
        return self._rate(metric.metric)

    def is_lower_bound(self, metric: Rule) -> bool:
        """Whether the percentile lies among requests that were never answered."""
        answered, unanswered = self._times(metric).count, self._unanswered(metric)
        return bool(unanswered) and (
            rank_of(metric.percentile or 0, answered + unanswered) > answered
        )

    def lacks_samples(self, metric: Rule) -> bool:
        return self._times(metric).count + self._unanswered(metric) < samples_needed(metric)

    def _count(self, name: str) -> int:
        return sum(getattr(total, name) for total in self.totals)

    def _times(self, metric: Rule) -> Histogram:
        if metric.metric not in self._histograms:
            parts = [getattr(total, f"{metric.metric}_ms") for total in self.totals]
            self._histograms[metric.metric] = merged(parts)
        return self._histograms[metric.metric]

    def _unanswered(self, metric: Rule) -> int:
        """Timeouts and drops. They rank above the rest, or timing out would look like speed."""
        if metric.metric != "latency" or not metric.percentile:
            return 0
        return sum(t.outcomes.get(name, 0) for t in self.totals for name in ("timeout", "dropped"))

    def _percentile(self, metric: Rule) -> Estimate:
        times, percentile = self._times(metric), metric.percentile or 0
        count = times.count + self._unanswered(metric)
        timeouts = (t.failed_latency_ms.max or 0 for t in self.totals if t.outcomes.get("timeout"))
        longest_ms = max(times.highest / 1000, *timeouts, 0)

        def at(rank: int) -> float:
            return times.at_ranks([rank])[0] / 1000 if rank <= times.count else longest_ms

        # How many samples fall below the true percentile is binomial, which brackets it by rank.
        share = percentile / 100
        margin = _Z * math.sqrt(count * share * (1 - share))
        low, high = math.floor(count * share - margin), math.ceil(count * share + margin) + 1
        if share**count < (1 - CONFIDENCE) / 2:  # then the slowest is surely past it
            high = min(high, count)
        return Estimate(
            at(rank_of(percentile, count)),
            at(low) if low > 0 else 0.0,
            at(high) if high <= times.count else math.inf,
        )

    def _rate(self, name: str) -> Estimate | None:
        rates = [(getattr(total, name), total.duration_s) for total in self.totals]
        seconds = sum(duration for _, duration in rates)
        if not seconds or all(rate is None for rate, _ in rates):
            return None
        rate = sum((rate or 0) * duration for rate, duration in rates) / seconds
        # The responses are counted as a Poisson process's would be.
        spread = math.exp(_Z / math.sqrt(max(self._count("ok"), 1)))
        return Estimate(rate, rate / spread, rate * spread)


def _mean(times: Histogram) -> Estimate:
    if times.count < 2:
        return Estimate.around(times.mean / 1000, math.inf)
    error = times.stddev / math.sqrt(times.count - 1)
    return Estimate.around(times.mean / 1000, student_t(times.count - 1) * error / 1000)


def _proportion(share: float, count: int) -> Estimate:
    """Wilson's interval, which has a width even when nothing failed."""
    weight = _Z**2 / count
    middle = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return Estimate(share, middle - margin, middle + margin)


def measure(metric: Rule, unit: Unit, base: RunSet, new: RunSet) -> Measured:
    before, after = base.estimate(metric), new.estimate(metric)
    if before is None or after is None:
        return Measured(before.value if before else None, after.value if after else None, None)
    relative = unit == "relative"
    scale, unscale = (_log, math.exp) if relative else (float, float)
    change = _difference(Estimate(*map(scale, before)), Estimate(*map(scale, after)))
    ends = before.value, after.value
    if is_over_runs(base, new):
        sides = [
            [scale(found.value) for run in side.each_run if (found := run.estimate(metric))]
            for side in (base, new)
        ]
        if min(map(len, sides)) < FEWEST_RUNS:
            return Measured(*ends, None)
        by_request, change = change, difference_of_means(*sides)
        ends = unscale(fmean(sides[0])), unscale(fmean(sides[1]))
        if unit == "points":
            # Runs that all had no error agree exactly, which does not make their rate certain.
            low, high = min(change.low, by_request.low), max(change.high, by_request.high)
            change = Estimate(change.value, low, high)
    if relative and not before.value:
        return Measured(0.0, ends[1], None)
    return Measured(*ends, Estimate(*map(_growth, change)) if relative else change)


def is_over_runs(base: RunSet, new: RunSet) -> bool:
    return min(len(base.totals), len(new.totals)) >= FEWEST_RUNS


def _log(value: float) -> float:
    return math.log(max(value, _TINY))


def _growth(log_ratio: float) -> float:
    """The relative change. A huge ratio came from a bound of zero, so it is no bound."""
    return math.expm1(log_ratio) if log_ratio < -math.log(_TINY) * 2 / 3 else math.inf


def _difference(base: Estimate, new: Estimate) -> Estimate:
    """`new` minus `base`. Margins add in quadrature, the lower and the upper separately."""
    value = new.value - base.value
    below = math.hypot(new.value - new.low, base.high - base.value)
    above = math.hypot(new.high - new.value, base.value - base.low)
    return Estimate(value, value - below, value + above)
