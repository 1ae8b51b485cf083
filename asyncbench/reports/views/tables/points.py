"""The cells that the tables of an experiment share: a point's values, and means over its runs."""

import math
from collections.abc import Sequence
from dataclasses import replace

from asyncbench.reports.cells import Fields, count, figure, money, share, tone_of
from asyncbench.reports.document import Content, Quantity, SweptValue
from asyncbench.reports.figures import NONE, decimals
from asyncbench.reports.swept import magnitude, short_keys, value_text, varied_keys
from asyncbench.results.experiment import ExperimentRun, FigureName, Point, worst_checks


class PointLabels:
    """The columns that tell runs apart."""

    def __init__(self, runs: Sequence[ExperimentRun]) -> None:
        self._keys = varied_keys(runs)
        self._named = len({run.name for run in runs}) > 1 or not self._keys
        headings = list(short_keys(self._keys).values())
        self.headings = ["spec", *headings] if self._named else headings

    def of(self, row: Point | ExperimentRun) -> list[Content]:
        values = [_value_cell(row.values, key) for key in self._keys]
        return [row.name, *values] if self._named else values


def _value_cell(values: Fields, key: str) -> Content:
    if key not in values:
        return Quantity(NONE)
    text, size = value_text(key, values[key]), magnitude(values[key])
    return text if size is None else SweptValue(text, value=size)


def rule_cell(runs: Sequence[ExperimentRun], rule: str) -> Quantity:
    """The worst that the rule measured in these runs, with its unit."""
    checks = worst_checks(run.checks[rule] for run in runs if rule in run.checks)
    if not (check := checks.get(rule)):
        return Quantity(NONE)
    tone = None if check.status == "passed" else tone_of(check.status)
    return Quantity(check.shown.partition(" (")[0], tone, check.value)


def estimate_cell(point: Point, name: FigureName, unit: str) -> Quantity:
    if (estimate := point.estimate(name)) is None:
        return figure(None, unit)
    if unit == "$":
        return money(estimate.value)
    if unit == "%":
        return share(estimate.value)
    if name in ("copies_that_fit", "models_held"):
        return count(round(estimate.value))
    cell = figure(estimate.value, unit)
    if math.isinf(margin := estimate.high - estimate.value):
        return cell
    return replace(cell, text=f"{cell.text} +/-{margin:,.{decimals(estimate.value)}f}")
