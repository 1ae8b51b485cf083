"""The answer of a sweep: which settings passed, the best of them, and any knee."""

import math
from collections import Counter
from itertools import pairwise

from asyncbench.reports.document import Banner, ReportAnswer, Tone
from asyncbench.reports.figures import clipped, counted, number
from asyncbench.reports.grid import PointGrid
from asyncbench.reports.swept import LOAD_KEY, magnitude, value_text, values_text, varied_keys
from asyncbench.reports.views.answers.words import (
    ADD_A_RULE,
    listed,
    rules_of,
    sentences,
    tested,
    why,
)
from asyncbench.results.experiment import Experiment, Point, experiment_rules

_AS_GOOD = 0.05
_LISTED_VALUES = 5
_LISTED_SETTINGS = 4
_VALUE_CHARACTERS = 40
_LABEL_CHARACTERS = 160


def sweep_banner(experiment: Experiment, target: str) -> Banner:
    runs, grid = experiment.runs, PointGrid(experiment)
    counts = Counter(run.status for run in runs)
    tally = ", ".join(f"{size:,} {status}" for status, size in counts.most_common())
    inconclusive = [run for run in runs if run.status == "inconclusive"]
    details = [f"The first inconclusive run was {why(run)}" for run in inconclusive[:1]]
    points = [point for line in grid.lines for _, point in grid.along(line)]
    answer = ReportAnswer(
        tested(_what_ran(experiment), target, rules_of(experiment)),
        _held(experiment, points),
        _fell_short(points),
        _next_step(experiment, grid, points),
        _best(experiment, points),
        _knees(grid),
    )
    tone: Tone
    if counts["passed"] == len(runs):
        word, tone = "Finished", "good"
    elif counts["passed"]:
        word, tone = "Some passed", "doubtful"
    else:
        word, tone = "Nothing passed", "bad" if counts["failed"] else "doubtful"
    return Banner(word, tone, f"{counted(len(runs), 'run')}: {tally}.", details, answer=answer)


def _passed(point: Point) -> bool:
    return all(run.status == "passed" for run in point.counted)


def _failed(point: Point) -> bool:
    return any(run.status == "failed" for run in point.counted)


def _label(experiment: Experiment, point: Point) -> str:
    name = point.name if any(run.name != point.name for run in experiment.runs) else ""
    return clipped(f"{name} {values_text(point.values)}".strip() or point.name, _LABEL_CHARACTERS)


def _what_ran(experiment: Experiment) -> str:
    runs = experiment.runs
    names = list(dict.fromkeys(run.name for run in runs))
    parts = [f"The specs {listed(map(clipped, names))}"] if names[1:] else []
    for key in varied_keys(runs):
        values = [run.values[key] for run in runs if key in run.values]
        if all(magnitude(value) is not None for value in values):
            values.sort(key=lambda value: magnitude(value) or 0)
            texts = list(dict.fromkeys(value_text(key, value) for value in values))
            if len(texts) > _LISTED_VALUES:
                parts.append(f"{key} at {len(texts):,} values from {texts[0]} to {texts[-1]}")
                continue
        shown = (clipped(value_text(key, value), _VALUE_CHARACTERS) for value in values)
        parts.append(f"{key} at {listed(shown, _LISTED_VALUES)}")
    repeats = max(run.repeat for run in runs)
    what = "; ".join(parts) or "One setting"
    return f"{what}, in {repeats:,} rounds" if repeats > 1 else what


def _held(experiment: Experiment, points: list[Point]) -> str:
    passed = list(filter(_passed, points))
    if not passed:
        return "No setting passed in all its runs."
    if len(passed) == len(points):
        return "Every setting passed."
    share = f"{len(passed):,} of {len(points):,} settings passed"
    if len(passed) > _LISTED_SETTINGS:
        return f"{share}."
    return f"{share}: {listed(_label(experiment, point) for point in passed)}."


