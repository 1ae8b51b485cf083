"""How one set of runs differs from another, and whether that is within the limits."""

from typing import Any, Literal

from asyncbench.core import rendering
from asyncbench.core.errors import Note
from asyncbench.results.model import Record

FORMAT = 1
Judgement = Literal["passed", "failed", "inconclusive"]
Unit = Literal["relative", "ms", "points"]


class Change(Record):
    """From `base` to `new`, with the confidence interval of the change. None is unbounded.

    A "relative" change is a fraction of `base`; "points" is a difference of two error rates.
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
    status: Judgement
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


class Comparison(Record):
    """Whether the new side is worse than the base, pair by pair."""

    format: int
    base: str
    new: str
    simulated: bool
    confidence: float
    status: Judgement
    warnings: list[Note]
    pairs: list[Pairing]

    def rows(self) -> list[dict[str, Any]]:
        """Every change, as flat dicts."""
        return [pair.values | each.to_dict() for pair in self.pairs for each in pair.changes]

    def __repr__(self) -> str:
        return f"<Comparison of {self.new!r} with {self.base!r}: {self.status}>"

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return rendering.render(self, "notebook")
