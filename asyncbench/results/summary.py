"""Makes a result from tallies alone, so that it can also rebuild a run that was killed."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from asyncbench.core.metrics import REPORTED_COUNTERS, TIMES
from asyncbench.core.metrics.base import CounterMetric
from asyncbench.core.metrics.counters import (
    CACHE_COUNTS,
    CACHED_TOKENS,
    INPUT_TOKENS,
    INPUT_TOKENS_PER_S,
    OUTPUT_TOKENS,
    TOKENS_PER_S,
    WITH_INPUT,
    WITH_OUTPUT,
)
from asyncbench.core.plan import PlanMetadata
from asyncbench.core.version import VERSION
from asyncbench.metrics import keys
from asyncbench.metrics.histogram import Histogram
from asyncbench.metrics.keys import Peak, TallyTable, WorkerCounter, pair_row, split_pair
from asyncbench.metrics.labels import POOLED, Label, LabelKind, Names
from asyncbench.metrics.reuse.history import CallHistory
from asyncbench.metrics.tally import Tally, TallyRow, merge_rows
from asyncbench.results import model
from asyncbench.results.failures import error_details, failed_requests
from asyncbench.results.model import RunInfo
from asyncbench.results.model_cache.estimate import CacheEstimate
from asyncbench.results.timeline import RunTotals
from asyncbench.results.verdict.best_case import best_case
from asyncbench.results.verdict.breaches.finder import BreachFinder
from asyncbench.results.verdict.breaches.seconds import SecondJudge
from asyncbench.results.verdict.decide import decide
from asyncbench.results.verdict.evidence import Evidence
from asyncbench.results.verdict.stages import PhaseTotals, busy_share, phase_totals, total_seconds
from asyncbench.schedule.ramps import loads_reached, unfinished_ramp_warnings

_MODELS_AT_ONCE = 1_000
_PERCENTILES = {"p50": 50, "p75": 75, "p90": 90, "p95": 95, "p99": 99, "p99_9": 99.9}


def summarize(
    totals: RunTotals, run_info: RunInfo, history: CallHistory | None = None
) -> dict[str, Any]:
    """The fields of a Result. A journal does not keep the `history` of calls to models."""
    metadata, tally = totals.metadata, totals.total()
    phases = phase_totals(metadata, tally)
    cache = None
    if history and not history.is_empty:
        cache = CacheEstimate(history, is_one_cache=_has_one_cache(metadata, tally))
    stages = [phase for phase in phases if not phase.planned.warmup]
    warmup = [phase for phase in phases if phase.planned.warmup]
    tables = _ResultTables(metadata, tally, total_seconds(stages), _uncounted(metadata, phases))
    timeline = list(totals.timeline.rows())
    breaches = _breach_finder(metadata, tally, stages)
    lengths_ns = {each.index: (each.end_us - each.start_us) * 1000 for each in phases}
    reached = loads_reached(metadata.phases, lengths_ns)
    # The plan has already warned of the stages whose length it knew.
    unforeseen = {
        each.index: lengths_ns[each.index]
        for each in phases
        if each.planned.duration_ns is None or each.planned.is_steered
    }
    ramp_warnings = unfinished_ramp_warnings(metadata.phases, unforeseen)
    run_info = replace(run_info, warnings=[*run_info.warnings, *ramp_warnings])
    fields = {
        "format": model.FORMAT,
        "version": VERSION,
        "name": metadata.name,
        "started_at": _iso(run_info.started_at),
        "simulated": metadata.simulated,
        "drain_s": _drain_s(phases),
        "spec": metadata.spec,
        "bodies_digest": metadata.bodies_digest,
        "verdict": decide(metadata, tally, stages, run_info, cache, breaches),
        "total": model.FullStats(**tables.merged(stages)),
        "warmup": model.FullStats(**tables.merged(warmup)) if warmup else None,
        "stages": [
            tables.stage(stage, reached.get(stage.index), run_info.started_at) for stage in stages
        ],
        "by_model": tables.by_model(),
        "by_request": tables.by_request(stages),
        "by_variant": tables.by_variant(),
        "workers": tables.workers(run_info),
        "error_details": error_details(metadata, tally),
        "timeline": [row for row, _ in timeline],
        "intervals": [detail for _, detail in timeline],
        "breaches": breaches.breaches(),
        "extras": {},
    }
    builds = {worker.build for worker in run_info.workers}
    optional = {
        "build": "mixed" if len(builds) > 1 else next(iter(builds), None),
        "inference_components": list(metadata.inference_components),
        "by_tag": tables.by_tag(),
        "metrics": tables.metrics(),
        "scenarios": _scenarios(stages) if metadata.has_scenario else None,
        "model_cache": cache and _model_cache(cache, [stage.index for stage in stages]),
        "failures": failed_requests(tally),
        "best_case": best_case(Evidence.joined([stage.evidence for stage in stages])),
    }
    return fields | {name: value for name, value in optional.items() if value}


def _breach_finder(metadata: PlanMetadata, tally: Tally, stages: list[PhaseTotals]) -> BreachFinder:
    conditions = {stage.index: stage.conditions for stage in stages}
    judge = SecondJudge(metadata.slo, conditions, merge_rows([stage.row for stage in stages]))
    end_s = stages[-1].end_us / 1e6 if stages else 0
    return BreachFinder(metadata, judge.seconds(tally, end_s), end_s)


def _uncounted(metadata: PlanMetadata, phases: list[PhaseTotals]) -> set[str]:
    """The figures of tokens that this run had no way to measure."""

    def has(counter: CounterMetric) -> bool:
        return any(each.row.count(counter.number) for each in phases)

    uncounted = []
    if not (metadata.streams or has(OUTPUT_TOKENS)):
        uncounted += [OUTPUT_TOKENS, TOKENS_PER_S]
    if not has(INPUT_TOKENS):
        uncounted += [INPUT_TOKENS, INPUT_TOKENS_PER_S]
    if not has(CACHE_COUNTS):
        uncounted.append(CACHED_TOKENS)
    names = {counter.name for counter in uncounted}
    if not any(each.row.histogram("first_token").count for each in phases):
        names |= {name for name, time in TIMES.items() if time.needs_tokens}
    return names


def _scenarios(stages: list[PhaseTotals]) -> model.ScenarioStats:
    row = merge_rows([stage.row for stage in stages])
    return model.ScenarioStats(
        count=row.scenarios,
        failed=row.count(WorkerCounter.SCENARIOS_FAILED),
        cancelled=row.count(WorkerCounter.SCENARIOS_CANCELLED),
        duration_ms=describe(row.histogram(keys.SCENARIO_DURATION)),
    )


def _has_one_cache(metadata: PlanMetadata, tally: Tally) -> bool:
    """Each endpoint and variant has a cache of its own, and pooled models cannot be told apart."""
    is_pooled = Label(LabelKind.MODEL, POOLED) in tally.labels.values()
    return metadata.endpoint_count <= 1 and len(tally.variants) <= 1 and not is_pooled


def _model_cache(cache: CacheEstimate, stages: list[int]) -> model.ModelCache | None:
    cold_share, cold_times = cache.cold_share(stages), cache.cold_times(stages)
    if not cold_share.calls:
        return None
    has_step = cold_share.value is not None
    ranges = []
    for row in cache.by_distance(stages):
        times = describe(row.times, hdr=False)
        ranges.append(
            model.DistanceRange(
                from_=row.first, to=row.last, count=row.calls, p50_ms=times.p50, p90_ms=times.p90
            )
        )
    return model.ModelCache(
        held=cache.held if has_step else None,
        cold_share=cold_share.value,
        warm_ms=describe(cache.warm_times(stages) if has_step else cache.all_times(stages)),
        cold_ms=describe(cold_times) if has_step and cold_times else None,
        by_distance=ranges,
        cold_share_if_held=[
            model.CacheSize(held=held, share=share) for held, share in cache.shares_if_held(stages)
        ],
    )


def describe(histogram: Histogram, *, hdr: bool = True, scale: int = 1000) -> model.Distribution:
    """A histogram's figures, by default in milliseconds, and with `hdr`, its encoding."""
    figures: dict[str, Any] = dict.fromkeys(("min", "mean", "stddev", *_PERCENTILES, "max"))
    if histogram.count:
        spread = (histogram.lowest, histogram.mean, histogram.stddev)
        values = (*spread, *histogram.percentiles(*_PERCENTILES.values()), histogram.highest)
        figures = {name: round(us) / scale for name, us in zip(figures, values, strict=True)}
    if hdr:
        figures["hdr"] = histogram.encode() if histogram.count else None
    return model.Distribution(count=histogram.count, **figures)


