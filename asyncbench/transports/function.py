"""Transports that call a program's own functions: `send` as the target, and `body`."""

import asyncio
from functools import partial
from inspect import isawaitable
from time import perf_counter_ns

from asyncbench.core.aio import SideThread
from asyncbench.core.call import Call, Failure, KeptReply, Listener, Transport, failure_of
from asyncbench.core.plan import Plan, Share
from asyncbench.core.request import Outcome, Reply, Request
from asyncbench.core.units import MILLISECOND
from asyncbench.hooks.functions import MakeBody, Send
from asyncbench.hooks.response import request_of
from asyncbench.hooks.values import add_tag, checked_value
from asyncbench.transports.send_caller import SendCaller
from asyncbench.transports.tasked import TaskedTransport
from asyncbench.transports.threads import NoThreadError
from asyncbench.wire.encoder import body_of

_TimedBody = tuple[bytes | Failure, int]

_NO_THREAD = Failure(Outcome.DROPPED, None, "threads", "No thread could be started for `send`")
_NO_BODY = Failure(Outcome.DROPPED, None, "body", "`body` had not returned by the timeout")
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
        body_of(call, kind, body, model)  # the call keeps it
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


class BodyMaker:
    """Wraps a transport, and gets each request's body from `body`.

    The function runs on a thread of its own, so that it never delays the reading of replies.
    """

    def __init__(self, plan: Plan, share: Share, make: MakeBody, inner: Transport) -> None:
        self._plan, self._share, self._make, self._inner = plan, share, make, inner
        self._thread = SideThread("body")
        self._making: dict[Call, asyncio.Future[_TimedBody]] = {}
        self.secrets, self.keys_expired = inner.secrets, inner.keys_expired

    async def open(self, listener: Listener) -> None:
        self._listener, self._loop = listener, asyncio.get_running_loop()
        await self._inner.open(listener)

    def send(self, call: Call) -> None:
        if call.details and call.details.body is not None:  # a retry, or a scenario's own
            self._inner.send(call)
            return
        request = request_of(self._plan, self._share, call)
        making = asyncio.wrap_future(self._thread.submit(self._timed_make, request))
        making.add_done_callback(partial(self._made, call))
        self._making[call] = making
        call.holder = None

    def abort(self, call: Call) -> Failure | None:
        if making := self._making.pop(call, None):
            making.cancel()
            return _NO_BODY
        # The time in `body` came out of the timeout, so here it must count as the generator's.
        if (details := call.details) and details.first_lag is None:
            call.due, details.body_ns = call.due - details.body_ns, 0
        return self._inner.abort(call)

    async def close(self) -> None:
        self._making.clear()
        self._thread.close(wait=False)
        await self._inner.close()

    def _timed_make(self, request: Request) -> _TimedBody:
        began = perf_counter_ns()
        try:
            body = self._make(request)
            if not isinstance(body, bytes | bytearray | memoryview):
                raise TypeError(f"`body` must return bytes, not {type(body).__name__}")
        except (Exception, asyncio.CancelledError) as error:
            return failure_of(error), 0
        except BaseException as error:  # such as pytest.fail(), which is meant for the caller
            self._loop.call_soon_threadsafe(self._listener.crash, error)
            return failure_of(error), 0
        return bytes(body), perf_counter_ns() - began

    def _made(self, call: Call, making: asyncio.Future[_TimedBody]) -> None:
        if self._making.get(call) is not making:
            return
        del self._making[call]
        try:
            (body, took_ns), now = making.result(), perf_counter_ns()
            if isinstance(body, Failure):
                call.fail(body, now)
                self._listener.done(call)
                return
            # In an open loop, queueing behind other bodies is the generator falling behind.
            details = call.extend()
            details.body, details.body_ns = body, took_ns if call.user < 0 else now - call.started
            call.due += details.body_ns
            self._inner.send(call)
        except Exception as error:
            self._listener.crash(error)
