"""`Result.extras` as sections, which the text, Markdown and HTML reports all show."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from asyncbench.reports.figures import NONE, counted, dollars
from asyncbench.reports.section import Row, Section, as_cell, table
from asyncbench.results.model import ResultData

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
