"""Turns the warm-up and the stages into the phases of a plan."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from asyncbench.core import limits
from asyncbench.core.plan import Phase, Trace
from asyncbench.core.shapes import is_by_request, shape_of, total_rate
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.spec.model import Spec
from asyncbench.spec.problems import refusal
from asyncbench.spec.sections import Stage, StageEnd, Warmup
from asyncbench.spec.values import nanoseconds

_CALIBRATION_CALLS = 3  # for each `chat`, as a rule


def plan_phases(
    spec: Spec, traces: Mapping[int, Trace], requests: Sequence[str], model_count: int
) -> list[Phase]:
    """The warm-up's phases, then one for each stage. `traces` are by the stage's index."""
    stages = [
        _stage(stage.name or f"stage {index + 1}", stage, traces.get(index), requests)
        for index, stage in enumerate(spec.stage)
    ]
    phases = [*(_warmup(spec.warmup, stages, model_count) if spec.warmup else ()), *stages]
    if chats := sum(request.chat is not None for request in spec.request):
        calls = _CALIBRATION_CALLS * chats
        phase = Phase("calibration", "calibration", 1, 1, requests=calls, warmup=True, judge=False)
        phases.insert(0, phase)
    # The stages choose first, so that one called "warm-up" keeps its name.
    order = sorted(range(len(phases)), key=lambda index: phases[index].warmup)
    names = dict(zip(order, distinct(phases[index].name for index in order), strict=True))
    return [replace(phase, name=names[index]) for index, phase in enumerate(phases)]


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with (2), (3) and so on after those that repeat."""
    taken: dict[str, None] = {}
    for name in names:
        candidate, number = name, 1
        while candidate in taken:
            number += 1
            candidate = f"{name} ({number})"
        taken[candidate] = None
    return list(taken)


def _stage(name: str, stage: Stage, trace: Trace | None, requests: Sequence[str]) -> Phase:
    if trace is not None:
        rows, last_ns = len(trace.offsets_ns), int(trace.offsets_ns[-1])
        # Like a counted stage, it lasts until the next request would be due.
        gap_ns = last_ns // (rows - 1) if last_ns else SECOND
        duration_ns = last_ns + max(min(gap_ns, SECOND), MILLISECOND)
        rate = rows * SECOND / duration_ns
        return Phase(name, "replay", rate, rate, duration_ns, judge=stage.judge)
    is_open = stage.rate is not None
    shape = shape_of(total_rate(stage.rate) if is_open else stage.users)
    own_rates = stage.rate if is_by_request(stage.rate) else {}
    phase = Phase(
        name,
        "rate" if is_open else "users",
        *shape.ends,
        spawn_rate=stage.spawn_rate,
        judge=stage.judge,
        shape_value=shape.value,
        request_rates=tuple((requests.index(name), rate) for name, rate in own_rates.items()),
    )
    return _with_end(phase, stage)


def _with_end(phase: Phase, end: StageEnd) -> Phase:
    return replace(
        phase,
        duration_ns=None if end.duration is None else nanoseconds(end.duration),
        requests=end.requests,
        requests_per_user=end.requests_per_user,
    )


def _warmup(warmup: Warmup, stages: list[Phase], model_count: int) -> Iterable[Phase]:
    if warmup.each_model:
        if not model_count:
            raise refusal("warmup.each_model", "is set, but there are no models", "add [models]")
        calls, at_once = warmup.each_model * model_count, warmup.each_model_concurrency
        phase = Phase("each model", "each_model", at_once, at_once, requests=calls)
        yield replace(phase, warmup=True, judge=False)
    if not (nanoseconds(warmup.duration or 0) or warmup.requests or warmup.requests_per_user):
        return
    load = warmup.users if warmup.rate is None else warmup.rate
    is_open = warmup.rate is not None
    request_rates: tuple[tuple[int, float], ...] = ()
    if load is None:
        first = next((stage for stage in stages if not stage.is_pause), None)
        if first is None:
            raise refusal("warmup", "has no load, and every stage is a pause", "give rate or users")
        points, is_open = first.shape.points, first.is_open
        load = min(filter(None, points), default=first.peak_load)
        share = Fraction(points.index(load), len(points) - 1) if load in points else Fraction(0)
        request_rates = tuple(
            (at, float(shape_of(rate).at(share))) for at, rate in first.request_rates
        )
        if is_open and (warmup.requests or 0) / load * SECOND > limits.DURATION_NS:
            message = "would take over a year at the first stage's rate"
            raise refusal("warmup.requests", message, "give a rate here, or send fewer")
    phase = Phase("warm-up", "rate" if is_open else "users", load, load, warmup=True, judge=False)
    yield _with_end(replace(phase, request_rates=request_rates), warmup)
