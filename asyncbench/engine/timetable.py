"""When each phase begins and ends on this worker's clock."""

from bisect import bisect_right
from collections.abc import Sequence

from asyncbench.core.plan import Phase
from asyncbench.core.units import NEVER
from asyncbench.schedule.rates import durations_ns


class Timetable:
    """The phases' instants, up to the first that ends by a count. Its end is NEVER until known."""

    def __init__(self, phases: Sequence[Phase]) -> None:
        self.durations_ns = durations_ns(phases)
        self.skipped: set[int] = set()  # by a change of load; they start and end at once
        self.starts: list[int] = []
        self.ends: list[int] = []

    @property
    def origin(self) -> int:
        return self.starts[0]

    @property
    def has_more(self) -> bool:
        """Whether any phase has yet to be given its start."""
        return len(self.starts) < len(self.durations_ns)

    def is_counted(self, phase: int) -> bool:
        return self.durations_ns[phase] is None

    def start_at(self, at: int) -> None:
        """Starts the next phase at this instant, and each later one that follows by time."""
        for duration_ns in self.durations_ns[len(self.starts) :]:
            self.starts.append(at)
            at = NEVER if duration_ns is None else at + duration_ns
            self.ends.append(at)
            if duration_ns is None:
                break

    def after(self, phase: int) -> int | None:
        """The next phase to run, if there is one."""
        later = range(phase + 1, len(self.durations_ns))
        return next((each for each in later if each not in self.skipped), None)

    def replace_from(self, at: int, following: Phase | None) -> None:
        """Ends the plan at this instant, and goes on with a phase that ends by time, if given."""
        begun = max(1, sum(start < at for start in self.starts))
        unbegun = range(begun, len(self.durations_ns))
        self.skipped.update(unbegun)
        self.starts[begun:] = self.ends[begun:] = [at] * len(unbegun)
        self.ends[:] = [min(end, at) for end in self.ends]
        self.durations_ns = [end - start for start, end in zip(self.starts, self.ends, strict=True)]
        if following:
            self.durations_ns.append(following.duration_ns)
            self.start_at(at)

    def cut(self, at: int) -> None:
        """Ends the run early, at this instant."""
        begun = max(1, sum(start < at for start in self.starts))
        del self.starts[begun:], self.ends[begun:]
        self.ends[-1] = max(self.starts[-1], min(self.ends[-1], at))

    def phase_at(self, instant: int) -> int:
        """The last phase to have begun by then."""
        phase = max(0, bisect_right(self.starts, instant) - 1)
        while phase in self.skipped:
            phase -= 1
        return phase
