"""Measures the value of each rule, judges it in each scope, and finds whose fault a miss is."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from asyncbench.core.errors import Note
from asyncbench.core.plan import PlanMetadata
from asyncbench.core.request import Outcome
from asyncbench.core.slo import DISTRIBUTIONS, PER_SECOND, Rule
from asyncbench.metrics.histogram import Histogram, rank_of
from asyncbench.metrics.keys import TallyTable
from asyncbench.metrics.tally import Row, Tally, pool
from asyncbench.results.model import RuleCheck
from asyncbench.results.statistics import numbers
from asyncbench.results.verdict.stages import PhaseRun, total_seconds

_MOST_DECIMALS = 9


BUSY_LIMIT = 0.9
MORE_WORKERS = "Raise load.processes, use a larger or quieter machine, or lower the load."


@dataclass(frozen=True)
class Reading:
    value: float | None  # infinite when a percentile lies among requests that never answered
    samples: int


def samples_needed(rule: Rule) -> int:
    if rule.percentile is None or rule.percentile >= 100:
        return 1
    return math.ceil(round(100 / (100 - rule.percentile), 6))


def read(rule: Rule, row: Row, duration_s: float, *, overdue: int = 0, padding: int = 0) -> Reading:
    """`overdue` are requests in flight past the limit; `padding` are imagined instant ones."""
    if rule.metric in DISTRIBUTIONS:
        unanswered = overdue
        if rule.metric == "latency" and rule.percentile is not None:
            unanswered += row.outcomes["timeout"] + row.outcomes["dropped"]
        return _read_distribution(rule, row.histogram(rule.metric), unanswered, padding)
    judged = row.requests - row.outcomes["cancelled"]
    value = (row.outcomes | numbers(row, duration_s))[rule.metric]
    if rule.is_fraction:
        share = value / judged if rule.share and judged else value
        return Reading(share if judged else None, judged)
    return Reading(value, judged)


def _read_distribution(rule: Rule, times: Histogram, unanswered: int, padding: int) -> Reading:
    samples = times.count + unanswered
    if rule.statistic == "count":
        return Reading(times.count, times.count)
    if rule.percentile is not None and samples:
        rank = rank_of(rule.percentile, samples + padding) - padding
        if rank > times.count:
            return Reading(math.inf, samples)
        return Reading(times.at_ranks([rank])[0] / 1000 if rank > 0 else 0.0, samples)
    if unanswered and (rule.statistic == "max" or (rule.statistic == "mean" and not times.count)):
        return Reading(math.inf, samples)
    if not times.count:
        return Reading(None, 0)
    figures = {"min": times.values[0], "max": times.values[-1], "mean": times.mean}
    return Reading(float(figures.get(rule.statistic or "", times.stddev)) / 1000, samples)


def show(rule: Rule, value: float | None) -> str:
    if value is None:
        return "no samples"
    if math.isinf(value):
        return "above any limit (unanswered requests)"
    scale, unit = (100, "%") if rule.is_fraction else (1, " ms" if rule.is_time else "")
    figure = value * scale
    decimals = 3 if figure < 10 else 1
    if rule.is_fraction and figure:
        decimals = max(1, 2 - math.floor(math.log10(figure)))
    # "p99 <= 200ms was missed: it measured 200 ms" would read as a mistake.
    while value != rule.limit and decimals < _MOST_DECIMALS:
        if round(figure, decimals) != round(rule.limit * scale, decimals):
            break
        decimals += 1
    return f"{figure:,.{decimals}f}".rstrip("0").rstrip(".") + unit


class Stages:
    """Some judged stages, and how the generator fared in them."""

    def __init__(self, runs: list[PhaseRun]) -> None:
        self.runs = runs
        self.duration_s = total_seconds(runs)

    @cached_property
    def row(self) -> Row:
        return pool([run.row for run in self.runs])

    @cached_property
    def sound(self) -> "Stages":
        return Stages([run for run in self.runs if not run.is_generator_limited])

    @cached_property
    def worst_delay_ms(self) -> float:
        return max((run.worst_delay_us for run in self.runs), default=0) / 1000

    @cached_property
    def busy(self) -> float:
        return max((run.busy for run in self.runs), default=0.0)

    @cached_property
    def worst_backlog(self) -> float:
        return sum(run.worst_backlog for run in self.runs)


@dataclass(frozen=True)
class Scope:
    kind: Literal["run", "stage", "model"]
    name: str
    row: Row
    disturbed: Row
    stages: Stages
    skipped: str = ""  # why it is not judged


@dataclass(frozen=True)
class Finding:
    check: RuleCheck
    reason: Note | None = None
    is_thin: bool = False  # judged, but on under ten times the samples that it needs


def judge_rules(
    metadata: PlanMetadata, tally: Tally, runs: list[PhaseRun], *, generator_stopped: bool
) -> list[Finding]:
    scopes = _scopes(metadata, tally, [run for run in runs if not run.phase.warmup])
    return [
        _judge(rule, scope, generator_stopped) for rule in metadata.slo.require for scope in scopes
    ]


def _scopes(metadata: PlanMetadata, tally: Tally, runs: list[PhaseRun]) -> list[Scope]:
    judged = Stages([run for run in runs if run.phase.is_judged])
    by_stage = [
        Scope("stage", run.phase.name, run.row, run.disturbed, Stages([run]), _why_skipped(run))
        for run in runs
    ]
    if metadata.slo.per == "stage":
        return by_stage
    skipped = [scope for scope in by_stage if scope.skipped]
    if metadata.slo.per == "model":
        rows = dict(tally.rows(TallyTable.JUDGED_MODEL))
        disturbed = dict(tally.rows(TallyTable.DISTURBED_MODEL))
        return skipped + [
            Scope("model", name, rows.get(model, Row()), disturbed.get(model, Row()), judged)
            for model, name in enumerate(metadata.models)
        ]
    if not judged.runs:
        return skipped
    disturbed_run = pool([run.disturbed for run in judged.runs])
    return [Scope("run", "run", judged.row, disturbed_run, judged), *skipped]


def _why_skipped(run: PhaseRun) -> str:
    return "" if run.phase.is_judged else "a pause" if run.phase.is_pause else "judge = false"


def _judge(rule: Rule, scope: Scope, generator_stopped: bool) -> Finding:
    reading = read(rule, scope.row, scope.stages.duration_s)
    value, needed = reading.value, samples_needed(rule)
    shown = show(rule, value)
    where = "" if scope.kind == "run" else f" for {scope.kind} {scope.name!r}"

    def finding(
        status: Literal["passed", "failed", "inconclusive", "not_judged"],
        note: str = "",
        reason: Note | None = None,
    ) -> Finding:
        check = RuleCheck(
            rule=rule.text,
            scope=scope.name,
            status=status,
            value=value if value is not None and math.isfinite(value) else None,
            shown=shown,
            note=note,
            default=rule.default,
        )
        is_thin = rule.percentile is not None and reading.samples < 10 * needed
        return Finding(check, reason, is_thin and status in ("passed", "failed"))

    if scope.skipped:
        return finding("not_judged", scope.skipped)
    too_few = f"{reading.samples:,} samples, and it needs {needed:,}"
    if (scope.kind == "model" or rule.default) and reading.samples < needed:
        return finding("not_judged", too_few)
    if value is None or not _is_decided(rule, scope, reading):
        message = f"{rule.text} cannot be judged{where}: it has {too_few}. Run for longer."
        return finding("inconclusive", too_few, Note("too_few_samples", message))
    if rule.holds(value):
        return finding("passed")
    missed = f"{rule.text} was missed{where}: it measured {shown}"
    if generator_stopped:
        return finding("inconclusive", "the generator stopped the run")
    if excuse := _generator_excuse(rule, scope, value):
        message = f"{missed}, but {excuse.message}. {MORE_WORKERS}"
        return finding("inconclusive", excuse.message, Note(excuse.code, message))
    advice = (
        "Look at the errors for the cause."
        if scope.row.errors and (not rule.is_time or math.isinf(value))
        else "Lower the load, add capacity, or relax the rule."
    )
    return finding("failed", reason=Note("rule_missed", f"{missed}. {advice}"))


def _is_decided(rule: Rule, scope: Scope, reading: Reading) -> bool:
    """Too few samples still decide a miss that the fastest possible extra ones could not mend."""
    lacking = samples_needed(rule) - reading.samples
    if rule.percentile is None or lacking <= 0:
        return True
    best = read(rule, scope.row, scope.stages.duration_s, padding=lacking).value
    return rule.is_ceiling and best is not None and not rule.holds(best)


def _generator_excuse(rule: Rule, scope: Scope, value: float) -> Note | None:
    stages = scope.stages
    if rule.metric in ("lag", "loop_delay"):
        return Note("generator_delay", "that figure describes the generator")
    if len(stages.sound.runs) < len(stages.runs) and not _misses_in_sound_stages(rule, scope):
        return Note("generator_behind", "the generator did not keep up")
    if _is_explained_by_delay(rule, scope, value):
        delay = f"{stages.worst_delay_ms:,.0f} ms"
        return Note("generator_delay", f"the generator's own delay of up to {delay} explains it")
    if (rule.is_time or rule.metric in PER_SECOND) and stages.busy > BUSY_LIMIT:
        return Note("generator_busy", f"a worker was {stages.busy:.0%} busy")
    return None


def _is_explained_by_delay(rule: Rule, scope: Scope, value: float) -> bool:
    stages, dropped = scope.stages, scope.row.outcomes[Outcome.DROPPED]
    # What comes due during a stall leaves in one burst, which can overflow max_in_flight.
    if 0 < dropped == scope.disturbed.outcomes[Outcome.DROPPED] <= stages.worst_backlog:
        rest = read(rule, scope.row.without_outcome(Outcome.DROPPED), stages.duration_s).value
        if rest is None or rule.holds(rest):
            return True
        value = rest
    if not rule.is_time or abs(value - rule.limit) >= stages.worst_delay_ms:
        return False
    calm = read(rule, scope.row.without(scope.disturbed), stages.duration_s).value
    return calm is None or rule.holds(calm)


def _misses_in_sound_stages(rule: Rule, scope: Scope) -> bool:
    sound = scope.stages.sound
    # Fewer stages can miss a floor, such as a throughput, that the whole run would have met.
    if scope.kind != "run" or not rule.is_ceiling or not sound.runs:
        return False
    reading = read(rule, sound.row, sound.duration_s)
    enough = reading.samples >= samples_needed(rule)
    return enough and reading.value is not None and not rule.holds(reading.value)
