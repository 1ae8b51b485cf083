"""A spec made ready to run: seed drawn, files read, defaults filled in. It can be pickled."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asyncbench.core import limits
from asyncbench.core.bodies.base import Body, Headers
from asyncbench.core.bodies.chat import PlannedChat
from asyncbench.core.bodies.packed import PackedBodies, groups_of, models_of, sizes_of
from asyncbench.core.bodies.rows import RowBodies
from asyncbench.core.errors import Note
from asyncbench.core.shapes import shape_of
from asyncbench.core.shapes.base import Shape
from asyncbench.core.slo import SloRules
from asyncbench.core.units import SECOND

DATA_CAPTURE = "SageMaker Data Capture"
MODEL_MARK = "{model}"
SCENARIO_ITSELF = "scenario"  # the request of a failure that belongs to none of a scenario's calls


@dataclass(frozen=True)
class Phase:
    """A stage, or a part of the warm-up. One of the three ways to end is set.

    `load` and `end_load` are the two ends of its shape, in requests a second or users. An
    `each_model` or `calibration` phase has its concurrency as the load and ends by `requests`. A
    replay has its mean rate as the load, and a duration that reaches past its last request.
    """

    name: str
    kind: Literal["rate", "replay", "users", "each_model", "calibration"]
    load: float
    end_load: float
    duration_ns: int | None = None
    requests: int | None = None
    requests_per_user: int | None = None
    spawn_rate: float | None = None
    warmup: bool = False
    judge: bool = True
    shape_value: Any = None  # as the spec has it; None stands for a line between the two ends
    request_rates: tuple[tuple[int, Any], ...] = ()  # requests and their own shapes' values
    # These three are of a phase that was set during the run.
    replaces: int | None = None  # the planned phase whose mix of models and requests it keeps
    users_before: int = 0
    due_before: float = 0.0  # the area under the rate so far, whose fraction carries over

    @property
    def is_steered(self) -> bool:
        return self.replaces is not None

    @property
    def shape(self) -> Shape:
        return shape_of(self.shape_value or (self.load, self.end_load))

    @property
    def is_open(self) -> bool:
        return self.kind in ("rate", "replay")

    @property
    def is_preparation(self) -> bool:
        """Whether one worker makes its calls, to get the target or the prompts ready."""
        return self.kind in ("each_model", "calibration")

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
class TraceReading:
    """How a trace's files were read, for `check` to say."""

    format: str = ""
    files: int = 1
    rows: int = 0  # that were read; `since` and `until` may leave some out
    time_unit: str = ""
    used: tuple[tuple[str, str], ...] = ()  # each column, and its heading in the files
    ignored: tuple[str, ...] = ()
    start: str = ""  # the time of the first row that is sent, if it is a date
    span_s: float = 0.0  # as recorded
    speed: float = 1.0
    spread_s: float = 0.0


@dataclass(frozen=True)
class Trace:
    """The recorded requests that a replay sends."""

    offsets_ns: NDArray[np.int64]  # sorted, from the start of the phase, with `speed` applied
    models: NDArray[np.int64] | None = None  # into PlanMetadata.models; -1 where the row names none
    reading: TraceReading = TraceReading()
    first_row: int | None = None  # in any RowBodies, if its rows have bodies or arguments


Bodies = tuple[Body, ...] | PackedBodies | RowBodies


