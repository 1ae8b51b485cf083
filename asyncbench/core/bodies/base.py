"""One body, and the bytes that many may be slices of."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from asyncbench.core.bodies.chat import RowLengths

Headers = tuple[tuple[str, str], ...]


class CapturedReply(NamedTuple):
    """What the endpoint answered to a body when it was recorded."""

    data: bytes
    is_csv: bool


@dataclass(frozen=True, slots=True)
class Body:
    """One payload, with any headers and model of its own."""

    data: bytes
    headers: Headers = field(default=(), repr=False)  # they replace the request's of the same name
    model: int | None = None  # into PlanMetadata.models, when this body is for one model only
    captured: CapturedReply | None = field(default=None, repr=False)
    lengths: RowLengths | None = None  # that a trace's row gives a `chat` body


class Sliceable(Protocol):
    """Bytes, in memory or on disk."""

    def __getitem__(self, part: slice, /) -> bytes: ...
