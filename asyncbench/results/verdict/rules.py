"""Measures and judges each rule in each scope, and checks whether the generator caused a miss."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from asyncbench.core.drops import MORE_WORKERS
from asyncbench.core.errors import Note
from asyncbench.core.plan import PlanMetadata
from asyncbench.core.request import Outcome
from asyncbench.core.slo import DISTRIBUTIONS, PER_SECOND, Rule
from asyncbench.metrics.histogram import Histogram, rank_of
from asyncbench.metrics.keys import TallyTable
from asyncbench.metrics.tally import Tally, TallyRow, merge_rows
from asyncbench.results.model import RuleCheck, RuleStatus
from asyncbench.results.verdict.stages import PhaseTotals, total_seconds

_MOST_DECIMALS = 9
BUSY_LIMIT = 0.9


@dataclass(frozen=True)
class RuleValue:
    """The measured value of a rule's metric, and how many samples it rests on."""

    value: float | None  # infinite when a percentile lies among requests that never answered
    samples: int


def samples_needed(rule: Rule) -> int:
    if rule.percentile is None or rule.percentile >= 100:
        return 1
    return math.ceil(round(100 / (100 - rule.percentile), 6))


def measure(
    rule: Rule, row: TallyRow, duration_s: float, *, overdue: int = 0, padding: int = 0
) -> RuleValue:
    """The value of a rule's metric in a row.

    `overdue` counts requests still in flight past the limit. `padding` adds samples of 0 ms.
    """
    if rule.metric in DISTRIBUTIONS:
        unanswered = overdue
        if rule.metric == "latency" and rule.percentile is not None:
            unanswered += row.outcomes["timeout"] + row.outcomes["dropped"]
        return _measure_distribution(rule, row.histogram(rule.metric), unanswered, padding)
    judged = row.requests - row.outcomes["cancelled"]
    value = (row.outcomes | row.numbers(duration_s))[rule.metric]
    if rule.is_fraction:
        share = value / judged if rule.share and judged else value
        return RuleValue(share if judged else None, judged)
    return RuleValue(value, judged)


def _measure_distribution(rule: Rule, times: Histogram, unanswered: int, padding: int) -> RuleValue:
    samples = times.count + unanswered
    if rule.statistic == "count":
        return RuleValue(times.count, times.count)
    if rule.percentile is not None and samples:
        rank = rank_of(rule.percentile, samples + padding) - padding
        if rank > times.count:
            return RuleValue(math.inf, samples)
        return RuleValue(times.at_ranks([rank])[0] / 1000 if rank > 0 else 0.0, samples)
    if unanswered and (rule.statistic == "max" or (rule.statistic == "mean" and not times.count)):
        return RuleValue(math.inf, samples)
    if not times.count:
        return RuleValue(None, 0)
    figures = {"min": times.values[0], "max": times.values[-1], "mean": times.mean}
    return RuleValue(float(figures.get(rule.statistic or "", times.stddev)) / 1000, samples)


def show(rule: Rule, value: float | None) -> str:
    """The value as text, with its unit and enough decimals to tell it from the limit."""
    if value is None:
        return "no samples"
    if math.isinf(value):
        return "above any limit (unanswered requests)"
    scale, unit = (100, "%") if rule.is_fraction else (1, " ms" if rule.is_time else "")
    figure = value * scale
    decimals = 3 if figure < 10 else 1
    if rule.is_fraction and figure:
        decimals = max(1, 2 - math.floor(math.log10(figure)))
    while value != rule.limit and decimals < _MOST_DECIMALS:
        if round(figure, decimals) != round(rule.limit * scale, decimals):
            break
        decimals += 1
    return f"{figure:,.{decimals}f}".rstrip("0").rstrip(".") + unit


class StageGroup:
    """Stages that are judged together, and how well the generator kept up in them."""

    def __init__(self, phases: list[PhaseTotals]) -> None:
        self.phases = phases
        self.duration_s = total_seconds(phases)

    @cached_property
    def row(self) -> TallyRow:
        return merge_rows([phase.row for phase in self.phases])

    @cached_property
    def kept_up(self) -> "StageGroup":
        return StageGroup([phase for phase in self.phases if not phase.is_generator_limited])

    @cached_property
    def worst_delay_ms(self) -> float:
        return max((phase.worst_delay_us for phase in self.phases), default=0) / 1000

    @cached_property
    def busy(self) -> float:
        return max((phase.busy for phase in self.phases), default=0.0)

    @cached_property
    def worst_backlog(self) -> float:
        return sum(phase.worst_backlog for phase in self.phases)


@dataclass(frozen=True)
class Scope:
    """The requests on which a rule is judged: those of the whole run, one stage or one model."""

    kind: Literal["run", "stage", "model"]
    name: str
    row: TallyRow
    delayed: TallyRow
    stages: StageGroup
    skipped: str = ""  # why it is not judged


@dataclass(frozen=True)
class RuleResult:
    """One rule judged in one scope, with the reason to give if it did not pass."""

    check: RuleCheck
    reason: Note | None = None
    has_few_samples: bool = False  # judged, but on under ten times the samples that it needs


def judge_rules(
    metadata: PlanMetadata, tally: Tally, stages: list[PhaseTotals], *, generator_stopped: bool
) -> list[RuleResult]:
    scopes = _scopes(metadata, tally, stages)
    return [
        _judge(rule, scope, generator_stopped) for rule in metadata.slo.require for scope in scopes
    ]


