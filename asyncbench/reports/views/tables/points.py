"""The cells that the tables of an experiment share: a point's values, and means over its runs."""

import math
from collections.abc import Sequence
from dataclasses import replace

from asyncbench.reports.cells import Fields, count, figure, money, share
from asyncbench.reports.document import Content, Quantity
from asyncbench.reports.figures import NONE, decimals
from asyncbench.reports.views.experiment_charts import is_number, short_keys, varied_keys
from asyncbench.results.experiment import ExperimentRun, FigureName, Point, show_value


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
    text = show_value(values[key])
    return Quantity(text, value=values[key]) if is_number(values[key]) else text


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
