"""Makes a result from tallies alone, so that it can also rebuild a run that was killed."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from asyncbench.core import limits
from asyncbench.core.metrics import REPORTED_COUNTERS, TIMES
from asyncbench.core.metrics.counters import OUTPUT_TOKENS
from asyncbench.core.plan import PlanMetadata
from asyncbench.core.version import VERSION
from asyncbench.metrics.histogram import Histogram
from asyncbench.metrics.keys import Peak, TallyTable, WorkerCounter, split_pair
from asyncbench.metrics.tally import ErrorGroup, ErrorKey, Tally, TallyRow, merge_rows
from asyncbench.results import model
from asyncbench.results.model import RunInfo
from asyncbench.results.timeline import RunTotals
from asyncbench.results.verdict.best_case import best_case
from asyncbench.results.verdict.decide import decide
from asyncbench.results.verdict.evidence import Evidence
from asyncbench.results.verdict.stages import PhaseTotals, busy_share, phase_totals, total_seconds
from asyncbench.schedule.ramps import loads_reached, unfinished_ramp_warnings

_MODELS_AT_ONCE = 1_000
_PERCENTILES = {"p50": 50, "p75": 75, "p90": 90, "p95": 95, "p99": 99, "p99_9": 99.9}


def summarize(totals: RunTotals, run_info: RunInfo) -> dict[str, Any]:
    """The fields of a Result."""
    metadata, tally = totals.metadata, totals.total()
    phases = phase_totals(metadata, tally)
    stages = [phase for phase in phases if not phase.planned.warmup]
    warmup = [phase for phase in phases if phase.planned.warmup]
    tokens = metadata.streams or any(phase.row.count(OUTPUT_TOKENS.number) for phase in phases)
    tables = _ResultTables(metadata, tally, total_seconds(stages), tokens)
    timeline = list(totals.timeline.rows())
    lengths_ns = {at: (each.end_us - each.start_us) * 1000 for at, each in enumerate(phases)}
    reached = loads_reached(metadata.phases, lengths_ns)
    # The plan has already warned of the stages whose length it knew.
    counted = {at: ns for at, ns in lengths_ns.items() if metadata.phases[at].duration_ns is None}
    ramp_warnings = unfinished_ramp_warnings(metadata.phases, counted)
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
        "verdict": decide(metadata, tally, stages, run_info),
        "total": model.FullStats(**tables.merged(stages)),
        "warmup": model.FullStats(**tables.merged(warmup)) if warmup else None,
        "stages": [
            tables.stage(phase, reached.get(at), run_info.started_at)
            for at, phase in enumerate(stages, len(warmup))
        ],
        "by_model": tables.by_model(),
        "by_request": tables.by_request(stages),
        "by_variant": tables.by_variant(),
        "workers": tables.workers(run_info),
        "error_details": error_details(metadata, tally),
        "timeline": [row for row, _ in timeline],
        "intervals": [detail for _, detail in timeline],
        "extras": {},
    }
    if best := best_case(Evidence.joined([stage.evidence for stage in stages])):
        fields["best_case"] = best
    return fields


def describe(histogram: Histogram, *, hdr: bool = True) -> model.Distribution:
    """A histogram's figures in milliseconds, and with `hdr`, its encoding."""
    figures: dict[str, Any] = dict.fromkeys(("min", "mean", "stddev", *_PERCENTILES, "max"))
    if histogram.count:
        spread = (histogram.lowest, histogram.mean, histogram.stddev)
        values = (*spread, *histogram.percentiles(*_PERCENTILES.values()), histogram.highest)
        figures = {name: round(us) / 1000 for name, us in zip(figures, values, strict=True)}
    if hdr:
        figures["hdr"] = histogram.encode() if histogram.count else None
    return model.Distribution(count=histogram.count, **figures)


