"""Opens the two sides of a comparison, pairs their runs, and warns of what else differs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike, fspath
from typing import Any

from asyncbench.core.errors import Note, ResultError, argument, as_unicode
from asyncbench.core.slo import Rule
from asyncbench.experiments.compare.intervals import FEWEST_RUNS
from asyncbench.experiments.warnings import warnings_of, which_runs
from asyncbench.reports.figures import counted
from asyncbench.results.experiment import (
    Experiment,
    ExperimentRun,
    Point,
    holds_experiment,
    load_experiment,
    points_of,
    show_values,
    values_key,
)
from asyncbench.results.model import ResultData
from asyncbench.results.result import load_result
from asyncbench.results.verdict.judge import TOO_FEW_SAMPLES, UNANSWERED
from asyncbench.spec.problems import BadValue
from asyncbench.spec.values import parse_limit

OneRun = ResultData | str | PathLike[str]
ComparedRuns = OneRun | Experiment | Iterable[OneRun]

# Two runs that differ only in these are repeats of one another.
_INCIDENTAL_KEYS = ("name", "load.seed")
_JUDGED_AFRESH = (TOO_FEW_SAMPLES, UNANSWERED, "stop_if")
_NAMED_KEYS = 3
_NAMED_LEFTOVERS = 5


@dataclass(frozen=True)
class Side:
    name: str
    simulated: bool
    points: list[Point]
    warnings: Sequence[Note] = ()


@dataclass(frozen=True)
class Pair:
    label: str
    base: Point
    new: Point


def open_sides(base: ComparedRuns, new: ComparedRuns) -> tuple[Side, Side]:
    """Opens both sides. Raises ResultError."""
    one, other = _opened("base", base), _opened("new", new)
    if isinstance(one, list) and isinstance(other, list):
        return _paired_lists(one, other)
    return (
        _repeats(one, one[0].name) if isinstance(one, list) else one,
        _repeats(other, other[0].name) if isinstance(other, list) else other,
    )


def _opened(which: str, given: ComparedRuns) -> Side | list[ResultData]:
    if isinstance(given, ResultData | Experiment):
        return _saved_side(given, given.name)
    if isinstance(given, str | PathLike):
        held = load_experiment(given) if holds_experiment(given) else load_result(given)
        return _saved_side(held, as_unicode(fspath(given)))
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, Mapping) else []
    if not listed or not all(isinstance(each, ResultData | str | PathLike) for each in listed):
        raise ResultError(
            f"{argument(which)} has no runs that can be compared. Give a result, a sweep, the "
            "folder of either, or a list of results."
        )
    return [each if isinstance(each, ResultData) else load_result(each) for each in listed]


def _saved_side(held: ResultData | Experiment, name: str) -> Side:
    if isinstance(held, ResultData):
        return Side(name, held.simulated, points_of([ExperimentRun.of(held)]))
    if held.kind != "sweep":
        raise ResultError(
            f"{name} is a {held.kind} experiment, and only results and sweeps can be compared. "
            "Name the folder of one of its runs."
        )
    if not held.runs:
        resume = argument("resume", True)
        raise ResultError(f"{name} holds no finished run. Go on with it with {resume}.")
    return Side(name, held.simulated, points_of(held.runs))


def _paired_lists(base: list[ResultData], new: list[ResultData]) -> tuple[Side, Side]:
    """Two lists, such as the arms of a sweep, with a point for each setting that both have."""
    settings = [[_settings(result) for result in side] for side in (base, new)]
    within = list(dict.fromkeys(key for side in settings for key in _varying(side)))
    between = [key for key in _varying([side[0] for side in settings]) if key not in within]
    points = [
        _points(results, [{key: each.get(key) for key in within} for each in side])
        for results, side in zip((base, new), settings, strict=True)
    ]
    one, other = ({values_key(point.values) for point in side} for side in points)
    sides = []
    for results, side, own_points in zip((base, new), settings, points, strict=True):
        name = results[0].name
        if 0 < len(between) <= _NAMED_KEYS:
            name += f" ({show_values({key: side[0].get(key) for key in between})})"
        simulated = any(result.simulated for result in results)
        sides.append(Side(name, simulated, own_points) if one & other else _repeats(results, name))
    return sides[0], sides[1]


def _repeats(results: list[ResultData], name: str) -> Side:
    """A list taken as repeats of one run."""
    [point] = _points(results, [{} for _ in results])
    keys = ", ".join(_varying([_settings(result) for result in results])[:_NAMED_KEYS])
    if len({run.load_digest for run in point.runs}) > 1:
        raise ResultError(
            f"The runs of {name} made different loads, and the other side has none to pair them "
            f"with. They differ in {keys}. Give repeats of one load."
        )
    message = f"The runs of {name} were taken as repeats, although they differ in {keys}."
    warnings = [Note("runs_differ", message)] if keys else []
    return Side(name, any(result.simulated for result in results), [point], warnings)


def _points(results: list[ResultData], values: list[dict[str, Any]]) -> list[Point]:
    runs = map(ExperimentRun.of, results, values)
    return points_of(run.model_copy(update={"name": results[0].name}) for run in runs)


def _settings(result: ResultData) -> dict[str, Any]:
    """The spec that was run, by dotted key."""
    return {key: value for key, value in _leaves(result.spec, "") if key not in _INCIDENTAL_KEYS}


def _leaves(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _leaves(each, f"{key}.{name}" if key else name)
    elif key in ("stage", "request"):
        for index, each in enumerate(value):
            yield from _leaves(each, f"{key}.{index}" if len(value) > 1 else key)
    else:
        yield key, value


def _varying(settings: list[dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]


def pair_up(base: Side, new: Side) -> tuple[list[Pair], list[Note]]:
    """Pairs the points by their values, and by their specs' names where a side has several."""
    warnings = [*base.warnings, *new.warnings]
    if len(base.points) == len(new.points) == 1:
        return [Pair("", base.points[0], new.points[0])], warnings
    named = any(len({point.name for point in side.points}) > 1 for side in (base, new))
    before, after = (
        {(point.name if named else "", values_key(point.values)): point for point in side.points}
        for side in (base, new)
    )
    labels = {
        key: f"{key[0]} {show_values(point.values)}".strip() or point.name
        for key, point in (before | after).items()
    }
    pairs = [Pair(labels[key], point, after[key]) for key, point in before.items() if key in after]
    if not pairs:
        raise ResultError(
            f"{base.name} and {new.name} have no combination in common. Compare sweeps of the same "
            "specs, keys and values, or name the folders of two runs."
        )
    alone = [label for key, label in labels.items() if key not in before or key not in after]
    more = "; ..." if len(alone) > _NAMED_LEFTOVERS else ""
    message = (
        f"{counted(len(alone), 'combination')} ran on one side only, and went uncompared: "
        f"{'; '.join(alone[:_NAMED_LEFTOVERS])}{more}."
    )
    return pairs, [*warnings, Note("unmatched", message)] if alone else warnings


