"""When each phase begins and ends on this worker's clock."""

from bisect import bisect_right
from collections.abc import Sequence

from asyncbench.core.plan import Phase
from asyncbench.core.units import NEVER
from asyncbench.schedule.rates import durations_ns


class Timetable:
    """The phases' instants, up to the first that ends by a count. Its end is NEVER until known."""

    def __init__(self, phases: Sequence[Phase]) -> None:
        self._durations_ns = durations_ns(phases)
        self.starts: list[int] = []
        self.ends: list[int] = []

    @property
    def origin(self) -> int:
        return self.starts[0]

    def is_counted(self, phase: int) -> bool:
        return self._durations_ns[phase] is None

    def start_at(self, at: int) -> None:
        """Starts the next phase at this instant, and each later one that follows by time."""
        for duration_ns in self._durations_ns[len(self.starts) :]:
            self.starts.append(at)
            at = NEVER if duration_ns is None else at + duration_ns
            self.ends.append(at)
            if duration_ns is None:
                break

    def cut(self, at: int) -> None:
        """Ends the run early, at this instant."""
        begun = max(1, sum(start < at for start in self.starts))
        del self.starts[begun:], self.ends[begun:]
        self.ends[-1] = max(self.starts[-1], min(self.ends[-1], at))

    def phase_at(self, instant: int) -> int:
        """The last phase to have begun by then."""
        return max(0, bisect_right(self.starts, instant) - 1)
