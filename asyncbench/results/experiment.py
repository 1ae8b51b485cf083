"""An experiment as experiment.json holds it: a row for each run, and what the runs show."""

import hashlib
import json
import math
import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, Self

import orjson
from pydantic import ConfigDict, Field, PrivateAttr

from asyncbench.core.errors import Note, ResultError, argument, as_unicode
from asyncbench.core.version import VERSION
from asyncbench.results import files
from asyncbench.results.confidence import Estimate, mean_of
from asyncbench.results.model import (
    BestCase,
    Distribution,
    FullStats,
    Record,
    Reportable,
    ResultData,
    RuleCheck,
    ScenarioStats,
    Stats,
    Status,
)
from asyncbench.results.result import Result, UnknownTable, flatten, load_result, make_result
from asyncbench.results.saved.checks import check_record, is_figure, refusing_damage
from asyncbench.results.saved.experiment_checks import check_experiment
from asyncbench.spec.fields import written_body
from asyncbench.spec.model import Spec
from asyncbench.spec.validation import plain_data

FORMAT = 1
ExperimentKind = Literal["sweep", "search", "serverless"]
Limit = Literal["slo", "range", "generator"]
# The keys that lead to a figure that hooks gave. They stay apart, since a name may hold a dot.
FigurePath = tuple[str, ...]
FigureName = str | FigurePath
# What reports show of a run besides its total, and where the extras of its own result hold it.
_EXTRA_FIGURES = {
    "cost_per_million": ("cost", "per_million"),
    "cost_per_million_output_tokens": ("cost", "per_million_output_tokens"),
    "copies_that_fit": ("gpu_fit", "count"),
}
_FIGURES = (
    "offered",
    "throughput",
    "error_rate",
    "tokens_per_s",
    "latency_ms.mean",
    "latency_ms.p50",
    "latency_ms.p90",
    "latency_ms.p99",
    "first_token_ms.p50",
    "first_token_ms.p99",
    "per_token_ms.p50",
    "token_gap_ms.p99",
    "input_tokens_per_s",
    "tokens_per_s_per_user",
    "good_rate",
    "goodput",
)
_WORST_FIRST = ("failed", "inconclusive", "passed", "not_judged")
_CACHE_FIGURES = ("cold_share", "models_held")
_TAG_FIGURES = ("requests", "throughput", "error_rate", "latency_ms.p50", "latency_ms.p99")
_DISTRIBUTION_FIGURES = ("count", "mean", "p50", "p90", "p99", "max")


@dataclass(frozen=True)
class _ResultSource:
    """A run's folder, or else its result compressed. Comparing two runs ignores it."""

    place: Path | bytes | None = field(default=None, compare=False)


@dataclass(frozen=True)
class _WorstChecks:
    """The worst check of each rule, or None until it is read. Comparing two runs ignores it."""

    by_rule: dict[str, RuleCheck] | None = field(default=None, compare=False)


