"""What the serverless experiment found, in sentences and tables."""

from collections.abc import Callable, Mapping
from typing import Any

from asyncbench.reports.figures import dollars, number, percent
from asyncbench.reports.page import Banner
from asyncbench.reports.section import Marked, Row, Section, marked_status, table
from asyncbench.results.experiment import Experiment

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
