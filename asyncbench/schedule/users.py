"""How many users a closed loop has at each moment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asyncbench.core.plan import Phase, Share
from asyncbench.core.shapes.linear import counting
from asyncbench.core.units import NEVER, SECOND


@dataclass(frozen=True)
class UserSteps:
    """The number of users from each offset in a phase. The first offset is 0."""

    offsets_ns: NDArray[np.int64]
    users: NDArray[np.int64]

    def at(self, offset_ns: int) -> int:
        return int(self.users[self.offsets_ns.searchsorted(offset_ns, side="right") - 1])

    def user_seconds(self, start_ns: int, end_ns: int) -> float:
        first, last = self.offsets_ns.searchsorted((start_ns, end_ns), side="right").tolist()
        edges = np.concatenate(([start_ns], self.offsets_ns[first:last], [end_ns]))
        return float((np.diff(edges) / SECOND * self.users[first - 1 : last]).sum())


def user_steps(phase: Phase, previous: int, share: Share) -> UserSteps:
    """One worker's users through a phase. `previous` is the total that the last phase left."""
    if phase.is_preparation:
        # One worker makes all these calls, which keeps them in order.
        return UserSteps(np.zeros(1, np.int64), np.array([0 if share.index else int(phase.load)]))
    offsets, totals = _total_steps(phase, previous)
    return UserSteps(offsets, (totals - share.index + share.count - 1) // share.count)


def users_before(phases: Sequence[Phase]) -> list[int]:
    """The number of users that each phase starts with, over all workers."""
    totals = [0]
    for phase in phases:
        if phase.is_steered:
            totals[-1] = phase.users_before
        totals.append(int(_total_steps(phase, totals[-1])[1][-1]) if phase.kind == "users" else 0)
    return totals[:-1]


def _total_steps(phase: Phase, previous: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    duration_ns = phase.duration_ns or NEVER
    if phase.spawn_rate and previous != phase.load:
        totals = counting(previous, int(phase.load))[1:]
        offsets: NDArray[np.floating] = np.arange(len(totals)) * SECOND / phase.spawn_rate
    else:
        offsets, totals = phase.shape.user_steps(duration_ns)
    in_time = offsets < duration_ns
    return np.rint(offsets[in_time]).astype(np.int64), totals[in_time]
