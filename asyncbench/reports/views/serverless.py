"""What serverless sizing found: its recommendation, tables and charts."""

from collections.abc import Callable, Mapping
from typing import Any

from asyncbench.reports.document import (
    PALETTE,
    Axis,
    Chart,
    Mark,
    Marked,
    Row,
    Section,
    Series,
    fitting_axis,
    marked_status,
    table,
)
from asyncbench.reports.figures import dollars, number, percent
from asyncbench.reports.render.html import Banner, Link, Page, Part, render_page
from asyncbench.reports.views.experiment import facts_of
from asyncbench.reports.views.overview import SIMULATED
from asyncbench.results.experiment import Experiment
from asyncbench.results.files import REPORT

_SECONDS_A_MONTH = 720 * 3600
_SHARES_OF_BREAK_EVEN = (0.01, 0.1, 0.25, 0.5, 1, 2)
_LATENCY_SOURCES = {"cloudwatch": "CloudWatch", "client": "client"}
_TIMES = {"p50_ms": "p50 ms", "p99_ms": "p99 ms", "max_ms": "Max ms"}

Linker = Callable[[str, Row], str]


class Findings:
    def __init__(self, experiment: Experiment, link: Linker = lambda text, row: text) -> None:
        self._found: Mapping[str, Any] = experiment.model_extra or {}
        self._link, self._complete = link, experiment.complete
        self._warnings = [note.message for note in experiment.warnings]
        self.sizes: list[Row] = self._found.get("sizes", [])
        self.cells: list[Row] = self._found.get("concurrency", [])
        self.max_concurrency: int | None = self._found.get("recommended_max_concurrency")
        self.break_even: int | None = self._found.get("break_even_per_month")
        self.instance: Row = self._found.get("comparable_instance") or {}
        self.chosen = self._size(self._found.get("recommended_memory_mb"))

    def conclusion(self) -> Banner:
        said = [*self._sentences(), *self._problems()]
        if self.chosen:
            limit = f", MaxConcurrency {self.max_concurrency}" if self.max_concurrency else ""
            advice = f"Use {self.chosen['memory_mb']} MB{limit}."
            return Banner("Found", "good", advice, said, self._warnings)
        if self._complete:
            return Banner("Nothing passed", "bad", "No size passed.", said, self._warnings)
        sentence = "It is still going, or was stopped."
        return Banner("Not finished", "doubtful", sentence, said, self._warnings)

    def _sentences(self) -> list[str]:
        said = []
        if chosen := self.chosen:
            said.append(f"{self._offer(chosen)} is the cheapest size that passed.")
            faster = filter(None, map(self._size, self._found["faster_memory_mb"]))
            said += [f"Faster: {self._offer(size)}." for size in faster]
            said.append(self._break_even())
        if self.max_concurrency:
            said.append(
                f"MaxConcurrency {self.max_concurrency} is the smallest tried that passed with at "
                "least 90% of the best throughput."
            )
        elif self.cells and self._complete:
            said.append("No MaxConcurrency passed.")
        if chosen and not self._complete:
            said.append("The experiment did not run to its end.")
        return said

    def _problems(self) -> list[str]:
        """Why a size did not pass, or a MaxConcurrency was not tried."""
        rows = [(f"{size['memory_mb']} MB", size) for size in self.sizes]
        rows += [
            (f"MaxConcurrency {c['max_concurrency']}", c) for c in self.cells if not c["clients"]
        ]
        return [f"{name}: {row['reason']}" for name, row in rows if row["reason"]]

    def size_tables(self) -> list[Section]:
        rows = [
            {
                **size,
                "size": self._link(f"{size['memory_mb']} MB", size),
                "status": _status(size),
                "cost": dollars(size["cost_per_million"]),
                "priced_by": _LATENCY_SOURCES.get(size.get("latency_source", "")),
            }
            for size in self.sizes
        ]
        sources = sorted({row["price_source"] for row in rows if row.get("price_source")})
        note = "One client at a time, and every call counted."
        note += f" Prices: {', '.join(sources)}." if sources else ""
        main = {"size": "Memory", "status": "Result", "requests": "Requests", "errors": "Errors"}
        main |= {**_TIMES, "cost": "A million", "priced_by": "Priced by latency of"}
        cold = {"size": "Memory", "idle_s": "Idle s", "first_call_ms": "First call ms"}
        cold |= {"first_call": "Seemed", "cold_starts": "Launches", "setup_ms": "Launch ms"}
        server = {"size": "Memory", "mean_ms": "Client ms", "model_latency_ms": "Model ms"}
        server |= {"overhead_latency_ms": "Overhead ms", "memory_max_percent": "Most memory %"}
        cold_note = (
            "The first call is timed apart from the rest, and seems cold if it took twice the "
            "median and 250 ms more. Launches, where shown, are CloudWatch's count of cold starts."
        )
        counted = [row for row in rows if row.get("model_latency_ms") is not None]
        return [
            *table("Memory sizes", note, main, rows),
            *table("Cold starts", cold_note, cold, [row for row in rows if "first_call" in row]),
            *table("CloudWatch", "Times are means.", server, counted),
        ]

    def concurrency_table(self) -> list[Section]:
        rows = [
            {
                **cell,
                "limit": self._link(str(cell["max_concurrency"]), cell),
                "status": _status(cell),
            }
            for cell in self.cells
        ]
        columns = {"limit": "MaxConcurrency", "clients": "Clients", "status": "Result"}
        columns |= {"throughput": "OK/s", "errors": "Errors", "throttled": "Throttled", **_TIMES}
        note = (
            "Clients send without a pause, so those over the limit are throttled again and again."
        )
        return list(table("Concurrency", note, columns, rows))

    def monthly_costs(self) -> list[tuple[int, float]]:
        """Calls a month, around the break-even, and what serverless charges for them."""
        if not (self.chosen and self.break_even):
            return []
        volumes = (round(self.break_even * share) for share in _SHARES_OF_BREAK_EVEN)
        return [(calls, calls / 1e6 * self.chosen["cost_per_million"]) for calls in volumes]

    def savings_table(self) -> list[Section]:
        fixed = self.instance.get("cost_per_month")
        if not fixed:
            return []
        rows = [
            [f"{calls:,}", dollars(cost), dollars(fixed), percent(round(1 - cost / fixed, 2) + 0)]
            for calls, cost in self.monthly_costs()
        ]
        headings = ("Calls a month", "Serverless", self.instance["instance_type"], "Saved")
        note = f"A month is 720 hours. The instance's price: {self.instance['source']}."
        return [Section("Against an instance", note, headings, rows)]

    def _size(self, memory_mb: int | None) -> Row | None:
        return next((size for size in self.sizes if size["memory_mb"] == memory_mb), None)

    def _offer(self, size: Row) -> str:
        cost, median = dollars(size["cost_per_million"]), number(size["p50_ms"])
        return f"{size['memory_mb']} MB ({cost} a million, p50 {median} ms)"

    def _break_even(self) -> str:
        calls, instance = self.break_even or 0, self.instance
        return (
            f"Above {calls:,} calls a month, one {instance['instance_type']} at "
            f"{dollars(instance['cost_per_month'])} is cheaper, if it can carry them: that is "
            f"{number(calls / _SECONDS_A_MONTH)} a second on average, and it was not tested."
        )


def _status(row: Row) -> Marked:
    status = marked_status(row["status"])
    return Marked(status, "bad") if row["status"] in ("out_of_memory", "not_deployed") else status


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
