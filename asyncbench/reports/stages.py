"""What a run's stages were asked to do, and how far they got."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from asyncbench.results.model import ResultData, StageStats

_WHOLE = 0.99  # the share of its planned time after which a stage was not cut short


def load_points(stage: StageStats) -> Sequence[float]:
    """The load that was asked for: one figure, a ramp's two, or all those of a curve."""
    load = stage.curve or (stage.rate if stage.users is None else stage.users)
    if load is None:
        return [stage.offered]
    return load if isinstance(load, list) else [load]


def loads_reached(result: ResultData, stage: StageStats) -> Sequence[float]:
    """`load_points`, up to where a curve was stopped or steered. A ramp's end is so already."""
    points = load_points(stage)
    if len(stage.curve or ()) < 2 or stage.duration_s >= _WHOLE * (
        whole_s := planned_s(result, stage)
    ):
        return points
    share, steps = math.modf((len(points) - 1) * stage.duration_s / whole_s)
    before, after = points[int(steps)], points[int(steps) + 1]
    last = before + share * (after - before)
    return [*points[: int(steps) + 1], last if stage.users is None else round(last)]


def planned_s(result: ResultData, stage: StageStats) -> float:
    """How long the stage was to last. One that was stopped or steered is shorter."""
    for ran, given in _planned(result):
        if ran is stage and isinstance(seconds := given.get("duration"), int | float):
            return max(stage.duration_s, seconds)
    return stage.duration_s


def unjudged_stages(result: ResultData) -> list[StageStats]:
    """The stages that had load and `judge = false`."""
    return [ran for ran, given in _planned(result) if ran.requests and not given.get("judge", True)]


def _planned(result: ResultData) -> Iterator[tuple[StageStats, dict[str, Any]]]:
    """Each planned stage that ran, with its table in the spec. A steered one has none."""
    planned = (stage for stage in result.stages if not stage.steered)
    return zip(planned, result.spec.get("stage") or [], strict=False)
