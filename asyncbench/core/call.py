"""The interface between the engine and a transport."""

from array import array
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from asyncbench.core.bodies.base import Body, CapturedReply
from asyncbench.core.bodies.chat import AskedLengths
from asyncbench.core.errors import Note
from asyncbench.core.plan import Plan, RequestKind
from asyncbench.core.request import Outcome

OTHER_FORMAT = "other_format"  # the code of a notice whose example is a stream's first event


class Failure(NamedTuple):
    """Why a request did not end as `ok`."""

    outcome: Outcome
    status: int | None = None
    code: str | None = None
    message: str = ""
    refusal: str = ""  # what to do, if the reply refuses the credentials or knows no such endpoint
    keys_expired: bool = False
    original_status: int | None = None  # of a ModelError: the container's own, or 0 if it gave none
    error: BaseException | None = None  # that a hook raised, for its traceback

    @property
    def is_retryable(self) -> bool:
        if self.outcome is Outcome.HTTP_ERROR:
            return (self.status or 0) >= 500
        return self.outcome in (Outcome.THROTTLED, Outcome.NOT_READY, Outcome.CONNECTION_ERROR)

    @property
    def is_own_drop(self) -> bool:
        return self.outcome is Outcome.DROPPED and self.code != "max_in_flight"

    @property
    def may_come_from_load(self) -> bool:
        if self.outcome is Outcome.HTTP_ERROR:
            return (self.status or 0) >= 500 or self.status == 408
        return self.outcome not in (Outcome.BAD_RESPONSE, Outcome.CANCELLED)


@dataclass(frozen=True)
class Notice:
    """Something that is no failure, but is worth a warning. Those with one code are added up."""

    code: str
    message: str
    count: int = 1
    example: str = ""  # text from the server, which is masked and shortened


def failure_of(error: BaseException) -> Failure:
    """The failure of a request whose hook raised."""
    try:
        message = str(error)
    except Exception:  # its class is the user's own
        message = ""
    return Failure(Outcome.EXCEPTION, None, type(error).__name__, message, error=error)


class KeptReply:
    """A reply that something will look at later. Its reader fills it in as it arrives."""

    __slots__ = ("answer_start", "body", "head", "status", "text")

    def __init__(self, status: int, head: bytes = b"") -> None:
        self.status, self.head = status, head
        self.body = bytearray()  # decompressed, and without SageMaker's frames
        self.text: bytearray | None = None  # of a stream: what it generated
        self.answer_start: int | None = None  # in that text, past any reasoning

    @property
    def content(self) -> bytearray:
        return self.body if self.text is None else self.text


@dataclass(slots=True)
class ScenarioRequest:
    """What a scenario asked to be sent, in place of what the call's pick stands for."""

    kind: RequestKind
    body: Body
    model: str | None
    user_id: int
    kind_key: Hashable  # equal for equal kinds, which are slow to compare


class CallDetails:
    """The fields that only some requests have, kept apart so that a plain success stays cheap."""

    __slots__ = (
        "arrivals",
        "asked",
        "body",
        "body_ns",
        "cached_tokens",
        "captured",
        "earlier_received",
        "earlier_sends",
        "failure",
        "finish_reason",
        "first_answer",
        "first_chunk",
        "first_lag",
        "first_token",
        "has_ending",
        "input_tokens",
        "invocation",
        "is_counted",
        "last_token",
        "later_tokens",
        "notices",
        "piece_times",
        "reply",
        "retries",
        "sent_body",
        "tags",
        "tokens",
        "values",
    )

    def __init__(self) -> None:
        self.failure: Failure | None = None
        self.invocation: ScenarioRequest | None = None
        self.body: bytes | None = None  # from a hook, in place of the planned one
        self.sent_body: bytes | None = None  # with its markers replaced, for hooks and ReplyChecks
        self.body_ns = 0  # spent on making that; `due` has been moved by as much
        self.reply: KeptReply | None = None
        self.captured: CapturedReply | None = None  # that the reply must equal
        self.tags: dict[str, str] | None = None
        self.values: tuple[tuple[str, float], ...] = ()  # recorded, each with its metric's name
        self.retries = 0
        self.earlier_sends = self.earlier_received = 0  # of the attempts before this one
        self.notices: tuple[Notice, ...] = ()
        self.first_lag: int | None = None
        self.input_tokens = self.tokens = 0
        self.is_counted = False  # `tokens` is the server's own count
        self.cached_tokens: int | None = None
        self.asked: AskedLengths | None = None  # of a `chat` body
        self.first_chunk = self.first_token = self.first_answer = self.last_token = 0
        self.piece_times: array[int] | None = None  # of a stream's text
        self.finish_reason: str | None = None
        self.has_ending = False  # the stream said that it was complete, as with a `finish_reason`
        self.later_tokens = 0  # those that came after the first text, if that is known
        self.arrivals: list[int] | None = None  # when tokens came; the engine empties it as it goes

    def is_brief(self) -> bool:
        """Whether it holds no tokens, tags, recorded values or notices, and is no scenario's."""
        return not (
            self.arrivals is not None  # as in every stream
            or self.tokens
            or self.input_tokens
            or self.cached_tokens is not None
            or self.finish_reason
            or self.asked
            or self.invocation
            or self.tags
            or self.values
            or self.notices
        )


