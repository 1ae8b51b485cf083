"""A change of load during a run: its checks, and the phase that it becomes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from asyncbench.core import limits
from asyncbench.core.errors import SpecError
from asyncbench.core.plan import Phase, Share
from asyncbench.core.shapes import shape_of
from asyncbench.planning.phases import distinct
from asyncbench.schedule.rates import durations_ns, rate_curves
from asyncbench.schedule.users import user_steps, users_before
from asyncbench.spec.problems import refusal
from asyncbench.spec.sections import Stage
from asyncbench.spec.values import nanoseconds


@dataclass(frozen=True)
class LoadChange:
    """A steady load to go on with, in requests a second or in users."""

    load: float
    is_open: bool
    spawn_rate: float | None = None
    duration_ns: int | None = None  # None is until the planned end


def load_change(
    *, rate: Any = None, users: Any = None, spawn_rate: Any = None, duration: Any = None
) -> LoadChange:
    """The change that these keys of a stage ask for. Raises SpecError."""
    if (rate is None) == (users is None):
        raise refusal("set", "needs either rate or users", "write set(rate=200), or set(users=50)")
    if rate is not None and spawn_rate is not None:
        raise refusal("spawn_rate", "is for users, not for a rate", "leave it out")
    try:
        stage = Stage(rate=rate, users=users, spawn_rate=spawn_rate, duration=duration)
    except SpecError as error:
        named = (replace(each, key=each.key.removeprefix("stage.")) for each in error.problems)
        raise SpecError(named) from None
    key, load = ("users", stage.users) if rate is None else ("rate", stage.rate)
    if not isinstance(load, int | float):
        raise refusal(key, "must be one figure", "plan a ramp or a curve as a stage of the spec")
    duration_ns = None if stage.duration is None else nanoseconds(stage.duration)
    return LoadChange(load, rate is not None, stage.spawn_rate, duration_ns)


def check_change(change: LoadChange, phases: Sequence[Phase], current: int) -> None:
    """Raises SpecError if a run that is in its `current` phase cannot take the change."""
    if change.is_open != phases[-1].is_open:
        given, wanted = ("rate", "users") if change.is_open else ("users", "rate")
        loop = "a closed" if change.is_open else "an open"
        raise refusal(given, f"cannot be set, since this run is {loop} loop", f"set {wanted}")
    if len(phases) >= limits.PHASES:
        cause = f"cannot be changed again, since a run has at most {limits.PHASES:,} stages"
        raise refusal("the load", cause, "change it less often, or plan a curve")
    if change.duration_ns is None and not phases[-1].is_steered:
        ahead = [phase for phase in phases[current:] if not phase.warmup]
        if None in durations_ns(ahead):
            cause = "is needed, since the plan ends by a count of requests and not at a known time"
            raise refusal("duration", cause, 'say how long to go on, such as "5m"')


def steered_phase(
    change: LoadChange, phases: Sequence[Phase], current: int, offset_ns: int, left_ns: int
) -> Phase:
    """The phase that takes over `offset_ns` into the `current` one, with `left_ns` to go."""
    users, due = 0, 0.0
    if curve := rate_curves(phases).get(current):
        due = round(curve.first - curve.lead + curve.area_at(offset_ns), 6)
    elif phases[current].kind == "users":
        steps = user_steps(phases[current], users_before(phases)[current], Share())
        users = steps.at(offset_ns - 1) if offset_ns else users_before(phases)[current]
    replaced = _stage_with_load(phases, current)
    name = f"rate {change.load:,.10g}" if change.is_open else f"users {change.load:,}"
    return Phase(
        distinct([*(phase.name for phase in phases), name if change.load else "pause"])[-1],
        "rate" if change.is_open else "users",
        change.load,
        change.load,
        change.duration_ns or left_ns,
        spawn_rate=change.spawn_rate,
        request_rates=_in_proportion(phases[replaced], change.load),
        replaces=replaced,
        users_before=users,
        due_before=due,
    )


def _stage_with_load(phases: Sequence[Phase], current: int) -> int:
    """The planned stage whose models and requests go on: the latest with load, or else the next."""
    if (replaced := phases[current].replaces) is not None:
        return replaced
    nearest_first = [*range(current, -1, -1), *range(current + 1, len(phases))]
    loaded = (at for at in nearest_first if not (phases[at].warmup or phases[at].is_pause))
    return next(loaded, current)


def _in_proportion(stage: Phase, rate: float) -> tuple[tuple[int, float], ...]:
    """A rate shared among the requests, if the stage gives each a rate of its own."""
    means = {request: shape_of(own).mean for request, own in stage.request_rates}
    if not (whole := sum(means.values())):
        return ()
    return tuple((at, float(Fraction(str(rate)) * mean / whole)) for at, mean in means.items())
