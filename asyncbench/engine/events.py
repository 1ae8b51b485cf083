"""What flows between a worker and the coordinator. Instants are on the coordinator's clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from traceback import format_exception
from typing import Self

from asyncbench.core.bodies.chat import PromptScale
from asyncbench.core.errors import Note
from asyncbench.core.plan import Phase
from asyncbench.metrics.histogram import Histogram
from asyncbench.metrics.reuse.calls import ModelCalls
from asyncbench.metrics.tally import Tally
from asyncbench.results.sample_log import RawSamples


@dataclass(frozen=True)
class StartAt:
    """Starts the run, or goes on with it once every worker has done its part of a count."""

    instant_ns: int
    scales: Mapping[int, PromptScale] = field(default_factory=dict)  # as in CountDone


@dataclass(frozen=True)
class Stop:
    """Stops new requests. Those in flight get this long before they are cancelled."""

    grace_ns: int


@dataclass(frozen=True)
class Steer:
    """Ends the plan at an instant, and goes on with `phase` as number `index`, if there is one."""

    instant_ns: int
    index: int
    phase: Phase | None
    scales: Mapping[int, PromptScale] = field(default_factory=dict)  # if it stands for a StartAt


Command = StartAt | Steer | Stop


@dataclass(frozen=True)
class Snapshot:
    """What a worker recorded since its last snapshot, sent as each second of the run ends."""

    second: int
    tally: Tally
    # For `stop_if`, by phase: how long the target has had each request in flight, at the least.
    waiting: Mapping[int, Histogram] = field(default_factory=dict)
    samples: RawSamples | None = None
    draining: bool = False
    backlog_us: int = 0  # the delay behind any burst of this worker's that the target was meeting
    worker: int = 0
    model_calls: ModelCalls | None = None
    missing: int = 0  # for `stop_if`: the stages' requests in flight that have missed `slo.good`


@dataclass(frozen=True)
class CountDone:
    """This worker has had the last response of its part of a count, and waits for the others."""

    scales: Mapping[int, PromptScale] = field(default_factory=dict)  # by request, if it calibrated


@dataclass(frozen=True)
class Halted:
    """The run cannot go on, through no fault of the target. The worker is stopping."""

    reason: Note


@dataclass(frozen=True)
class Refused:
    """Every response so far refuses the credentials, or names a missing endpoint.

    Or the calibration has shown that the target cannot take the run's prompts.
    """

    message: str
    in_calibration: bool = False


@dataclass(frozen=True)
class Crashed:
    """The worker met a bug of ours."""

    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> Self:
        return cls("".join(format_exception(error)))


@dataclass(frozen=True)
class Raised:
    """A program's function raised what is no Exception, as pytest.fail() does."""

    error: BaseException


@dataclass(frozen=True)
class Finished:
    """A worker's last event, unless it is lost."""


@dataclass(frozen=True)
class Lost:
    """The worker died, or stopped answering."""

    cause: str


Event = Snapshot | CountDone | Halted | Refused | Crashed | Raised | Finished | Lost
