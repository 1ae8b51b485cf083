"""The shapes that a stage's `rate` or `users` can take."""

import math
from fractions import Fraction
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeGuard

if TYPE_CHECKING:
    from asyncbench.core.shapes.base import Shape

# They are imported on first use, since they bring in numpy.
SHAPES = [
    "linear:Linear",
    "curve:CurveShape",
]


@cache
def shape_classes() -> "list[type[Shape]]":
    return [resolve_name(f"{__name__}.{name}") for name in SHAPES]


def find_shape(value: Any) -> "type[Shape] | None":
    """The first shape whose form this value has."""
    return next((shape for shape in shape_classes() if shape.matches(value)), None)


def shape_of(value: Any) -> "Shape":
    """The shape of a value that the spec has checked."""
    shape = find_shape(value)
    assert shape
    return shape(value)


def is_by_request(rate: Any) -> TypeGuard[dict[str, Any]]:
    """Whether a stage's `rate` is a table with a rate for each named request."""
    return isinstance(rate, dict) and find_shape(rate) is None


def shared_steps(rates: dict[str, Any]) -> int:
    """Into how many equal steps a stage must be divided for every rate's points to lie on them."""
    return math.lcm(*(len(shape_of(each).points) - 1 for each in rates.values()))


def total_rate(rate: Any) -> Any:
    """A stage's `rate` over all its requests."""
    if not is_by_request(rate):
        return rate
    shapes, steps = [shape_of(each) for each in rate.values()], shared_steps(rate)
    shares = (Fraction(step, steps) for step in range(steps + 1))
    points = tuple(float(sum(shape.at(share) for shape in shapes)) for share in shares)
    return points[0] if len(set(points)) == 1 else points
