"""A run's tables as sections. Each function gives none when it has nothing to say."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from asyncbench.reports.advice import advice_for, error_name
from asyncbench.reports.extras import extra_sections
from asyncbench.reports.figures import counted, duration, number, percent
from asyncbench.reports.nodes import nodes_of, percentile_ms, slow_nodes
from asyncbench.reports.section import Marked, Section, marked_status
from asyncbench.results.model import (
    Distribution,
    ErrorDetail,
    FullStats,
    ResultData,
    RuleCheck,
    StageStats,
    Stats,
)

_TIMES = ("p50 ms", "p90 ms", "p99 ms", "Max ms")
_STATS = ("Requests", "Offered/s", "OK/s", "Errors", *_TIMES)
_NO_MESSAGE = Marked("(none)", "quiet")
_BRIEF_MODELS = 5
_BRIEF_ROWS = 12
_BRIEF_SCOPES = 3
_WORST_FIRST = ("failed", "inconclusive", "passed", "not_judged")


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
    for noun, table in (("Request", result.by_request), ("Variant", result.by_variant)):
        if len(table) > 1:
            names, note = list(table), ""
            if limit and len(names) > limit:
                names = sorted(names, key=lambda name: -table[name].requests)[:limit]
                note = f"The {limit} busiest of {len(table):,}."
            rows = [[name, *_stats(table[name])] for name in names]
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
