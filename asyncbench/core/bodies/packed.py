"""Many bodies in a few blocks of bytes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asyncbench.core.bodies.base import Body, Headers, Sliceable


class BodyBlock(NamedTuple):
    """The bytes of several bodies, which share their own headers and model."""

    data: Sliceable
    headers: Headers = ()
    model: int | None = None


@dataclass(frozen=True, eq=False)
class PackedBodies:
    """Many bodies as slices of a few blocks, since an object for each would double their memory.

    The arrays have an item for each body.
    """

    blocks: tuple[BodyBlock, ...] = field(repr=False)
    block_numbers: NDArray[np.integer]
    starts: NDArray[np.integer]
    sizes: NDArray[np.integer]

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> Body:
        block, start = self.blocks[self.block_numbers.item(index)], self.starts.item(index)
        return Body(block.data[start : start + self.sizes.item(index)], block.headers, block.model)

    def __iter__(self) -> Iterator[Body]:
        whole = [(data[:], headers, model) for data, headers, model in self.blocks]
        places = zip(self.block_numbers.data, self.starts.data, self.sizes.data, strict=True)
        for number, start, size in places:
            data, headers, model = whole[number]
            yield Body(data[start : start + size], headers, model)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, PackedBodies) or len(self) != len(other):
            return False
        return all(mine == theirs for mine, theirs in zip(self, other, strict=True))

    def __hash__(self) -> int:
        return len(self)


def sizes_of(bodies: tuple[Body, ...] | PackedBodies) -> NDArray[np.integer]:
    if isinstance(bodies, PackedBodies):
        return bodies.sizes
    return np.array([len(body.data) for body in bodies], np.uint32)


def models_of(bodies: tuple[Body, ...] | PackedBodies) -> NDArray[np.integer] | None:
    """The model of each body, or -1. None if no body has one."""
    groups = groups_of(bodies)
    if all(each.model is None for each in groups):
        return None
    models = np.array([-1 if each.model is None else each.model for each in groups], np.int32)
    return models[bodies.block_numbers] if isinstance(bodies, PackedBodies) else models


def groups_of(bodies: tuple[Body, ...] | PackedBodies) -> tuple[Body | BodyBlock, ...]:
    """Whatever has headers and a model: each block, or each body."""
    return bodies.blocks if isinstance(bodies, PackedBodies) else bodies
