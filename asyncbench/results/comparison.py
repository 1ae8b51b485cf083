"""How one set of runs differs from another, and whether that is within the limits."""

from typing import Any, Literal

from pydantic import Field

from asyncbench.core.errors import Note
from asyncbench.results.model import Record, Reportable

FORMAT = 1
ChangeStatus = Literal["passed", "failed", "inconclusive"]
Unit = Literal["relative", "ms", "points", "absolute"]


class Change(Record):
    """One metric's change from `base` to `new`, with its confidence interval. None is unbounded.

    A "relative" change is a fraction of `base`; "points" is a difference of two shares of the
    requests; "absolute" is a difference in a recorded metric's own unit.
    """

    metric: str
    base: float | None
    new: float | None
    unit: Unit
    change: float | None
    low: float | None
    high: float | None


class ChangeCheck(Change):
    rule: str
    status: ChangeStatus
    note: str  # why it is inconclusive
    default: bool


class Pairing(Record):
    """The runs of one combination, on both sides."""

    label: str
    values: dict[str, Any]
    base_runs: int
    new_runs: int
    over: Literal["runs", "requests"]
    changes: list[Change]
    rules: list[ChangeCheck]
    # By a tag's key, then by its value.
    by_tag: dict[str, dict[str, list[Change]]] = Field(default_factory=dict)


class Comparison(Reportable):
    """The result of comparing new runs with base runs: a status, and the changes of each pair."""

    format: int
    base: str
    new: str
    simulated: bool
    confidence: float
    status: ChangeStatus
    warnings: list[Note]
    pairs: list[Pairing]

    def rows(self) -> list[dict[str, Any]]:
        """Every change, as flat dicts. That of a tag also has "tag" and "value"."""
        rows = []
        for pair in self.pairs:
            rows += [pair.values | each.to_dict() for each in pair.changes]
            for key, values in pair.by_tag.items():
                for value, changes in values.items():
                    labels = pair.values | {"tag": key, "value": value}
                    rows += [labels | each.to_dict() for each in changes]
        return rows

    def __repr__(self) -> str:
        return f"<Comparison of {self.new!r} with {self.base!r}: {self.status}>"
