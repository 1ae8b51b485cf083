"""Makes a result from tallies alone, so that it can also rebuild a run that was killed."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

import numpy as np

from asyncbench.core import limits
from asyncbench.core.plan import PlanMetadata
from asyncbench.core.version import VERSION
from asyncbench.metrics import keys
from asyncbench.metrics.histogram import highest_in
from asyncbench.metrics.keys import Counter, Peak, TallyTable
from asyncbench.metrics.tally import ErrorGroup, ErrorKey, Row, Tally, pool
from asyncbench.results import model
from asyncbench.results.model import RunInfo
from asyncbench.results.statistics import stats
from asyncbench.results.timeline import RunTotals
from asyncbench.results.verdict.decide import decide
from asyncbench.results.verdict.stages import PhaseRun, busy_share, phases_run, total_seconds


def summarize(totals: RunTotals, run_info: RunInfo) -> dict[str, Any]:
    """The fields of a Result."""
    metadata, tally = totals.metadata, totals.total()
    runs = phases_run(metadata, tally)
    stages = [run for run in runs if not run.phase.warmup]
    warmup = [run for run in runs if run.phase.warmup]
    tokens = metadata.streams or any(run.row.count(Counter.TOKENS) for run in runs)
    tables = _Tables(metadata, tally, total_seconds(stages), tokens)
    timeline = list(totals.timeline.rows())
    return {
        "format": model.FORMAT,
        "version": VERSION,
        "name": metadata.name,
        "started_at": _iso(run_info.started_at),
        "simulated": metadata.simulated,
        "drain_s": _drain_s(runs),
        "spec": metadata.spec,
        "bodies_digest": metadata.bodies_digest,
        "verdict": decide(metadata, tally, runs, run_info),
        "total": model.FullStats(**tables.pooled(stages)),
        "warmup": model.FullStats(**tables.pooled(warmup)) if warmup else None,
        "stages": [tables.stage(run, run_info.started_at) for run in stages],
        "by_model": tables.by_model(),
        "by_request": tables.by_request(stages),
        "by_variant": tables.by_variant(),
        "workers": tables.workers(run_info),
        "error_details": error_details(metadata, tally),
        "timeline": [row for row, _ in timeline],
        "intervals": [detail for _, detail in timeline],
        "extras": {},
    }


class _Tables:
    def __init__(
        self, metadata: PlanMetadata, tally: Tally, duration_s: float, tokens: bool
    ) -> None:
        self._metadata, self._tally = metadata, tally
        self._duration_s, self._tokens = duration_s, tokens

    def _stats(self, row: Row, *, hdr: bool = True) -> dict[str, Any]:
        return stats(row, self._duration_s, tokens=self._tokens, hdr=hdr)

    def pooled(self, runs: list[PhaseRun]) -> dict[str, Any]:
        row = pool([run.row for run in runs])
        return stats(row, total_seconds(runs), tokens=self._tokens, full=True)

    def stage(self, run: PhaseRun, started_at: float) -> model.StageStats:
        phase, start_s = run.phase, run.start_us / 1e6
        load = phase.load if phase.load == phase.end_load else [phase.load, phase.end_load]
        fields = self.pooled([run])
        if phase.is_open:
            fields["rate"] = load
        else:
            user_s = run.row.count(Counter.USER_US) / 1e6
            fields["users"] = load
            fields["mean_users"] = round(user_s / run.duration_s, 2) if run.duration_s else 0.0
        return model.StageStats(
            name=phase.name, start_s=start_s, started_at=_iso(started_at + start_s), **fields
        )

    def by_model(self) -> dict[str, model.ModelStats]:
        rows = dict(self._tally.rows(TallyTable.MODEL))
        first_calls = self._tally.tables(TallyTable.FIRST_CALL).peaks
        first_us = dict(
            zip(
                ((first_calls.keys >> keys.ROW_SHIFT) & keys.ROW_MASK).tolist(),
                highest_in(np.negative(first_calls.values) & keys.CELL_MASK).tolist(),
                strict=True,
            )
        )
        return {
            self._metadata.models[index]: model.ModelStats(
                # Each row is let go once read, or thousands would keep their caches at once.
                **self._stats(rows.pop(index, Row()), hdr=False),
                first_latency_ms=first_us[index] / 1000 if index in first_us else None,
            )
            for index in sorted(rows.keys() | first_us.keys())
        }

    def by_request(self, stages: list[PhaseRun]) -> dict[str, model.Stats]:
        names = self._metadata.requests
        if len(names) == 1:  # its row would equal the total, so workers do not spend time on it
            rows = [pool([run.row for run in stages])]
        else:
            rows = [self._tally.row(TallyTable.REQUEST, index) for index in range(len(names))]
        return {name: model.Stats(**self._stats(rows[at])) for at, name in enumerate(names)}

    def by_variant(self) -> dict[str, model.Stats]:
        rows = {self._tally.variants[at]: row for at, row in self._tally.rows(TallyTable.VARIANT)}
        return {name: model.Stats(**self._stats(rows[name])) for name in sorted(rows)}

    def workers(self, run_info: RunInfo) -> list[model.WorkerStats]:
        time_spent = defaultdict(list)
        for pair, row in self._tally.rows(TallyTable.BUSY):
            if not self._metadata.phases[pair & keys.PAIR_MASK].warmup:
                time_spent[pair >> keys.PAIR_SHIFT].append(row)
        workers = []
        for index, info in enumerate(run_info.workers):
            fields = self._stats(self._tally.row(TallyTable.WORKER, index))
            if info.node is not None:
                fields |= {"node": info.node, "clock_offset_ms": info.clock_offset_ms}
            busy = round(busy_share(pool(time_spent[index])), 3)
            workers.append(model.WorkerStats(host=info.host, busy=busy, lost=info.lost, **fields))
        return workers


def _iso(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).isoformat(timespec="milliseconds")


def _drain_s(runs: list[PhaseRun]) -> float:
    last_response = max((run.row.peak(Peak.LAST_RESPONSE_US) or 0 for run in runs), default=0)
    return max(0, last_response - runs[-1].end_us) / 1e6 if runs else 0.0


def error_details(metadata: PlanMetadata, tally: Tally) -> list[model.ErrorDetail]:
    kinds: dict[ErrorKey, dict[int, ErrorGroup]] = defaultdict(dict)
    for error, group in sorted(tally.errors.items(), key=lambda item: -item[1].requests):
        if error.warmup:
            continue
        kind = error._replace(request=0)
        if kind not in kinds and len(kinds) >= limits.ERROR_GROUPS:
            kind = kind._replace(status=None, code="other")
        known = kinds[kind].get(error.request)
        kinds[kind][error.request] = known.joined(group) if known else group
    details = [
        model.ErrorDetail(
            outcome=kind.outcome,
            status=kind.status,
            code=kind.code,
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
