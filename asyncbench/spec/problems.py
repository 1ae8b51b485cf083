"""Helpers for reporting mistakes: quoting a value, suggesting a word, and collecting them."""

import difflib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from asyncbench.core import limits
from asyncbench.core.errors import Problem, SpecError

_SHOWN_CHARACTERS = 120


class BadValue(ValueError):
    """A wrong value whose key is not known yet. `cause` reads on from "is VALUE, but"."""

    def __init__(self, value: object, cause: str, fix: str = "") -> None:
        super().__init__(f"{show(value)} {cause}" + (f"; {fix}" if fix else ""))
        self.value = value
        self.cause = cause
        self.fix = fix


def show(value: object) -> str:
    """A value as TOML would write it, on one short line. No table is shown: it may be secret."""
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, list | tuple):
        short = len(value) <= 4 and not any(isinstance(item, dict | list) for item in value)
        return f"[{', '.join(map(show, value))}]" if short else "a list"
    if isinstance(value, str):
        cut = value[:_SHOWN_CHARACTERS] + ("..." if len(value) > _SHOWN_CHARACTERS else "")
        return printable(json.dumps(cut, ensure_ascii=False))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return str(value) if isinstance(value, int | float) else f"a {type(value).__name__} value"


def printable(text: str) -> str:
    """Spells out control characters, so that none of them reaches a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def closest(word: str, choices: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    found = difflib.get_close_matches(word[:100].lower(), by_lower_case, n=1, cutoff=0.65)
    return by_lower_case[found[0]] if found else None


def suggest(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    meant = closest(word, choices)
    return f"did you mean {meant}?" if meant else f"use one of {', '.join(choices)}"


def refusal(key: str, message: str, fix: str = "") -> SpecError:
    """A SpecError with one problem."""
    return SpecError(Problem(key, message, fix))


class Problems:
    """Gathers mistakes, so that one does not hide the next."""

    def __init__(self) -> None:
        self.found: list[Problem] = []

    def add(self, key: str, message: str, fix: str = "", *, code: str = "") -> None:
        self.found.append(Problem(key, message, fix, code=code))

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Runs a block, and keeps the problems of a SpecError that ends it."""
        try:
            yield
        except SpecError as error:
            self.found += error.problems

    def raise_any(self, file: str = "") -> None:
        """Raises SpecError with each distinct problem, if there are any."""
        found = list(dict.fromkeys(self.found))
        if (more := len(found) - limits.LISTED_PROBLEMS) > 0:
            found[limits.LISTED_PROBLEMS :] = [Problem("", f"There are {more:,} more problems")]
        if found:
            raise SpecError(replace(each, file=each.file or file) for each in found) from None
