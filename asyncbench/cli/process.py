"""The command as a process: its exit codes, its signals, and its stdout and stderr."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path

Action = Callable[[], object]
_STOP_SIGNALS = [
    number
    for number in signal.Signals
    if number.name in ("SIGINT", "SIGTERM", "SIGBREAK", "SIGHUP")
]


class Exit(IntEnum):
    PASSED = 0
    FAILED = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    COULD_NOT_START = 4
    BUG = 70
    INTERRUPTED = 130


def exit_for(status: str) -> Exit:
    return Exit[status.upper()]


def interrupt() -> None:
    raise KeyboardInterrupt


class Signals:
    """Handles the stop signals. One that has no action yet is held; a second interrupts."""

    def __init__(self) -> None:
        self._action: Action | None = None
        self._is_held = False

    def install(self) -> None:
        for number in _STOP_SIGNALS:
            is_under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
            if not is_under_nohup:
                signal.signal(number, self._received)

    def ignore(self) -> None:
        """Ignores them from now on. Python would restore the defaults, and spoil the exit code."""
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    @contextmanager
    def calling(self, action: Action) -> Iterator[None]:
        before, self._action = self._action, action
        try:
            if self._is_held:
                self._is_held = False
                action()
            yield
        finally:
            self._action = before

    def _received(self, number: int, frame: object) -> None:
        if self._action:
            self._action()
        elif self._is_held:
            interrupt()
        else:
            self._is_held = True


SIGNALS = Signals()


@contextmanager
def forgiving_stdio() -> Iterator[None]:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # it was closed before we started
            setattr(sys, name, Path(os.devnull).open("w", encoding="utf-8"))  # noqa: SIM115
        if reconfigure := getattr(getattr(sys, name), "reconfigure", None):
            reconfigure(errors="backslashreplace")
    try:
        yield
    finally:
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:  # Python would try again as it leaves, and exit with 120
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
