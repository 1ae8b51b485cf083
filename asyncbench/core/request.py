"""A request and its reply, as a program's `send` and `body` see them."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from asyncbench.core.errors import AsyncbenchError


class UnknownOutcome(AsyncbenchError, ValueError):
    """A Reply was given an outcome that does not exist."""


class Outcome(StrEnum):
    """How a request ended. Saved tallies number these by position, so only ever append."""

    OK = "ok"
    THROTTLED = "throttled"
    NOT_READY = "not_ready"
    MODEL_ERROR = "model_error"
    HTTP_ERROR = "http_error"
    TIMEOUT = "timeout"
    CONNECTION_ERROR = "connection_error"
    BAD_RESPONSE = "bad_response"
    EXCEPTION = "exception"
    DROPPED = "dropped"
    CANCELLED = "cancelled"


def count_unanswered(outcomes: Mapping[str, int]) -> int:
    """How many requests ended with no answer, so that the time of one is not known."""
    unanswered = (Outcome.TIMEOUT, Outcome.CANCELLED, Outcome.DROPPED)
    return sum(outcomes.get(each, 0) for each in unanswered)


@dataclass(frozen=True, slots=True)
class Request:
    """What to send. `index` counts from 0 over the whole run, warm-up included.

    `user` is the id of the user who sends it, or None in an open loop with no scenario.
    """

    index: int
    name: str
    model: str | None
    body: bytes
    user: int | None = None
    stage: str = ""
    warmup: bool = False


class _Unstated(str):
    """The default `outcome`, which can be told from an "ok" that was given."""

    def __repr__(self) -> str:
        return repr(Outcome.OK)


_UNSTATED = _Unstated(Outcome.OK)


@dataclass(frozen=True, slots=True, kw_only=True)
class Reply:
    """What came back. `status`, `code` and `message` describe a failure in `error_details`.

    With no `outcome`, it is ok unless `status` is an HTTP status of 300 or more. `first_token_ms`
    counts from the call of `send`. `tags` and `metrics` are as `Response.tag` and `record` give.
    """

    outcome: Outcome | str = _UNSTATED
    status: int | None = None
    code: str | None = None
    message: str = ""
    output_tokens: int | None = None
    bytes_received: int = 0
    first_token_ms: float | None = None
    input_tokens: int | None = None
    tags: Mapping[str, object] | None = None
    metrics: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        if self.outcome is _UNSTATED:
            object.__setattr__(self, "outcome", _outcome_of(int(self.status or 0)))
        if self.outcome not in tuple(Outcome):
            raise UnknownOutcome(f"outcome is {self.outcome!r}; use one of {', '.join(Outcome)}")


def _outcome_of(status: int) -> Outcome:
    if status < 300:
        return Outcome.OK
    return Outcome.THROTTLED if status == 429 else Outcome.HTTP_ERROR
