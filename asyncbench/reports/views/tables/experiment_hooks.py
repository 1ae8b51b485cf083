"""An experiment's tables of scenarios, tags and recorded metrics. Each figure is a mean of runs."""

import math
from collections.abc import Sequence
from dataclasses import replace

from asyncbench.reports.cells import count, recorded, share
from asyncbench.reports.document import Content, DataTable, Quantity
from asyncbench.reports.figures import amount, clipped
from asyncbench.reports.views.tables.points import PointLabels, estimate_cell
from asyncbench.results.experiment import Experiment, FigurePath, Point, points_of

_SUMMARY_NAMES = 6  # each has a row for every point
_PAGE_ROWS_A_TABLE = 2_000
_THE_REST = "All are in summary.csv."
_PERCENTILES = ("p50", "p99")


def hook_tables(experiment: Experiment, *, whole: bool) -> list[DataTable]:
    """Unless `whole`, they have only the commonest values of each tag, and metrics."""
    points = points_of(experiment.runs)
    if experiment.kind == "search":  # whose trials jump about
        points.sort(key=lambda point: point.values[experiment.plan["key"]])
    labels = PointLabels(experiment.runs)
    most = (
        max(_SUMMARY_NAMES, _PAGE_ROWS_A_TABLE // len(points or [1])) if whole else _SUMMARY_NAMES
    )
    keys = sorted({key for run in experiment.runs for key in run.by_tag})
    tables = [
        _scenario_table(points, labels),
        *(_tag_table(points, labels, key, most) for key in keys),
        _metric_table(points, labels, most),
    ]
    return [table for table in tables if table.rows]


def _scenario_table(points: Sequence[Point], labels: PointLabels) -> DataTable:
    rows: list[list[Content]] = []
    for point in points:
        if found := [run.scenarios for run in point.counted if run.scenarios]:
            begun, failed = sum(each.count for each in found), sum(each.failed for each in found)
            paths = (("scenarios", "duration_ms", name) for name in _PERCENTILES)
            times = [estimate_cell(point, path, "ms") for path in paths]
            counts = [count(round(begun / len(found))), share(failed / begun if begun else None)]
            rows.append([*labels.of(point), *counts, *times])
    headings = [*labels.headings, "scenarios", "failed", "p50 ms", "p99 ms"]
    note = "Times are of whole scenarios. In the other tables, requests and ok/s are their calls."
    return DataTable("Scenarios", note, headings, rows, paged=True)


def _tag_table(points: Sequence[Point], labels: PointLabels, key: str, most: int) -> DataTable:
    sizes: dict[str, int] = {}
    for run in (run for point in points for run in point.counted):
        for value, stats in run.by_tag.get(key, {}).items():
            sizes[value] = sizes.get(value, 0) + stats.requests
    values, note = _commonest(sizes, most, "values")
    rows: list[list[Content]] = []
    for value in values:
        path = ("by_tag", key, value)
        for point in points:
            if errors := point.estimate((*path, "error_rate")):
                runs = count(sum(value in run.by_tag.get(key, {}) for run in point.counted))
                rate = estimate_cell(point, (*path, "throughput"), "ok/s")
                times = [
                    estimate_cell(point, (*path, "latency_ms", at), "ms") for at in _PERCENTILES
                ]
                rows.append(
                    [clipped(value), *labels.of(point), runs, rate, *times, share(errors.value)]
                )
    headings = ["value", *labels.headings, "runs", "ok/s", "p50 ms", "p99 ms", "errors"]
    return DataTable(f"Tag: {key}", note, headings, rows, paged=True)


def _metric_table(points: Sequence[Point], labels: PointLabels, most: int) -> DataTable:
    sizes: dict[str, int] = {}
    for run in (run for point in points for run in point.counted):
        for name, values in run.metrics.items():
            sizes[name] = sizes.get(name, 0) + values.count
    names, note = _commonest(sizes, most, "metrics")
    rows: list[list[Content]] = []
    for name in names:
        for point in points:
            if runs := sum(name in run.metrics for run in point.counted):
                paths = (("metrics", name, statistic) for statistic in ("mean", *_PERCENTILES))
                figures = [_recorded_cell(point, path) for path in paths]
                rows.append([clipped(name), *labels.of(point), count(runs), *figures])
    headings = ["metric", *labels.headings, "runs", "mean", *_PERCENTILES]
    return DataTable("Metrics", note, headings, rows, paged=True)


def _commonest(sizes: dict[str, int], most: int, noun: str) -> tuple[list[str], str]:
    """The names to show, in order of name, and a note if they are not all."""
    kept = sorted(sorted(sizes, key=lambda name: -sizes[name])[:most])
    is_cut = len(kept) < len(sizes)
    return kept, f"The {most:,} commonest of {len(sizes):,} {noun}. {_THE_REST}" if is_cut else ""


def _recorded_cell(point: Point, path: FigurePath) -> Quantity:
    estimate = point.estimate(path)
    cell = recorded(estimate.value if estimate else None)
    if estimate is None or math.isinf(estimate.high):
        return cell
    return replace(cell, text=f"{cell.text} +/-{amount(round(estimate.high - estimate.value, 6))}")
