"""The serverless experiment's report.html: the recommendation first, then the evidence."""

from asyncbench.reports.charts import PALETTE, Axis, Chart, Mark, Series, fitting_axis
from asyncbench.reports.experiment_findings import facts_of
from asyncbench.reports.figures import dollars, number
from asyncbench.reports.overview import SIMULATED
from asyncbench.reports.page import Link, Page, Part, render_page
from asyncbench.reports.section import Row, Section
from asyncbench.reports.serverless_tables import Findings
from asyncbench.results.experiment import Experiment
from asyncbench.results.files import REPORT


def serverless_html(experiment: Experiment) -> str:
    findings = Findings(experiment, _link)
    sizes = findings.size_tables()
    parts = [
        Part("Memory sizes", [*sizes[:1], *_size_charts(findings), *sizes[1:]]),
        Part("Against an instance", [*findings.savings_table(), *_cost_chart(findings)]),
        Part("Concurrency", [*findings.concurrency_table(), *_concurrency_charts(findings)]),
        Part("Settings", [_settings(experiment)]),
    ]
    facts, banner = facts_of(experiment), findings.conclusion()
    notice = SIMULATED if experiment.simulated else ""
    return render_page(Page(experiment.name, facts, notice, banner, _tiles(findings), parts))


def serverless_charts(experiment: Experiment) -> list[Chart]:
    findings = Findings(experiment)
    return [*_size_charts(findings), *_cost_chart(findings), *_concurrency_charts(findings)]


def _link(text: str, row: Row) -> str:
    return Link(text, f"{row['dir']}/{REPORT}") if row.get("dir") else text


def _tiles(findings: Findings) -> list[tuple[str, str, str]]:
    if not (chosen := findings.chosen):
        return []
    return [
        ("Memory", str(chosen["memory_mb"]), "MB"),
        ("A million calls", dollars(chosen["cost_per_million"]), ""),
        ("Latency p50", number(chosen["p50_ms"]), "ms"),
        ("Latency p99", number(chosen["p99_ms"]), "ms"),
        ("Break-even", number((findings.break_even or 0) / 1e6), "million a month"),
    ]


def _size_charts(findings: Findings) -> list[Chart]:
    sizes = [size for size in findings.sizes if size.get("p50_ms") is not None]
    if not sizes[1:]:
        return []
    xs = [size["memory_mb"] for size in sizes]
    x = Axis("Memory (MB)", ticks=[(each, str(each)) for each in xs])
    marks = [Mark("chosen", findings.chosen["memory_mb"])] if findings.chosen else []
    times = [
        Series(name, [size[f"{name}_ms"] for size in sizes], color)
        for name, color in zip(("p50", "p99", "max"), PALETTE, strict=False)
    ]
    costs = [Series("Cost", [size["cost_per_million"] for size in sizes])]
    return [
        Chart("Latency by size", x, fitting_axis("ms", times), xs, times, "points", marks=marks),
        Chart("Cost by size", x, Axis("$ a million calls"), xs, costs, "points", marks=marks),
    ]


def _cost_chart(findings: Findings) -> list[Chart]:
    if not (costs := findings.monthly_costs()):
        return []
    fixed = [findings.instance["cost_per_month"]] * len(costs)
    series = [
        Series("Serverless", [cost for _, cost in costs]),
        Series(findings.instance["instance_type"], fixed, "gray", dashed=True),
    ]
    xs, x = [calls / 1e6 for calls, _ in costs], Axis("Millions of calls a month")
    marks = [Mark("break-even", (findings.break_even or 0) / 1e6)]
    return [Chart("Cost a month", x, Axis("$"), xs, series, marks=marks, wide=True)]


def _concurrency_charts(findings: Findings) -> list[Chart]:
    cells = {(c["max_concurrency"], c["clients"]): c for c in findings.cells if c["clients"]}
    if len(cells) < 2:
        return []
    limits, xs = sorted({limit for limit, _ in cells}), sorted({clients for _, clients in cells})

    def chart(title: str, unit: str, key: str) -> Chart:
        series = [
            Series(
                f"MaxConcurrency {limit}",
                [cells.get((limit, clients), {}).get(key) for clients in xs],
                PALETTE[place % len(PALETTE)],
            )
            for place, limit in enumerate(limits)
        ]
        return Chart(title, Axis("Clients"), Axis(unit), xs, series, "points")

    return [chart("Throughput", "ok/s", "throughput"), chart("Latency p99", "ms", "p99_ms")]


def _settings(experiment: Experiment) -> Section:
    rows = [
        [name.replace("_", " "), ", ".join(map(str, value)) if type(value) is list else str(value)]
        for name, value in experiment.plan.items()
    ]
    return Section("Settings", "", ("Setting", "Value"), rows)
