"""The report of a run: its summary, its page and its plot."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from asyncbench.reports.breaches import breach_table, breached_s, unlimited_breaches
from asyncbench.reports.cells import count, figure, ms, share, tone_of
from asyncbench.reports.document import (
    PAGE_ROWS,
    Banner,
    Block,
    Cell,
    Chart,
    Code,
    Content,
    DataTable,
    Document,
    Layout,
    Paragraph,
    Section,
    Tile,
)
from asyncbench.reports.figures import clipped, counted, duration, moment, number, percent
from asyncbench.reports.render.spec_text import as_toml
from asyncbench.reports.stages import unjudged_stages
from asyncbench.reports.views import run_charts, run_tables
from asyncbench.reports.views.advice import advice_for, error_name
from asyncbench.reports.views.answers.run import run_answer
from asyncbench.reports.views.answers.words import really_called
from asyncbench.reports.views.model_cache import cache_blocks, cache_charts, cache_findings
from asyncbench.reports.views.run_charts import History, error_charts, traffic_charts
from asyncbench.reports.views.tables.errors import error_table, failure_table, tracebacks
from asyncbench.reports.views.tables.hooks import metric_table, scenario_table, tag_tables
from asyncbench.reports.views.tables.rules import rule_table
from asyncbench.reports.views.tables.server import (
    scaling_marks,
    server_charts,
    server_findings,
    server_tables,
)
from asyncbench.reports.views.tables.stats import SUMMARY_ROWS
from asyncbench.reports.views.tables.tokens import good_limits, good_table, token_tables
from asyncbench.results.analysis import nodes_of, slow_nodes
from asyncbench.results.model import FullStats, ResultData

_ERRORS_SHOWN = {"text": 6, "markdown": 10, "notebook": 3}
_MODELS_SHOWN = 5
_SERIES_SHOWN = 6
_MESSAGE_CHARACTERS = 180
_NAMED_STAGES = 3
_NOTABLE_DRAIN = 0.1  # as a share of the last stage
_KEPT_FAILURES = (
    "The first of each kind, with request ids and replies, are saved in failures.jsonl."
)
_MEANINGS = {
    "passed": "The run ended as planned and broke no rule.",
    "failed": "The target broke a rule.",
    "inconclusive": "These figures cannot settle the question.",
    "interrupted": "The run was stopped early; the figures cover what ran.",
}


def document(result: ResultData, layout: Layout) -> Document:
    if layout == "html":
        return _page(result)
    if layout == "plot":
        return _plot(result)
    stages, tokens = run_tables.stage_table(result), token_tables(result)
    good = good_table(result)
    errors = error_table(result.error_details, result.spec, _ERRORS_SHOWN[layout])
    scenarios = scenario_table(result)
    breaches = breach_table(result, SUMMARY_ROWS)
    from_hooks = [*tag_tables(result, SUMMARY_ROWS), *metric_table(result, SUMMARY_ROWS)]
    if layout == "notebook":
        bare = [replace(table, title="", note="") for table in (*tokens, stages, *good, *errors)]
        return answered(result, [*bare, *breaches, *scenarios, *from_hooks], findings(result))
    details = [
        *breaches,
        *good,
        *scenarios,
        *run_tables.model_table(result, _MODELS_SHOWN),
        *run_tables.breakdown_tables(result, SUMMARY_ROWS),
        *from_hooks,
        *run_tables.node_table(result),
        *server_tables(result, _SERIES_SHOWN),
        *run_tables.extra_tables(result),
    ]
    rules = rule_table(result)
    if layout == "markdown":
        kept = [Paragraph([_KEPT_FAILURES])] if errors and result.failures else []
        return answered(
            result, [*tokens, stages, *details, *errors, *kept, *rules], findings(result)
        )
    found = [Paragraph([finding], indent=2) for finding in findings(result)]
    return answered(result, [*tokens, stages, *found, *details, *_error_list(result), *rules])


def _page(result: ResultData) -> Document:
    history = History.of(result)
    lone_tables = [
        *run_tables.breakdown_tables(result),
        *run_tables.node_table(result),
        *run_tables.extra_tables(result),
    ]
    sections = [
        Section("Tokens", [*token_tables(result), *run_charts.token_charts(result)]),
        Section("Over time", [*_time_charts(result, history), *breach_table(result)]),
        Section("Stages", [run_tables.stage_table(result), *run_charts.load_charts(result)]),
        Section("Good requests", good_table(result)),
        Section("Scenarios", scenario_table(result)),
        Section("Rules", _rules(result)),
        Section("Latency spectrum", run_charts.spectrum_charts(result)),
        Section(
            "Errors",
            [
                *error_charts(history),
                *error_table(result.error_details, result.spec),
                *tracebacks(result.error_details),
                *failure_table(result.failures),
            ],
        ),
        Section("Server", server_tables(result)),
        Section("Model cache", cache_blocks(result)),
        Section("Models", run_tables.model_table(result)),
        *(Section(table.title, [table]) for table in lone_tables),
        Section("Tags", tag_tables(result)),
        Section("Metrics", metric_table(result)),
        Section("Generator", run_tables.generator_tables(result)),
        Section("Reproduce", _reproduction(result)),
    ]
    verdict = banner(result, findings(result))
    slow = slow_nodes(nodes_of(result.workers)).values()
    answer = run_answer(result, _tested_target(result))
    verdict = replace(verdict, warnings=[*verdict.warnings, *slow], answer=answer)
    tiles = _tiles(result)
    return Document(result.name, _facts(result), result.simulated, verdict, sections, tiles)


def _plot(result: ResultData) -> Document:
    history = History.of(result)
    charts = [
        *_time_charts(result, history),
        *error_charts(history),
        *run_charts.load_charts(result),
        *run_charts.token_charts(result),
        *run_charts.spectrum_charts(result),
        *cache_charts(result),
    ]
    sections = [Section("", charts)]
    return Document(result.name, [result.verdict.status], result.simulated, sections=sections)


def _time_charts(result: ResultData, history: History) -> list[Chart]:
    """The charts over time, with the server's scaling marked on latency too."""
    charts = traffic_charts(history, server_charts(result, history))
    marks = scaling_marks(result)
    return [replace(each, marks=marks) if each.title == "Latency" else each for each in charts]


