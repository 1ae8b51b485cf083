"""The engine's clock and alarms. Tests replace them, to run a schedule exactly and at once."""

import asyncio
import gc
import math
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import perf_counter_ns
from typing import Protocol

from asyncbench.core.units import MILLISECOND, NEVER, SECOND

# Timers step in milliseconds and may fire early; on Windows a step is nearly sixteen.
_SPIN_MARGIN_NS = 17 * MILLISECOND if sys.platform == "win32" else 3 * MILLISECOND // 2
_SCHEDULER_STATISTICS = Path("/proc/thread-self/schedstat")


class Alarm(Protocol):
    def set(self, when_ns: int) -> None:
        """Replaces any earlier setting. It never rings early, and never from inside `set`."""

    def cancel(self) -> None: ...


class Clock(Protocol):
    now: Callable[[], int]

    def alarm(self, callback: Callable[[], None], *, exact: bool = False) -> Alarm: ...

    def busy_ns(self) -> int:
        """Time so far spent on the CPU or waiting for it, less what was spent spinning."""

    def slept_ns(self) -> int:
        """How long the machine has been suspended since this clock was made."""


class LoopClock:
    """The real clock. With `spin`, for a loop of our own, exact alarms poll just before ringing."""

    def __init__(self, *, spin: bool, on_error: Callable[[BaseException], None]) -> None:
        self.now = perf_counter_ns
        self.loop = asyncio.get_running_loop()
        self.on_error = on_error
        self.spun_ns = 0
        self.idle_turn_ns = 50_000  # the quickest turn of the loop seen yet
        self.last_spin_ns = 0
        self._spin = spin
        self._starved_ns = 0
        self._suspended_ns = _suspended_ns()

    def alarm(self, callback: Callable[[], None], *, exact: bool = False) -> Alarm:
        return _LoopAlarm(self, callback, _SPIN_MARGIN_NS if exact and self._spin else 0)

    def busy_ns(self) -> int:
        # Waiting for a CPU counts as busy, or a starved worker would look idle.
        with suppress(OSError, IndexError):  # only Linux tells
            self._starved_ns = int(_SCHEDULER_STATISTICS.read_bytes().split()[1])
        return time.thread_time_ns() + self._starved_ns - self.spun_ns

    def slept_ns(self) -> int:
        return _suspended_ns() - self._suspended_ns


def _suspended_ns() -> int:
    """Grows while the machine sleeps. Outside Linux, setting the time of day moves it too."""
    boot_clock = getattr(time, "CLOCK_BOOTTIME", None)
    running = time.time_ns() if boot_clock is None else time.clock_gettime_ns(boot_clock)
    return running - perf_counter_ns()


class _LoopAlarm:
    __slots__ = ("_callback", "_clock", "_handle", "_margin_ns", "_when_ns")

    def __init__(self, clock: LoopClock, callback: Callable[[], None], margin_ns: int) -> None:
        self._clock = clock
        self._callback = callback
        self._margin_ns = margin_ns
        self._when_ns = NEVER
        self._handle: asyncio.Handle | None = None

    def set(self, when_ns: int) -> None:
        if self._handle is not None:
            if when_ns == self._when_ns:
                return
            self._handle.cancel()
        self._when_ns = when_ns
        self._wait(when_ns - perf_counter_ns())

    def cancel(self) -> None:
        if self._handle is not None:
            self._handle.cancel()
            self._handle = None

    def _wait(self, left_ns: int) -> None:
        if left_ns <= self._margin_ns:
            self._handle = self._clock.loop.call_soon(self._wake)
        else:
            sleep_ms = math.ceil((left_ns - self._margin_ns) / MILLISECOND)
            self._handle = self._clock.loop.call_later(sleep_ms * MILLISECOND / SECOND, self._wake)

    def _wake(self) -> None:
        clock = self._clock
        now = perf_counter_ns()
        if self._margin_ns:
            # A turn of the loop that was hardly slower than the quickest did no work.
            turn_ns = now - clock.last_spin_ns
            clock.last_spin_ns = now
            if turn_ns < 3 * clock.idle_turn_ns:
                clock.spun_ns += turn_ns
                clock.idle_turn_ns = max(1500, min(turn_ns, clock.idle_turn_ns))
        if now < self._when_ns:
            self._wait(self._when_ns - now)
            return
        self._handle = None
        try:
            self._callback()
        except Exception as error:
            clock.on_error(error)


class CollectorTimer:
    """Adds up Python's garbage collections, so that a hook is not blamed for one that it met."""

    def __init__(self, clock: Clock) -> None:
        self.total_ns = self._began = 0
        self._now = clock.now

    def start(self) -> None:
        gc.callbacks.append(self._note)

    def stop(self) -> None:
        with suppress(ValueError):  # it never started
            gc.callbacks.remove(self._note)

    def net_now(self) -> int:
        """The time, on a clock that stands still during collections."""
        return self._now() - self.total_ns

    def _note(self, step: str, details: object) -> None:
        if step == "start":
            self._began = self._now()
        elif self._began:
            self.total_ns += self._now() - self._began