@dataclass(frozen=True)
class _ResultTables:
    metadata: PlanMetadata
    tally: Tally
    stages_s: float
    uncounted: set[str]

    @property
    def _names(self) -> Names:
        return Names(self.metadata, self.tally.labels)

    def _stats(self, table: TallyTable, row: TallyRow, duration_s: float) -> dict[str, Any]:
        """The fields of a Stats: the outcomes, and each metric that `table` carries."""
        fields: dict[str, Any] = {**row.numbers(duration_s), "outcomes": row.outcomes}
        for name, counter in REPORTED_COUNTERS.items():
            if table not in counter.tables or name in self.uncounted:
                del fields[name]
        for name, time in TIMES.items():
            if table is TallyTable.PHASE or (table in time.tables and name not in self.uncounted):
                fields[f"{name}_ms"] = describe(row.histogram(name), hdr=table != TallyTable.MODEL)
        if not row.requests:
            fields["good_rate"] = None
        return fields

    def merged(self, phases: list[PhaseTotals]) -> dict[str, Any]:
        row = merge_rows([phase.row for phase in phases])
        fields = self._stats(TallyTable.PHASE, row, total_seconds(phases))
        if reasons := self._finish_reasons(phases):
            fields["finish_reasons"] = reasons
        for tokens, replies in ((INPUT_TOKENS, WITH_INPUT), (OUTPUT_TOKENS, WITH_OUTPUT)):
            if count := row.count(replies.number):
                fields[f"mean_{tokens.name}"] = round(row.count(tokens.number) / count, 6)
        return fields

    def _finish_reasons(self, phases: list[PhaseTotals]) -> dict[str, int]:
        """The count of each, the commonest first."""
        table, counts = TallyTable.FINISH_REASON, Counter[str]()
        for phase in phases:
            own = self.tally.row_range(
                table, pair_row(phase.index, 0), pair_row(phase.index + 1, 0)
            )
            for pair, row in own.rows(table):
                reason = self._names.label(LabelKind.FINISH_REASON, split_pair(pair)[1])
                counts[reason.name] += row.requests
        return dict(counts.most_common())

    def stage(
        self, stage: PhaseTotals, reached: tuple[float, float] | None, started_at: float
    ) -> model.StageStats:
        """`reached` is its first and last load, if it ended before its ramp did."""
        phase = stage.planned
        start_s = stage.start_us / 1e6
        first, last = reached or (phase.load, phase.end_load)
        points = phase.shape.points
        is_curve = len(points) > 2
        load = [first, last] if is_curve or first != last else first
        fields = self.merged([stage])
        if is_curve:
            fields["curve"] = list(points)
        if phase.is_steered:
            fields["steered"] = True
        if phase.is_open:
            fields["rate"] = load
            if phase.request_rates:
                fields["rate_by_request"] = {
                    self.metadata.requests[at]: rate for at, rate in phase.request_rates
                }
        else:
            user_s = stage.row.count(WorkerCounter.USER_US) / 1e6
            fields["users"] = load
            fields["mean_users"] = round(user_s / stage.duration_s, 2) if stage.duration_s else 0.0
        return model.StageStats(
            name=phase.name, start_s=start_s, started_at=_iso(started_at + start_s), **fields
        )

    def by_model(self) -> dict[str, model.ModelStats]:
        found: dict[str, model.ModelStats] = {}
        outcomes: dict[tuple[int, ...], dict[str, int]] = {}  # shared, since most are alike
        names = self._names.models()
        for index, row, first_us in self._model_rows(len(names)):
            stats = found[names[index] or ""] = model.ModelStats(
                **self._stats(TallyTable.MODEL, row, self.stages_s),
                first_latency_ms=None if first_us is None else first_us / 1000,
            )
            counts = tuple(stats.outcomes.values())
            vars(stats)["outcomes"] = outcomes.setdefault(counts, stats.outcomes)
        return found

    def _model_rows(self, count: int) -> Iterator[tuple[int, TallyRow, int | None]]:
        """Each model that was called, with its row and its first latency, a batch at a time."""
        for first in range(0, count, _MODELS_AT_ONCE):
            models = (first, min(first + _MODELS_AT_ONCE, count))
            rows = dict(self.tally.row_range(TallyTable.MODEL, *models).rows(TallyTable.MODEL))
            first_us = self.tally.row_range(TallyTable.FIRST_CALL, *models).first_latencies_us()
            for index in sorted(rows.keys() | first_us.keys()):
                yield index, rows.pop(index, TallyRow()), first_us.get(index)

    def by_request(self, stages: list[PhaseTotals]) -> dict[str, model.Stats]:
        names = self.metadata.requests
        if self.metadata.has_scenario:  # which may never send those of the spec
            called = self._stats_by_row(TallyTable.REQUEST)
            return {self._names.request(number): stats for number, stats in called}
        if len(names) == 1:  # its row would equal the total, so workers do not spend time on it
            rows = [merge_rows([phase.row for phase in stages])]
        else:
            rows = [self.tally.row(TallyTable.REQUEST, index) for index in range(len(names))]
        fields = [self._stats(TallyTable.REQUEST, row, self.stages_s) for row in rows]
        return {name: model.Stats(**fields[at]) for at, name in enumerate(names)}

    def by_variant(self) -> dict[str, model.Stats]:
        found = {
            self.tally.variants[at]: each for at, each in self._stats_by_row(TallyTable.VARIANT)
        }
        return dict(sorted(found.items()))

    def by_tag(self) -> dict[str, dict[str, model.Stats]]:
        found: dict[str, dict[str, model.Stats]] = defaultdict(dict)
        for number, stats in self._stats_by_row(TallyTable.TAG):
            label = self._names.label(LabelKind.TAG, number)
            found[label.key][label.name] = stats
        return {key: dict(sorted(found[key].items(), key=_in_order)) for key in sorted(found)}

    def metrics(self) -> dict[str, model.Distribution]:
        found = {
            self._names.label(LabelKind.METRIC, number).name: row.histogram(keys.RECORDED)
            for number, row in self.tally.rows(TallyTable.METRIC)
        }
        return {name: describe(found[name], scale=keys.RECORDED_SCALE) for name in sorted(found)}

    def _stats_by_row(self, table: TallyTable) -> Iterator[tuple[int, model.Stats]]:
        for number, row in self.tally.rows(table):
            yield number, model.Stats(**self._stats(table, row, self.stages_s))

    def workers(self, run_info: RunInfo) -> list[model.WorkerStats]:
        time_spent = defaultdict(list)
        for pair, row in self.tally.rows(TallyTable.BUSY):
            worker, phase = split_pair(pair)
            if not self.metadata.phases[phase].warmup:
                time_spent[worker].append(row)
        workers = []
        for index, info in enumerate(run_info.workers):
            row = self.tally.row(TallyTable.WORKER, index)
            fields = self._stats(TallyTable.WORKER, row, self.stages_s)
            if info.node is not None:
                fields |= {"node": info.node, "clock_offset_ms": info.clock_offset_ms}
            if info.build is not None:
                fields["build"] = info.build
            busy = round(busy_share(merge_rows(time_spent[index])), 3)
            workers.append(model.WorkerStats(host=info.host, busy=busy, lost=info.lost, **fields))
        return workers


def _in_order(tag: tuple[str, object]) -> tuple[int, str]:
    """Whole numbers, such as a conversation's turns, come first and by their size."""
    value = tag[0]
    return (len(value) if value.isdecimal() else sys.maxsize), value


def _iso(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).isoformat(timespec="milliseconds")


def _drain_s(phases: list[PhaseTotals]) -> float:
    last_response = max((phase.row.peak(Peak.LAST_RESPONSE_US) or 0 for phase in phases), default=0)
    return max(0, last_response - phases[-1].end_us) / 1e6 if phases else 0.0
