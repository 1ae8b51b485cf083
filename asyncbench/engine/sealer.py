"""The part of reporting that can be done off the sending loop."""

from dataclasses import replace

from asyncbench.core.plan import Plan, Share
from asyncbench.engine.events import Snapshot
from asyncbench.metrics import keys
from asyncbench.metrics.keys import TallyTable
from asyncbench.metrics.sparse import Sparse
from asyncbench.metrics.tally import Tally, merge

_DISTURBING_DELAY_US = 10_000


class Sealer:
    """Merges a worker's reports, in order, and adds the tables that are copies of others."""

    def __init__(self, plan: Plan, share: Share) -> None:
        self._worker = share.worker
        self._first_stage = sum(phase.warmup for phase in plan.metadata.phases)
        self._was_held_up = False

    def seal(self, report: Snapshot) -> Snapshot:
        tally = merge(report.tally)
        parts = [tally, self._worker_row(tally)]
        rows = [row for _, row in tally.rows(TallyTable.PHASE)]
        is_held_up, is_lagging = (
            any(row.histogram(name).highest > _DISTURBING_DELAY_US for row in rows)
            for name in ("loop_delay", "lag")
        )
        # Replies that waited out a stall may be read just after the report that shows the stall.
        if is_held_up or is_lagging or self._was_held_up:
            parts.append(_copy(tally, TallyTable.PHASE, TallyTable.DISTURBED_PHASE))
            parts.append(_copy(tally, TallyTable.JUDGED_MODEL, TallyTable.DISTURBED_MODEL))
        self._was_held_up = is_held_up
        return replace(report, tally=merge(*parts))

    def _worker_row(self, tally: Tally) -> Tally:
        stages = tally.span(TallyTable.PHASE, self._first_stage, keys.PAIR_MASK + 1)
        row = keys.key(TallyTable.WORKER, self._worker)

        def moved(part: Sparse) -> Sparse:
            fields = part.keys & keys.FIELD_MASK
            measures = fields >> keys.MEASURE_SHIFT
            wanted = (measures == keys.MEASURES["latency"]) | (measures == keys.COUNTERS)
            return Sparse(fields + row, part.values).where(wanted)

        return Tally(moved(stages.sums), moved(stages.peaks))


def _copy(tally: Tally, source: TallyTable, copy: TallyTable) -> Tally:
    return tally.tables(source).rekeyed(lambda key: key + keys.key(copy) - keys.key(source))
