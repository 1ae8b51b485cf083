"""Reads a limit on a change, such as "p99 <= +10%"."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from asyncbench.core.slo import Rule
from asyncbench.results.comparison import Unit
from asyncbench.spec.problems import BadValue, Problems, show
from asyncbench.spec.rules import parse_metric
from asyncbench.spec.values import NUMBER, parse_duration

RATES = ("throughput", "tokens_per_s")
_RULE = re.compile(r"([\w.]+)\s*(<=|>=|<|>)\s*([-+])\s*(\S.*)", re.ASCII)
_DEFAULT_RULE = "error_rate <= +1%"


@dataclass(frozen=True)
class ChangeRule:
    name: str  # of the metric, as it was written
    rule: Rule  # its limit is on the change, in `unit`
    unit: Unit


def parse_change_rules(texts: Iterable[str]) -> list[ChangeRule]:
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
    metric = _comparable(text, name)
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


def _comparable(text: str, name: str) -> Rule:
    metric = parse_metric(name)
    if name in (*RATES, "error_rate") or metric.percentile or metric.statistic == "mean":
        return metric
    fix = "use a percentile such as p99, latency.mean, throughput, tokens_per_s or error_rate"
    raise BadValue(text, f"{name} cannot be compared", fix)
