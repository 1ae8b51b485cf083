"""Notes about hooks: those that held the loop, scenarios that were cut off, and pooled names."""

from collections.abc import Iterator

from asyncbench.core import limits
from asyncbench.core.errors import Note
from asyncbench.core.plan import PlanMetadata
from asyncbench.metrics.keys import HOOK_TIMES, TallyTable, WorkerCounter, split_pair
from asyncbench.metrics.labels import POOLED, Label, LabelKind
from asyncbench.metrics.tally import Tally, merge_rows
from asyncbench.results.verdict.notes.generator import LONG_DELAY_US
from asyncbench.results.verdict.stages import PhaseTotals

_NOTABLE_SHARE = 0.25
_NOTABLE_SHARE_IN_DOUBT = 0.05  # so that one longer stall does not hide a hook that is always slow


def slow_hooks(
    metadata: PlanMetadata, tally: Tally, stages: list[PhaseTotals], *, is_in_doubt: bool
) -> Iterator[Note]:
    """Each hook that held the loop for long. `is_in_doubt`: the generator's delays mattered."""
    if not metadata.hooks:
        return
    row = merge_rows([stage.row for stage in stages])
    worst_delay_us = max((stage.conditions.worst_delay_us for stage in stages), default=0)
    wall_us = sum(
        time.count(WorkerCounter.WALL_US)
        for pair, time in tally.rows(TallyTable.BUSY)
        if not metadata.phases[split_pair(pair)[1]].warmup
    )
    for hook in (each for each in HOOK_TIMES if each in metadata.hooks):
        counter, peak = HOOK_TIMES[hook]
        share, longest_us = min(1, row.count(counter) / max(1, wall_us)), row.peak(peak) or 0
        explains_doubt = is_in_doubt and (
            2 * longest_us > worst_delay_us or share > _NOTABLE_SHARE_IN_DOUBT
        )
        if share > _NOTABLE_SHARE or longest_us > LONG_DELAY_US or explains_doubt:
            yield Note(
                "slow_hook",
                f"`{hook}` ({metadata.hooks[hook]}) held the loop for {share:.0%} of the time, and "
                f"for up to {longest_us / 1000:,.1f} ms at once. Nothing is sent or read "
                "meanwhile. Make it quicker, never block in it, or raise load.processes.",
            )


def hook_warnings(
    metadata: PlanMetadata, tally: Tally, stages: list[PhaseTotals]
) -> Iterator[Note]:
    if any(each.row.scenarios for each in stages) and not any(each.row.requests for each in stages):
        yield Note("no_calls", "The scenario made no call. Is there an `await` before user.invoke?")
    for rule in metadata.slo.stop_if:
        if rule.recorded_name and not len(tally.row(TallyTable.METRIC, rule.slot).sums.keys):
            yield Note(
                "no_samples",
                f"stop_if {rule.text} could never be met, since no hook recorded "
                f"{rule.recorded_name!r}. Check its spelling and letter case.",
            )
    if cancelled := sum(stage.row.count(WorkerCounter.SCENARIOS_CANCELLED) for stage in stages):
        yield Note(
            "scenarios_cancelled",
            f"{cancelled:,} scenarios were cancelled at the end, and have no duration. After the "
            "last stage they get load.timeout to finish, and after a stop, no time.",
        )
    for label in sorted(tally.labels.values()):
        if label.name == POOLED:
            yield Note(
                "labels_pooled",
                f"There were {_too_many(label)}, so the later ones are counted as {POOLED}. With "
                "several workers, a named one may be in part there too. Use fewer names.",
            )


def _too_many(pooled: Label) -> str:
    if pooled.kind != LabelKind.TAG:
        return {
            LabelKind.REQUEST: "too many names of requests",
            LabelKind.MODEL: f"over {limits.SCENARIO_MODELS:,} models that the spec does not name",
            LabelKind.METRIC: f"over {limits.METRIC_NAMES} names of metrics",
            LabelKind.FINISH_REASON: f"over {limits.FINISH_REASONS} values of finish_reason",
        }[pooled.kind]
    if pooled.key == POOLED:
        return f"over {limits.TAG_KEYS} keys of tags"
    return f"over {limits.TAG_VALUES} values of the tag {pooled.key!r}"