class ExperimentRun(Record):
    """One run of an experiment. `dir` is its folder inside the experiment's, if that has one."""

    model_config = ConfigDict(extra="allow")

    dir: str | None
    values: dict[str, Any]
    repeat: int  # from 1
    status: Status
    total: FullStats
    name: str = ""  # of the spec
    started_at: str = ""
    reasons: list[Note] = Field(default_factory=list)
    warnings: list[Note] = Field(default_factory=list)
    best_case: BestCase | None = None
    users: int | None = None  # the most in any stage; None in an open loop
    load_digest: str = ""  # equal for two runs that made the same load
    bodies_digest: str = ""
    by_tag: dict[str, dict[str, Stats]] = Field(default_factory=dict)
    metrics: dict[str, Distribution] = Field(default_factory=dict)
    scenarios: ScenarioStats | None = None
    models_held: int | None = None  # these two are the estimates of the result's `model_cache`
    cold_share: float | None = None
    good: list[str] = Field(default_factory=list)  # the limits of its `slo.good`

    _extra_figures: dict[str, float] = PrivateAttr(default_factory=dict)
    _result: _ResultSource = PrivateAttr(default_factory=_ResultSource)
    _checks: _WorstChecks = PrivateAttr(default_factory=_WorstChecks)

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
            warnings=result.verdict.warnings,
            started_at=result.started_at,
            users=max((max(end) if isinstance(end, list) else end for end in ends), default=None),
            load_digest=_load_digest(result),
            bodies_digest=result.bodies_digest,
            total=result.total,
        )
        for name in ("best_case", "by_tag", "metrics", "scenarios"):
            if found := getattr(result, name):
                setattr(run, name, found)
        if cache := result.model_cache:
            run.models_held, run.cold_share = cache.held, cache.cold_share
        if limits := (result.spec.get("slo") or {}).get("good"):
            run.good = limits
        run._take_figures(result.extras)
        run._checks = _WorstChecks(worst_checks(result.verdict.rules))
        return run

    @property
    def checks(self) -> dict[str, RuleCheck]:
        """The worst check of each of the spec's rules. Empty if the run's own result is gone."""
        if self._checks.by_rule is None:
            self._checks = _WorstChecks(worst_checks(self._saved_checks()))
        return self._checks.by_rule or {}

    def _saved_checks(self) -> list[RuleCheck]:
        if isinstance(folder := self._result.place, Path):
            with suppress(ResultError, LookupError, TypeError, ValueError):
                saved = files.read_saved(folder / files.RESULT)
                checks = list(map(RuleCheck.model_validate, saved["verdict"]["rules"]))
                if self.started_at in ("", saved["started_at"]):
                    return [check for check in checks if is_figure(abs(check.value or 0))]
        return []

    @property
    def main_reason(self) -> Note | None:
        # A rule that was missed says more than the stop that it led to.
        return min(self.reasons, key=lambda reason: reason.code == "stop_if", default=None)

    @property
    def was_cut_short(self) -> bool:
        """True if `stop_if`, or a search's early stop, ended it."""
        return any(reason.code == "stop_if" for reason in self.reasons)

    def _figure(self, name: FigureName) -> float | None:
        if name in _EXTRA_FIGURES:
            return self._extra_figures.get(name)
        if name == "tokens_per_s_per_user":  # the speed at which the median stream is read
            return 1000 / per_token_ms if (per_token_ms := self.total.per_token_ms.p50) else None
        if name in _CACHE_FIGURES:
            name = (name,)
        found = attrgetter(name)(self.total) if isinstance(name, str) else self._at(name)
        return None if found is None else float(found)

    def _at(self, path: FigurePath) -> Any:
        found: Any = self
        for key in path:
            if found is not None:
                found = found.get(key) if isinstance(found, dict) else getattr(found, key)
        return found

    def _hook_paths(self) -> Iterator[FigurePath]:
        """The figures from hooks that get a column. A tag has few, since there may be many."""
        if self.scenarios:
            yield from (("scenarios", name) for name in ("count", "failed", "cancelled"))
            yield from (("scenarios", "duration_ms", name) for name in _DISTRIBUTION_FIGURES)
        for metric in self.metrics:
            yield from (("metrics", metric, name) for name in _DISTRIBUTION_FIGURES)
        for key, values in self.by_tag.items():
            for value in values:
                yield from (("by_tag", key, value, *name.split(".")) for name in _TAG_FIGURES)

    def _take_figures(self, extras: Mapping[str, Any]) -> None:
        for name, (table, key) in _EXTRA_FIGURES.items():
            with suppress(LookupError, TypeError, ValueError):  # A user's extras have any shape.
                if is_figure(figure := float(extras[table][key])):
                    self._extra_figures[name] = figure


def worst_first(checks: Sequence[RuleCheck]) -> list[RuleCheck]:
    """One rule's checks by status, and then from the value that is furthest on the failing side."""
    is_floor = ">" in checks[0].rule or "≥" in checks[0].rule

    def rank(check: RuleCheck) -> tuple[int, float]:
        value = math.inf if check.value is None else check.value
        return _WORST_FIRST.index(check.status), value if is_floor else -value

    return sorted(checks, key=rank)


def worst_checks(checks: Iterable[RuleCheck]) -> dict[str, RuleCheck]:
    """The worst check of each rule that was judged, but for the default rule."""
    by_rule = defaultdict(list)
    for check in checks:
        if not check.default and check.status != "not_judged":
            by_rule[check.rule].append(check)
    return {rule: worst_first(own)[0] for rule, own in by_rule.items()}


