"""The columns that tables of statistics share, and how many rows a table has room for."""

from collections.abc import Mapping, Sequence

from asyncbench.reports.cells import count, figure, ms
from asyncbench.reports.document import Cell, DataTable, Quantity
from asyncbench.reports.figures import clipped
from asyncbench.results.model import Distribution, Stats

SUMMARY_ROWS = 12
THE_REST = "All are in result.json."
TIME_HEADINGS = ("p50 ms", "p90 ms", "p99 ms", "Max ms")
STATS_HEADINGS = ("Requests", "Offered/s", "OK/s", "Errors", *TIME_HEADINGS)
_PAGE_MODELS = 10_000
_PAGE_NAME_BYTES = 1_000_000


def time_cells(times: Distribution) -> list[Quantity]:
    return [ms(value) for value in (times.p50, times.p90, times.p99, times.max)]


def error_count(errors: int) -> Quantity:
    return count(errors, "bad" if errors else None)


def stats_cells(stats: Stats) -> list[Quantity]:
    rates = (figure(stats.offered, "requests/s"), figure(stats.throughput, "ok/s"))
    return [count(stats.requests), *rates, error_count(stats.errors), *time_cells(stats.latency_ms)]


def stats_table(
    title: str, noun: str, by_name: Mapping[str, Stats], limit: int | None, note: str = ""
) -> DataTable:
    """A row for each name, or in a summary, for the `limit` busiest."""
    names = list(by_name)
    if limit and len(names) > limit:
        names = sorted(names, key=lambda name: -by_name[name].requests)[:limit]
        note = f"The {limit} busiest of {len(by_name):,}. {note}".rstrip()
    rows = [[Cell(clipped(name) if limit else name), *stats_cells(by_name[name])] for name in names]
    return DataTable(title, note, (noun, *STATS_HEADINGS), rows, sortable=True)


def page_rows(names: Sequence[str]) -> int:
    """For how many models the page has room. It is for fewer if their names are long."""
    name_bytes = sum(len(name.encode(errors="replace")) for name in names)
    return min(_PAGE_MODELS, _PAGE_NAME_BYTES * len(names) // max(1, name_bytes))
