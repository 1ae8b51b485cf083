"""An embedder's coroutine as the target."""

import asyncio
from collections.abc import Awaitable, Callable
from inspect import isawaitable
from time import perf_counter_ns

from asyncbench.core.call import Call, Failure, Listener
from asyncbench.core.plan import Plan
from asyncbench.core.request import Outcome, Reply, Request
from asyncbench.transports.tasked import TaskedTransport
from asyncbench.wire.encoder import body_of

Send = Callable[[Request], Awaitable[Reply | None]]


def raised(error: BaseException) -> Failure:
    return Failure(Outcome.EXCEPTION, None, type(error).__name__, str(error))


class FunctionTransport(TaskedTransport):
    def __init__(self, plan: Plan, send: Send) -> None:
        super().__init__()
        self._plan, self._send = plan, send

    async def open(self, listener: Listener, connections: int) -> None:
        self.listener = listener

    def secrets(self) -> list[str]:
        return []

    def keys_expired(self) -> None:
        """It has none."""

    async def attempt(self, call: Call) -> Failure | None:
        kind, body, model = self._plan.resolve(call.pick)
        request = Request(call.index, kind.name, model, body_of(call, kind, body))
        call.sent = perf_counter_ns()
        try:
            pending = self._send(request)
            if not isawaitable(pending):
                raise TypeError("`send` must be a coroutine function: define it with `async def`")
            reply = await pending
            call.end = perf_counter_ns()
            return None if reply is None else _read(reply, call)
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            return raised(error)  # something inside it was cancelled, not by us
        except Exception as error:
            return raised(error)


def _read(reply: Reply, call: Call) -> Failure | None:
    if not isinstance(reply, Reply):
        raise TypeError(f"`send` must return a Reply or None, not {type(reply).__name__}")
    call.received = int(reply.bytes_received)
    if reply.output_tokens:
        call.extend().tokens = int(reply.output_tokens)
    if reply.outcome == Outcome.OK:
        return None
    status = None if reply.status is None else int(reply.status)
    code = None if reply.code is None else str(reply.code)
    return Failure(Outcome(reply.outcome), status, code, str(reply.message))
