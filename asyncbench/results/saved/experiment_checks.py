"""Finds damage in an experiment.json as it is opened."""

import math
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from asyncbench.results.saved.checks import (
    SavedSpec,
    SavedTable,
    check_nesting,
    check_time,
    is_figure,
    require,
)


def _in_range(value: float) -> float:
    require(value >= 0 and is_figure(value), str(value), "it is out of range")
    return value


_Figure = Annotated[float, AfterValidator(_in_range)]
_WholeFigure = Annotated[int, AfterValidator(_in_range)]
# One name, so that no link, and no run that is made again, can leave the experiment's folder.
_FolderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=200)]


class _SavedDistribution(SavedTable):
    hdr: str | None  # which a result may leave out, but `compare` needs


class _SavedTag(SavedTable):
    latency_ms: _SavedDistribution


class _SavedScenarios(SavedTable):
    duration_ms: _SavedDistribution


class _SavedRun(SavedTable):
    dir: _FolderName | None
    started_at: str = ""
    values: dict[str, Any]
    repeat: _WholeFigure
    status: str
    users: _WholeFigure | None = None
    by_tag: dict[str, dict[str, _SavedTag]] = Field({})
    metrics: dict[str, _SavedDistribution] = Field({})
    scenarios: _SavedScenarios | None = None


class _SweptSpec(SavedSpec):
    vary: dict[str, list[Any]]
    repeat: _WholeFigure


class _SavedPlan(SavedTable):
    specs: list[_SweptSpec] = Field([])
    spec: SavedSpec | None = None


class _SavedSearchPlan(_SavedPlan):
    key: str
    goal: Literal["max", "min"]


class _SavedExperiment(SavedTable):
    started_at: str = ""
    complete: bool = False
    plan: _SavedPlan = Field(default_factory=_SavedPlan)
    runs: list[_SavedRun]
    best: None = None
    autoscaling: None = None
    fleet: None = None


class _SavedSearch(_SavedExperiment):
    plan: _SavedSearchPlan
    best: _Figure | None = None  # type: ignore[assignment]
    first_failing: _Figure | None = None
    limited_by: str | None = None
    autoscaling: dict[str, _Figure | bool] | None = None  # type: ignore[assignment]
    fleet: dict[str, _Figure | None] | None = None  # type: ignore[assignment]


class _SavedRow(SavedTable):
    dir: _FolderName | None = None
    status: str
    reason: str
    throughput: _Figure | None = None
    p50_ms: _Figure | None = None
    p99_ms: _Figure | None = None
    max_ms: _Figure | None = None


class _SavedSize(_SavedRow):
    memory_mb: _WholeFigure
    cost_per_million: _Figure | None
    latency_source: str | None = None
    price_source: str | None = None


class _SavedCell(_SavedRow):
    max_concurrency: _WholeFigure
    clients: _WholeFigure | None


class _SavedInstance(SavedTable):
    instance_type: str
    cost_per_month: _Figure
    source: str


class _SavedSizing(_SavedExperiment):
    sizes: list[_SavedSize] = Field([])
    concurrency: list[_SavedCell] = Field([])
    recommended_memory_mb: _WholeFigure | None = None
    recommended_max_concurrency: _WholeFigure | None = None
    faster_memory_mb: list[_WholeFigure] = Field([])
    break_even_per_month: _WholeFigure | None = None
    comparable_instance: _SavedInstance | None = None


def check_experiment(saved: dict[str, Any]) -> None:
    """Checks what `Experiment` has accepted, but for the figures. Raises ValueError."""
    check_nesting(saved, "experiment")
    experiment: _SavedExperiment
    folders = [run["dir"] for run in saved["runs"] if run["dir"]]
    require(len(set(folders)) == len(folders), "runs", "one of them is doubled")
    if saved["kind"] == "search":
        _check_search(experiment := _SavedSearch.model_validate(saved))
    elif saved["kind"] == "serverless":
        _check_sizing(experiment := _SavedSizing.model_validate(saved))
    else:
        _check_sweep(experiment := _SavedExperiment.model_validate(saved))
    for text in filter(None, [experiment.started_at, *(run.started_at for run in experiment.runs)]):
        check_time(text, "started_at")


def _check_sweep(sweep: _SavedExperiment) -> None:
    if sweep.complete and (specs := sweep.plan.specs):
        planned = sum(math.prod(map(len, spec.vary.values())) * spec.repeat for spec in specs)
        require(planned == len(sweep.runs), "runs", "their number is not as planned")


def _check_search(search: _SavedSearch) -> None:
    tried: dict[str, list[float]] = {"passed": [], "failed": [], "inconclusive": []}
    for place, run in enumerate(search.runs):
        value: Any = run.values.get(search.plan.key)
        require(type(value) in (int, float), f"runs.{place}", "it lacks the searched value")
        tried.setdefault(run.status, []).append(value)
    if not search.complete:
        return
    best, limit = search.best, search.limited_by
    require(limit, "limited_by", "it is missing")
    require(best is None or best in tried["passed"], "best", "no such trial passed")
    if limit == "slo":
        require(search.first_failing in tried["failed"], "first_failing", "no such trial failed")
    if limit == "generator" and best is not None:
        side = 1 if search.plan.goal == "max" else -1
        is_shown = any((value - best) * side > 0 for value in tried["inconclusive"])
        require(is_shown, "limited_by", "no trial past the best was inconclusive")


def _check_sizing(sizing: _SavedSizing) -> None:
    sizes = {size.memory_mb: size for size in sizing.sizes}
    require(len(sizes) == len(sizing.sizes), "sizes", "one of them is doubled")
    for size in sizing.sizes:
        times = {each is None for each in (size.p50_ms, size.p99_ms, size.max_ms)}
        require(len(times) == 1, "sizes", "one of them lacks a latency")
    if sizing.recommended_memory_mb is not None:
        named = [sizes.get(mb) for mb in (sizing.recommended_memory_mb, *sizing.faster_memory_mb)]
        are_known = all(each and None not in (each.cost_per_million, each.p50_ms) for each in named)
        require(are_known, "recommended_memory_mb", "the figures of a size are missing")
        is_whole = sizing.comparable_instance and "faster_memory_mb" in sizing.model_fields_set
        require(is_whole, "recommended_memory_mb", "what it is compared with is missing")
    else:
        require(not sizing.comparable_instance, "recommended_memory_mb", "it is missing")