@dataclass(frozen=True)
class _ResultTables:
    metadata: PlanMetadata
    tally: Tally
    stages_s: float
    has_tokens: bool

    def _stats(self, table: TallyTable, row: TallyRow, duration_s: float) -> dict[str, Any]:
        """The fields of a Stats: the outcomes, and each metric that `table` carries."""
        fields: dict[str, Any] = {**row.numbers(duration_s), "outcomes": row.outcomes}
        for name, counter in REPORTED_COUNTERS.items():
            if table not in counter.tables or (counter.needs_tokens and not self.has_tokens):
                del fields[name]
        for name, time in TIMES.items():
            if table in time.tables:
                fields[f"{name}_ms"] = describe(row.histogram(name), hdr=table != TallyTable.MODEL)
        return fields

    def merged(self, phases: list[PhaseTotals]) -> dict[str, Any]:
        row = merge_rows([phase.row for phase in phases])
        return self._stats(TallyTable.PHASE, row, total_seconds(phases))

    def stage(
        self, stage: PhaseTotals, reached: tuple[float, float] | None, started_at: float
    ) -> model.StageStats:
        """`reached` is its first and last load, if it ended before its ramp did."""
        phase = stage.planned
        start_s = stage.start_us / 1e6
        first, last = reached or (phase.load, phase.end_load)
        load = first if first == last else [first, last]
        fields = self.merged([stage])
        if phase.is_open:
            fields["rate"] = load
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
        for index, row, first_us in self._model_rows():
            stats = found[self.metadata.models[index]] = model.ModelStats(
                **self._stats(TallyTable.MODEL, row, self.stages_s),
                first_latency_ms=None if first_us is None else first_us / 1000,
            )
            counts = tuple(stats.outcomes.values())
            vars(stats)["outcomes"] = outcomes.setdefault(counts, stats.outcomes)
        return found

    def _model_rows(self) -> Iterator[tuple[int, TallyRow, int | None]]:
        """Each model that was called, with its row and its first latency, a batch at a time."""
        for first in range(0, len(self.metadata.models), _MODELS_AT_ONCE):
            models = (first, min(first + _MODELS_AT_ONCE, len(self.metadata.models)))
            rows = dict(self.tally.row_range(TallyTable.MODEL, *models).rows(TallyTable.MODEL))
            first_us = self.tally.row_range(TallyTable.FIRST_CALL, *models).first_latencies_us()
            for index in sorted(rows.keys() | first_us.keys()):
                yield index, rows.pop(index, TallyRow()), first_us.get(index)

    def by_request(self, stages: list[PhaseTotals]) -> dict[str, model.Stats]:
        names = self.metadata.requests
        if len(names) == 1:  # its row would equal the total, so workers do not spend time on it
            rows = [merge_rows([phase.row for phase in stages])]
        else:
            rows = [self.tally.row(TallyTable.REQUEST, index) for index in range(len(names))]
        fields = [self._stats(TallyTable.REQUEST, row, self.stages_s) for row in rows]
        return {name: model.Stats(**fields[at]) for at, name in enumerate(names)}

    def by_variant(self) -> dict[str, model.Stats]:
        rows = {self.tally.variants[at]: row for at, row in self.tally.rows(TallyTable.VARIANT)}
        fields = {name: self._stats(TallyTable.VARIANT, rows[name], self.stages_s) for name in rows}
        return {name: model.Stats(**fields[name]) for name in sorted(fields)}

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
            busy = round(busy_share(merge_rows(time_spent[index])), 3)
            workers.append(model.WorkerStats(host=info.host, busy=busy, lost=info.lost, **fields))
        return workers


def _iso(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).isoformat(timespec="milliseconds")


def _drain_s(phases: list[PhaseTotals]) -> float:
    last_response = max((phase.row.peak(Peak.LAST_RESPONSE_US) or 0 for phase in phases), default=0)
    return max(0, last_response - phases[-1].end_us) / 1e6 if phases else 0.0


def error_details(metadata: PlanMetadata, tally: Tally) -> list[model.ErrorDetail]:
    kinds: dict[ErrorKey, dict[int, ErrorGroup]] = defaultdict(dict)
    for error, group in sorted(tally.errors.items(), key=lambda item: -item[1].requests):
        if error.warmup:
            continue
        kind = error._replace(request=0)
        if kind not in kinds and len(kinds) >= limits.ERROR_GROUPS:
            kind = kind._replace(status=None, code="other", original_status=None)
        known = kinds[kind].get(error.request)
        kinds[kind][error.request] = known.joined(group) if known else group
    details = [
        model.ErrorDetail(
            outcome=kind.outcome,
            status=kind.status,
            code=kind.code,
            original_status=kind.original_status,
            message=min(groups.values()).message,
            count=sum(group.requests for group in groups.values()),
            by_request={
                metadata.requests[request]: model.ErrorOccurrences(
                    count=group.requests, first_s=group.first_us / 1e6, last_s=group.last_us / 1e6
                )
                for request, group in groups.items()
            },
        )
        for kind, groups in kinds.items()
    ]
    return sorted(details, key=lambda detail: -detail.count)
