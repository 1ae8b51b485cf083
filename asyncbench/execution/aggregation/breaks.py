"""Spreads each second's statistics out in time, so that they do not hold the load up."""

import time

_SHORTEST_STEP_S = 0.002
_BREAK_FOR_EACH_S = 5  # of work: a sender with a fifth of its core to spare has then caught up
_LONGEST_FIRST_BREAK_S = 0.04
_LAST_BREAK_ENDS_S = 0.2


class Breaks:
    """The breaks that a thread takes between the steps of one second's work.

    That work takes tens of milliseconds at a high rate, on a core or an interpreter that a sender
    may share. Done in one piece, it leaves a backlog that takes several times as long to clear.
    """

    def __init__(self) -> None:
        self._end_by = self._worked_s = self._longest_s = 0.0

    def begin_second(self) -> None:
        """Starts with a break too, since the workers have just done a step of their own."""
        self._end_by = time.perf_counter() + _LAST_BREAK_ENDS_S
        first_s, self._longest_s = min(self._longest_s, _LONGEST_FIRST_BREAK_S), 0.0
        if first_s:
            time.sleep(first_s)
        self._worked_s = time.thread_time()

    def take(self) -> None:
        """Sleeps in proportion to the work since the last break, unless that was little."""
        step_s = time.thread_time() - self._worked_s
        if step_s >= _SHORTEST_STEP_S:
            wanted_s = _BREAK_FOR_EACH_S * step_s
            time.sleep(max(0, min(wanted_s, self._end_by - time.perf_counter())))
            self._longest_s = max(self._longest_s, wanted_s)
            self._worked_s += step_s
