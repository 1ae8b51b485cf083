"""What a run's report says of the model cache: a sentence, a table and the two curves."""

from dataclasses import replace

from asyncbench.reports.cells import count
from asyncbench.reports.document import (
    Axis,
    Block,
    Cell,
    Chart,
    DataTable,
    Mark,
    Paragraph,
    Series,
    fitting_axis,
)
from asyncbench.reports.figures import between, counted, percent
from asyncbench.reports.views.tables.stats import TIME_HEADINGS, time_cells
from asyncbench.results.model import CacheSize, ModelCache, ResultData

_LARGER = 1.6  # the size that the sentence compares with, as a multiple of the one found
_WORTH_SAYING = 0.01
_NO_STEP = (
    "Latency has no clear step against reuse distance, so there is no estimate of the cache. The "
    "endpoint may hold every model, or the run may be too short, too evenly ordered or too loaded."
)


def cache_findings(result: ResultData) -> list[str]:
    cache = result.model_cache
    if not cache or cache.held is None or cache.cold_share is None:
        return []
    sentence = f"The endpoint holds about {counted(cache.held, 'model')}"
    sentence += f"; {_rounded(cache.cold_share)} of calls were cold"
    larger = _larger_size(cache, cache.held)
    if larger.share <= cache.cold_share - _WORTH_SAYING:
        sentence += f"; holding {larger.held:,} would make that {_rounded(larger.share)}"
    return [f"{sentence}. These are estimates, from how latency steps up with reuse distance."]


def cache_blocks(result: ResultData) -> list[Block]:
    """The page's section."""
    if not (cache := result.model_cache) or not (charts := cache_charts(result)):
        return []
    if cache.cold_ms is None:
        return [Paragraph([_NO_STEP]), *charts]
    kinds = {"warm": cache.warm_ms, "cold": cache.cold_ms}
    rows = [[Cell(name), count(times.count), *time_cells(times)] for name, times in kinds.items()]
    note = (
        "Estimates. A cold call had its model loaded; one that waited for another's load is in "
        "neither row. Times are of ok calls, from sending; in a long run, of a sample."
    )
    table = DataTable("Warm and cold calls", note, ("Calls", "Timed", *TIME_HEADINGS), rows)
    return [*charts, table]


def cache_charts(result: ResultData) -> list[Chart]:
    cache = result.model_cache
    if not cache or len(cache.cold_share_if_held) < 2:
        return []
    marks = [Mark("held (estimate)", cache.held)] if cache.held else []
    charts = [*_by_distance(cache), _if_held(cache)]
    return [replace(chart, marks=marks) for chart in charts]


def _by_distance(cache: ModelCache) -> list[Chart]:
    rows = [row for row in cache.by_distance if row.p50_ms is not None]
    if len(rows) < 2:
        return []
    series = [
        Series("p50", [row.p50_ms for row in rows], "teal"),
        Series("p90", [row.p90_ms for row in rows], "orange"),
    ]
    labels = [
        f"distance {between(row.from_, row.to)}: {counted(row.count, 'call')}" for row in rows
    ]
    note = "A step up is where the model has dropped out of the cache."
    x = Axis("Reuse distance (other models called since this one)")
    xs = [(row.from_ + row.to) / 2 for row in rows]
    y = fitting_axis("ms", series)
    return [Chart("Latency by reuse distance", x, y, xs, series, note=note, labels=labels)]


def _if_held(cache: ModelCache) -> Chart:
    sizes = cache.cold_share_if_held
    return Chart(
        "Cold calls by cache size",
        Axis("Models held"),
        Axis("% of calls", unit="%"),
        [size.held for size in sizes],
        [Series("Cold", [size.share * 100 for size in sizes])],
        note="For this traffic, if the cache starts empty and drops the least recently used model.",
        labels=[f"holding {size.held:,}" for size in sizes],
    )


def _larger_size(cache: ModelCache, held: int) -> CacheSize:
    sizes = cache.cold_share_if_held
    return next((size for size in sizes if size.held >= _LARGER * held), sizes[-1])


def _rounded(share: float) -> str:
    return f"{share:.0%}" if 0.05 <= share < 0.995 else percent(share)
