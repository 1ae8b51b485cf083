"""The shapes that a stage's `rate` or `users` can take."""

from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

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
