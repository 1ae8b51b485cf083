"""An experiment as experiment.json holds it: a row for each run, and what the runs show."""

import hashlib
import json
import math
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

import orjson
from pydantic import ConfigDict, Field, PrivateAttr, ValidationError

from asyncbench.core.errors import Note, ResultError
from asyncbench.core.version import VERSION
from asyncbench.results import files
from asyncbench.results.confidence import Estimate, mean_of
from asyncbench.results.model import FullStats, Record, ResultData, Status
from asyncbench.results.result import flatten

FORMAT = 1
Kind = Literal["sweep", "search", "serverless"]
Limit = Literal["slo", "range", "generator"]
# What reports show of a run besides its total, and where the extras of its own result hold it.
EXTRA_FIGURES = {
    "cost_per_million": ("cost", "per_million"),
    "copies_that_fit": ("gpu_fit", "count"),
}


_FIGURES = (
    *("offered", "throughput", "error_rate", "tokens_per_s"),
    *("latency_ms.mean", "latency_ms.p50", "latency_ms.p90", "latency_ms.p99"),
    *("first_token_ms.p50", "first_token_ms.p99", "per_token_ms.p50"),
)


class ExperimentRun(Record):
    """`dir` is the run's folder inside the experiment's, or None if no files were asked for."""

    model_config = ConfigDict(extra="allow")

    dir: str | None
    values: dict[str, Any]
    repeat: int  # from 1
    status: Status
    total: FullStats
    name: str = ""  # of the spec
    started_at: str = ""
    reasons: list[Note] = Field(default_factory=list)
    users: int | None = None  # the most in any stage; None in an open loop
    load_digest: str = ""  # equal for two runs that made the same load
    bodies_digest: str = ""

    _extra_figures: dict[str, float] = PrivateAttr(default_factory=dict)

    @classmethod
    def of(
        cls,
        result: ResultData,
        values: dict[str, Any] | None = None,
        repeat: int = 1,
        folder: str | None = None,
    ) -> Self:
        ends = [stage.users for stage in result.stages if stage.users is not None]
        run = cls(
            dir=folder,
            name=result.name,
            values=values or {},
            repeat=repeat,
            status=result.verdict.status,
            reasons=result.verdict.reasons,
            started_at=result.started_at,
            users=max((max(end) if isinstance(end, list) else end for end in ends), default=None),
            load_digest=_load_digest(result.spec),
            bodies_digest=result.bodies_digest,
            total=result.total,
        )
        run._take_figures(result.extras)
        return run

    def extra_figure(self, name: str) -> float | None:
        return self._extra_figures.get(name)

    def _take_figures(self, extras: Mapping[str, Any]) -> None:
        for name, (table, key) in EXTRA_FIGURES.items():
            with suppress(LookupError, TypeError, ValueError):  # A user's extras have any shape.
                self._extra_figures[name] = float(extras[table][key])


class Autoscaling(Record):
    """`capacity` is the whole target's ok responses a second, over all its `instances`."""

    capacity: float
    instances: int
    instances_known: bool  # if not, one is assumed
    safety_factor: float
    target_invocations_per_instance: float  # a minute


class FleetSize(Record):
    """What carries `peak` requests a second. Costs are None where no price is known."""

    peak: float
    instances: int
    price_per_hour: float | None  # of one instance
    cost_per_hour: float | None
    cost_per_million: float | None


class Experiment(Record):
    """Fields that a kind adds for itself, such as serverless's `sizes`, are kept as they are."""

    model_config = ConfigDict(extra="allow")

    format: int
    kind: Kind
    version: str = ""
    name: str = ""
    started_at: str = ""
    simulated: bool = False
    complete: bool = False
    plan: dict[str, Any] = Field(default_factory=dict)  # what a resumed one must ask for again
    warnings: list[Note] = Field(default_factory=list)

    # A search's findings.
    best: int | float | None = None
    first_failing: int | float | None = None
    limited_by: Limit | None = None
    autoscaling: Autoscaling | None = None
    fleet: FleetSize | None = None

    runs: list[ExperimentRun]

    @classmethod
    def begin(cls, kind: Kind, name: str, plan: dict[str, Any], *, simulated: bool) -> Self:
        """`plan` holds JSON values, and no secret."""
        return cls(
            format=FORMAT,
            kind=kind,
            version=VERSION,
            name=name,
            started_at=datetime.now(UTC).isoformat(timespec="milliseconds"),
            simulated=simulated,
            complete=False,
            plan=orjson.loads(orjson.dumps(plan)),
            warnings=[],
            runs=[],
        )

    def rows(self, table: str = "runs") -> list[dict[str, Any]]:
        """Flat dicts: "runs", as in summary.csv, or "points", where repeats are taken together."""

        return flat_rows(self.runs, table)

    def __repr__(self) -> str:
        found = f", best {self.best}, limited by {self.limited_by}" if self.limited_by else ""
        state = "" if self.complete else ", not finished"
        return f"<Experiment {self.name!r}: {self.kind}, {len(self.runs):,} runs{state}{found}>"

    __str__ = __repr__


def holds_experiment(path: str | os.PathLike[str]) -> bool:
    path = Path(path)
    return (path / files.EXPERIMENT).is_file() or path.name == files.EXPERIMENT


def load_experiment(path: str | os.PathLike[str]) -> Experiment:
    """Opens an experiment's folder, or its experiment.json."""
    path = Path(path)
    if path.is_dir():
        path /= files.EXPERIMENT
    try:
        experiment = Experiment.model_validate(files.read_saved(path, FORMAT))
    except ValidationError as error:
        first = error.errors()[0]
        raise ResultError(
            f"{path} is not a whole experiment ({'.'.join(map(str, first['loc']))}: "
            f"{first['msg']}). Name an {files.EXPERIMENT} as asyncbench wrote it."
        ) from error
    # Opening every run's result is slow, so it is done only where there can be such figures.
    if any(map(_is_priced, experiment.plan.get("specs") or [experiment.plan.get("spec", {})])):
        for run in experiment.runs:
            with suppress(ResultError, KeyError):
                saved = files.read_saved(path.parent / (run.dir or "") / files.RESULT)
                run._take_figures(saved["extras"])
    return experiment


def _is_priced(spec: dict[str, Any]) -> bool:
    report = spec.get("report", {})
    return bool(spec.get("deploy") or report.get("cloudwatch") or report.get("price_per_hour"))


def _load_digest(spec: dict[str, Any]) -> str:
    load = {name: spec.get(name) for name in ("stage", "warmup", "models")}
    load["load"] = {
        name: value
        for name, value in (spec.get("load") or {}).items()
        if name not in ("seed", "processes")
    }
    return hashlib.sha256(orjson.dumps(load, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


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
