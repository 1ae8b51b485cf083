"""Judges the change between two sets of runs by rules such as "p99 <= +10%", allowing for noise."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from asyncbench.core.errors import Note
from asyncbench.core.slo import Rule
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
from asyncbench.spec.values import NUMBER, parse_duration, parse_metric

_RATES = ("throughput", "tokens_per_s", "error_rate")
_RULE = re.compile(r"([\w.]+)\s*(<=|>=|<|>)\s*([-+])\s*(\S.*)", re.ASCII)
_DEFAULT_RULE = "error_rate <= +1%"
_ALWAYS = ("p50", "p90", "p99", "latency.mean", "throughput", "error_rate")
_FOR_STREAMS = ("first_token.p50", "first_token.p99", "per_token.p50", "tokens_per_s")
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
    if not (match := _RULE.fullmatch(text.lower())):
        fix = 'write it like "p99 <= +10%" or "throughput >= -5%"; fixed limits go under [slo]'
        raise BadValue(text, "must limit a change, with its sign", fix)
    name, op, sign, amount = match.groups()
    metric = parse_metric(name)
    if not (name in _RATES or metric.percentile or metric.statistic == "mean"):
        fix = "use a percentile such as p99, latency.mean, throughput, tokens_per_s or error_rate"
        raise BadValue(text, f"{name} cannot be compared", fix)
    unit: Unit
    if percentage := re.fullmatch(rf"({NUMBER})\s*%", amount):
        unit, size = "points" if name == "error_rate" else "relative", float(percentage[1]) / 100
    elif metric.is_time and amount[-1].isalpha():
        unit, size = "ms", parse_duration(amount) * 1000
    else:
        also = ", or a time such as +20ms" if metric.is_time else ""
        raise BadValue(text, "must end in a percentage" + also, f"write {name} {op} {sign}10%")
    limit = -size if sign == "-" else size
    return ChangeRule(name, replace(metric, text=text, op=op, limit=limit), unit)  # type: ignore[arg-type]


def _pairing(pair: Pair, rules: list[ChangeRule]) -> Pairing:
    runs = usable_runs(pair.base), usable_runs(pair.new)
    base, new = (RunSet(side) for side in runs)
    changes = []
    for name in (*_ALWAYS, *_FOR_STREAMS):
        unit: Unit = "points" if name == "error_rate" else "relative"
        found, allowed = _measure(parse_metric(name), unit, base, new)
        if name in _ALWAYS or found.base or found.new:
            changes.append(Change(**_fields(name, unit, found, allowed)))
    generator_limited = any(is_generator_limited(run) for side in runs for run in side)
    return Pairing(
        label=pair.label,
        values=pair.new.values,
        base_runs=len(base.runs),
        new_runs=len(new.runs),
        over="runs" if is_over_runs(base, new) else "requests",
        changes=changes,
        rules=[_check(rule, base, new, generator_limited) for rule in rules],
    )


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
    if generator_limited:
        status, note = "inconclusive", "a run was limited by the generator; make it again"
    fields = _fields(asked.name, asked.unit, found, allowed)
    return ChangeCheck(**fields, rule=rule.text, status=status, note=note, default=rule.default)


def _judge(
    rule: Rule, allowed: list[Estimate], base: RunSet, new: RunSet
) -> tuple[ChangeStatus, str]:
    if not allowed:
        return "inconclusive", "a side has no such figure"
    over_runs = is_over_runs(base, new)
    parts = [*base.each_run, *new.each_run] if over_runs else [base, new]
    if rule.percentile and any(part.lacks_samples(rule) for part in parts):
        return "inconclusive", "too few requests for this percentile; make the runs longer"
    low, high = _span(allowed)
    if rule.holds(low) == rule.holds(high):
        return "passed" if rule.holds(low) else "failed", ""
    # A rule that nobody asked for must not hold up short runs in which nothing went wrong.
    if rule.default and all(rule.holds(change.value) for change in allowed):
        return "passed", ""
    if len({rule.holds(change.value) for change in allowed}) == 1:
        more = "repeats" if over_runs else "requests, or repeats"
        return "inconclusive", f"the interval spans the limit; it narrows with more {more}"
    if base.unanswered or new.unanswered:
        return "inconclusive", "it depends on requests that were never answered"
    return "inconclusive", "the generator's own delays may explain it; make the runs again"


def _span(changes: list[Estimate]) -> tuple[float, float]:
    return min(change.low for change in changes), max(change.high for change in changes)


def _fields(name: str, unit: Unit, found: Measured, allowed: list[Estimate]) -> dict[str, Any]:
    low, high = map(_finite, _span(allowed) if allowed else (None, None))
    change = _finite(found.change.value) if found.change else None
    ends = {"base": _finite(found.base), "new": _finite(found.new)}
    return {"metric": name, **ends, "unit": unit, "change": change, "low": low, "high": high}


def _finite(value: float | None) -> float | None:
    return round(value, 8) if value is not None and math.isfinite(value) else None
