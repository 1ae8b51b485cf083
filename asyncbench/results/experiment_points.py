"""An experiment's runs, with the repeats of each combination taken together."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from asyncbench.results.experiment import EXTRA_FIGURES, ExperimentRun
from asyncbench.results.experiment_statistics import Estimate, mean_of
from asyncbench.results.rows import flatten

_FIGURES = (
    *("offered", "throughput", "error_rate", "tokens_per_s"),
    *("latency_ms.mean", "latency_ms.p50", "latency_ms.p90", "latency_ms.p99"),
    *("first_token_ms.p50", "first_token_ms.p99", "per_token_ms.p50"),
)


@dataclass(frozen=True)
class Point:
    """One spec with one set of values."""

    name: str
    values: dict[str, Any]
    runs: list[ExperimentRun]

    @property
    def counted(self) -> list[ExperimentRun]:
        """A run that the user cut short stands in only while there is no other."""
        return [run for run in self.runs if run.status != "interrupted"] or self.runs

    def estimate(self, figure: str) -> Estimate | None:
        """The mean over the runs of a figure such as "latency_ms.p99", if any run has it."""
        readings = [value for run in self.counted if (value := _read(run, figure)) is not None]
        return mean_of(readings) if readings else None


def points_of(runs: Iterable[ExperimentRun]) -> list[Point]:
    """In the order in which each was first run."""
    points: dict[tuple[str, str], Point] = {}
    for run in runs:
        key = (run.name, values_key(run.values))
        points.setdefault(key, Point(run.name, run.values, [])).runs.append(run)
    return list(points.values())


def values_key(values: Mapping[str, Any]) -> str:
    return json.dumps(values, sort_keys=True)


def show_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def show_values(values: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={show_value(value)}" for key, value in values.items())


def flat_rows(runs: list[ExperimentRun], table: str) -> list[dict[str, Any]]:
    if table == "runs":
        return [run_row(run) for run in runs]
    if table == "points":
        return [_point_row(point) for point in points_of(runs)]
    raise ValueError(f"There is no table {table!r}. Use runs or points.")


def run_row(run: ExperimentRun) -> dict[str, Any]:
    standing = {"repeat": run.repeat, "status": run.status, "dir": run.dir}
    return _labels(run.name, run.values) | standing | flatten(run.total)


def _labels(name: str, values: dict[str, Any]) -> dict[str, Any]:
    return {"name": name} | {
        key: show_value(value) if isinstance(value, list | dict) else value
        for key, value in values.items()
    }


def _point_row(point: Point) -> dict[str, Any]:
    row = _labels(point.name, point.values) | {"runs": len(point.counted)}
    for figure in _FIGURES:
        if estimate := point.estimate(figure):
            bounded = math.isfinite(estimate.high)
            row[figure] = estimate.value
            row[f"{figure}.low"] = max(estimate.low, 0.0) if bounded else None
            row[f"{figure}.high"] = estimate.high if bounded else None
    return row


def _read(run: ExperimentRun, figure: str) -> float | None:
    if figure in EXTRA_FIGURES:
        return run.extra_figure(figure)
    found: Any = run.total
    for part in figure.split("."):
        found = getattr(found, part)
    return None if found is None else float(found)
