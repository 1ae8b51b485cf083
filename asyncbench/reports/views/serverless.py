"""What serverless sizing found: its recommendation, tables and charts."""

from asyncbench.reports.cells import Fields, count, figure, money, ms, share, status_cell, table_of
from asyncbench.reports.document import (
    PALETTE,
    Axis,
    Banner,
    Chart,
    DataTable,
    Document,
    Layout,
    Mark,
    Quantity,
    ReportAnswer,
    Section,
    Series,
    Tile,
    Tone,
    fitting_axis,
)
from asyncbench.reports.figures import counted, dollars, number
from asyncbench.reports.views.answers.words import listed, really_called, sentences, tested
from asyncbench.reports.views.experiment import facts_of, report_link
from asyncbench.results.experiment import Experiment

_MOST_SIZES = 6
_SECONDS_A_MONTH = 720 * 3600
_SHARES_OF_BREAK_EVEN = (0.01, 0.1, 0.25, 0.5, 1, 2)
_LATENCY_SOURCES = {"cloudwatch": "CloudWatch", "client": "client"}
_TIMES = {"p50_ms": "p50 ms", "p99_ms": "p99 ms", "max_ms": "Max ms"}


def document(experiment: Experiment, layout: Layout) -> Document:
    sizing = _SizingView(experiment)
    sizes, concurrency = sizing.size_tables(), sizing.concurrency_table()
    sections = [Section("", [*sizes, *concurrency])]
    if layout not in ("text", "markdown"):
        sections = [
            Section("Memory sizes", [*sizes[:1], *_size_charts(sizing), *sizes[1:]]),
            Section("Against an instance", [*sizing.savings_table(), *_cost_chart(sizing)]),
            Section("Concurrency", [*concurrency, *_concurrency_charts(sizing)]),
        ]
    if layout == "html":
        sections.append(Section("Settings", [_settings(experiment)]))
    facts, banner = facts_of(experiment, layout), sizing.conclusion()
    return Document(experiment.name, facts, experiment.simulated, banner, sections, _tiles(sizing))


