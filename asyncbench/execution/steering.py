"""Turns the changes that are asked of a run into commands for its workers."""

from asyncbench.core import limits
from asyncbench.core.plan import PlanMetadata
from asyncbench.engine.events import Steer
from asyncbench.engine.timetable import Timetable
from asyncbench.planning.changes import LoadChange, check_change, steered_phase


class ChangePlanner:
    """Keeps the run's timetable as its workers do, and adds each change to its phases.

    It never reads a clock. Only `check` may be called from another thread.
    """

    def __init__(self, metadata: PlanMetadata) -> None:
        self.is_finished = False
        self._metadata = metadata
        self._timetable = Timetable(metadata.phases)
        self._held: LoadChange | None = None  # until a warm-up that ends by a count has ended

    @property
    def has_left_the_plan(self) -> bool:
        return self.is_finished or self._metadata.phases[-1].is_steered

    def check(self, change: LoadChange, now: int) -> None:
        """Raises SpecError."""
        check_change(change, self._metadata.phases, self._timetable.phase_at(now))

    def start_at(self, at: int) -> Steer | None:
        """Notes that the next phase starts. Returns any change that was held, to take its place."""
        following = len(self._timetable.starts)
        self._timetable.start_at(at)
        if not self._held or self._must_run_whole(following):
            return None
        held, self._held = self._held, None
        return self._steer(held, at, following)

    def change(self, change: LoadChange, at: int) -> Steer | None:
        """The command to change the load at this instant, unless it is too early or too late."""
        phases, timetable = self._metadata.phases, self._timetable
        if self.is_finished or len(phases) >= limits.PHASES or at >= timetable.ends[-1]:
            return None
        current = timetable.phase_at(at)
        if any(map(self._must_run_whole, range(current, len(phases)))):
            self._held = change
            return None
        return self._steer(change, at, current)

    def finish(self, at: int) -> Steer:
        self.is_finished = True
        return Steer(at, len(self._metadata.phases), None)

    def _must_run_whole(self, phase: int) -> bool:
        return self._metadata.phases[phase].warmup and self._timetable.is_counted(phase)

    def _steer(self, change: LoadChange, at: int, current: int) -> Steer:
        phases, timetable = self._metadata.phases, self._timetable
        index, offset_ns = len(phases), max(0, at - timetable.starts[current])
        phase = steered_phase(change, phases, current, offset_ns, timetable.ends[-1] - at)
        self._metadata.add_phase(index, phase)
        timetable.replace_from(at, phase)
        return Steer(at, index, phase)