def _scopes(metadata: PlanMetadata, tally: Tally, phases: list[PhaseTotals]) -> list[Scope]:
    judged = StageGroup([phase for phase in phases if phase.planned.is_judged])
    by_stage = [_stage_scope(phase) for phase in phases]
    if metadata.slo.per == "stage":
        return by_stage
    skipped = [scope for scope in by_stage if scope.skipped]
    if metadata.slo.per == "model":
        rows = defaultdict(TallyRow, tally.rows(TallyTable.JUDGED_MODEL))
        delayed = defaultdict(TallyRow, tally.rows(TallyTable.DELAYED_MODEL))
        return skipped + [
            Scope("model", name, rows[model], delayed[model], judged)
            for model, name in enumerate(metadata.models)
        ]
    if not judged.phases:
        return skipped
    all_delayed = merge_rows([phase.delayed for phase in judged.phases])
    return [Scope("run", "run", judged.row, all_delayed, judged), *skipped]


def _stage_scope(stage: PhaseTotals) -> Scope:
    phase = stage.planned
    skipped = "" if phase.is_judged else "a pause" if phase.is_pause else "judge = false"
    return Scope("stage", phase.name, stage.row, stage.delayed, StageGroup([stage]), skipped)


def _judge(rule: Rule, scope: Scope, generator_stopped: bool) -> RuleResult:
    measured = measure(rule, scope.row, scope.stages.duration_s)
    value, needed = measured.value, samples_needed(rule)
    shown = show(rule, value)
    where = "" if scope.kind == "run" else f" for {scope.kind} {scope.name!r}"

    def result(status: RuleStatus, note: str = "", reason: Note | None = None) -> RuleResult:
        check = RuleCheck(
            rule=rule.text,
            scope=scope.name,
            status=status,
            value=value if value is not None and math.isfinite(value) else None,
            shown=shown,
            note=note,
            default=rule.default,
        )
        has_few_samples = rule.percentile is not None and measured.samples < 10 * needed
        return RuleResult(check, reason, has_few_samples and status in ("passed", "failed"))

    if scope.skipped:
        return result("not_judged", scope.skipped)
    too_few = f"{measured.samples:,} samples, and it needs {needed:,}"
    if (scope.kind == "model" or rule.default) and measured.samples < needed:
        return result("not_judged", too_few)
    if value is None or not _can_be_judged(rule, scope, measured):
        message = f"{rule.text} cannot be judged{where}: it has {too_few}. Run for longer."
        return result("inconclusive", too_few, Note("too_few_samples", message))
    if rule.holds(value):
        return result("passed")
    missed = f"{rule.text} was missed{where}: it measured {shown}"
    if generator_stopped:
        return result("inconclusive", "the generator stopped the run")
    if cause := _generator_cause(rule, scope, value):
        message = f"{missed}, but {cause.message}. {MORE_WORKERS}"
        return result("inconclusive", cause.message, Note(cause.code, message))
    advice = (
        "Look at the errors for the cause."
        if scope.row.errors and (not rule.is_time or math.isinf(value))
        else "Lower the load, add capacity, or relax the rule."
    )
    return result("failed", reason=Note("rule_missed", f"{missed}. {advice}"))


def _can_be_judged(rule: Rule, scope: Scope, measured: RuleValue) -> bool:
    """True with enough samples, or if the rule would fail even if each missing one took 0 ms."""
    lacking = samples_needed(rule) - measured.samples
    if rule.percentile is None or lacking <= 0:
        return True
    best = measure(rule, scope.row, scope.stages.duration_s, padding=lacking).value
    return rule.is_ceiling and best is not None and not rule.holds(best)


def _generator_cause(rule: Rule, scope: Scope, value: float) -> Note | None:
    """How the generator, and not the target, may have caused this miss."""
    stages = scope.stages
    if rule.metric in ("lag", "loop_delay"):
        return Note("generator_delay", "that figure describes the generator")
    was_limited = len(stages.kept_up.phases) < len(stages.phases)
    if was_limited and not _fails_where_generator_kept_up(rule, scope):
        return Note("generator_behind", "the generator did not keep up")
    if _is_explained_by_delay(rule, scope, value):
        delay = f"{stages.worst_delay_ms:,.0f} ms"
        return Note("generator_delay", f"the generator's own delay of up to {delay} explains it")
    if (rule.is_time or rule.metric in PER_SECOND) and stages.busy > BUSY_LIMIT:
        return Note("generator_busy", f"a worker was {stages.busy:.0%} busy")
    return None


def _is_explained_by_delay(rule: Rule, scope: Scope, value: float) -> bool:
    """True if the rule holds without the requests that the generator's own delays affected."""
    stages = scope.stages
    dropped = scope.row.outcomes[Outcome.DROPPED]
    # What comes due during a stall leaves in one burst, which can overflow max_in_flight.
    if 0 < dropped == scope.delayed.outcomes[Outcome.DROPPED] <= stages.worst_backlog:
        rest = measure(rule, scope.row.without_outcome(Outcome.DROPPED), stages.duration_s).value
        if rest is None or rule.holds(rest):
            return True
        value = rest
    if not rule.is_time or abs(value - rule.limit) >= stages.worst_delay_ms:
        return False
    without_delays = measure(rule, scope.row.without(scope.delayed), stages.duration_s).value
    return without_delays is None or rule.holds(without_delays)


def _fails_where_generator_kept_up(rule: Rule, scope: Scope) -> bool:
    kept_up = scope.stages.kept_up
    # Fewer stages can miss a floor, such as a throughput, that the whole run would have met.
    if scope.kind != "run" or not rule.is_ceiling or not kept_up.phases:
        return False
    measured = measure(rule, kept_up.row, kept_up.duration_s)
    enough = measured.samples >= samples_needed(rule)
    return enough and measured.value is not None and not rule.holds(measured.value)