class _SizingView:
    """The findings that a serverless sizing keeps in its experiment."""

    def __init__(self, experiment: Experiment) -> None:
        self._found: Fields = experiment.model_extra or {}
        self._complete, self._plan = experiment.complete, experiment.plan
        self._simulated = experiment.simulated
        self._warnings = [note.message for note in experiment.warnings]
        self.sizes: list[Fields] = self._found.get("sizes", [])
        self.cells: list[Fields] = self._found.get("concurrency", [])
        self.max_concurrency: int | None = self._found.get("recommended_max_concurrency")
        self.break_even: int | None = self._found.get("break_even_per_month")
        self.instance: Fields = self._found.get("comparable_instance") or {}
        self.chosen = self._size(self._found.get("recommended_memory_mb"))

    def conclusion(self) -> Banner:
        details, warnings, answer = self._details(), self._warnings, self._answer()
        if self.chosen:
            limit = f", MaxConcurrency {self.max_concurrency}" if self.max_concurrency else ""
            advice = f"Use {self.chosen['memory_mb']} MB{limit}."
            caveat = self._caveat()
            tone: Tone = "doubtful" if caveat else "good"
            return Banner("Found", tone, sentences(advice, caveat), details, warnings, answer)
        if self._complete:
            return Banner("Nothing passed", "bad", "No size passed.", details, warnings, answer)
        sentence = "It is still going, or was stopped."
        return Banner("Not finished", "doubtful", sentence, details, warnings, answer)

    def _caveat(self) -> str:
        if not self._complete:
            return "The experiment did not run to its end."
        return "No MaxConcurrency passed." if self.cells and not self.max_concurrency else ""

    def _answer(self) -> ReportAnswer | None:
        if not self.sizes:
            return None
        what = f"{listed((str(size['memory_mb']) for size in self.sizes), _MOST_SIZES)} MB"
        if limits := [str(cell["max_concurrency"]) for cell in self.cells if cell["clients"]]:
            what += f", then MaxConcurrency {listed(limits)}"
        passed = [str(size["memory_mb"]) for size in self.sizes if size["status"] == "passed"]
        target = f"model {self._plan['model']}" if "model" in self._plan else ""
        return ReportAnswer(
            tested(what, really_called(target, simulated=self._simulated), []),
            f"{listed(passed, _MOST_SIZES)} MB passed." if passed else "No size passed.",
            self._fell_short(),
            self._next_step(),
            self._best(),
        )

    def _best(self) -> str:
        if not self.chosen:
            return ""
        best = f"{self._offer(self.chosen)} is the cheapest size that passed."
        if self.max_concurrency:
            best += (
                f" MaxConcurrency {self.max_concurrency} is the smallest tried that passed with at "
                "least 90% of the best throughput."
            )
        return best

    def _fell_short(self) -> str:
        others = [size for size in self.sizes if size["status"] != "passed"]
        named = (f"{size['memory_mb']} MB ({status_cell(size['status']).text})" for size in others)
        failed = [
            f"MaxConcurrency {cell['max_concurrency']} with {counted(cell['clients'], 'client')}"
            for cell in self.cells
            if cell["clients"] and cell["status"] == "failed"
        ]
        return sentences(
            f"{listed(named, _MOST_SIZES)}." if others else "",
            f"{listed(failed, 2)} failed." if failed else "",
        )

    def _next_step(self) -> str:
        if not self._complete:
            return "For the whole answer, run it to its end."
        if not self.chosen:
            return "Deal with the reasons below, or use an endpoint with instances."
        return "Deploy that size, and test it with your real rate of requests."

    def _details(self) -> list[str]:
        if not self.chosen:
            return self._problems()
        faster = filter(None, map(self._size, self._found["faster_memory_mb"]))
        offers = [f"Faster: {self._offer(size)}." for size in faster]
        return [*offers, self._break_even(), *self._problems()]

    def _problems(self) -> list[str]:
        """Why a size did not pass, or a MaxConcurrency was not tried."""
        rows = [(f"{size['memory_mb']} MB", size) for size in self.sizes]
        rows += [
            (f"MaxConcurrency {c['max_concurrency']}", c) for c in self.cells if not c["clients"]
        ]
        return [f"{name}: {row['reason']}" for name, row in rows if row["reason"]]

    def size_tables(self) -> list[DataTable]:
        rows = [
            {
                **size,
                "size": report_link(f"{size['memory_mb']} MB", size.get("dir")),
                "status": status_cell(size["status"]),
                "cost": money(size["cost_per_million"]),
                "priced_by": _LATENCY_SOURCES.get(size.get("latency_source", "")),
            }
            for size in self.sizes
        ]
        sources = sorted({row["price_source"] for row in rows if row.get("price_source")})
        note = "One client at a time, and every call counted."
        note += f" Prices: {', '.join(sources)}." if sources else ""
        main = {"size": "Memory", "status": "Result", "requests": "Requests", "errors": "Errors"}
        main |= {**_TIMES, "cost": "$ a million calls", "priced_by": "Priced by latency of"}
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
            *table_of("Memory sizes", note, main, rows),
            *table_of("Cold starts", cold_note, cold, [row for row in rows if "first_call" in row]),
            *table_of("CloudWatch", "Times are means.", server, counted),
        ]

    def concurrency_table(self) -> list[DataTable]:
        rows = [
            {
                **cell,
                "limit": report_link(str(cell["max_concurrency"]), cell.get("dir")),
                "status": status_cell(cell["status"]),
            }
            for cell in self.cells
        ]
        columns = {"limit": "MaxConcurrency", "clients": "Clients", "status": "Result"}
        columns |= {"throughput": "OK/s", "errors": "Errors", "throttled": "Throttled", **_TIMES}
        note = (
            "Clients send without a pause, so those over the limit are throttled again and again."
        )
        return table_of("Concurrency", note, columns, rows)

    def monthly_costs(self) -> list[tuple[int, float]]:
        """Calls a month, around the break-even, and what serverless charges for them."""
        if not (self.chosen and self.break_even):
            return []
        volumes = (round(self.break_even * share) for share in _SHARES_OF_BREAK_EVEN)
        return [(calls, calls / 1e6 * self.chosen["cost_per_million"]) for calls in volumes]

    def savings_table(self) -> list[DataTable]:
        fixed = self.instance.get("cost_per_month")
        if not fixed:
            return []
        rows = [
            [count(calls), money(cost), money(fixed), share(round(1 - cost / fixed, 2) + 0)]
            for calls, cost in self.monthly_costs()
        ]
        headings = (
            "Calls a month",
            "Serverless, a month",
            f"{self.instance['instance_type']}, a month",
            "Saved",
        )
        note = f"A month is 720 hours. The instance's price: {self.instance['source']}."
        return [DataTable("Against an instance", note, headings, rows)]

    def _size(self, memory_mb: int | None) -> Fields | None:
        return next((size for size in self.sizes if size["memory_mb"] == memory_mb), None)

    def _offer(self, size: Fields) -> str:
        cost, median = dollars(size["cost_per_million"]), number(size["p50_ms"])
        return f"{size['memory_mb']} MB ({cost} a million, p50 {median} ms)"

    def _break_even(self) -> str:
        calls, instance = self.break_even or 0, self.instance
        return (
            f"Above {calls:,} calls a month, one {instance['instance_type']} at "
            f"{dollars(instance['cost_per_month'])} is cheaper, if it can carry them: that is "
            f"{number(calls / _SECONDS_A_MONTH)} a second on average, and it was not tested."
        )


