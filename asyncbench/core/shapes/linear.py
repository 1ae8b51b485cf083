"""The straight shape: a steady load, or a ramp."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncbench.core.shapes.base import Shape
from asyncbench.core.units import SECOND


class Linear(Shape):
    """One load throughout, or a straight line from one load to another."""

    example = "one figure, or a ramp as [from, to]"

    @staticmethod
    def matches(value: Any) -> bool:
        return len(value) == 2 if isinstance(value, list | tuple) else not isinstance(value, dict)

    @staticmethod
    def check(value: Any, figure: Callable[[Any], float]) -> Any:
        return tuple(map(figure, value)) if isinstance(value, list | tuple) else figure(value)

    @staticmethod
    def schema(figure: dict[str, Any]) -> dict[str, Any]:
        return {"anyOf": [figure, {"type": "array", "items": figure, "minItems": 2, "maxItems": 2}]}

    @property
    def ends(self) -> tuple[float, float]:
        start, end = self.value if isinstance(self.value, list | tuple) else [self.value] * 2
        return start, end

    @property
    def peak(self) -> float:
        return max(self.ends)

    @property
    def mean(self) -> Fraction:
        start, end = self.ends
        return (Fraction(str(start)) + Fraction(str(end))) / 2

    def area_at(self, offset_ns: int, duration_ns: int) -> float:
        seconds = offset_ns / SECOND
        return (self.ends[0] + self._slope(duration_ns) * seconds / 2) * seconds

    def offsets_at(self, areas: NDArray[np.floating], duration_ns: int) -> NDArray[np.floating]:
        return time_to_cover(areas, self.ends[0], self._slope(duration_ns))

    def user_steps(self, duration_ns: int) -> tuple[NDArray[np.floating], NDArray[np.int64]]:
        start, end = map(int, self.ends)
        users = counting(start, end)
        # Each user comes or goes as the line passes the half, so the mean is the line's own.
        halves = np.maximum(np.arange(len(users)) - 0.5, 0)
        return halves * duration_ns / max(1, abs(end - start)), users

    def describe(self) -> str:
        return " to ".join(f"{load:,.10g}" for load in dict.fromkeys(self.ends))

    def cut(self, share: float, figure: Callable[[float], float]) -> Any:
        start, end = self.ends
        return self.value if start == end else [start, figure(start + (end - start) * share)]

    def _slope(self, duration_ns: int) -> float:
        start, end = self.ends
        return (end - start) * SECOND / duration_ns


def time_to_cover(
    areas: NDArray[np.floating],
    start: NDArray[np.floating] | float,
    slope: NDArray[np.floating] | float,
) -> NDArray[np.floating]:
    """The nanoseconds in which a rate that changes by `slope` each second covers each area."""
    # This form of the quadratic's root holds for a slope of zero, and loses no digits near it.
    root = np.sqrt(np.maximum(start**2 + 2 * slope * areas, 0))
    offsets: NDArray[np.floating] = 2 * SECOND * areas / np.maximum(start + root, 1e-280)
    return offsets


def counting(start: int, end: int) -> NDArray[np.int64]:
    """Every whole number from `start` to `end`, both included, upward or downward."""
    step = 1 if end > start else -1
    return np.arange(start, end + step, step)