class Call:
    """One request in flight. Its times are nanoseconds on the clock, and 0 until they are set.

    The engine sets the first group of fields and the transport the second. A closed-loop user
    keeps one Call for all its requests.
    """

    __slots__ = (
        "connecting_since",
        "details",
        "due",
        "end",
        "first_byte",
        "holder",
        "index",
        "phase",
        "pick",
        "received",
        "resized",
        "sent",
        "started",
        "user",
        "variant",
        "waited",
    )

    def __init__(self, user: int = -1) -> None:
        self.user = user  # -1 in an open loop
        self.index = self.pick = self.phase = self.due = self.started = 0

        self.sent = self.first_byte = self.end = 0
        self.waited = 0  # on the network, for a connection
        self.connecting_since = 0  # while that wait lasts
        self.received = 0
        self.resized = 0  # bytes sent, less the size of the planned body
        self.variant = ""
        self.details: CallDetails | None = None
        self.holder: object = None  # what the transport needs to abort it, or its working copy

    def end_connecting(self, now: int) -> None:
        self.waited, self.connecting_since = now - self.connecting_since, 0

    def attempt(self) -> "Call":
        """What the transport fills in while it is in flight: itself, or a copy."""
        return self.holder if isinstance(self.holder, Call) else self

    def left_at(self) -> int:
        """When a request in flight was sent, or else began to connect. 0 while it waits for us."""
        attempt = self.attempt()
        return attempt.sent or attempt.connecting_since

    def extend(self) -> CallDetails:
        if self.details is None:
            self.details = CallDetails()
        return self.details

    def resolve(self, plan: Plan) -> tuple[RequestKind, Body, str | None]:
        """The request, body and model name that it stands for."""
        if self.details is not None and (own := self.details.invocation) is not None:
            return own.kind, own.body, own.model
        return plan.resolve(self.pick)

    def fail(self, failure: Failure, now: int) -> None:
        self.extend().failure = failure
        self.end = now


class Listener(Protocol):
    """Receives a transport's events."""

    def done(self, call: Call) -> None:
        """Reports the end of a `send` that was not aborted: once, and never from inside `send`."""

    def connected(self, took_ns: int) -> None: ...

    def notice(self, notice: Notice) -> None: ...

    def halt(self, reason: Note) -> None:
        """Stops a run that cannot go on, through no fault of the target."""

    def crash(self, error: BaseException) -> None:
        """Reports an error from a callback, where raising it would only get it logged.

        An Exception is a bug of ours. Any other is from a program's own function.
        """


class Transport(Protocol):
    """Makes one attempt at a request. Failures are data. The engine owns deadlines and retries."""

    async def open(self, listener: Listener) -> None:
        """Gets ready, or raises StartError."""

    def send(self, call: Call) -> None: ...

    def together(self, sending: Callable[[], None]) -> None:
        """Calls `sending`. What that sends may be held until it returns, and go as one batch."""

    def abort(self, call: Call) -> Failure | None:
        """Gives a request up. If it never left a queue of ours, returns it as `dropped`."""

    def secrets(self) -> list[str]:
        """The strings to mask if a server echoes them."""

    def keys_expired(self) -> None:
        """Renews the credentials: for a whole second, the target has refused them as expired."""

    async def close(self) -> None: ...
