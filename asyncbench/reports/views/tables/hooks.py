"""The tables of what a run's hooks gave: scenarios, tags and recorded metrics."""

from asyncbench.reports.cells import count, figure, recorded, share
from asyncbench.reports.document import Cell, DataTable
from asyncbench.reports.figures import clipped, counted
from asyncbench.reports.views.tables.stats import (
    TIME_HEADINGS,
    error_count,
    stats_table,
    time_cells,
)
from asyncbench.results.model import ResultData


def scenario_table(result: ResultData) -> list[DataTable]:
    if (scenarios := result.scenarios) is None:
        return []
    seconds = result.total.duration_s
    row = [
        count(scenarios.count),
        figure(scenarios.count / seconds if seconds else None, "scenarios/s"),
        error_count(scenarios.failed),
        share(scenarios.failed / scenarios.count if scenarios.count else None),
        count(scenarios.cancelled),
        *time_cells(scenarios.duration_ms),
    ]
    headings = ("Scenarios", "A second", "Failed", "Share", "Cancelled", *TIME_HEADINGS)
    note = "One fails if it raises, or if a call fails. Times are of the others, thinking included."
    return [DataTable("Scenarios", note, headings, [row])]


def tag_tables(result: ResultData, limit: int | None = None) -> list[DataTable]:
    """A table for each key."""
    tables = []
    for key, values in result.by_tag.items():
        untagged = result.total.requests - sum(stats.requests for stats in values.values())
        note = f"{counted(untagged, 'request')} had no such tag." if untagged > 0 else ""
        tables.append(stats_table(f"Tag: {key}", "Value", values, limit, note))
    return tables


def metric_table(result: ResultData, limit: int | None = None) -> list[DataTable]:
    metrics = result.metrics
    names, note = list(metrics), "Each is in the unit in which it was recorded."
    if limit and len(names) > limit:
        names = sorted(names, key=lambda name: -metrics[name].count)[:limit]
        note = f"The {limit} of {len(metrics):,} that have the most values. {note}"
    rows = []
    for name in names:
        each = metrics[name]
        values = map(recorded, (each.min, each.mean, each.p50, each.p90, each.p99, each.max))
        rows.append([Cell(clipped(name) if limit else name), count(each.count), *values])
    headings = ("Metric", "Count", "Min", "Mean", "p50", "p90", "p99", "Max")
    return [DataTable("Metrics", note, headings, rows, paged=True)] if rows else []