def _fell_short(points: list[Point]) -> str:
    if not (failed := list(filter(_failed, points))):
        return ""
    first = next(run for run in failed[0].counted if run.status == "failed")
    share = f"{len(failed):,} of {counted(len(points), 'setting')} failed"
    return f"{share}, {'such as' if failed[1:] else 'at'} {why(first)}"


def _mean(point: Point, figure: str, default: float = 0) -> float:
    return estimate.value if (estimate := point.estimate(figure)) else default


def _best(experiment: Experiment, points: list[Point]) -> str:
    """Of the settings that passed with nearly the highest throughput, that with the lowest p99."""
    has_limits = all(run.good for run in experiment.runs)
    figure, unit = ("goodput", "good/s") if has_limits else ("throughput", "ok/s")
    passed = [point for point in points if _passed(point) and _mean(point, figure)]
    if len(points) < 2 or not passed:
        return ""
    most = max(_mean(point, figure) for point in passed)
    rivals = [point for point in passed if _mean(point, figure) >= (1 - _AS_GOOD) * most]
    best = min(rivals, key=_p99)
    found = (
        f"{_label(experiment, best)}, with {number(_mean(best, figure))} {unit} and a p99 of "
        f"{number(_p99(best))} ms"
    )
    if len(rivals) == 1:
        return f"{found}, has the highest {figure} of those that passed."
    close = sum(point is not best and _is_as_fast(point, best) for point in rivals)
    return sentences(
        f"{found}, has the lowest p99 of the {len(rivals):,} that passed with nearly the highest "
        f"{figure}.",
        f"It is not clearly ahead of {close:,} of them." if close else "",
    )


def _p99(point: Point) -> float:
    return _mean(point, "latency_ms.p99", math.inf)


def _is_as_fast(point: Point, best: Point) -> bool:
    own, other = (each.estimate("latency_ms.p99") for each in (point, best))
    if not own or not other:
        return False
    overlaps = math.isfinite(own.high + other.high) and own.low <= other.high
    return overlaps or own.value <= (1 + _AS_GOOD) * other.value


def _knees(grid: PointGrid) -> str:
    if not (knees := grid.knees()):
        return ""
    places = (
        f"near {number(knee.throughput)} ok/s from {grid.key}={knee.tick}"
        + (f" for {clipped(knee.line)}" if len(grid.lines) > 1 else "")
        for knee in knees
    )
    return f"Throughput stops rising {listed(places, 2)}."


def _next_step(experiment: Experiment, grid: PointGrid, points: list[Point]) -> str:
    if not any(map(_passed, points)):
        if not any(map(_failed, points)):
            return "Deal with the reasons below, and run it again."
        return "Open a failed run's report for the cause, or sweep gentler values."
    if search := _search_to_make(grid):
        return f"To find the limit, run asyncbench search with {search}."
    if not experiment_rules(experiment):
        return f"Only errors could fail a run. {ADD_A_RULE}"
    if all(map(_passed, points)) and LOAD_KEY.fullmatch(grid.key) and not grid.knees():
        return f"No limit was reached, so try higher values of {grid.key}."
    if all(run.repeat == 1 for run in experiment.runs):
        return "Each setting ran once. Use --repeat 3 before relying on a small difference."
    return "Use the best setting, or a cheaper one that passed."


def _search_to_make(grid: PointGrid) -> str:
    """The option that searches the one gap between passing and failing values, if there is one."""
    if not grid.is_numeric or len(grid.lines) != 1:
        return ""
    [line] = grid.lines
    decided = [point for _, point in grid.along(line) if _passed(point) or _failed(point)]
    gaps = [(low, high) for low, high in pairwise(decided) if _passed(low) != _passed(high)]
    if len(gaps) != 1:
        return ""
    low, high = (point.values[grid.key] for point in gaps[0])
    is_searchable = not any(isinstance(end, str) and "%" in end for end in (low, high))
    if not is_searchable or (type(low) is type(high) is int and high - low == 1):
        return ""
    return f"--{'max' if _passed(gaps[0][0]) else 'min'} {grid.key}={low}..{high}"
