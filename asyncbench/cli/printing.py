"""Writes to stdout, for people and for programs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import orjson
from rich.console import Console, RenderableType

from asyncbench.core.errors import ResultError
from asyncbench.reports.render.terminal import WIDTH


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Goes quiet. Rich would exit, and the run would lose its results."""
        self.quiet = True


def open_console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    return _Console(stderr=stderr, highlight=False, width=None if stream.isatty() else WIDTH)


def print_for_people(renderable: RenderableType) -> None:
    with _explaining_failure():
        open_console().print(renderable)


def print_json(document: object, *, indent: bool = False) -> None:
    option = orjson.OPT_APPEND_NEWLINE | (orjson.OPT_INDENT_2 if indent else 0)
    write_stdout(orjson.dumps(document, option=option))


def write_stdout(content: bytes) -> None:
    """Writes bytes as they are, whatever the platform's encoding and line ends."""
    with _explaining_failure():
        sys.stdout.flush()
        unwritten = memoryview(content)
        while unwritten:  # under PYTHONUNBUFFERED, a write may take only a part
            unwritten = unwritten[sys.stdout.buffer.write(unwritten) :]
        sys.stdout.buffer.flush()


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        pass  # the reader has seen enough
    except OSError as error:
        raise ResultError(
            f"Cannot write to stdout: {error.strerror}. Send it elsewhere."
        ) from error