def is_generator_limited(run: ExperimentRun) -> bool:
    """Whether its figures may describe the generator."""
    return run.status == "inconclusive" and any(r.code not in _JUDGED_AFRESH for r in run.reasons)


def have_other_limits(base: Sequence[ExperimentRun], new: Sequence[ExperimentRun]) -> bool:
    """Whether a good request is not the same thing in all the runs."""

    def meaning(text: str) -> Rule | str:
        try:
            return replace(parse_limit(text), text="")
        except BadValue:  # a later release may have written it
            return text

    return len({frozenset(map(meaning, run.good)) for run in (*base, *new)}) > 1


def usable_runs(point: Point) -> list[ExperimentRun]:
    """The runs to compare. Generator-limited ones are left out if enough others remain."""
    sound = [run for run in point.counted if not is_generator_limited(run)]
    return sound if len(sound) >= FEWEST_RUNS else point.counted


def side_warnings(runs: list[ExperimentRun], side: str) -> Iterator[Note]:
    """What the runs of one side, "base" or "new", said of themselves."""
    noun = f"{side} run"
    if failed := [run for run in runs if run.status == "failed"]:
        why = failed[0].main_reason.message if failed[0].main_reason else ""
        message = f"{which_runs(failed, len(runs), noun)}, the spec's own SLO was missed. {why}"
        yield Note("runs_failed", message.strip())
    yield from warnings_of(runs, noun)


def pair_warnings(pair: Pair) -> Iterator[Note]:
    base, new = usable_runs(pair.base), usable_runs(pair.new)
    if min(len(base), len(new)) < FEWEST_RUNS:
        yield Note(
            "noise_unknown",
            "Run-to-run noise is unknown, so the intervals are over requests and may be far too "
            f"narrow. Make each side a sweep with {argument('repeat')} of {FEWEST_RUNS} "
            "or more.",
        )
    if {run.load_digest for run in base} != {run.load_digest for run in new}:
        yield Note(
            "loads_differ",
            "The two sides made different loads, which may explain any change. Check their stages, "
            "warm-up, models and [load].",
        )
    if have_other_limits(base, new):
        message = "The runs differ in slo.good, which may explain a change in good_rate or goodput."
        yield Note("good_differs", message)
    if len({run.scenarios is None for run in (*base, *new)}) > 1:
        yield Note(
            "scenarios_differ",
            "Only some of the runs had a scenario, so the same rate or users made different "
            "loads. Check their hooks.",
        )
    if {run.bodies_digest for run in base} != {run.bodies_digest for run in new}:
        yield Note(
            "bodies_differ",
            "The two sides sent different bodies, which may explain any change. If the bodies are "
            "drawn at random, give both sides one load.seed.",
        )
    if len(base) + len(new) < len(pair.base.runs) + len(pair.new.runs):
        yield Note(
            "runs_left_out",
            "Runs that were interrupted, or limited by the generator, were left out. The run "
            "counts show how many remain.",
        )
    if any(run.status == "interrupted" for run in (*base, *new)):
        yield Note("interrupted", "An interrupted run was compared, as far as it went.")
