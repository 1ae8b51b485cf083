"""Collects the problems between a spec's keys."""

from collections.abc import Sequence

from asyncbench.spec.problems import Problems
from asyncbench.spec.validation import SpecTable


class Checker:
    """Collects problems. `damaged` names the tables that lost a wrong key, already reported."""

    def __init__(self, damaged: set[str], problems: Problems) -> None:
        self._damaged = damaged
        self.problems = problems
        self.add = problems.add

    def is_whole(self, table: str) -> bool:
        """Whether the table kept all its keys. The top level is named by an empty string."""
        return table not in self._damaged

    def missing(self, table: str, message: str, fix: str, *, code: str = "") -> None:
        """Reports a missing key, unless the table lost one, which may be that very key."""
        if self.is_whole(table):
            self.add(table, message, fix, code=code)

    def one_of(self, table: str, section: SpecTable, keys: Sequence[str]) -> list[str]:
        """Refuses more than one of these keys, and returns those that are given."""
        given = section.given(*keys)
        if len(given) > 1:
            message = f"has {' and '.join(given)}, but takes only one of {', '.join(keys)}"
            self.add(table, message, "keep one and remove the rest")
        return given

    def unused(self, table: str, section: SpecTable, keys: Sequence[str], purpose: str) -> None:
        """Refuses each of these keys that is given, since it is only for `purpose`."""
        for key in section.given(*keys):
            self.add(f"{table}.{key}", f"is set, but applies only to {purpose}", "remove it")
