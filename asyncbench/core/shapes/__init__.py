"""The shapes that a stage's `rate` or `users` can take."""

from decimal import Decimal
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeGuard

if TYPE_CHECKING:
    from asyncbench.core.shapes.base import Shape

# They are imported on first use, since they bring in numpy.
SHAPES = [
    "linear:Linear",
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


def total_rate(rate: Any) -> Any:
    """A stage's `rate` over all its requests. Straight lines add up to a straight line."""
    if not is_by_request(rate):
        return rate
    ends = zip(*(shape_of(each).ends for each in rate.values()), strict=True)
    start, end = (float(sum(Decimal(str(load)) for load in loads)) for loads in ends)
    return start if start == end else (start, end)
