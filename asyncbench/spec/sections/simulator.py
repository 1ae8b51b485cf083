"""The [simulator] table."""

from collections.abc import Sequence
from typing import (
    TYPE_CHECKING,
    TypedDict,
    Unpack,
)

from asyncbench.spec import fields
from asyncbench.spec.sections.base import DurationLike, NestedTable, key


class SimulatorDict(TypedDict, total=False):
    latency: DurationLike | Sequence[DurationLike] | None
    workers: int | None
    queue: int | None
    cache: int | None
    load_time: DurationLike | None
    error_rate: float | None
    tokens: int | None
    token_time: DurationLike | None


class Simulator(NestedTable):
    """How the simulated endpoint behaves."""

    _location = ("simulator",)

    latency: fields.DurationRange | None = key("The time to serve a request, or [low, high].")
    workers: fields.Count | None = key("How many requests are served at once.")
    queue: fields.CountFromZero | None = key("How many may wait; more are throttled.")
    cache: fields.Count | None = key("How many models stay loaded.")
    load_time: fields.Duration | None = key("The time to load a model.")
    error_rate: fields.Proportion | None = key("The fraction of requests that fail.")
    tokens: fields.Count | None = key("The number of tokens in a streamed response.")
    token_time: fields.Duration | None = key("The time between two tokens.")

    if TYPE_CHECKING:

        def __init__(self, **keys: Unpack[SimulatorDict]) -> None: ...
