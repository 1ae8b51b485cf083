"""What SIGINT and SIGTERM mean at each moment of a command."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Action = Callable[[], object]
_STOP_SIGNALS = [
    number
    for number in signal.Signals
    if number.name in ("SIGINT", "SIGTERM", "SIGBREAK", "SIGHUP")
]


def interrupt() -> None:
    raise KeyboardInterrupt


class Signals:
    """A signal is held until the command says what to do with it. A second one will not wait."""

    def __init__(self) -> None:
        self._action: Action | None = None
        self._is_held = False

    def install(self) -> None:
        for number in _STOP_SIGNALS:
            is_under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
            if not is_under_nohup:
                signal.signal(number, self._received)

    def ignore(self) -> None:
        """For the last moments: Python restores the defaults, which spoil the exit code."""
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
