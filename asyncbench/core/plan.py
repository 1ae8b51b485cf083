"""A spec made ready to run: seed drawn, files read, defaults filled in. It can be pickled."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from asyncbench.core.errors import Note
from asyncbench.core.shapes import shape_of
from asyncbench.core.shapes.base import Shape
from asyncbench.core.slo import SloRules
from asyncbench.core.units import SECOND

Headers = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Phase:
    """A stage, or a part of the warm-up. One of the three ways to end is set.

    `load` and `end_load` are the two ends of its shape, in requests a second or users. An
    `each_model` phase has its concurrency as the load and ends by `requests`. A replay has its
    mean rate as the load, and a duration that reaches past its last request.
    """

    name: str
    kind: Literal["rate", "replay", "users", "each_model"]
    load: float
    end_load: float
    duration_ns: int | None = None
    requests: int | None = None
    requests_per_user: int | None = None
    spawn_rate: float | None = None
    warmup: bool = False
    judge: bool = True
    shape_value: Any = None  # as the spec has it; None stands for a line between the two ends

    @property
    def shape(self) -> Shape:
        return shape_of(self.shape_value or (self.load, self.end_load))

    @property
    def is_open(self) -> bool:
        return self.kind in ("rate", "replay")

    @property
    def is_pause(self) -> bool:
        return self.peak_load == 0

    @property
    def is_judged(self) -> bool:
        return self.judge and not self.warmup and not self.is_pause

    @property
    def peak_load(self) -> float:
        return self.shape.peak


@dataclass(frozen=True)
class Trace:
    """The recorded requests that a replay sends."""

    offsets_ns: NDArray[np.int64]  # sorted, from the start of the phase, with `speed` applied
    models: NDArray[np.int64] | None = None  # into PlanMetadata.models; -1 where the row names none


@dataclass(frozen=True, slots=True)
class Body:
    """One payload, with any headers and model of its own."""

    data: bytes
    headers: Headers = field(default=(), repr=False)  # they replace the request's of the same name
    model: int | None = None  # into PlanMetadata.models, when this body is for one model only


class Sliceable(Protocol):
    """Bytes, in memory or on disk."""

    def __getitem__(self, part: slice, /) -> bytes: ...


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


Bodies = tuple[Body, ...] | PackedBodies


@dataclass(frozen=True)
class RequestKind:
    """One [[request]].

    `headers` are as they go on the wire, SageMaker's own included. The transport adds only Host,
    Content-Length, User-Agent, the drawn model and the signature.
    """

    name: str
    bodies: Bodies = (Body(b""),)
    weight: float = 1.0
    method: str = "POST"
    path: str = field(default="", repr=False)  # of a `url`: encoded, with its query and {model}
    headers: Headers = field(default=(), repr=False)
    stream: bool = False
    unique: bytes | None = None
    expect_status: tuple[int, ...] = ()  # empty means any 2xx
    expect_contains: bytes | None = None
    keep_reply: bool = False  # for a probe
    keep_alive: bool = True  # False if it is sent with `Connection: close`
    read_usage: bool = False  # of replies that are not streams, since a rule needs their tokens

    @cached_property
    def is_plain(self) -> bool:
        """Whether any whole reply with status 200 is a success, unread."""
        has_expect = self.expect_status or self.expect_contains
        is_read = has_expect or self.stream or self.keep_reply or self.read_usage
        return not is_read and self.method != "HEAD"

    @property
    def body_sizes(self) -> NDArray[np.integer]:
        if isinstance(self.bodies, PackedBodies):
            return self.bodies.sizes
        return np.array([len(body.data) for body in self.bodies], np.uint32)

    @property
    def named_models(self) -> set[int | None]:
        """The models that its bodies are for, with None if any body is for every model."""
        blocks = self.bodies.blocks if isinstance(self.bodies, PackedBodies) else self.bodies
        return {each.model for each in blocks}


@dataclass(frozen=True)
class ModelMix:
    """How to draw among the first `count` models. Traces and bodies name the rest."""

    count: int = 0
    weights: tuple[float, ...] | None = None  # None is uniform; zipf arrives as weights
    round_robin: bool = False
    send_as: Literal["target_model", "inference_component"] = "target_model"


@dataclass(frozen=True)
class PlannedTarget:
    """Where requests go: `endpoint` (signed) or `origin` (unsigned, as scheme://host[:port])."""

    endpoint: str | None = None
    origin: str | None = None
    region: str | None = None
    profile: str | None = None
    endpoint_url: str | None = field(default=None, repr=False)
    transport: Literal["native", "aiobotocore"] = "native"
    ca_bundle: str | None = None
    ca_pem: bytes | None = field(default=None, repr=False)  # the bundle's content, on a cluster
    verify: bool = True
    proxy: str | None = field(default=None, repr=False)
    # Set for the simulator. Then no credentials, region or proxy are looked up anywhere.
    simulator_keys: tuple[str, str] | None = None


@dataclass(frozen=True)
class PlannedCluster:
    """The Ray cluster that generates the load."""

    address: str
    exclude_head: bool = False
    per_node: bool = False


@dataclass(frozen=True)
class PlanMetadata:
    """The part of a plan that a result is built from. It is saved, so it holds no secret."""

    name: str
    spec: dict[str, Any]  # as run: JSON values, the seed filled in, secrets masked
    phases: tuple[Phase, ...]  # the warm-up's come first
    requests: tuple[str, ...]
    models: tuple[str, ...] = ()
    slo: SloRules = field(default_factory=SloRules)
    streams: bool = False
    simulated: bool = False
    bodies_digest: str = ""  # equal for two runs that sent the same bodies
    warnings: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Plan:
    """Everything that a worker needs to run the load."""

    metadata: PlanMetadata
    target: PlannedTarget | None  # None when a `send` function is the target
    requests: tuple[RequestKind, ...]
    seed: int
    mix: ModelMix = ModelMix()
    traces: dict[int, Trace] = field(default_factory=dict)  # by phase
    poisson: bool = False
    think_ns: tuple[int, int] = (0, 0)
    timeout_ns: int = 70 * SECOND
    retries: int = 0
    max_in_flight: int = 10_000
    slow_after_ns: int = SECOND
    samples: bool = False
    processes: int | Literal["auto"] = 1
    cluster: PlannedCluster | None = None
    secrets: tuple[str, ...] = field(default=(), repr=False)  # to mask wherever they are echoed

    @cached_property
    def first_bodies(self) -> tuple[int, ...]:
        """The number of each request's first body. Picks number all bodies, request by request."""
        return tuple(accumulate((len(kind.bodies) for kind in self.requests[:-1]), initial=0))

    @cached_property
    def body_requests(self) -> NDArray[np.int16]:
        """The request of every body."""
        numbers = np.arange(len(self.requests), dtype=np.int16)
        return numbers.repeat([len(kind.bodies) for kind in self.requests])

    @cached_property
    def body_sizes(self) -> NDArray[np.integer]:
        """The size of every body."""
        return np.concatenate([kind.body_sizes for kind in self.requests])

    @property
    def traced_models(self) -> NDArray[np.int64] | None:
        """The model of each row of the first trace that names any."""
        return next((each.models for each in self.traces.values() if each.models is not None), None)

    @property
    def pick_stride(self) -> int:
        """The multiplier in a pick, which is one integer: `body * pick_stride + model`.

        A model number one past the last means no model.
        """
        return len(self.metadata.models) + 1

    def resolve(self, pick: int) -> tuple[RequestKind, Body, str | None]:
        """The request, body and model name that a pick stands for."""
        models = self.metadata.models
        body, model = divmod(pick, len(models) + 1)
        request = bisect_right(self.first_bodies, body) - 1
        kind, place = self.requests[request], body - self.first_bodies[request]
        return kind, kind.bodies[place], models[model] if model < len(models) else None


@dataclass(frozen=True)
class Share:
    """One worker's part of a plan: it takes every `count`th request or user, from `index`.

    `worker` is unique in the run. It differs from `index` when each node carries the whole load.
    """

    worker: int = 0
    index: int = 0
    count: int = 1

    def of(self, total: int) -> int:
        """How many of the first `total` are this worker's."""
        return (total - self.index + self.count - 1) // self.count

    def in_proportion(self, total: int, places: int) -> int:
        """This worker's part of a `total` that goes round some `places`, such as users."""
        each, extra = divmod(total, places)
        return each * self.of(places) + self.of(extra)
