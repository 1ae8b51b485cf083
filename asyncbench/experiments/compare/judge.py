"""Judges the change between two sets of runs by rules such as "p99 <= +10%", allowing for noise."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from asyncbench.core.errors import Note
from asyncbench.core.slo import (
    GOOD_RATE,
    GOODPUT,
    RECORDED,
    SCENARIO_COUNT,
    SCENARIO_DURATION,
    SCENARIOS_FAILED,
    Rule,
)
from asyncbench.experiments.compare.hook_figures import Tag
from asyncbench.experiments.compare.intervals import (
    Measured,
    RunSet,
    extremes,
    is_over_runs,
    measure,
)
from asyncbench.experiments.compare.pairs import (
    ComparedRuns,
    Pair,
    have_other_limits,
    is_generator_limited,
    open_sides,
    pair_up,
    pair_warnings,
    side_warnings,
    usable_runs,
)
from asyncbench.results.comparison import (
    FORMAT,
    Change,
    ChangeCheck,
    ChangeStatus,
    Comparison,
    Pairing,
    Unit,
)
from asyncbench.results.confidence import CONFIDENCE, Estimate
from asyncbench.spec.problems import BadValue, Problems, show
from asyncbench.spec.values import NUMBER, PLAIN_NUMBER, parse_duration, parse_metric

_SHARES = ("error_rate", GOOD_RATE, SCENARIOS_FAILED)
_NUMBERS = ("throughput", GOODPUT, "tokens_per_s", "input_tokens_per_s", SCENARIO_COUNT, *_SHARES)
_RULE = re.compile(r"([\w.-]+)\s*(<=|>=|<|>)\s*([-+])\s*(\S.*)", re.ASCII)
_DEFAULT_RULE = "error_rate <= +1%"
_ALWAYS = ("p50", "p90", "p99", "latency.mean", "throughput", "error_rate")
_FOR_STREAMS = (
    "first_token.p50",
    "first_token.p99",
    "per_token.p50",
    "token_gap.p99",
    "tokens_per_s",
)
_FOR_SCENARIOS = (
    SCENARIO_COUNT,
    SCENARIOS_FAILED,
    f"{SCENARIO_DURATION}.p50",
    f"{SCENARIO_DURATION}.p99",
)
_FOR_METRICS = ("p50", "p99", "mean")
_FOR_TAGS = ("p50", "p99", "throughput", "error_rate")
_SOME_LACK_IT = "some runs have no such figure"
_WORST_FIRST: tuple[ChangeStatus, ...] = ("failed", "inconclusive")


@dataclass(frozen=True)
class ChangeRule:
    """A limit on the change in one metric."""

    name: str  # of the metric, as it was written
    rule: Rule  # its limit is on the change, in `unit`
    unit: Unit


def compare(base: ComparedRuns, new: ComparedRuns, require: str | Iterable[str] = ()) -> Comparison:
    """Says whether `new` is worse than `base`, by rules such as "p99 <= +10%".

    Each side is a result, a sweep, the folder of either, or a list of results.
    """
    rules = _parse_rules([require] if isinstance(require, str) else require)
    before, after = open_sides(base, new)
    pairs, warnings = pair_up(before, after)
    warnings += [note for pair in pairs for note in pair_warnings(pair)]
    for side, points in (("base", [p.base for p in pairs]), ("new", [p.new for p in pairs])):
        warnings += side_warnings([run for point in points for run in usable_runs(point)], side)
    if before.simulated != after.simulated:
        message = "One side ran against the simulator and the other did not. Check the folders."
        warnings.append(Note("simulated_differs", message))
    pairings = [_pairing(pair, rules) for pair in pairs]
    statuses = {check.status for pairing in pairings for check in pairing.rules}
    return Comparison(
        format=FORMAT,
        base=before.name,
        new=after.name,
        simulated=before.simulated or after.simulated,
        confidence=CONFIDENCE,
        status=next((status for status in _WORST_FIRST if status in statuses), "passed"),
        warnings=list(dict.fromkeys(warnings)),
        pairs=pairings,
    )


def _parse_rules(texts: Iterable[str]) -> list[ChangeRule]:
    """Parses rules, adding the one on errors if none is given. Raises SpecError."""
    problems, rules = Problems(), []
    for text in texts:
        try:
            rules.append(_parse(text.strip()))
        except BadValue as error:
            problems.add("require", f"is {show(text)}, but {error.cause}", error.fix)
    problems.raise_any()
    if all(each.name != "error_rate" for each in rules):
        errors = _parse(_DEFAULT_RULE)
        rules.append(replace(errors, rule=replace(errors.rule, default=True)))
    return rules


def _parse(text: str) -> ChangeRule:
    if not (match := _RULE.fullmatch(text)):
        fix = 'write it like "p99 <= +10%" or "throughput >= -5%"; fixed limits go under [slo]'
        raise BadValue(text, "must limit a change, with its sign", fix)
    name, op, sign, amount = match.groups()
    metric, amount = parse_metric(name), amount.lower()
    if not metric.recorded_name:  # whose letter case is its hook's
        name = name.lower()
    if not (name in _NUMBERS or metric.percentile or metric.statistic == "mean"):
        fix = f"use a percentile such as p99, latency.mean, or one of {', '.join(_NUMBERS)}"
        if metric.is_from_hooks:
            fix = f"use a percentile or the mean, as in {metric.metric}.p99"
        raise BadValue(text, f"{name} cannot be compared", fix)
    unit: Unit
    if percentage := re.fullmatch(rf"({NUMBER})\s*%", amount):
        unit, size = _usual_unit(name), float(percentage[1]) / 100
    elif metric.recorded_name and PLAIN_NUMBER.fullmatch(amount):
        unit, size = "absolute", float(amount)
    elif metric.is_in_ms and amount[-1].isalpha():
        unit, size = "ms", parse_duration(amount) * 1000
    else:
        also = ", or a time such as +20ms" if metric.is_in_ms else ""
        if metric.recorded_name:
            also = ", or a plain number in the metric's own unit"
        raise BadValue(text, "must end in a percentage" + also, f"write {name} {op} {sign}10%")
    limit = -size if sign == "-" else size
    return ChangeRule(name, replace(metric, text=text, op=op, limit=limit), unit)  # type: ignore[arg-type]


def _usual_unit(name: str) -> Unit:
    return "points" if name in _SHARES else "relative"


def _pairing(pair: Pair, rules: list[ChangeRule]) -> Pairing:
    runs = usable_runs(pair.base), usable_runs(pair.new)
    base, new = (RunSet(side) for side in runs)
    changes = [_change(name, base, new) for name in _ALWAYS]
    of_streams = (_change(name, base, new) for name in _FOR_STREAMS)
    changes += [each for each in of_streams if each.base or each.new]
    if any(run.good for side in runs for run in side):
        changes += [_change(name, base, new) for name in (GOOD_RATE, GOODPUT)]
    if any(run.scenarios for side in runs for run in side):
        changes += [_change(name, base, new) for name in _FOR_SCENARIOS]
    changes += _metric_changes(base, new)
    generator_limited = any(is_generator_limited(run) for side in runs for run in side)
    pairing = Pairing(
        label=pair.label,
        values=pair.new.values,
        base_runs=len(base.runs),
        new_runs=len(new.runs),
        over="runs" if is_over_runs(base, new) else "requests",
        changes=changes,
        rules=[_check(rule, base, new, generator_limited) for rule in rules],
    )
    if by_tag := _tag_changes(base, new):
        pairing.by_tag = by_tag
    return pairing


def _change(name: str, base: RunSet, new: RunSet) -> Change:
    unit = _usual_unit(name)
    return Change(**_fields(name, unit, *_measure(parse_metric(name), unit, base, new)))


def _metric_changes(base: RunSet, new: RunSet) -> Iterator[Change]:
    for recorded in sorted({name for run in (*base.runs, *new.runs) for name in run.metrics}):
        for statistic in _FOR_METRICS:
            # A hook may use a name that no rule could be written with.
            metric = replace(parse_metric(f"latency.{statistic}"), metric=RECORDED + recorded)
            unit: Unit = "relative"
            found, allowed = _measure(metric, unit, base, new)
            if not allowed:
                unit = "absolute"
                found, allowed = _measure(metric, unit, base, new)
            yield Change(**_fields(f"{metric.metric}.{statistic}", unit, found, allowed))


def _tag_changes(base: RunSet, new: RunSet) -> dict[str, dict[str, list[Change]]]:
    tags = {
        Tag(key, value)
        for run in (*base.runs, *new.runs)
        for key, values in run.by_tag.items()
        for value in values
    }
    found: dict[str, dict[str, list[Change]]] = {}
    for tag in sorted(tags):
        sides = RunSet(base.runs, tag), RunSet(new.runs, tag)
        found.setdefault(tag.key, {})[tag.value] = [_change(name, *sides) for name in _FOR_TAGS]
    return found


def _measure(
    metric: Rule, unit: Unit, base: RunSet, new: RunSet
) -> tuple[Measured, list[Estimate]]:
    """The change as measured, and each change that the evidence allows."""
    found = measure(metric, unit, base, new)
    if found.change is None:
        return found, []
    is_exact = base.is_exact and new.is_exact
    return found, [found.change, *([] if is_exact else extremes(metric, unit, base, new))]


def _check(asked: ChangeRule, base: RunSet, new: RunSet, generator_limited: bool) -> ChangeCheck:
    rule = asked.rule
    found, allowed = _measure(rule, asked.unit, base, new)
    status, note = _judge(rule, allowed, base, new)
    if rule.is_about_good and have_other_limits(base.runs, new.runs):
        status, note = "inconclusive", "the runs differ in slo.good; give both sides the same"
    if generator_limited:
        status, note = "inconclusive", "a run was limited by the generator; make it again"
    fields = _fields(asked.name, asked.unit, found, allowed)
    return ChangeCheck(**fields, rule=rule.text, status=status, note=note, default=rule.default)


def _judge(
    rule: Rule, allowed: list[Estimate], base: RunSet, new: RunSet
) -> tuple[ChangeStatus, str]:
    if not allowed:
        return "inconclusive", _why_unmeasured(rule, base, new)
    over_runs = is_over_runs(base, new)
    parts = [*base.each_run, *new.each_run] if over_runs else [base, new]
    if rule.is_from_hooks and any(part.estimate(rule) is None for part in parts):
        return "inconclusive", _SOME_LACK_IT
    if rule.percentile and any(part.lacks_samples(rule) for part in parts):
        return "inconclusive", f"too few {_samples(rule)} for this percentile; make the runs longer"
    low, high = _span(allowed)
    if rule.holds(low) == rule.holds(high):
        return "passed" if rule.holds(low) else "failed", ""
    # A rule that nobody asked for must not hold up short runs in which nothing went wrong.
    if rule.default and all(rule.holds(change.value) for change in allowed):
        return "passed", ""
    if len({rule.holds(change.value) for change in allowed}) == 1:
        more = "repeats" if over_runs else f"{_samples(rule)}, or repeats"
        return "inconclusive", f"the interval spans the limit; it narrows with more {more}"
    if base.unanswered or new.unanswered:
        return "inconclusive", "it depends on requests that were never answered"
    return (
        "inconclusive",
        "delays of the generator or a hook may explain it; make the runs again",
    )


def _why_unmeasured(rule: Rule, base: RunSet, new: RunSet) -> str:
    if not rule.is_from_hooks:
        return "a side has no such figure"
    lacking = [name for name, side in (("base", base), ("new", new)) if side.estimate(rule) is None]
    if len(lacking) == 2 and rule.recorded_name:
        return f"neither side recorded {rule.recorded_name!r}; check its spelling and letter case"
    if lacking:
        return (
            f"the {lacking[0]} side has no such figure"
            if not lacking[1:]
            else "neither side has it"
        )
    if any(run.estimate(rule) is None for run in (*base.each_run, *new.each_run)):
        return _SOME_LACK_IT
    advice = "; limit the change in its own unit, such as +5" if rule.recorded_name else ""
    return f"it is 0 in a run, so its change has no percentage{advice}"


def _samples(rule: Rule) -> str:
    return (
        "scenarios" if rule.is_about_scenarios else "values" if rule.recorded_name else "requests"
    )


def _span(changes: list[Estimate]) -> tuple[float, float]:
    return min(change.low for change in changes), max(change.high for change in changes)


def _fields(name: str, unit: Unit, found: Measured, allowed: list[Estimate]) -> dict[str, Any]:
    low, high = map(_finite, _span(allowed) if allowed else (None, None))
    change = _finite(found.change.value) if found.change else None
    ends = {"base": _finite(found.base), "new": _finite(found.new)}
    return {"metric": name, **ends, "unit": unit, "change": change, "low": low, "high": high}


def _finite(value: float | None) -> float | None:
    return round(value, 8) if value is not None and math.isfinite(value) else None
