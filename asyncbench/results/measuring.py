"""The value that a rule looks at."""

import math
from dataclasses import dataclass

from asyncbench.core.slo import DISTRIBUTIONS, Rule
from asyncbench.metrics.histogram import Histogram, rank_of
from asyncbench.metrics.tally import Row
from asyncbench.results.statistics import numbers

_MOST_DECIMALS = 9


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
