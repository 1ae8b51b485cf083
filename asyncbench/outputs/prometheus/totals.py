"""The counts and latencies of every run of a call so far, by the labels that Prometheus gets."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from asyncbench.core.plan import Phase
from asyncbench.core.request import Outcome
from asyncbench.metrics.histogram import Histogram, Int64s, highest_in
from asyncbench.metrics.keys import TallyTable, split_pair
from asyncbench.metrics.labels import POOLED, Names
from asyncbench.metrics.tally import TallyRow
from asyncbench.results.model import FullStats, Progress
from asyncbench.results.result import Result

WARMUP = "(warm-up)"
BOUNDS_S = (
    0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.035, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25,
    0.35, 0.5, 0.75, 1, 1.5, 2, 2.5, 3.5, 5, 7.5, 10, 15, 30, 60, 120, 300,
)  # fmt: skip
_BOUNDS_US = np.rint(np.array(BOUNDS_S) * 1e6)
_MOST_LISTED_PAIRS = 200  # of a stage and a request's name


@dataclass
class StageSeries:
    """What has been counted under one `stage` label."""

    requests: Counter[tuple[str, str]] = field(default_factory=Counter)  # by outcome and request
    # How many latencies were within each bound and not the one before, and then how many over all.
    buckets: Int64s = field(default_factory=lambda: np.zeros(len(BOUNDS_S) + 1, np.int64))
    latency_us: int = 0

    def plus(self, other: "StageSeries") -> "StageSeries":
        requests = self.requests.copy()
        requests.update(other.requests)  # `+` would drop the zeros
        return StageSeries(
            requests, self.buckets + other.buckets, self.latency_us + other.latency_us
        )


class ExportedTotals:
    """Counts each request under the stage in which it was due. No count ever falls."""

    def __init__(self) -> None:
        self._earlier_runs: dict[str, StageSeries] = defaultdict(StageSeries)
        self._run: dict[str, StageSeries] = defaultdict(StageSeries)
        self._changed: dict[str, None] = {}

    def begin_run(self) -> None:
        for stage, series in self._run.items():
            self._earlier_runs[stage] = self._earlier_runs[stage].plus(series)
        self._run.clear()

    def take_changed(self) -> Iterator[tuple[str, StageSeries]]:
        """Each stage that has changed since the last call, with its totals over all runs."""
        changed, self._changed = self._changed, {}
        for stage in changed:
            yield stage, self._earlier_runs[stage].plus(self._run[stage])

    def add(self, progress: Progress) -> None:
        metadata, tally, phases = progress.metadata, progress.tally, progress.all_phases
        if not self._run:
            self._list_zeros(progress)
        has_one_name = len(metadata.requests) == 1 and not metadata.has_scenario
        for phase, row in tally.rows(TallyTable.PHASE):
            series, latency = self._series(_label_of(phases[phase])), row.histogram("latency")
            series.buckets += _buckets_of(latency)
            series.latency_us += latency.total
            if has_one_name:
                _count(series, metadata.requests[0], row)
        names = Names(metadata, progress.labels)
        for pair, row in tally.rows(TallyTable.PHASE_REQUEST):
            request, phase = split_pair(pair)
            _count(self._series(_label_of(phases[phase])), names.request(request), row)

    def settle(self, result: Result) -> None:
        """Adds what the result has and no interval brought, which is at most its last moments."""
        stages: dict[str, FullStats] = {stage.name: stage for stage in result.stages}
        lacking = Counter[tuple[str, str]]()
        for request, stats in result.by_request.items():
            lacking.update({(outcome, request): n for outcome, n in stats.outcomes.items()})
        for stage in stages:
            lacking.subtract(self._run[stage].requests)
        lacking = +lacking
        spare_name = next(iter(result.by_request)) if len(result.by_request) == 1 else POOLED
        if result.warmup:
            self._settle_stage(WARMUP, result.warmup, Counter(), spare_name)
        for stage, whole in stages.items():
            self._settle_stage(stage, whole, lacking, spare_name)

    def _settle_stage(
        self, stage: str, whole: FullStats, lacking: Counter[tuple[str, str]], spare_name: str
    ) -> None:
        """The result counts by stage and by request, not by both, so this pairs what each lacks."""
        series = self._series(stage)
        short = Counter(whole.outcomes)
        for (outcome, _), count in series.requests.items():
            short[outcome] -= count
        for outcome, request in lacking:
            if (count := min(short[outcome], lacking[outcome, request])) > 0:
                series.requests[outcome, request] += count
                lacking[outcome, request] -= count
                short[outcome] -= count
        series.requests.update({(outcome, spare_name): n for outcome, n in (+short).items()})
        latency = whole.latency_ms
        if latency.hdr and latency.mean and latency.count > series.buckets.sum():
            series.buckets = np.maximum(series.buckets, _buckets_of(Histogram.decode(latency.hdr)))
            series.latency_us = max(series.latency_us, round(latency.mean * latency.count * 1000))

    def _list_zeros(self, progress: Progress) -> None:
        """Prometheus's `rate` misses whatever a series has counted before it is first scraped."""
        stages, requests = map(_label_of, progress.all_phases), progress.metadata.requests
        if len(progress.all_phases) * len(requests) <= _MOST_LISTED_PAIRS:
            for stage, outcome, request in product(stages, Outcome, requests):
                self._series(stage).requests[outcome.value, request] += 0

    def _series(self, stage: str) -> StageSeries:
        self._changed[stage] = None
        return self._run[stage]


def _label_of(phase: Phase) -> str:
    return WARMUP if phase.warmup else phase.name


def _count(series: StageSeries, request: str, row: TallyRow) -> None:
    series.requests.update({(outcome, request): n for outcome, n in row.outcomes.items() if n})


def _buckets_of(latency: Histogram) -> Int64s:
    places = _BOUNDS_US.searchsorted(highest_in(latency.buckets))
    return np.bincount(places, latency.counts, len(BOUNDS_S) + 1).astype(np.int64)
