"""The terminal as an output: progress, messages, questions and signals."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from asyncbench.cli.printing import open_console
from asyncbench.cli.process import SIGNALS, interrupt
from asyncbench.cli.progress import ProgressView
from asyncbench.outputs.base import Caller, Interval, progress_of
from asyncbench.outputs.prompts import Prompts, Stopped, unless_stopped
from asyncbench.reports.figures import printable
from asyncbench.results.result import Result
from asyncbench.spec.model import Spec

T = TypeVar("T")


class ConsoleOutput(Caller):
    """Shows a command's progress on stderr. With `yes`, or with no terminal, it asks nothing."""

    needs_subprocess = True

    def __init__(self, *, quiet: bool = False, yes: bool = False) -> None:
        super().__init__()
        may_ask = not yes and sys.stdin and sys.stdin.isatty()
        self.prompts = Prompts(
            progress=None if quiet else self._write,
            urgent=self._write,
            confirm=self._confirm if may_ask else None,
            warning=self._warn,
        )
        self._quiet = quiet
        self._stderr = open_console(stderr=True)
        self._view = ProgressView(self._stderr)
        self._is_loading = False
        self._warned: set[str] = set()

    def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Runs `work` on a new loop. Meanwhile, a signal is a request to stop."""

        async def main() -> T:
            loop, token = asyncio.get_running_loop(), self.stop_token
            with (
                token.calling(self._say_stopping),
                SIGNALS.calling(lambda: loop.call_soon_threadsafe(token.request)),
            ):
                try:
                    return await work()
                finally:
                    self._view.close()

        return asyncio.run(main())

    def start(self, spec: Spec) -> None:
        self._is_loading = True

    def interval(self, interval: Interval) -> None:
        if not self._quiet:
            with suppress(OSError):  # a terminal that has gone must not end the run
                self._view.update(progress_of(interval))

    def stop(self, result: Result) -> None:
        self._is_loading = False
        self._view.close()

    def _say_stopping(self) -> None:
        if self.stop_token.requests == 1:
            in_flight = " Requests in flight get 5 s; Ctrl-C again cancels them."
            cause = ", since the AWS credentials are running out" if self.stop_token.reason else ""
            self.prompts.say(f"Stopping{cause}.{in_flight if self._is_loading else ''}")

    def _confirm(self, question: str) -> bool:
        self._view.close()
        try:
            with SIGNALS.calling(interrupt):  # first: a signal may follow the question at once
                self._write(question)
                print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
                return sys.stdin.readline().strip().lower() in ("y", "yes")
        except KeyboardInterrupt:
            self.stop_token.request()
            raise Stopped from None

    def _warn(self, text: str) -> None:
        if text not in self._warned:  # each run of a sweep has the same ones
            self._warned.add(text)
            self._write(f"Warning: {text}")

    def _write(self, text: str) -> None:
        with suppress(OSError):
            for line in text.splitlines():
                self._stderr.print(printable(line), markup=False, emoji=False, soft_wrap=True)


def with_console(work: Callable[[Prompts], Coroutine[Any, Any, T]], *, yes: bool = False) -> T:
    """Runs a command that makes no load. Ctrl-C cancels `work`, which clears up after itself."""
    console = ConsoleOutput(yes=yes)
    stopping = console.stop_token.requested
    try:
        return console.run(lambda: unless_stopped(stopping, work(console.prompts)))
    except Stopped:
        raise KeyboardInterrupt from None