def _load_digest(result: ResultData) -> str:
    spec = result.spec
    load = {name: spec.get(name) for name in ("stage", "warmup", "models")}
    load["load"] = {
        name: value
        for name, value in (spec.get("load") or {}).items()
        if name not in ("seed", "processes")
    }
    has_skipped = any(note.code == "stages_skipped" for note in result.verdict.warnings)
    if has_skipped or any(stage.steered for stage in result.stages):
        load["stage"] = [(each.rate, each.users, round(each.duration_s)) for each in result.stages]
    return hashlib.sha256(orjson.dumps(load, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def keep_result(run: ExperimentRun, result: Result, folder: Path | None) -> None:
    """Saves a run's figures in the experiment's folder, or keeps them in memory if it has none."""
    if folder and run.dir:
        result.save_figures(folder / run.dir)
        run._result = _ResultSource((folder / run.dir).absolute())
    else:
        run._result = _ResultSource(zlib.compress(orjson.dumps(result.to_dict()), 1))


def result_of(run: ExperimentRun) -> Result:
    """The whole result of a run. Raises ResultError."""
    match run._result.place:
        case Path() as folder:
            result = load_result(folder)
            if run.started_at not in ("", result.started_at):
                raise ResultError(f"{folder} now holds another run. Open its experiment again.")
            return result
        case bytes() as packed:
            return make_result(orjson.loads(zlib.decompress(packed)))
    raise ResultError(f"This experiment's results were not saved. Run it with {argument('out')}.")


class Autoscaling(Record):
    """An autoscaling target. `capacity` is the ok responses a second of all `instances`."""

    capacity: float
    instances: int
    instances_known: bool  # if not, one is assumed
    safety_factor: float
    target_invocations_per_instance: float  # a minute


class FleetSize(Record):
    """The instances needed for `peak` requests a second. Costs are None with no known price."""

    peak: float
    instances: int
    price_per_hour: float | None  # of one instance
    cost_per_hour: float | None
    cost_per_million: float | None


class Experiment(Reportable):
    """A sweep, a search or a serverless sizing: its runs, and what they show.

    Fields that a kind adds for itself, such as serverless's `sizes`, are kept as they are.
    """

    model_config = ConfigDict(extra="allow")

    format: int
    kind: ExperimentKind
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
    def begin(
        cls, kind: ExperimentKind, name: str, plan: dict[str, Any], *, simulated: bool
    ) -> Self:
        """An experiment with no runs yet. `plan` holds JSON values, and no secret."""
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

    def rows(self, table: Literal["runs", "points"] = "runs") -> list[dict[str, Any]]:
        """Flat dicts: "runs", as in summary.csv, or "points", where repeats are taken together."""
        if table == "runs":
            return [run_row(run) for run in self.runs]
        if table == "points":
            return [_point_row(point) for point in points_of(self.runs)]
        raise UnknownTable(table, ("runs", "points"))

    def results(self, values: Mapping[str, Any] | None = None) -> list[Result]:
        """The result of each run that had these values, as in {"target.endpoint": "a"}.

        The key "name" picks one of several specs. Raises ResultError if no run had them.
        """
        wanted = {key: written_body(value) for key, value in plain_data(values or {}).items()}
        wanted |= {key: as_unicode(value) for key, value in wanted.items() if type(value) is str}
        had = [{"name": run.name} | run.values for run in self.runs]
        for key, value in wanted.items():
            known = [each[key] for each in had if key in each]
            if not known:
                keys = ", ".join(dict.fromkeys(name for each in had for name in each))
                raise ResultError(f"{self.name} did not vary {key}. Use one of {keys}.")
            if value not in known:
                shown = ", ".join(dict.fromkeys(map(show_value, known)))
                raise ResultError(f"No run had {show_values({key: value})}. Use one of {shown}.")
        runs = [run for run, each in zip(self.runs, had, strict=True) if each | wanted == each]
        if wanted and not runs:
            raise ResultError(f"No run had all of {show_values(wanted)}. Give fewer of them.")
        return list(map(result_of, runs))

    def __repr__(self) -> str:
        found = f", best {self.best}, limited by {self.limited_by}" if self.limited_by else ""
        state = "" if self.complete else ", not finished"
        return f"<Experiment {self.name!r}: {self.kind}, {len(self.runs):,} runs{state}{found}>"


def specs_of(experiment: Experiment) -> list[dict[str, Any]]:
    """The specs of a sweep, or the one of a search, before any key was varied."""
    return list(experiment.plan.get("specs") or [experiment.plan.get("spec") or {}])


def experiment_rules(experiment: Experiment) -> list[str]:
    """The rules that its specs require, or that were given by varying them."""
    lists = [(spec.get("slo") or {}).get("require") for spec in specs_of(experiment)]
    if varied := [
        run.values["slo.require"] for run in experiment.runs if "slo.require" in run.values
    ]:
        lists = [[each] if isinstance(each, str) else each for each in varied]
    rules = (rule for each in lists if isinstance(each, list) for rule in each)
    return list(dict.fromkeys(map(str, rules)))


def shown_rules(experiment: Experiment) -> list[str]:
    """The rules for which some run has a figure."""
    if not experiment_rules(experiment):  # so that no run's result is opened in vain
        return []
    return list(dict.fromkeys(rule for run in experiment.runs for rule in run.checks))


def sweep_name(specs: Sequence[Spec]) -> str:
    return specs[0].name if len(specs) == 1 else "sweep"


def holds_experiment(path: str | os.PathLike[str]) -> bool:
    path = Path(path)
    return (path / files.EXPERIMENT).is_file() or path.name == files.EXPERIMENT


def load_experiment(path: str | os.PathLike[str]) -> Experiment:
    """Opens an experiment's folder, or its experiment.json."""
    path = Path(path)
    if path.is_dir():
        path /= files.EXPERIMENT
    with refusing_damage(path, "experiment", "Copy it again, or open the folders of its runs."):
        experiment = Experiment.model_validate(saved := files.read_saved(path, FORMAT))
        check_experiment(saved)
        for place, run in enumerate(experiment.runs):
            check_record(run, f"runs.{place}")
    for run in experiment.runs:
        if run.dir:
            run._result = _ResultSource(path.absolute().parent / run.dir)
    # Opening every run's result is slow, so it is done only where there can be such figures.
    if any(map(_is_priced, specs_of(experiment))):
        for run in experiment.runs:
            with suppress(ResultError, KeyError):
                saved = files.read_saved(path.parent / (run.dir or "") / files.RESULT)
                run._take_figures(saved["extras"])
    return experiment


def _is_priced(spec: dict[str, Any]) -> bool:
    report = spec.get("report", {})
    return bool(spec.get("deploy") or report.get("cloudwatch") or report.get("price_per_hour"))


@dataclass(frozen=True)
class Point:
    """One spec with one set of values."""

    name: str
    values: dict[str, Any]
    runs: list[ExperimentRun]

    @property
    def counted(self) -> list[ExperimentRun]:
        """The runs that count: those that were not interrupted, or else all."""
        return [run for run in self.runs if run.status != "interrupted"] or self.runs

    @property
    def was_cut_short(self) -> bool:
        return any(run.was_cut_short for run in self.counted)

    def estimate(self, figure: FigureName) -> Estimate | None:
        """The mean over the runs of a figure such as "latency_ms.p99", if any run has it."""
        readings = [value for run in self.counted if (value := run._figure(figure)) is not None]
        return mean_of(readings) if readings else None


def points_of(runs: Iterable[ExperimentRun]) -> list[Point]:
    """The runs grouped by spec and values, in the order in which each was first run."""
    points: dict[tuple[str, str], Point] = {}
    for run in runs:
        key = (run.name, values_key(run.values))
        points.setdefault(key, Point(run.name, run.values, [])).runs.append(run)
    return list(points.values())


def values_key(values: Mapping[str, Any]) -> str:
    return json.dumps(values, sort_keys=True)


def show_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)


def show_values(values: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={show_value(value)}" for key, value in values.items())


def run_row(run: ExperimentRun) -> dict[str, Any]:
    standing = {"repeat": run.repeat, "status": run.status, "dir": run.dir}
    from_hooks = {".".join(path): run._at(path) for path in run._hook_paths()}
    cache = {name: getattr(run, name) for name in _CACHE_FIGURES if name in run.model_fields_set}
    return _labels(run.name, run.values) | standing | flatten(run.total) | cache | from_hooks


def _labels(name: str, values: dict[str, Any]) -> dict[str, Any]:
    return {"name": name} | {
        key: show_value(value) if isinstance(value, list | dict) else value
        for key, value in values.items()
    }


def _point_row(point: Point) -> dict[str, Any]:
    row = _labels(point.name, point.values) | {"runs": len(point.counted)}
    paths = dict.fromkeys(path for run in point.counted for path in run._hook_paths())
    names: list[FigureName] = [*_FIGURES, *_CACHE_FIGURES, *paths]
    for name in names:
        if estimate := point.estimate(name):
            figure = name if isinstance(name, str) else ".".join(name)
            bounded = math.isfinite(estimate.high)
            row[figure] = estimate.value
            row[f"{figure}.low"] = max(estimate.low, 0.0) if bounded else None
            row[f"{figure}.high"] = estimate.high if bounded else None
    return row