class Wanted(NamedTuple):
    """What `expect.json` wants at one JMESPath: one of some values, or a number within bounds."""

    path: str
    one_of: tuple[Any, ...] = ()
    min: float | None = None
    max: float | None = None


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
    endpoint: str | None = None  # in place of the target's
    variant: str | None = None  # its own, which its figures go under if no reply names one
    order: Literal["random", "shuffle", "in-order"] = "random"
    model_in_body: bool = False
    stream: bool = False
    unique: bytes | None = None
    expect_status: tuple[int, ...] = ()  # empty means any 2xx
    expect_contains: bytes | None = None
    expect_matches: str | None = None
    expect_json: tuple[Wanted, ...] = ()
    expected_model: str | None = None  # for {model} in those three; set as each request is sent
    captured_tolerance: float | None = None  # set if replies must equal the captured ones
    keep_reply: bool = False  # whole, for a hook or a probe
    keep_head: bool = False  # for report.group_by
    keep_alive: bool = True  # False if it is sent with `Connection: close`
    read_usage: bool = False  # of replies that are not streams, for a rule or for `chat`
    chat: PlannedChat | None = None  # then `bodies` are placeholders

    @cached_property
    def is_plain(self) -> bool:
        """Whether any whole reply with status 200 is a success, unread."""
        is_kept = self.keep_reply or self.keep_head
        is_read = self.expect_status or self.checks_body or self.stream or self.read_usage
        return not (is_kept or is_read) and self.method != "HEAD"

    @cached_property
    def checks_body(self) -> bool:
        return bool(self.expect_contains) or self._checks_whole_body

    @property
    def needs_whole_body(self) -> bool:
        return self.keep_reply or self._checks_whole_body

    @cached_property
    def _checks_whole_body(self) -> bool:
        return bool(self.expect_matches or self.expect_json) or self.captured_tolerance is not None

    @cached_property
    def expects_model(self) -> bool:
        return MODEL_MARK in repr((self.expect_contains, self.expect_matches, self.expect_json))

    def expecting(self, model: str | None) -> "RequestKind":
        """This request as it is sent to one model."""
        return replace(self, expected_model=model) if self.expects_model else self

    @property
    def body_sizes(self) -> NDArray[np.integer]:
        return self.bodies.sizes if isinstance(self.bodies, RowBodies) else sizes_of(self.bodies)

    @property
    def body_models(self) -> NDArray[np.integer] | None:
        """The model that each body is for, or -1. None if all are for every model."""
        return self.bodies.models if isinstance(self.bodies, RowBodies) else models_of(self.bodies)

    @property
    def named_models(self) -> set[int | None]:
        """The models that its bodies are for, with None if any body is for every model."""
        models = self.body_models
        numbers = [-1] if models is None else np.unique(models).tolist()
        return {None if number < 0 else number for number in numbers}

    def header_values(self, name: str) -> set[str | None]:
        """The values that it is sent with for this header, with None if any body lacks it."""

        def value_in(headers: Headers) -> str | None:
            return next((value for key, value in headers if key.lower() == name.lower()), None)

        shared = value_in(self.headers)
        return {value_in(own) or shared for own in _header_sets(self.bodies)}


def _header_sets(bodies: Bodies) -> set[Headers]:
    if not isinstance(bodies, RowBodies):
        return {each.headers for each in groups_of(bodies)}
    own = _header_sets(bodies.own) if bodies.own else {()}
    return {of_row + of_body for of_row in bodies.routings for of_body in own}


@dataclass(frozen=True)
class ModelMix:
    """How to draw among some of the plan's models. Traces and bodies may name others."""

    numbers: tuple[int, ...] = field(default=(), repr=False)  # into PlanMetadata.models
    weights: tuple[float, ...] | None = None  # None is uniform; zipf arrives as weights
    round_robin: bool = False

    @property
    def count(self) -> int:
        return len(self.numbers)


@dataclass(frozen=True)
class TemporaryKeys:
    """AWS credentials, and the Unix time at which they run out."""

    access_key: str = field(repr=False)
    secret_key: str = field(repr=False)
    token: str | None = field(repr=False)
    expires_at: float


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
    keep_alive: bool = True
    proxy: str | None = field(default=None, repr=False)
    mfa_keys: TemporaryKeys | None = None  # for a worker, which has no terminal to ask on
    # Set for the simulator. Then no credentials, region or proxy are looked up anywhere.
    simulator_keys: tuple[str, str] | None = None


@dataclass(frozen=True)
class PlannedCluster:
    """The Ray cluster that generates the load."""

    address: str
    exclude_head: bool = False
    per_node: bool = False


@dataclass(frozen=True)
class HookCode:
    """Where a worker finds a hook that a spec names."""

    module: str
    function: str
    folder: str  # from which its own imports are looked for
    file: str | None = None  # set if it is named by its path, and so is run and not imported
    # Its file and the modules beside it that it imports, by their paths below `folder`.
    sources: dict[str, bytes] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class PlanMetadata:
    """The part of a plan that a result is built from. It is saved, so it holds no secret."""

    name: str
    spec: dict[str, Any]  # as run: JSON values, the seed filled in, secrets masked
    phases: list[Phase]  # the warm-up's come first, and those set during the run last
    requests: tuple[str, ...]
    models: tuple[str, ...] = ()
    slo: SloRules = field(default_factory=SloRules)
    streams: bool = False
    simulated: bool = False
    bodies_digest: str = ""  # equal for two runs that sent the same bodies
    inference_components: tuple[str, ...] = ()  # that requests name, apart from drawn models
    warnings: tuple[Note, ...] = ()
    hooks: dict[str, str] = field(default_factory=dict)  # such as "scenario": "chat.py:talk"
    group_by: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()  # that requests have as their own
    endpoint_count: int = 1
    sends_recorded_bodies: bool = False
    model_column: str = ""  # the heading of a trace's models
    has_conversations: bool = False  # a `chat` has turns, which makes every arrival a scenario

    def add_phase(self, index: int, phase: Phase) -> None:
        """Adds a phase that was set during the run. Adding it twice does no harm."""
        # A journal may have lost the phases before it, which then hold no figures.
        self.phases.extend([phase] * (index + 1 - len(self.phases)))
        self.phases[index] = phase

    def phase_mask(self, has: Callable[[Phase], bool]) -> NDArray[np.bool_]:
        """Which phases have something that any phase set during the run will have too."""
        mask = np.ones(limits.PHASES, bool)
        mask[: len(self.phases)] = list(map(has, self.phases))
        return mask

    @property
    def has_scenario(self) -> bool:
        return "scenario" in self.hooks or self.has_conversations

    @property
    def model_column_fix(self) -> str:
        """A sentence to add to advice against sending models, if a trace gives them."""
        return self.model_column and (
            f"The trace's column {self.model_column!r} is taken as the model; to leave it out, set "
            "columns = { model = false } under [[stage]]."
        )

    @property
    def may_call_models(self) -> bool:
        return bool(self.models) or "scenario" in self.hooks


