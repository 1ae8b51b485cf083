"""The whole report of a run, for report.html, and its charts alone, for a plot."""

from dataclasses import replace

from asyncbench.reports.cells import count, figure, ms
from asyncbench.reports.document import PAGE_ROWS, Block, Code, Document, Paragraph, Section, Tile
from asyncbench.reports.figures import percent
from asyncbench.reports.render.html import render_page
from asyncbench.reports.render.spec_text import as_toml
from asyncbench.reports.views import run, run_charts, run_tables
from asyncbench.reports.views.run_charts import History, error_charts, traffic_charts
from asyncbench.results.analysis import nodes_of, slow_nodes
from asyncbench.results.model import FullStats, ResultData


def page(result: ResultData) -> Document:
    history = History.of(result)
    lone_tables = [
        *run_tables.breakdown_tables(result),
        *run_tables.node_table(result),
        *run_tables.extra_tables(result),
    ]
    sections = [
        Section("Over time", traffic_charts(history)),
        Section("Stages", [run_tables.stage_table(result), *run_charts.load_charts(result)]),
        Section("Rules", _rules(result)),
        Section("Tokens", [*run_tables.token_table(result), *run_charts.token_charts(result)]),
        Section("Latency spectrum", run_charts.spectrum_charts(result)),
        Section("Errors", [*error_charts(history), *run_tables.error_table(result.error_details)]),
        Section("Models", run_tables.model_table(result)),
        *(Section(table.title, [table]) for table in lone_tables),
        Section("Generator", run_tables.generator_tables(result)),
        Section("Reproduce", _reproduction(result)),
    ]
    banner = run.banner(result, run.findings(result))
    slow = slow_nodes(nodes_of(result.workers)).values()
    banner = replace(banner, warnings=[*banner.warnings, *slow])
    tiles = _tiles(result.total)
    return Document(result.name, run.facts(result), result.simulated, banner, sections, tiles)


def render_html(result: ResultData) -> str:
    return render_page(page(result))


def plot(result: ResultData) -> Document:
    history = History.of(result)
    charts = [
        *traffic_charts(history),
        *error_charts(history),
        *run_charts.load_charts(result),
        *run_charts.token_charts(result),
        *run_charts.spectrum_charts(result),
    ]
    sections = [Section("", charts)]
    return Document(result.name, [result.verdict.status], result.simulated, sections=sections)


def _tiles(total: FullStats) -> list[Tile]:
    tiles = [
        Tile("Requests", count(total.requests)),
        Tile("Mean throughput", figure(total.throughput, "ok/s")),
        Tile("Latency p50", ms(total.latency_ms.p50)),
        Tile("Latency p99", ms(total.latency_ms.p99)),
        Tile("Errors", count(total.errors), percent(total.error_rate) if total.errors else ""),
    ]
    if total.first_token_ms.count:
        tiles.append(Tile("First token p50", ms(total.first_token_ms.p50)))
    if total.output_tokens:
        tiles.append(Tile("Output", figure(total.tokens_per_s, "tokens/s")))
    return tiles


def _rules(result: ResultData) -> list[Block]:
    whole = run_tables.rule_table(result, whole=True)
    if len(result.verdict.rules) <= PAGE_ROWS:
        return [*whole]
    return [*run_tables.rule_table(result), replace(whole[0], title="Every check")]


def _reproduction(result: ResultData) -> list[Block]:
    seed = (result.spec.get("load") or {}).get("seed")
    made = f"Run by asyncbench {result.version}" + ("" if seed is None else f" with seed {seed}")
    command = "asyncbench run spec.toml" + (" --simulate" if result.simulated else "")
    return [
        Paragraph([f"{made}. To repeat it, save this spec beside the files that it names."]),
        Code("spec.toml, as it ran", f"# {command}\n{as_toml(result.spec)}"),
    ]
