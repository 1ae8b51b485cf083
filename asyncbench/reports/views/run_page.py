"""report.html: the verdict first, then the evidence."""

from dataclasses import replace

from asyncbench.reports.document import STATUS_TONES
from asyncbench.reports.render.html import PAGE_ROWS, Banner, Block, Code, Page, Part, render_page
from asyncbench.reports.render.spec_text import as_toml
from asyncbench.reports.views import overview, run_charts, run_tables
from asyncbench.reports.views.run_charts import History, error_charts, traffic_charts
from asyncbench.reports.views.run_tables import extra_sections
from asyncbench.results.analysis import nodes_of, slow_nodes
from asyncbench.results.model import ResultData


def render_html(result: ResultData) -> str:
    history = History.of(result)
    parts = [
        Part("Over time", traffic_charts(history)),
        Part("Stages", [*run_tables.stage_table(result), *run_charts.load_charts(result)]),
        Part("Rules", _rules(result)),
        Part("Tokens", [*run_tables.token_table(result), *run_charts.token_charts(result)]),
        Part("Latency spectrum", run_charts.spectrum_charts(result)),
        Part("Errors", [*error_charts(history), *run_tables.error_table(result.error_details)]),
        Part("Models", run_tables.model_table(result)),
        *(
            Part(section.title, [section])
            for section in (
                *run_tables.breakdown_tables(result),
                *run_tables.node_table(result),
                *extra_sections(result),
            )
        ),
        Part("Generator", run_tables.generator_tables(result)),
        Part("Reproduce", _reproduction(result)),
    ]
    notice = overview.SIMULATED if result.simulated else ""
    facts, tiles = overview.identity(result), overview.key_figures(result)
    return render_page(Page(result.name, facts, notice, _banner(result), tiles, parts))


def _banner(result: ResultData) -> Banner:
    verdict = result.verdict
    return Banner(
        verdict.status.capitalize(),
        STATUS_TONES[verdict.status],
        overview.verdict_meaning(result),
        [*(note.message for note in verdict.reasons), *overview.findings(result)],
        [
            *(note.message for note in verdict.warnings),
            *slow_nodes(nodes_of(result.workers)).values(),
        ],
    )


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
        f"{made}. To repeat it, save this spec beside the files that it names.",
        Code("spec.toml, as it ran", f"# {command}\n{as_toml(result.spec)}"),
    ]
