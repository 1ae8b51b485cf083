"""Checks the `stop_if` rules as the run goes."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from asyncbench.core.errors import Note
from asyncbench.core.plan import PlanMetadata
from asyncbench.core.slo import PER_SECOND, Rule
from asyncbench.metrics.histogram import Histogram
from asyncbench.metrics.keys import Peak, TallyTable
from asyncbench.metrics.tally import Tally, TallyRow, merge_rows
from asyncbench.results.model import Cause
from asyncbench.results.verdict.rules import measure, show

_FEWEST_SAMPLES = 20


class StopReason(NamedTuple):
    cause: Cause
    note: Note


class StopIfMonitor:
    """Checks the rules over a sliding window of seconds, or for counts, over the run so far."""

    def __init__(self, metadata: PlanMetadata) -> None:
        self._phases = metadata.phases
        self._rules = metadata.slo.stop_if
        # For each recent second: what ended in it, and how much of it lay in stages with load.
        self._window: deque[tuple[TallyRow, float]] = deque()
        self._window_s = math.ceil(metadata.slo.window_s)
        self._recent = self._so_far = TallyRow()
        self._seconds = 0.0

    def check(self, second: int, tally: Tally, waiting: Sequence[Histogram]) -> StopReason | None:
        """Adds a second's tally, and checks. `waiting` are the ages of the requests in flight."""
        if not self._rules:
            return None
        rows = {at: row for at, row in tally.rows(TallyTable.PHASE) if not self._phases[at].warmup}
        if not rows and not self._window:
            return None
        ended = merge_rows(rows.values())
        loaded_s = sum(
            _seconds_within(row, second)
            for at, row in rows.items()
            if not self._phases[at].is_pause
        )
        self._slide(ended, loaded_s)
        self._so_far = merge_rows([self._so_far, ended])
        self._seconds += sum(_seconds_within(row, second) for row in rows.values())
        for rule in self._rules:
            value = self._value(rule, waiting)
            if value is not None and rule.holds(value):
                message = (
                    f"Stopped after {second + 1} s because {rule.text}: it measured "
                    f"{show(rule, value)}. Look at the last seconds of the timeline for the cause."
                )
                cause: Cause = "early_stop" if rule.early_stop else "stop_if"
                return StopReason(cause, Note("stop_if", message))
        return None

    def _slide(self, ended: TallyRow, loaded_s: float) -> None:
        """Moves the window on by adding and subtracting, since merging a long one is too slow."""
        self._window.append((ended, loaded_s))
        counts = merge_rows([self._recent, ended])
        if len(self._window) > self._window_s:
            counts = counts.without(self._window.popleft()[0])
        extremes = merge_rows([TallyRow(peaks=row.peaks) for row, _ in self._window])
        self._recent = TallyRow(counts.sums, extremes.peaks)

    def _value(self, rule: Rule, waiting: Sequence[Histogram]) -> float | None:
        if not (rule.is_fraction or rule.metric in PER_SECOND or rule.is_time):
            return measure(rule, self._so_far, self._seconds).value
        loaded_s = sum(seconds for _, seconds in self._window)
        is_full = len(self._window) == self._window_s
        # The first responses take time to come, so a healthy target's first seconds read low.
        if rule.metric in PER_SECOND and (not loaded_s or (rule.is_ceiling and not is_full)):
            return None
        overdue = 0
        if rule.metric == "latency" and rule.op in (">", ">="):
            overdue = sum(ages.count_above(rule.limit * 1000) for ages in waiting)
        measured = measure(rule, self._recent, loaded_s, overdue=overdue)
        # A few users who all hang would never reach the fewest samples.
        is_hung = is_full and overdue and not self._recent.requests
        return measured.value if measured.samples >= _FEWEST_SAMPLES or is_hung else None


def _seconds_within(phase: TallyRow, second: int) -> float:
    start, end = phase.peak(Peak.START_US), phase.peak(Peak.END_US)
    if start is None or end is None:
        return 0.0
    return max(0.0, min(end / 1e6, second + 1) - max(start / 1e6, second))