def answered(result: ResultData, blocks: Sequence[Block], found: Sequence[str] = ()) -> Document:
    """The summary, with the answer after its verdict."""
    answer = run_answer(result, _tested_target(result))
    return replace(summary(result, blocks), banner=replace(banner(result, found), answer=answer))


def summary(result: ResultData, blocks: Sequence[Block]) -> Document:
    """The blocks under the run's name and verdict."""
    sections = [Section("", blocks)]
    return Document(result.name, _facts(result), result.simulated, banner(result), sections)


def banner(result: ResultData, found: Sequence[str] = ()) -> Banner:
    """The verdict, with the findings in `found` after its reasons."""
    verdict = result.verdict
    caveat = _caveat(result) if verdict.status == "passed" else ""
    return Banner(
        verdict.status.capitalize(),
        "doubtful" if caveat else tone_of(verdict.status),
        caveat or _MEANINGS[verdict.status],
        [*(note.message for note in verdict.reasons), *found],
        [note.message for note in verdict.warnings],
    )


def _caveat(result: ResultData) -> str:
    """What to say of a pass that would mislead if it stood alone."""
    if not any(check.status == "passed" for check in result.verdict.rules):
        return "The run ended as planned, but no rule was judged."
    if breaches := unlimited_breaches(result):
        length = duration(breached_s(result, breaches))
        return f"The run broke no rule, but was out of SLO for {length}."
    return ""


def findings(result: ResultData) -> list[str]:
    """Sentences on what is easy to miss in the tables."""
    found = cache_findings(result)
    if result.simulated and (container := result.spec.get("simulator", {}).get("container")):
        found.append(f"The simulator stood in front of {container}, which made the replies.")
    found += server_findings(result)
    last_s = result.stages[-1].duration_s if result.stages else result.drain_s
    if result.scenarios and result.drain_s > _NOTABLE_DRAIN * last_s:
        found.append(
            f"Scenarios went on for {duration(result.drain_s)} after the last stage. Offered/s "
            "counts the calls that they made then and OK/s does not, so a gap need not be overload."
        )
    if unjudged := unjudged_stages(result):
        which = ", ".join(repr(stage.name) for stage in unjudged)
        if len(unjudged) > _NAMED_STAGES:
            which = counted(len(unjudged), "stage")
        found.append(f"The rules leave out {which} (judge = false); the totals do not.")
    if cancelled := result.total.outcomes.get("cancelled"):
        found.append(f"Cancelled in flight, so neither ok nor errors: {cancelled:,}.")
    if retries := result.total.retries:
        found.append(f"Extra attempts: {retries:,}. Latency covers all the attempts of a request.")
    return found


