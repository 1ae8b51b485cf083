"""What asyncbench raises. A failed request is never one of these: it is data."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

_NAMING_FLAGS = ContextVar("naming_flags", default=False)


class AsyncbenchError(Exception):
    """The base of every error that asyncbench raises on purpose."""


@dataclass(frozen=True)
class Problem:
    """One mistake in the input. `message` reads on from `key`: "is -5, but must be above 0"."""

    key: str
    message: str
    fix: str = ""
    file: str = ""
    code: str = ""  # a stable name for the kind of mistake, where a program may need to tell it

    def __str__(self) -> str:
        text = f"{self.key} {self.message}".strip().rstrip(".") + "."
        if self.file:
            text = f"{self.file}: {text}"
        return f"{text} Fix: {self.fix}" if self.fix else text


class SpecError(AsyncbenchError):
    """The spec, the command line or a file that they name is wrong. Nothing was sent."""

    # What was sound in a refused spec, and the names of the tables that lost a key.
    salvaged: tuple[Any, set[str]] | None = None

    def __init__(self, problems: Problem | Iterable[Problem]) -> None:
        self.problems = [problems] if isinstance(problems, Problem) else list(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class StartError(AsyncbenchError):
    """The run could not start: no credentials, nothing listening, or a target that refuses."""


class ResultError(AsyncbenchError):
    """A saved result or experiment cannot be read, or cannot be written where it was asked for."""


@dataclass(frozen=True)
class Note:
    """A reason or a warning: a stable code, and a message that says what to do next."""

    code: str
    message: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", as_unicode(self.message))  # it may name a file


def as_unicode(text: str) -> str:
    """Text that can be saved. A path's bytes that are not UTF-8 are spelt out."""
    return text.encode(errors="backslashreplace").decode()


def argument(name: str, value: bool | None = None) -> str:
    """An argument of a public call, as a message names it: `force=True`, or --force."""
    if _NAMING_FLAGS.get():
        return f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
    return f"`{name}`" if value is None else f"`{name}={value}`"


@contextmanager
def naming_flags() -> Iterator[None]:
    """For the command line: within it, messages name flags in place of arguments."""
    token = _NAMING_FLAGS.set(True)
    try:
        yield
    finally:
        _NAMING_FLAGS.reset(token)
