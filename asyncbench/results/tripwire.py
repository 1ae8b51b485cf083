"""Checks the `stop_if` rules as the run goes."""

import math
from collections import deque
from collections.abc import Sequence

from asyncbench.core.errors import Note
from asyncbench.core.plan import Outline
from asyncbench.core.rules import Rule
from asyncbench.results.histogram import Histogram
from asyncbench.results.keys import Peak, Table
from asyncbench.results.measuring import read, show
from asyncbench.results.tally import Row, Tally, pool

_FEWEST_SAMPLES = 20
_RATES = ("error_rate", "throughput", "offered", "tokens_per_s")


class Tripwire:
    def __init__(self, outline: Outline) -> None:
        self._phases = outline.phases
        self._rules = outline.slo.stop_if
        # For each recent second: what ended in it, and how much of it lay in stages with load.
        self._window: deque[tuple[Row, float]] = deque(maxlen=math.ceil(outline.slo.window_s))
        self._so_far = Row()
        self._seconds = 0.0

    def check(self, second: int, tally: Tally, waiting: Sequence[Histogram]) -> Note | None:
        """`tally` is that second's, and `waiting` are the ages of the requests in flight."""
        if not self._rules:
            return None
        rows = {at: row for at, row in tally.rows(Table.PHASE) if not self._phases[at].warmup}
        if not rows and not self._window:
            return None
        ended = pool(rows.values())
        loaded_s = sum(
            _seconds_within(row, second)
            for at, row in rows.items()
            if not self._phases[at].is_pause
        )
        self._window.append((ended, loaded_s))
        self._so_far = pool([self._so_far, ended])
        self._seconds += sum(_seconds_within(row, second) for row in rows.values())
        recent = pool([row for row, _ in self._window])
        for rule in self._rules:
            value = self._value(rule, recent, waiting)
            if value is not None and rule.holds(value):
                return Note(
                    "stop_if",
                    f"Stopped after {second + 1} s because {rule.text}: it measured "
                    f"{show(rule, value)}. Look at the last seconds of the timeline for the cause.",
                )
        return None

    def _value(self, rule: Rule, recent: Row, waiting: Sequence[Histogram]) -> float | None:
        if not (rule.share or rule.metric in _RATES or rule.is_time):
            return read(rule, self._so_far, self._seconds).value
        loaded_s = sum(seconds for _, seconds in self._window)
        if not loaded_s and rule.metric in _RATES[1:]:
            return None
        overdue = 0
        if rule.metric == "latency" and rule.op in (">", ">="):
            overdue = sum(ages.count_above(rule.limit * 1000) for ages in waiting)
        reading = read(rule, recent, loaded_s, overdue=overdue)
        # A few users who all hang will never make up the 20.
        is_hung = len(self._window) == self._window.maxlen and overdue and not recent.requests
        return reading.value if reading.samples >= _FEWEST_SAMPLES or is_hung else None


def _seconds_within(phase: Row, second: int) -> float:
    start, end = phase.peak(Peak.START_US), phase.peak(Peak.END_US)
    if start is None or end is None:
        return 0.0
    return max(0.0, min(end / 1e6, second + 1) - max(start / 1e6, second))
