"""A run's tables as sections. Each function gives none when it has nothing to say."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from asyncbench.reports.document import Marked, Row, Section, as_cell, marked_status, table
from asyncbench.reports.figures import NONE, counted, dollars, duration, number, percent
from asyncbench.reports.views.advice import advice_for, error_name
from asyncbench.results.analysis import nodes_of, percentile_ms, slow_nodes
from asyncbench.results.model import (
    Distribution,
    ErrorDetail,
    FullStats,
    ResultData,
    RuleCheck,
    StageStats,
    Stats,
)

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
_LOADS = {"load_ms": "Load ms", "gpu_memory_used_mib": "GPU MiB used", "gpu_memory_percent": "%"}
_LOADS_AT_EACH_END = 3
_FIT_ENDINGS = {
    "gpu_memory": "one more would reach {share:.0%} of GPU memory",
    "cap": "that is all there are in [models]",
    "load_failed": "the next would not load",
}


_TIMES = ("p50 ms", "p90 ms", "p99 ms", "Max ms")
_STATS = ("Requests", "Offered/s", "OK/s", "Errors", *_TIMES)
_NO_MESSAGE = Marked("(none)", "quiet")
_BRIEF_MODELS = 5
_BRIEF_ROWS = 12
_BRIEF_SCOPES = 3
_WORST_FIRST = ("failed", "inconclusive", "passed", "not_judged")


def extra_sections(result: ResultData) -> list[Section]:
    known: dict[str, Callable[[Any], Iterator[Section]]] = {
        "deploy": _deploy,
        "gpu_fit": _gpu_fit,
        "readings": _readings,
        "cloudwatch": _cloudwatch,
        "cost": _cost,
    }
    sections: list[Section] = []
    for name, content in result.extras.items():
        try:
            sections += list(known[name](content))
        except (LookupError, TypeError):  # A user's own extras can have any name and shape.
            sections += _anything(name, content)
    return sections


def _deploy(facts: Row) -> Iterator[Section]:
    if facts["endpoint"]:
        on = f"{facts['instance_count']} x {facts['instance_type']}"
        on = f"serverless with {facts['memory_mb']} MB" if facts["memory_mb"] else on
        yield Section("Deployment", f"{facts['endpoint']} in {facts['region']}: {on}.")


def _gpu_fit(fit: Row) -> Iterator[Section]:
    loads = fit["loads"]
    if len(loads) > 2 * _LOADS_AT_EACH_END + 1:
        loads = [*loads[:_LOADS_AT_EACH_END], {"model": "..."}, *loads[-_LOADS_AT_EACH_END:]]
    rows = [{"model": "none", **fit["idle"]}, *loads]
    why = _FIT_ENDINGS[fit["limited_by"]].format(share=fit["share"])
    note = f"Copies that fit: {fit['count']:,}; {why}. A load's time includes one inference."
    yield from table("GPU fill", note, {"model": "Model loaded", **_LOADS}, rows)


def _readings(rows: Sequence[Row]) -> Iterator[Section]:
    note = "One reading of the metrics model as each stage ended."
    yield from table("Instance readings", note, {"name": "Stage", **_READING}, rows)


def _cloudwatch(figures: Row) -> Iterator[Section]:
    rows = [{**each, "name": each["name"] + " *" * each["shared"]} for each in figures["stages"]]
    shared = " * Shares its minutes with what came before and after."
    shared *= any(each["shared"] for each in rows)
    if rows[1:]:
        rows.append({"name": "total", **figures["total"]})
    note = "Means over the same minutes. The rest is the network and whatever else lies outside "
    note += "SageMaker." + shared
    yield from table("CloudWatch: where the time goes", note, {"name": "Stage", **_SPLIT}, rows)
    note = "Means. CPU and GPU figures are summed over cores and GPUs, so they can pass 100%."
    yield from table("CloudWatch: the instances", note, {"name": "Stage", **_RESOURCES}, rows)


def _cost(cost: Row) -> Iterator[Section]:
    million = cost["per_million"]
    note = "No request succeeded" if million is None else f"{dollars(million)} a million requests"
    if "memory_mb" in cost:
        whose = "CloudWatch's" if cost["latency_source"] == "cloudwatch" else "the client's"
        note += f", at ${cost['price_per_second']:.5f} a second and {whose} mean latency"
        yield Section("Cost", f"{note}. Price: {cost['source']}.")
        return
    instances = counted(cost["instance_count"], f"{cost['instance_type'] or ''} instance".strip())
    note += f", on {instances} at {dollars(cost['price_per_hour'])} an hour"
    note += " each" * (cost["instance_count"] > 1) + f". Price: {cost['source']}."
    rows = [[stage["name"], dollars(stage["per_million"])] for stage in cost["stages"]]
    yield Section("Cost", note, ("Stage", "A million ok"), rows if rows[1:] else ())


def _anything(name: str, content: Any) -> Iterator[Section]:
    if isinstance(content, dict):
        rows = [[str(key), as_cell(value)] for key, value in content.items()]
        yield Section(name, "", ("Name", "Value"), rows)
    elif isinstance(content, list) and content and all(isinstance(row, dict) for row in content):
        keys = list({key: None for row in content for key in row})
        cells = [[as_cell(row.get(key)) for key in keys] for row in content]
        yield Section(name, "", list(map(str, keys)), cells)
    else:
        yield Section(name, NONE if content is None else as_cell(content))


def brief_tables(result: ResultData) -> list[Section]:
    """What the terminal and Markdown show of a run, before its errors and rules."""
    return [
        *stage_table(result),
        *token_table(result),
        *model_table(result, _BRIEF_MODELS),
        *breakdown_tables(result, _BRIEF_ROWS),
        *node_table(result),
        *extra_sections(result),
    ]


def _times(times: Distribution) -> list[str]:
    return [number(value) for value in (times.p50, times.p90, times.p99, times.max)]


def _errors(count: int) -> str:
    return Marked(f"{count:,}", "bad") if count else "0"


def _stats(stats: Stats) -> list[str]:
    rates = (number(stats.offered), number(stats.throughput))
    return [f"{stats.requests:,}", *rates, _errors(stats.errors), *_times(stats.latency_ms)]


def _load(stats: FullStats) -> str:
    if not isinstance(stats, StageStats):
        return ""
    load = stats.rate if stats.users is None else stats.users
    ends = load if isinstance(load, list) else [load]
    return "-".join(f"{end:,.0f}" if end == int(end or 0) else number(end) for end in ends)


def _by_stage(result: ResultData, cells: Callable[[FullStats], list[str]]) -> list[list[str]]:
    """A row for the warm-up, for each stage, and for the total unless it would repeat the one."""
    rows = [[stage.name, *cells(stage)] for stage in result.stages]
    if result.warmup:
        rows.insert(0, [Marked(cell, "quiet") for cell in ("warm-up", *cells(result.warmup))])
    if len(rows) != 1 or not result.stages:
        total = ("total", *cells(result.total))
        rows.append([Marked(cell, getattr(cell, "tone", "strong")) for cell in total])
    return rows


def stage_table(result: ResultData) -> list[Section]:
    closed = any(stage.users is not None for stage in result.stages)
    headings = ("Stage", "Users" if closed else "Rate/s", *_STATS)
    rows = _by_stage(result, lambda stats: [_load(stats), *_stats(stats)])
    note = "Latency is of ok requests." + " The total leaves out the warm-up." * bool(result.warmup)
    return [Section("Stages", note, headings, rows)]


def token_table(result: ResultData) -> list[Section]:
    total = result.total
    if not total.output_tokens and not total.first_chunk_ms.count:
        return []
    first = "token" if total.first_token_ms.count else "chunk"

    def cells(stats: FullStats) -> list[str]:
        waits = stats.first_token_ms if first == "token" else stats.first_chunk_ms
        times = (waits.p50, waits.p90, waits.p99, stats.per_token_ms.p50, stats.per_token_ms.p99)
        return [f"{stats.output_tokens or 0:,}", *map(number, (stats.tokens_per_s, *times))]

    waits = ("First p50", "First p90", "First p99", "Per token p50", "Per token p99")
    note = f"Times are in ms: to the first {first}, and per token after it."
    headings = ("Stage", "Tokens", "Tokens/s", *waits)
    return [Section("Tokens", note, headings, _by_stage(result, cells))]


def model_table(result: ResultData, limit: int | None = None) -> list[Section]:
    models = result.by_model
    if not models:
        return []
    ranked = sorted(
        models, key=lambda name: (-models[name].slow, -(models[name].latency_ms.p99 or 0))
    )
    rows = [
        [
            *(name, f"{model.requests:,}", _errors(model.errors), f"{model.slow:,}"),
            *(number(model.first_latency_ms), *_times(model.latency_ms)),
        ]
        for name, model in ((name, models[name]) for name in ranked[:limit])
    ]
    with_slow = sum(model.slow > 0 for model in models.values())
    slow_after = (result.spec.get("report") or {}).get("slow_after", 1)
    limit_text = slow_after if isinstance(slow_after, str) else duration(slow_after)
    note = (
        f"{with_slow:,} of {counted(len(models), 'model')} had slow calls "
        f"(over {limit_text}, timed out or not ready)"
        f"{': cold loads, or a queue' if with_slow else ''}."
    )
    headings = ("Model", "Requests", "Errors", "Slow", "First call ms", *_TIMES)
    title = "Models" if len(rows) == len(models) else "Slowest models"
    return [Section(title, note, headings, rows, sortable=True)]


def breakdown_tables(result: ResultData, limit: int | None = None) -> list[Section]:
    sections = []
    for noun, section in (("Request", result.by_request), ("Variant", result.by_variant)):
        if len(section) > 1:
            names, note = list(section), ""
            if limit and len(names) > limit:
                names = sorted(names, key=lambda name: -section[name].requests)[:limit]
                note = f"The {limit} busiest of {len(section):,}."
            rows = [[name, *_stats(section[name])] for name in names]
            sections.append(Section(f"{noun}s", note, (noun, *_STATS), rows, sortable=True))
    return sections


def node_table(result: ResultData) -> list[Section]:
    if all(worker.node is None for worker in result.workers):
        return []
    nodes = nodes_of(result.workers)
    slow = slow_nodes(nodes)
    rows = []
    for node in nodes:
        workers = node.workers
        lost = sum(worker.lost for worker in workers)
        rows.append(
            [
                Marked(node.name, "doubtful") if node.name in slow else node.name,
                Marked(f"{len(workers)} ({lost} lost)", "bad") if lost else str(len(workers)),
                f"{sum(worker.requests for worker in workers):,}",
                number(sum(worker.throughput for worker in workers)),
                _errors(sum(worker.errors for worker in workers)),
                *(number(percentile_ms(node.latency, at)) for at in (50, 90, 99, 100)),
                percent(round(max(worker.busy for worker in workers), 2)),
            ]
        )
    headings = ("Node", "Workers", "Requests", "OK/s", "Errors", *_TIMES, "Busy")
    return [Section("Nodes", " ".join(slow.values()), headings, rows, sortable=True)]


def error_table(errors: Sequence[ErrorDetail], limit: int | None = None) -> list[Section]:
    rows = [
        [error_name(error), f"{error.count:,}", error.message or _NO_MESSAGE, advice_for(error)]
        for error in errors[:limit]
    ]
    headings = ("Error", "Count", "First message", "Likely cause and fix")
    note = f"The {limit} commonest of {len(errors)} kinds." if len(rows) < len(errors) else ""
    return [Section("Errors", note, headings, rows)] if rows else []


def rule_text(check: RuleCheck) -> str:
    return f"{check.rule} (default)" if check.default else check.rule


def rule_table(result: ResultData, *, whole: bool = False) -> list[Section]:
    """Unless `whole`, a rule with many scopes gets a count of each answer, and its worst misses."""
    by_rule: dict[str, list[RuleCheck]] = defaultdict(list)
    for check in result.verdict.rules:
        by_rule[rule_text(check)].append(check)
    rows = []
    for rule, checks in by_rule.items():
        counts = Counter[str](check.status for check in checks)
        most = _BRIEF_SCOPES if counts["passed"] == len(checks) and not whole else _BRIEF_ROWS
        if not whole and len(checks) > most:
            met = [status for status in _WORST_FIRST if counts[status]]
            tally = ", ".join(f"{counts[status]:,} {marked_status(status)}" for status in met)
            ranked = sorted(checks, key=_badness, reverse=True)
            worst = (f"worst of {len(checks):,}", ranked[0].shown, marked_status(met[0]))
            rows.append([rule, *worst, tally if len(met) > 1 else ""])
            missed = [check for check in ranked if check.status in ("failed", "inconclusive")]
            checks = missed[:_BRIEF_SCOPES]
        elif len(checks) > most:
            checks = sorted(checks, key=_badness, reverse=True)
        rows += [
            [rule, check.scope, check.shown, marked_status(check.status), check.note]
            for check in checks
        ]
    headings = ["Rule", "Scope", "Measured", "Result", "Note"]
    if not any(row[-1] for row in rows):
        headings, rows = headings[:-1], [row[:-1] for row in rows]
    return [Section("Rules", "", headings, rows, sortable=whole)] if rows else []


def _badness(check: RuleCheck) -> tuple[int, float]:
    value = math.inf if check.value is None else check.value
    return -_WORST_FIRST.index(check.status), -value if ">" in check.rule else value


def generator_tables(result: ResultData) -> list[Section]:
    def delays(stats: FullStats) -> list[str]:
        lag, loop, connect = stats.lag_ms, stats.loop_delay_ms, stats.connect_ms
        times = map(number, (lag.p50, lag.p99, lag.max, loop.p99, loop.max))
        return [*times, f"{connect.count:,}", number(connect.p50)]

    lags = ("Lag p50 ms", "Lag p99 ms", "Lag max ms", "Loop delay p99 ms", "Loop delay max ms")
    workers = [
        [
            f"{index} on {worker.host}",
            Marked("lost", "bad") if worker.lost else percent(round(worker.busy, 2)),
            *_stats(worker),
        ]
        for index, worker in enumerate(result.workers)
    ]
    return [
        Section(
            "Its own delays",
            "Lag is how late requests left, and loop delay how late replies could be read. "
            "Latency includes both, so they should be small beside it.",
            ("Stage", *lags, "New connections", "Connect p50 ms"),
            _by_stage(result, delays),
        ),
        Section(
            "Workers",
            "A worker over 90% busy may be what limits the load.",
            ("Worker", "Busy", *_STATS),
            workers,
            sortable=True,
        ),
    ]
