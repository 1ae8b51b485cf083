"""The columns that tables of statistics share, and how many rows a table has room for."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from asyncbench.reports.cells import count, figure, ms, share
from asyncbench.reports.document import Cell, DataTable, Quantity
from asyncbench.reports.figures import clipped
from asyncbench.results.model import Distribution, FullStats, ResultData, Stats

SUMMARY_ROWS = 12
THE_REST = "All are in result.json."
TIME_HEADINGS = ("p50 ms", "p90 ms", "p99 ms", "Max ms")
_TOKEN_HEADINGS = ("First p50 ms", "Per token p50 ms", "p50 ms", "p99 ms")
_COUNT_HEADINGS = ("Requests", "Offered/s", "OK/s", "Errors")
STATS_HEADINGS = (*_COUNT_HEADINGS, *TIME_HEADINGS)
_PAGE_MODELS = 10_000
_PAGE_NAME_BYTES = 1_000_000


def time_cells(times: Distribution) -> list[Quantity]:
    return [ms(value) for value in (times.p50, times.p90, times.p99, times.max)]


def error_count(errors: int) -> Quantity:
    return count(errors, "bad" if errors else None)


def stats_cells(stats: Stats) -> list[Quantity]:
    return [*_counts(stats), *time_cells(stats.latency_ms)]


def _counts(stats: Stats) -> list[Quantity]:
    rates = (figure(stats.offered, "requests/s"), figure(stats.throughput, "ok/s"))
    return [count(stats.requests), *rates, error_count(stats.errors)]


class TimeColumns:
    """The last columns of a breakdown: any good share, and the times that matter most."""

    def __init__(self, rows: Collection[Stats]) -> None:
        self._has_misses = any(
            each.good_rate is not None and round(each.good_rate * each.requests) < each.ok
            for each in rows
        )
        self._has_tokens = any(each.first_token_ms and each.first_token_ms.count for each in rows)
        times = _TOKEN_HEADINGS if self._has_tokens else TIME_HEADINGS
        self.headings = ("Good", *times) if self._has_misses else times

    def cells(self, stats: Stats) -> list[Quantity]:
        times = time_cells(stats.latency_ms)
        if self._has_tokens:
            of_tokens = (stats.first_token_ms, stats.per_token_ms)
            times = [*(ms(each.p50 if each else None) for each in of_tokens), times[0], times[2]]
        return [share(stats.good_rate), *times] if self._has_misses else times


def by_stage(
    result: ResultData, cells_of: Callable[[FullStats], list[Quantity]]
) -> list[list[Cell]]:
    """A row for the warm-up, for each stage, and for the total unless it repeats a lone stage."""
    rows = [[Cell(stage.name), *cells_of(stage)] for stage in result.stages]
    if result.warmup:
        warmup = (Cell("warm-up"), *cells_of(result.warmup))
        rows.insert(0, [replace(cell, tone="quiet") for cell in warmup])
    if len(rows) != 1 or not result.stages:
        total = (Cell("total"), *cells_of(result.total))
        rows.append([replace(cell, tone=cell.tone or "strong") for cell in total])
    return rows


def stats_table(
    title: str, noun: str, by_name: Mapping[str, Stats], limit: int | None, note: str = ""
) -> DataTable:
    """A row for each name, or in a summary, for the `limit` busiest."""
    names = list(by_name)
    if limit and len(names) > limit:
        names = sorted(names, key=lambda name: -by_name[name].requests)[:limit]
        note = f"The {limit} busiest of {len(by_name):,}. {note}".rstrip()
    times = TimeColumns(by_name.values())
    rows = [
        [
            Cell(clipped(name) if limit else name),
            *_counts(by_name[name]),
            *times.cells(by_name[name]),
        ]
        for name in names
    ]
    return DataTable(title, note, (noun, *_COUNT_HEADINGS, *times.headings), rows, paged=True)


def page_rows(names: Sequence[str]) -> int:
    """For how many models the page has room. It is for fewer if their names are long."""
    name_bytes = sum(len(name.encode(errors="replace")) for name in names)
    return min(_PAGE_MODELS, _PAGE_NAME_BYTES * len(names) // max(1, name_bytes))