@dataclass(frozen=True)
class Plan:
    """Everything that a worker needs to run the load."""

    metadata: PlanMetadata
    target: PlannedTarget | None  # None when a `send` function is the target
    requests: tuple[RequestKind, ...]
    seed: int
    mix: ModelMix = ModelMix()
    own_mixes: dict[int, ModelMix] = field(default_factory=dict)  # by phase, in place of `mix`
    send_as: Literal["target_model", "inference_component", "body"] = "target_model"
    traces: dict[int, Trace] = field(default_factory=dict)  # by phase
    poisson: bool = False
    arrival_cv: float | None = None  # set for gamma arrivals
    think_ns: tuple[int, int] = (0, 0)
    timeout_ns: int = 70 * SECOND
    retries: int = 0
    max_in_flight: int = 10_000
    slow_after_ns: int = SECOND
    samples: bool = False
    processes: int | Literal["auto"] = 1
    cluster: PlannedCluster | None = None
    secrets: tuple[str, ...] = field(default=(), repr=False)  # to mask wherever they are echoed
    hook_code: dict[str, HookCode] = field(default_factory=dict)  # of the hooks from the spec
    url_path: str = field(default="", repr=False)  # and query, which a scenario's `path` adds to
    text_seed: int = 0  # of `chat`; new in each run, so that none meets the last one's cache

    @property
    def has_chat(self) -> bool:
        return any(kind.chat for kind in self.requests)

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

    def mix_of(self, phase: int) -> ModelMix:
        """The models that a phase draws. The warm-up has those of the first stage with load."""
        phases = self.metadata.phases
        if (replaced := phases[phase].replaces) is not None:
            phase = replaced
        if phases[phase].warmup:
            loaded = (at for at, each in enumerate(phases) if not (each.warmup or each.is_pause))
            phase = next(loaded, phase)
        return self.own_mixes.get(phase, self.mix)

    @property
    def drawn_models(self) -> tuple[str, ...]:
        """The models of all the mixes, which come first among the plan's."""
        mixes = (self.mix, *self.own_mixes.values())
        return self.metadata.models[: max(max(mix.numbers, default=-1) for mix in mixes) + 1]

    @property
    def has_stored_rows(self) -> bool:
        """Whether any trace's rows have bodies, arguments or lengths."""
        return any(trace.first_row is not None for trace in self.traces.values())

    @property
    def traced_models(self) -> NDArray[np.int64] | None:
        """The model of each row of the first trace that names any."""
        return next((each.models for each in self.traces.values() if each.models is not None), None)

    @property
    def endpoints(self) -> list[str]:
        """Each endpoint that the requests go to."""
        return list(dict.fromkeys(filter(None, map(self.endpoint_of, self.requests))))

    def endpoint_of(self, kind: RequestKind) -> str | None:
        """Where a request goes, or None if the target is not SageMaker."""
        shared = self.target.endpoint if self.target else None
        return shared and (kind.endpoint or shared)

    @property
    def pick_stride(self) -> int:
        """The multiplier in a pick, which is one integer: `body * pick_stride + model`.

        A model number one past the last means no model.
        """
        return len(self.metadata.models) + 1

    def place_of(self, pick: int) -> str | None:
        """The file and line of the trace's row that a pick stands for, if it stands for one."""
        body = pick // self.pick_stride
        request = bisect_right(self.first_bodies, body) - 1
        rows = self.requests[request].bodies
        return (
            rows.place(body - self.first_bodies[request]) if isinstance(rows, RowBodies) else None
        )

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

    def unique(self, number: int) -> int:
        """A number for one of this worker's users or requests, which no other worker gives."""
        return (self.worker - self.index) * 10**12 + number * self.count + self.index

    def in_proportion(self, total: int, places: int) -> int:
        """This worker's part of a `total` that goes round some `places`, such as users."""
        each, extra = divmod(total, places)
        return each * self.of(places) + self.of(extra)
