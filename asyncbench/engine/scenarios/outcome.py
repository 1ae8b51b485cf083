"""Works out how a round ended, from its calls and from the scenario itself."""

from asyncbench.core.call import Call
from asyncbench.core.request import Outcome
from asyncbench.metrics.hook_figures import NO_BOUND, HookFigures
from asyncbench.metrics.keys import WorkerCounter

_UNANSWERED = (Outcome.TIMEOUT, Outcome.DROPPED)


class RoundOutcome:
    """Counts a round once it has returned and its calls have ended, which may be later."""

    __slots__ = (
        "_duration_ns", "_figures", "_hooks_ns", "_is_cancelled", "_is_unanswered", "_lag_ns",
        "_open", "_phase", "has_failed",
    )  # fmt: skip

    def __init__(self, figures: HookFigures, phase: int) -> None:
        self._figures, self._phase = figures, phase
        self.has_failed = self._is_unanswered = self._is_cancelled = False
        self._duration_ns = self._lag_ns = self._hooks_ns = 0
        self._open = 1  # the scenario, and its calls that are not counted yet

    def call_started(self) -> None:
        if self._open:  # else it is from a task that the round left behind
            self._open += 1

    def call_counted(self, call: Call) -> None:
        if failure := call.extend().failure:
            self.has_failed |= failure.outcome is not Outcome.CANCELLED
            self._is_unanswered |= failure.outcome in _UNANSWERED
        self._lag_ns += (call.sent or call.end) - call.due - call.waited
        self._close_one()

    def scenario_ended(self, duration_ns: int, hooks_ns: int, *, is_cancelled: bool) -> None:
        """`hooks_ns` of its duration were spent in slow hooks, its own or another user's."""
        self._duration_ns, self._hooks_ns, self._is_cancelled = duration_ns, hooks_ns, is_cancelled
        self._close_one()

    def _close_one(self) -> None:
        if self._open:
            self._open -= 1
            if not self._open:
                self._count()

    def _count(self) -> None:
        best_ns = max(0, self._duration_ns - max(self._lag_ns, self._hooks_ns))
        if self.has_failed:
            end = WorkerCounter.SCENARIOS_FAILED
            best_ns = best_ns if self._is_unanswered or self._is_cancelled else NO_BOUND
        elif self._is_cancelled:
            end = WorkerCounter.SCENARIOS_CANCELLED
        else:
            end = WorkerCounter.SCENARIOS_OK
        self._figures.add_scenario(self._phase, end, self._duration_ns, best_ns)