def _tiles(sizing: _SizingView) -> list[Tile]:
    if not (chosen := sizing.chosen):
        return []
    return [
        Tile("Memory", Quantity(str(chosen["memory_mb"]), value=chosen["memory_mb"], unit="MB")),
        Tile("A million calls", money(chosen["cost_per_million"]), aside=""),
        Tile("Latency p50", ms(chosen["p50_ms"])),
        Tile("Latency p99", ms(chosen["p99_ms"])),
        Tile("Break-even", figure((sizing.break_even or 0) / 1e6, "million a month")),
    ]


def _size_charts(sizing: _SizingView) -> list[Chart]:
    sizes = [size for size in sizing.sizes if size.get("p50_ms") is not None]
    if len(sizes) < 2:
        return []
    xs = [size["memory_mb"] for size in sizes]
    x = Axis("Memory (MB)", ticks=[(each, str(each)) for each in xs])
    marks = [Mark("chosen", sizing.chosen["memory_mb"])] if sizing.chosen else []
    times = [
        Series(name, [size[f"{name}_ms"] for size in sizes], color)
        for name, color in zip(("p50", "p99", "max"), PALETTE, strict=False)
    ]
    costs = [Series("Cost", [size["cost_per_million"] for size in sizes])]
    return [
        Chart("Latency by size", x, fitting_axis("ms", times), xs, times, "points", marks=marks),
        Chart("Cost by size", x, Axis("$ a million calls"), xs, costs, "points", marks=marks),
    ]


def _cost_chart(sizing: _SizingView) -> list[Chart]:
    if not (costs := sizing.monthly_costs()):
        return []
    fixed = [sizing.instance["cost_per_month"]] * len(costs)
    series = [
        Series("Serverless", [cost for _, cost in costs]),
        Series(sizing.instance["instance_type"], fixed, "gray", dashed=True),
    ]
    xs, x = [calls / 1e6 for calls, _ in costs], Axis("Millions of calls a month")
    marks = [Mark("break-even", (sizing.break_even or 0) / 1e6)]
    return [Chart("Cost a month", x, Axis("$"), xs, series, marks=marks, wide=True)]


def _concurrency_charts(sizing: _SizingView) -> list[Chart]:
    cells = {(c["max_concurrency"], c["clients"]): c for c in sizing.cells if c["clients"]}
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


def _settings(experiment: Experiment) -> DataTable:
    rows = [
        [name.replace("_", " "), ", ".join(map(str, value)) if type(value) is list else str(value)]
        for name, value in experiment.plan.items()
    ]
    return DataTable("Settings", "", ("Setting", "Value"), rows)
