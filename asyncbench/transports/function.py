"""The transport whose target is a program's own `send` function."""

import asyncio
from inspect import isawaitable
from time import perf_counter_ns

from asyncbench.core.call import Call, Failure, KeptReply, Listener, failure_of
from asyncbench.core.plan import Plan, Share
from asyncbench.core.request import Outcome, Reply
from asyncbench.core.units import MILLISECOND
from asyncbench.hooks.functions import Send
from asyncbench.hooks.response import request_of
from asyncbench.hooks.values import add_tag, checked_value
from asyncbench.transports.send_caller import SendCaller
from asyncbench.transports.tasked import TaskedTransport
from asyncbench.transports.threads import NoThreadError
from asyncbench.wire.encoder import body_of

_NO_THREAD = Failure(Outcome.DROPPED, None, "threads", "No thread could be started for `send`")
# These say what the generator did with a request, so from `send` they are errors like any other.
_GENERATOR_OUTCOMES = (Outcome.CANCELLED, Outcome.DROPPED)
_LARGEST_NUMBER = 2**40


class FunctionTransport(TaskedTransport):
    """Makes each request by calling `send`."""

    def __init__(self, plan: Plan, share: Share, send: Send) -> None:
        super().__init__()
        self._plan, self._share = plan, share
        self._caller = SendCaller(send)

    def abort(self, call: Call) -> Failure | None:
        unsent = super().abort(call)
        return _NO_THREAD if unsent and self._caller.is_out_of_threads else unsent

    async def open(self, listener: Listener) -> None:
        self.listener = listener

    async def close(self) -> None:
        self._caller.close()
        await super().close()

    def secrets(self) -> list[str]:
        return []

    def keys_expired(self) -> None:
        """Does nothing: this transport has no credentials."""

    async def attempt(self, call: Call) -> Failure | None:
        kind, body, model = call.resolve(self._plan)
        if (data := body_of(call, kind, body, model)) is not body.data:
            call.extend().sent_body = data
        request = request_of(self._plan, self._share, call)
        try:
            reply = await self._caller.call(request, call)
            if isawaitable(reply):
                call.end = 0  # the request goes on
                reply = await reply
            call.end = call.end or perf_counter_ns()
            return None if reply is None else _read(reply, call, keeps_status=kind.keep_reply)
        except NoThreadError:
            return _NO_THREAD
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            return failure_of(error)  # something inside it was cancelled, not by us
        except Exception as error:
            return failure_of(error)


def _read(reply: object, call: Call, *, keeps_status: bool) -> Failure | None:
    if not isinstance(reply, Reply):
        raise TypeError(f"`send` must return a Reply or None, not {type(reply).__name__}")
    call.received = _number("bytes_received", reply.bytes_received)
    _read_tokens(reply, call)
    for key, value in (reply.tags or {}).items():
        add_tag(call.extend(), key, value)
    if reply.metrics:
        call.extend().values = tuple(checked_value(*each) for each in reply.metrics.items())
    if reply.outcome == Outcome.OK and not keeps_status:
        return None
    status = None if reply.status is None else _number("status", reply.status, -_LARGEST_NUMBER)
    if keeps_status and status:
        call.extend().reply = KeptReply(status)
    if reply.outcome == Outcome.OK:
        return None
    code = None if reply.code is None else str(reply.code)
    if (outcome := Outcome(reply.outcome)) in _GENERATOR_OUTCOMES:
        return Failure(Outcome.EXCEPTION, status, code or outcome.value, str(reply.message))
    return Failure(outcome, status, code, str(reply.message))


def _read_tokens(reply: Reply, call: Call) -> None:
    if reply.output_tokens:
        call.extend().tokens = _number("output_tokens", reply.output_tokens)
    if reply.input_tokens:
        call.extend().input_tokens = _number("input_tokens", reply.input_tokens)
    if reply.first_token_ms is None:
        return
    if not 0 <= reply.first_token_ms < _LARGEST_NUMBER:
        raise ValueError("Reply's first_token_ms must be 0 or more")
    details = call.extend()
    # Its clock may round up, but the token came before `send` returned.
    details.first_token = min(call.end, call.sent + round(reply.first_token_ms * MILLISECOND))
    details.last_token, details.later_tokens = call.end, max(0, details.tokens - 1)
    details.has_ending, details.arrivals = True, [call.end]


def _number(name: str, value: int, least: int = 0) -> int:
    if not least <= (number := int(value)) <= _LARGEST_NUMBER:
        raise ValueError(f"Reply's {name} must be from {least:,} to {_LARGEST_NUMBER:,}")
    return number
