"""A run's tables. A function that returns a list gives an empty one if it has nothing to say."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from asyncbench.core.plan import SCENARIO_ITSELF
from asyncbench.reports import cells
from asyncbench.reports.cells import Fields, count, figure, ms, table_of
from asyncbench.reports.document import Cell, Content, DataTable, Quantity, as_cell
from asyncbench.reports.figures import counted, dollars, duration, load_figure, number
from asyncbench.reports.stages import loads_reached
from asyncbench.reports.views.tables.server import server_extras
from asyncbench.reports.views.tables.stats import (
    STATS_HEADINGS,
    THE_REST,
    TIME_HEADINGS,
    TimeColumns,
    by_stage,
    error_count,
    page_rows,
    stats_cells,
    stats_table,
)
from asyncbench.results.analysis import nodes_of, percentile_ms, slow_nodes
from asyncbench.results.model import (
    FullStats,
    ResultData,
    StageStats,
)

_OWN_FAILURES = "The row 'scenario' counts the failures that belong to none of a scenario's calls."
_SPLIT = {
    "client_ms": "Client ms",
    "model_latency_ms": "Model ms",
    "overhead_latency_ms": "Overhead ms",
    "rest_ms": "Rest ms",
    "model_latency_p99_ms": "Model p99 ms",
    "invocations": "Calls",
    "cold_starts": "Cold starts",
}
_RESOURCES = {
    "cache_hit_percent": "Cache hit %",
    "load_wait_ms": "Load wait ms",
    "loaded_models": "Models loaded",
    "cpu_percent": "CPU %",
    "gpu_percent": "GPU %",
    "gpu_memory_percent": "GPU memory %",
    "memory_percent": "Memory %",
}
_READING = {
    "gpu_percent": "GPU %",
    "gpu_memory_used_mib": "GPU MiB used",
    "gpu_memory_percent": "GPU memory %",
    "cpu_percent": "CPU %",
    "memory_percent": "Memory %",
}
_LOADS = {
    "load_ms": "Load ms",
    "gpu_memory_used_mib": "GPU MiB used",
    "gpu_memory_percent": "% used",
}
_LOADS_AT_EACH_END = 3
_CURVE_POINTS = 4  # with more, only the peak is given
_PRICES = {
    "per_million": "$ a million ok",
    "per_million_output_tokens": "$ a million output tokens",
    "per_million_tokens": "$ a million tokens",
}
_FIT_ENDINGS = {
    "gpu_memory": "one more would reach {share:.0%} of GPU memory",
    "cap": "that is all there are in [models]",
    "load_failed": "the next would not load",
}


def _load(result: ResultData, stats: FullStats) -> Quantity:
    if not isinstance(stats, StageStats):
        return Quantity("")
    if stats.rate is None and stats.users is None:
        return figure(None)
    points = loads_reached(result, stats)
    text = " to ".join(map(load_figure, points))
    if len(points) > _CURVE_POINTS:
        text = f"curve, peak {load_figure(max(points))}"
    value = max(points) if stats.curve else points[-1]
    return Quantity(text, value=value, unit="a second" if stats.users is None else "users")


def stage_table(result: ResultData) -> DataTable:
    closed = any(stage.users is not None for stage in result.stages)
    load = "Users" if closed else "Scenarios/s" if result.scenarios else "Rate/s"
    headings = ("Stage", load, *STATS_HEADINGS)
    rows = by_stage(result, lambda stats: [_load(result, stats), *stats_cells(stats)])
    note = "Latency is of ok requests."
    if result.scenarios:
        note = f"From Requests on, the figures are of the scenarios' calls. {note}"
    if result.warmup:
        note += " The total leaves out the warm-up."
    if steered := [repr(stage.name) for stage in result.stages if stage.steered]:
        note += f" From {steered[0]} on, the load was set during the run."
    return DataTable("Stages", note, headings, rows)


def model_table(result: ResultData, limit: int | None = None) -> list[DataTable]:
    models = result.by_model
    if not models:
        return []
    ranked = sorted(models, key=lambda at: (-models[at].slow, -(models[at].latency_ms.p99 or 0)))
    most = limit or page_rows(ranked)
    if is_cut_for_page := not limit and len(ranked) > most:
        kept = set(sorted(ranked, key=lambda name: not models[name].errors)[:most])
        ranked = [name for name in ranked if name in kept]
    rows: list[list[Content]] = []
    times = TimeColumns(models.values())
    for name in ranked[:most]:
        model = models[name]
        counts = (count(model.requests), error_count(model.errors), count(model.slow))
        rows.append([name, *counts, ms(model.first_latency_ms), *times.cells(model)])
    with_slow = sum(model.slow > 0 for model in models.values())
    slow_after = (result.spec.get("report") or {}).get("slow_after", 1)
    limit_text = slow_after if isinstance(slow_after, str) else duration(slow_after)
    note = (
        f"{with_slow:,} of {counted(len(models), 'model')} had slow calls "
        f"(over {limit_text}, timed out or not ready)"
        f"{': cold loads, or a queue' if with_slow else ''}."
    )
    if (cache := result.model_cache) and len(models) > 1 and not with_slow:
        note = (
            f"Slow counts only the calls that took over {limit_text}, timed out or were not ready. "
        )
        if cache.cold_ms and cache.cold_ms.count:
            note += f"Cold calls took {number(cache.cold_ms.p50)} ms at the median."
        elif cache.held is None:
            note += "Latency has no clear step, so the cold calls could not be estimated."
    if is_cut_for_page:
        note += f" The page has {most:,}: those with errors, then the slowest. {THE_REST}"
    headings = ("Model", "Requests", "Errors", "Slow", "First call ms", *times.headings)
    title = "Models" if len(rows) == len(models) else "Slowest models"
    return [DataTable(title, note, headings, rows, paged=True)]


def breakdown_tables(result: ResultData, limit: int | None = None) -> list[DataTable]:
    tables = []
    if len(result.by_request) > 1:
        own = result.by_request.get(SCENARIO_ITSELF) if result.scenarios else None
        note = _OWN_FAILURES if own and not own.ok else ""
        tables.append(stats_table("Requests", "Request", result.by_request, limit, note))
    if len(result.by_variant) > 1:
        tables.append(stats_table("Variants", "Variant", result.by_variant, limit))
    return tables


def node_table(result: ResultData) -> list[DataTable]:
    if all(worker.node is None for worker in result.workers):
        return []
    nodes = nodes_of(result.workers)
    slow = slow_nodes(nodes)
    rows = []
    for node in nodes:
        workers = node.workers
        lost = sum(worker.lost for worker in workers)
        size = count(len(workers))
        rows.append(
            [
                Cell(node.name, "doubtful" if node.name in slow else None),
                replace(size, text=f"{size.text} ({lost} lost)", tone="bad") if lost else size,
                count(sum(worker.requests for worker in workers)),
                figure(sum(worker.throughput for worker in workers), "ok/s"),
                error_count(sum(worker.errors for worker in workers)),
                *(ms(percentile_ms(node.latency, at)) for at in (50, 90, 99, 100)),
                cells.share(max(worker.busy for worker in workers)),
            ]
        )
    headings = ("Node", "Workers", "Requests", "OK/s", "Errors", *TIME_HEADINGS, "Busy")
    return [DataTable("Nodes", " ".join(slow.values()), headings, rows, paged=True)]


def generator_tables(result: ResultData) -> list[DataTable]:
    def delays(stats: FullStats) -> list[Quantity]:
        lag, loop = stats.lag_ms, stats.loop_delay_ms
        times = map(ms, (lag.p50, lag.p99, lag.max, loop.p99, loop.max))
        return [*times, count(stats.connect_ms.count), ms(stats.connect_ms.p50)]

    lags = ("Lag p50 ms", "Lag p99 ms", "Lag max ms", "Loop delay p99 ms", "Loop delay max ms")
    workers = [
        [
            Cell(f"{index} on {worker.host}"),
            Cell("lost", "bad") if worker.lost else cells.share(worker.busy),
            *stats_cells(worker),
        ]
        for index, worker in enumerate(result.workers)
    ]
    return [
        DataTable(
            "Its own delays",
            "Lag is how late requests left, and loop delay how late replies could be read. "
            "Latency includes both, so they should be small beside it.",
            ("Stage", *lags, "New connections", "Connect p50 ms"),
            by_stage(result, delays),
        ),
        DataTable(
            "Workers",
            "A worker over 90% busy may be what limits the load.",
            ("Worker", "Busy", *STATS_HEADINGS),
            workers,
            paged=True,
        ),
    ]


def extra_tables(result: ResultData) -> list[DataTable]:
    known: dict[str, Callable[[Any], Iterator[DataTable]]] = {
        "deploy": _deploy,
        "gpu_fit": _gpu_fit,
        "readings": _readings,
        "cloudwatch": _cloudwatch,
        "cost": partial(_cost, ok=result.total.ok),
    }
    tables: list[DataTable] = []
    for name, content in result.extras.items():
        if name in server_extras(result):
            continue
        try:
            tables += list(known[name](content))
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
            # A user's own extras can have any name and shape.
            tables += _user_extra(name, content)
    return tables


def _deploy(facts: Fields) -> Iterator[DataTable]:
    if facts["endpoint"]:
        pools = facts.get("instance_pools", {})
        on = " and ".join(f"{count} x {name}" for name, count in pools.items() if count)
        on = on or f"{facts['instance_count']} x {facts['instance_type'] or ' or '.join(pools)}"
        on = f"serverless with {facts['memory_mb']} MB" if facts["memory_mb"] else on
        yield DataTable("Deployment", f"{facts['endpoint']} in {facts['region']}: {on}.")


def _gpu_fit(fit: Fields) -> Iterator[DataTable]:
    loads = fit["loads"]
    if len(loads) > 2 * _LOADS_AT_EACH_END + 1:
        loads = [*loads[:_LOADS_AT_EACH_END], {"model": "..."}, *loads[-_LOADS_AT_EACH_END:]]
    rows = [{"model": "none", **fit["idle"]}, *loads]
    why = _FIT_ENDINGS[fit["limited_by"]].format(share=fit["share"])
    note = f"Copies that fit: {fit['count']:,}; {why}. A load's time includes one inference."
    yield from table_of("GPU fill", note, {"model": "Model loaded", **_LOADS}, rows)


def _readings(rows: Sequence[Fields]) -> Iterator[DataTable]:
    note = "One reading of the metrics model as each stage ended."
    yield from table_of("Instance readings", note, {"name": "Stage", **_READING}, rows)


def _cloudwatch(figures: Fields) -> Iterator[DataTable]:
    stages = figures["stages"]
    rows = [{**each, "name": f"{each['name']} *"} if each["shared"] else each for each in stages]
    if len(rows) > 1:
        rows.append({**figures["total"], "name": Cell("total", "strong")})
    note = "Means over the same minutes. The rest is the network and whatever else lies outside "
    note += "SageMaker."
    if any(each["shared"] for each in stages):
        note += " * Shares its minutes with what came before and after."
    yield from table_of("CloudWatch: where the time goes", note, {"name": "Stage", **_SPLIT}, rows)
    note = "Means. CPU and GPU figures are summed over cores and GPUs, so they can pass 100%."
    yield from table_of("CloudWatch: the instances", note, {"name": "Stage", **_RESOURCES}, rows)


def _cost(cost: Fields, ok: int) -> Iterator[DataTable]:
    million = cost["per_million"]
    if million is not None:
        note = f"{dollars(million)} a million requests"
    else:
        note = "No request ended within the stages" if ok else "No request succeeded"
    if (of_output := cost.get("per_million_output_tokens")) is not None:
        note += f", or {dollars(of_output)} a million output tokens"
    if (of_all := cost.get("per_million_tokens")) is not None:
        note += f", or {dollars(of_all)} a million tokens in and out"
    if "memory_mb" in cost:
        whose = "CloudWatch's" if cost["latency_source"] == "cloudwatch" else "the client's"
        note += f", at ${cost['price_per_second']:.5f} a second and {whose} mean latency"
        yield DataTable("Cost", f"{note}. Price: {cost['source']}.")
        return
    pools = " and ".join(map(_priced_instances, cost.get("instance_pools") or [cost]))
    note += f", on {pools}. Price: {cost['source']}."
    prices = [key for key in _PRICES if key in cost]
    rows = [
        [Cell(str(stage["name"])), *(cells.money(stage.get(key)) for key in prices)]
        for stage in cost["stages"]
    ]
    headings = ("Stage", *(_PRICES[key] for key in prices))
    yield DataTable("Cost", note, headings, rows if len(rows) > 1 else ())


def _priced_instances(pool: Fields) -> str:
    instances = counted(pool["instance_count"], f"{pool['instance_type'] or ''} instance".strip())
    each = " each" if pool["instance_count"] > 1 else ""
    return f"{instances} at {dollars(pool['price_per_hour'])} an hour{each}"


def _user_extra(name: str, content: Any) -> Iterator[DataTable]:
    if isinstance(content, dict):
        rows = [[str(key), cells.cell_of(value)] for key, value in content.items()]
        yield DataTable(name, "", ("Name", "Value"), rows)
    elif (
        isinstance(content, list) and any(content) and all(isinstance(row, dict) for row in content)
    ):
        keys = list({key: None for row in content for key in row})
        values = [[cells.cell_of(row.get(key)) for key in keys] for row in content]
        yield DataTable(name, "", list(map(str, keys)), values)
    else:
        yield DataTable(name, as_cell(cells.cell_of(content)).text)
