"""The interface of a shape."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Shape(ABC):
    """A stage's load over time, in requests a second or in users. It never reads a clock."""

    value: Any  # the stage's `rate` or `users`, as `check` returned it
    example: ClassVar[str]  # how a spec writes this shape, for messages

    @staticmethod
    @abstractmethod
    def matches(value: Any) -> bool:
        """Whether a spec's value has the form of this shape."""

    @staticmethod
    @abstractmethod
    def check(value: Any, figure: Callable[[Any], float]) -> Any:
        """The value with each of its loads passed through `figure`, which raises at a bad one."""

    @staticmethod
    @abstractmethod
    def schema(figure: dict[str, Any]) -> dict[str, Any]:
        """The JSON Schema of this shape's form, given that of one load."""

    @property
    @abstractmethod
    def ends(self) -> tuple[float, float]:
        """The load at the start of the stage, and at its end."""

    @property
    @abstractmethod
    def peak(self) -> float:
        """The highest load."""

    @property
    @abstractmethod
    def mean(self) -> Fraction:
        """The mean load. It is exact, so that 0.1 a second for 30 s is 3 requests."""

    @abstractmethod
    def area_at(self, offset_ns: int, duration_ns: int) -> float:
        """The area under the rate until this offset, which is the number of requests due."""

    @abstractmethod
    def offsets_at(self, areas: NDArray[np.floating], duration_ns: int) -> NDArray[np.floating]:
        """The inverse of `area_at`."""

    @abstractmethod
    def user_steps(self, duration_ns: int) -> tuple[NDArray[np.floating], NDArray[np.int64]]:
        """The offsets at which the number of users changes, from 0, and the number from each."""

    @abstractmethod
    def describe(self) -> str:
        """The load in words, with no unit, such as "10 to 200"."""

    def cut(self, share: float, figure: Callable[[float], float]) -> Any:
        """The spec's value for the first `share` of this shape, or None if there is none."""
        return None

    @property
    def points(self) -> tuple[float, ...]:
        """The loads at equal intervals, from end to end, between which it is straight."""
        return self.ends

    def at(self, share: Fraction) -> Fraction:
        """The load once this share of the stage has passed."""
        points = self.points
        steps = share * (len(points) - 1)
        before = min(int(steps), len(points) - 2)
        start, end = (Fraction(str(load)) for load in points[before : before + 2])
        return start + (end - start) * (steps - before)

    @property
    def is_steady(self) -> bool:
        return self.mean == Fraction(str(self.peak))
