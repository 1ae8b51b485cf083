"""Reads durations, sizes and SLO rules, as people write them."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from typing import cast

from asyncbench.core import limits
from asyncbench.core.request import Outcome
from asyncbench.core.slo import (
    BREACH,
    COLD_SHARE,
    DISTRIBUTIONS,
    FRACTIONS,
    NUMBERS,
    OTHER_NAMES,
    PER_SECOND,
    RECORDED,
    REQUEST_TIMES,
    SCENARIO_COUNT,
    SCENARIO_DURATION,
    SCENARIOS_FAILED,
    SIZES,
    STATISTICS,
    Operator,
    Rule,
)
from asyncbench.core.units import GIB, KIB, MIB, SECOND
from asyncbench.spec.problems import BadValue, suggest

NUMBER = r"(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})"

_SECONDS_IN = {
    unit: Decimal(seconds)
    for seconds, units in {
        "0.000001": "us µs μs",
        "0.001": "ms msec millisecond milliseconds",
        "1": "s sec secs second seconds",
        "60": "m min mins minute minutes",
        "3600": "h hr hrs hour hours",
        "86400": "d day days",
    }.items()
    for unit in units.split()
}
_BYTES_IN = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_BYTES_IN |= {"kib": KIB, "mib": MIB, "gib": GIB}
_DURATION_PART = rf"({NUMBER})\s*([a-zµμ]+)\s*"
_DURATION_FIX = 'write seconds as a number, or text such as "250ms", "30s" or "1h30m"'
_SIZE_FIX = 'write bytes as a whole number, or text such as "64KiB" or "5MB"'

_RULE = re.compile(r"([\w.-]+)\s*(<=|>=|==|!=|<|>)\s*(\S.*)", re.ASCII)
_PERCENTILE = re.compile(r"p([0-9]{1,9}(?:[._][0-9]{1,9})?)")
_RECORDED = re.compile(
    rf"{RECORDED[:-1]}\.(.+?)\.({_PERCENTILE.pattern}|{'|'.join(STATISTICS)})", re.IGNORECASE
)
PLAIN_NUMBER = re.compile(rf"{NUMBER}(?:e[-+]?[0-9]{{1,2}})?")
_OUTCOMES = tuple(outcome.value for outcome in Outcome)
_SHARES = ("errors", "slow", SCENARIOS_FAILED, *_OUTCOMES)


def _any_of(units: Iterable[str]) -> str:
    """A pattern for these units in any letter case, for which JSON Schema has no flag."""
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(units))


DURATION_SCHEMA = {
    "type": ["number", "string"],
    "minimum": 0,
    "pattern": rf"^\s*(?:{NUMBER}\s*|(?:{NUMBER}\s*(?:{_any_of(_SECONDS_IN)})\s*){{1,6}})$",
}
SIZE_SCHEMA = {
    "type": ["integer", "string"],
    "minimum": 0,
    "pattern": rf"^\s*{NUMBER}\s*(?:{_any_of(_BYTES_IN)})\s*$",
}


def parse_duration(value: object) -> float:
    """Seconds, from a number or from text such as "1h30m". Raises BadValue."""
    seconds = _seconds_in(value.strip().lower()) if isinstance(value, str) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise BadValue(value, "must be a duration", _DURATION_FIX)
    if not 0 <= seconds <= limits.DURATION_NS // SECOND:
        days = limits.DURATION_NS // (86_400 * SECOND)
        raise BadValue(value, f"must be a duration from 0 to {days} days", _DURATION_FIX)
    return float(seconds)


def _seconds_in(text: str) -> float | None:
    if re.fullmatch(rf"-?{NUMBER}", text):
        return float(text)
    if not re.fullmatch(rf"(?:{_DURATION_PART}){{1,6}}", text):
        return None
    parts = re.findall(_DURATION_PART, text)
    if any(unit not in _SECONDS_IN for _, unit in parts):
        return None
    return float(sum(Decimal(number) * _SECONDS_IN[unit] for number, unit in parts))


def parse_size(value: object) -> int:
    """Bytes, from a number or from text such as "64KiB". Raises BadValue."""
    if isinstance(value, str):
        match = re.fullmatch(rf"({NUMBER})\s*([a-z]*)", value.strip().lower())
        if match and match[2] in _BYTES_IN:
            size = Decimal(match[1]) * _BYTES_IN[match[2]]
            if _BYTES_IN[match[2]] > 1 or size == int(size):
                return round(size)
    elif isinstance(value, float) and value.is_integer() and value >= 0:
        return int(value)
    elif isinstance(value, int) and not isinstance(value, bool) and value >= 0:
        return value
    raise BadValue(value, "must be a size", _SIZE_FIX)


def nanoseconds(seconds: float) -> int:
    return round(seconds * SECOND)


def parse_rule(text: str) -> Rule:
    """The rule that `text` states. Raises BadValue, which says how to write it."""
    text = text.strip()
    match = _RULE.fullmatch(text.replace("≤", "<=").replace("≥", ">="))
    if not match:
        fix = 'write it like "p99 < 200ms", with one of <, <=, >, >=, == and !='
        raise BadValue(text, "must have the form METRIC OP VALUE", fix)
    name, op, value = match[1].lower(), cast(Operator, match[2]), match[3].lower()
    rule = _metric(text, match[1])
    if name in _SHARES and value.endswith("%"):
        return replace(rule, op=op, limit=_fraction(text, value), share=True)
    limit = _milliseconds(text, value) if rule.is_in_ms else _limit(text, name, value)
    return replace(rule, op=op, limit=limit)


def parse_limit(text: str) -> Rule:
    """A limit of `slo.good`, such as "first_token < 500ms". Raises BadValue."""
    text = text.strip()
    match = _RULE.fullmatch(text.replace("≤", "<="))
    if not match or match[2] not in ("<", "<="):
        fix = 'write it like "latency < 200ms", with < or <='
        raise BadValue(text, "must be an upper limit on one request's time", fix)
    name, _, statistic = match[1].lower().partition(".")
    metric = OTHER_NAMES.get(name, name)
    if _PERCENTILE.fullmatch(name) or (statistic and metric in REQUEST_TIMES):
        fix = f"write {name if statistic else 'latency'} alone, or move it to slo.require"
        raise BadValue(text, "names a statistic, and this is held against each request", fix)
    if metric not in REQUEST_TIMES:
        fix = suggest(name.removesuffix("_ms"), (*REQUEST_TIMES, *OTHER_NAMES))
        raise BadValue(text, f"names {name[:40]}, which is no time of one request", fix)
    return Rule(text, metric, cast(Operator, match[2]), _milliseconds(text, match[3].lower()))


def parse_metric(name: str) -> Rule:
    """A metric and its statistic, as the rule `NAME < 0`. Raises BadValue for an unknown one."""
    return _metric(name, name.strip())


def _metric(text: str, written: str) -> Rule:
    name = written.lower()
    if name in (*NUMBERS, *_OUTCOMES, SCENARIO_COUNT, SCENARIOS_FAILED, COLD_SHARE, BREACH):
        return Rule(text, name, "<", 0.0)
    if name.startswith(RECORDED):
        metric, statistic = _recorded(text, written)
    elif name.partition(".")[0] == "scenarios":
        metric, statistic = _scenario_duration(text, name)
    else:
        metric, statistic = _distribution(text, name)
    if statistic in STATISTICS:
        return Rule(text, metric, "<", 0.0, statistic=statistic)
    return Rule(text, metric, "<", 0.0, percentile=_percentile(text, statistic))


def _recorded(text: str, written: str) -> tuple[str, str]:
    """A recorded metric, whose name keeps its letter case, and its statistic."""
    if not (match := _RECORDED.fullmatch(written)):
        fix = (
            f"write {RECORDED}NAME.p99, or any other percentile, or one of {', '.join(STATISTICS)}"
        )
        raise BadValue(text, "must name a recorded metric and its statistic", fix)
    return RECORDED + match[1], match[2].lower()


def _scenario_duration(text: str, name: str) -> tuple[str, str]:
    statistic = name.removeprefix(f"{SCENARIO_DURATION}.")
    if statistic not in STATISTICS and not _PERCENTILE.fullmatch(statistic):
        fix = f"write {SCENARIO_COUNT}, {SCENARIOS_FAILED}, or {SCENARIO_DURATION}.p99 or the like"
        raise BadValue(text, "must name a figure of the scenarios", fix)
    return SCENARIO_DURATION, statistic


def _distribution(text: str, name: str) -> tuple[str, str]:
    if _PERCENTILE.fullmatch(name):
        return "latency", name
    metric, _, statistic = name.partition(".")
    metric = OTHER_NAMES.get(metric, metric)
    if metric in STATISTICS and not statistic:
        raise BadValue(text, "must name a distribution", f"did you mean latency.{metric}?")
    if metric not in DISTRIBUTIONS:
        bare = ("p99", *NUMBERS, *_OUTCOMES[1:], COLD_SHARE, BREACH)
        known: tuple[str, ...] = (*DISTRIBUTIONS, *OTHER_NAMES) if statistic else bare
        if metric.endswith("_ms") and metric[:-3] in DISTRIBUTIONS:
            known = (metric[:-3],)
        raise BadValue(text, f"names the unknown metric {metric[:40]}", suggest(metric, known))
    if statistic not in STATISTICS and not _PERCENTILE.fullmatch(statistic):
        fix = f"write {metric}.p99, or any other percentile, or one of {', '.join(STATISTICS)}"
        raise BadValue(text, f"must name a statistic of {metric}", fix)
    return metric, statistic


def _percentile(text: str, statistic: str) -> float:
    percentile = float(statistic[1:].replace("_", "."))
    if not 0 < percentile < 100:
        fix = "write a fraction with a point, as in p99.9, and the extremes as latency.min or .max"
        raise BadValue(text, "must name a percentile between 0 and 100", fix)
    return percentile


def _limit(text: str, name: str, value: str) -> float:
    if name in FRACTIONS:
        return _fraction(text, value)
    if name in ("duration_s", BREACH):
        return _seconds(text, value)
    if name in SIZES:
        try:
            return float(parse_size(value))
        except BadValue as error:
            raise BadValue(text, "must end in a size", error.fix) from None
    return _number(text, value.removesuffix("/s") if name in PER_SECOND else value)


def _number(text: str, value: str) -> float:
    digits = value.strip().replace("_", "")
    if not PLAIN_NUMBER.fullmatch(digits) or not math.isfinite(float(digits)):
        fix = "write it like 1500 or 0.5, with no unit or comma, and one rule to each text"
        raise BadValue(text, "must end in a number, 0 or more", fix)
    return float(digits)


def _fraction(text: str, value: str) -> float:
    number = _number(text, value.removesuffix("%"))
    fraction = round(number / 100, 15) if value.endswith("%") else number
    if fraction > 1:
        raise BadValue(text, "must end in a share of the requests", "write 5%, or 0.05")
    return fraction


def _seconds(text: str, value: str) -> float:
    try:
        return parse_duration(value)
    except BadValue:
        raise BadValue(text, "must end in a time", "write it like 200ms or 1.5s") from None


def _milliseconds(text: str, value: str) -> float:
    if PLAIN_NUMBER.fullmatch(value) and float(value) != 0:
        raise BadValue(text, "has a time with no unit", f"write {value}ms or {value}s")
    return round(_seconds(text, value) * 1000, 9)
