"""The few shapes that a mistake between keys takes."""

from collections.abc import Sequence

from asyncbench.spec.problems import Problems
from asyncbench.spec.sections import SpecTable


class Checker:
    """`damaged` names the tables that lost a wrong key, which has been reported already."""

    def __init__(self, damaged: set[str], problems: Problems) -> None:
        self._damaged = damaged
        self.problems = problems
        self.add = problems.add

    def is_whole(self, table: str) -> bool:
        return table not in self._damaged

    def missing(self, table: str, message: str, fix: str) -> None:
        """Stays quiet where the missing key may be the one that was misspelt or wrong."""
        if self.is_whole(table):
            self.add(table, message, fix)

    def one_of(self, table: str, section: SpecTable, keys: Sequence[str]) -> list[str]:
        """Refuses more than one of these keys, and returns those that are given."""
        given = section.given(*keys)
        if len(given) > 1:
            message = f"has {' and '.join(given)}, but takes only one of {', '.join(keys)}"
            self.add(table, message, "keep one and remove the rest")
        return given

    def unused(self, table: str, section: SpecTable, keys: Sequence[str], purpose: str) -> None:
        for key in section.given(*keys):
            self.add(f"{table}.{key}", f"is set, but applies only to {purpose}", "remove it")
