"""The curve: straight lines through three or more evenly spaced loads."""

from collections.abc import Callable
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncbench.core import limits
from asyncbench.core.shapes.base import Shape
from asyncbench.core.shapes.linear import Linear, time_to_cover
from asyncbench.core.units import SECOND

_POINTS_DESCRIBED = 6


class CurveShape(Shape):
    """A load that passes through each of its points in turn, at equal intervals."""

    example = f"a curve of up to {limits.CURVE_POINTS:,} points as [10, 200, 50]"

    @staticmethod
    def matches(value: Any) -> bool:
        return isinstance(value, list | tuple) and 2 < len(value) <= limits.CURVE_POINTS

    @staticmethod
    def check(value: Any, figure: Callable[[Any], float]) -> Any:
        return tuple(map(figure, value))

    @staticmethod
    def schema(figure: dict[str, Any]) -> dict[str, Any]:
        return {"type": "array", "items": figure, "minItems": 3, "maxItems": limits.CURVE_POINTS}

    @property
    def ends(self) -> tuple[float, float]:
        return self.value[0], self.value[-1]

    @property
    def points(self) -> tuple[float, ...]:
        return tuple(self.value)

    @property
    def peak(self) -> float:
        return max(self.points)

    @property
    def mean(self) -> Fraction:
        return _exact_mean(self.points)

    def area_at(self, offset_ns: int, duration_ns: int) -> float:
        step_s = self._step_s(duration_ns)
        steps = offset_ns / SECOND / step_s
        at = min(int(steps), len(self.value) - 2)
        start, end, part = self.value[at], self.value[at + 1], steps - at
        return float(self._areas[at] + (start + (end - start) * part / 2) * part) * step_s

    def offsets_at(self, areas: NDArray[np.floating], duration_ns: int) -> NDArray[np.floating]:
        step_s, loads = self._step_s(duration_ns), self._loads
        edges = self._areas * step_s
        # Of lines that start at the same area, this takes the last, which ends a pause.
        at = edges[:-1].searchsorted(areas, side="right") - 1
        slopes = (loads[at + 1] - loads[at]) / step_s
        within_ns = time_to_cover(areas - edges[at], loads[at], slopes)
        offsets: NDArray[np.floating] = at * step_s * SECOND + within_ns.clip(max=step_s * SECOND)
        return offsets

    def user_steps(self, duration_ns: int) -> tuple[NDArray[np.floating], NDArray[np.int64]]:
        step_ns = duration_ns // (len(self.value) - 1)
        offsets: list[NDArray[np.floating]] = [np.zeros(1)]
        users = [np.array([int(self.value[0])])]
        for at, ends in enumerate(pairwise(self.value)):
            own_offsets, own_users = Linear(ends).user_steps(step_ns)
            offsets.append(at * step_ns + own_offsets[1:])
            users.append(own_users[1:])
        return np.concatenate(offsets), np.concatenate(users)

    def describe(self) -> str:
        if len(self.value) <= _POINTS_DESCRIBED:
            return " to ".join(f"{load:,.10g}" for load in self.value)
        return f"a curve between {min(self.value):,.10g} and {self.peak:,.10g}"

    def cut(self, share: float, figure: Callable[[float], float]) -> Any:
        """Only at one of its points, since the rest would no longer be evenly spaced."""
        steps = round(share * (len(self.value) - 1), 6)
        if steps <= 1:
            return Linear(self.value[:2]).cut(steps, figure)
        return list(self.value[: int(steps) + 1]) if steps.is_integer() else None

    @cached_property
    def _loads(self) -> NDArray[np.float64]:
        return np.array(self.value, np.float64)

    @cached_property
    def _areas(self) -> NDArray[np.float64]:
        """The area up to each point, if the points were a second apart."""
        return np.concatenate([[0.0], np.cumsum((self._loads[:-1] + self._loads[1:]) / 2)])

    def _step_s(self, duration_ns: int) -> float:
        return duration_ns / SECOND / (len(self.value) - 1)


@lru_cache(maxsize=64)  # the views of a run ask for it each second
def _exact_mean(points: tuple[float, ...]) -> Fraction:
    first, *inner, last = (Fraction(str(load)) for load in points)
    return (sum(inner) + (first + last) / 2) / (len(inner) + 1)