def _facts(result: ResultData) -> list[str]:
    length = duration(result.total.duration_s)
    if result.drain_s >= 1:
        length += f" and {duration(result.drain_s)} of drain"
    return [part for part in (target_of(result.spec), moment(result.started_at), length) if part]


def _tested_target(result: ResultData) -> str:
    return really_called(target_of(result.spec), simulated=result.simulated)


def target_of(spec: dict[str, Any]) -> str:
    target = spec.get("target") or {}
    named = (each.get("endpoint") or target.get("endpoint") for each in spec.get("request") or [{}])
    if endpoints := list(dict.fromkeys(filter(None, named))):
        return f"endpoint{'s' if endpoints[1:] else ''} {', '.join(endpoints)}"
    return str(target.get("url") or "")


def _error_list(result: ResultData) -> Iterator[Block]:
    """The errors as paragraphs, since their table is too wide for a terminal."""
    if not result.error_details:
        return
    yield DataTable(f"Errors: {result.total.errors:,}, or {percent(result.total.error_rate)}")
    shown = result.error_details[: _ERRORS_SHOWN["text"]]
    width = len(f"{max(error.count for error in shown):,}")
    for error in shown:
        message = clipped(error.message, _MESSAGE_CHARACTERS)
        parts: list[Content] = [Cell(error_name(error), "bad"), f": {message}" if message else ""]
        yield Paragraph(parts, indent=2, bullet=f"{error.count:>{width},}")
        yield Paragraph([Cell(advice_for(error, result.spec), "quiet")], indent=width + 3)
    if rest := result.error_details[len(shown) :]:
        more = f"{sum(error.count for error in rest):,} more, of {counted(len(rest), 'kind')}"
        yield Paragraph([f"{more}: see report.html."], indent=2)
    if result.failures:
        yield Paragraph([_KEPT_FAILURES], indent=2)


def _tiles(result: ResultData) -> list[Tile]:
    total = result.total
    tiles = [
        Tile("Requests", count(total.requests)),
        Tile("Mean throughput", figure(total.throughput, "ok/s")),
        Tile("Latency p50", ms(total.latency_ms.p50)),
        Tile("Latency p99", ms(total.latency_ms.p99)),
        Tile("Errors", count(total.errors), percent(total.error_rate) if total.errors else ""),
    ]
    if scenarios := result.scenarios:
        failed = f"{scenarios.failed:,} failed" if scenarios.failed else ""
        tiles.insert(0, Tile("Scenarios", count(scenarios.count), failed))
    if (cache := result.model_cache) and cache.held:
        tiles.append(Tile("Models held", count(cache.held), "estimate"))
        tiles.append(Tile("Cold calls", share(cache.cold_share), "estimate"))
    if good_limits(result):
        tiles.append(Tile("Good", share(total.good_rate), f"{number(total.goodput)} a second"))
    return [*_token_tiles(total), *tiles]


def _token_tiles(total: FullStats) -> Iterator[Tile]:
    if total.output_tokens:
        yield Tile("Output", figure(total.tokens_per_s, "tokens/s"))
    if total.first_token_ms.count:
        yield Tile("First token p50", ms(total.first_token_ms.p50))
    if total.per_token_ms.count:
        yield Tile("Per token p50", ms(total.per_token_ms.p50))


def _rules(result: ResultData) -> list[Block]:
    whole = rule_table(result, whole=True)
    if len(result.verdict.rules) <= PAGE_ROWS:
        return [*whole]
    title = "Every check" if len(whole[0].rows) == len(result.verdict.rules) else "Worst checks"
    return [*rule_table(result), replace(whole[0], title=title)]


def _reproduction(result: ResultData) -> list[Block]:
    seed = (result.spec.get("load") or {}).get("seed")
    made = f"Run by asyncbench {result.version}" + ("" if seed is None else f" with seed {seed}")
    command = "asyncbench run spec.toml" + (" --simulate" if result.simulated else "")
    how, title = "To repeat it, save this spec beside the files that it names.", "as it ran"
    if steered := [stage for stage in result.stages if stage.steered]:
        how = (
            f"Its load was steered from {duration(steered[0].start_s)} on, so this spec does "
            "not repeat it. To do that, write its stages from the table of Stages."
        )
        title = "as it was planned"
    return [
        Paragraph([f"{made}. {how}"]),
        Code(f"spec.toml, {title}", f"# {command}\n{as_toml(result.spec)}"),
    ]
