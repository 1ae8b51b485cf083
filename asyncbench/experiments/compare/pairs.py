"""Pairs the runs of a comparison's two sides, and warns of whatever else differs."""

from collections.abc import Iterator
from dataclasses import dataclass

from asyncbench.core.errors import Note, ResultError, argument
from asyncbench.experiments.compare.intervals import FEWEST_RUNS
from asyncbench.experiments.compare.sides import Side
from asyncbench.reports.figures import counted
from asyncbench.results.experiment import (
    ExperimentRun,
    Point,
    show_values,
    values_key,
)

_NAMED_LEFTOVERS = 5


@dataclass(frozen=True)
class Pair:
    label: str
    base: Point
    new: Point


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
    """Whether its figures may describe the generator. Too few samples are judged afresh."""
    return run.status == "inconclusive" and any(r.code != "too_few_samples" for r in run.reasons)


def usable_runs(point: Point) -> list[ExperimentRun]:
    """The runs to compare. Generator-limited ones are left out if enough others remain."""
    sound = [run for run in point.counted if not is_generator_limited(run)]
    return sound if len(sound) >= FEWEST_RUNS else point.counted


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
