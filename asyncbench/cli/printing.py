"""Writing to the terminal."""

import sys

from rich.console import Console, RenderableType

from asyncbench.reports.terminal import WIDTH


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit, and a run would lose its results for want of a reader."""
        self.quiet = True


def open_console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    return _Console(stderr=stderr, highlight=False, width=None if stream.isatty() else WIDTH)


def print_for_people(renderable: RenderableType) -> None:
    open_console().print(renderable)


def write_stdout(content: bytes) -> None:
    """For programs: UTF-8 and the line ends as given, whatever the platform."""
    sys.stdout.flush()
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()
