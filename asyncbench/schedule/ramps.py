"""How far a stage's ramp got, where the stage ended before the ramp did."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from asyncbench.core.errors import Note
from asyncbench.core.plan import Phase, Share
from asyncbench.core.units import MILLISECOND
from asyncbench.schedule.users import user_steps, users_before


def loads_reached(
    phases: Sequence[Phase], lengths_ns: Mapping[int, int]
) -> dict[int, tuple[float, float]]:
    """The first and last load of each phase whose ramp did not fit in its length, by phase."""
    previous, reached = users_before(phases), {}
    for index, length_ns in lengths_ns.items():
        phase = phases[index]
        ends = (phase.load, phase.end_load)
        if phase.kind == "users":
            steps = user_steps(phase, previous[index], Share())
            ends = (steps.at(0), steps.at(max(0, length_ns - 1)))
        elif not phase.shape.is_steady and length_ns + MILLISECOND < (phase.duration_ns or 0):
            last = phase.shape.at(Fraction(length_ns, phase.duration_ns or 1))
            ends = (phase.load, _to_six_digits(float(last)))
        if ends[1] != phase.end_load:
            reached[index] = ends
    return reached


def _to_six_digits(rate: float) -> float:
    return float(f"{rate:.6g}")


def unfinished_ramp_warnings(
    phases: Sequence[Phase], lengths_ns: Mapping[int, int]
) -> Iterator[Note]:
    """A warning if `spawn_rate` is too low for any phase to reach its users in its length."""
    spawning = {index: length for index, length in lengths_ns.items() if phases[index].spawn_rate}
    if not spawning or not (reached := loads_reached(phases, spawning)):
        return
    index, *others = reached
    phase = phases[index]
    more = f" The same goes for {len(others):,} more of the stages." if others else ""
    yield Note(
        "ramp_not_finished",
        f"The ramp of {phase.name!r} is not finished when the stage ends: at a spawn rate of "
        f"{phase.spawn_rate:g} the users get to {reached[index][1]:,}, and not to "
        f"{phase.load:,}.{more} Raise the spawn rate, or make the stage longer.",
    )
