"""Sends one request, and returns its reply for inspection."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from time import perf_counter_ns

import numpy as np

from asyncbench.core import limits
from asyncbench.core.call import Call, Failure, Notice
from asyncbench.core.errors import Note
from asyncbench.core.plan import Plan, Share
from asyncbench.core.request import Outcome
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.engine.chat.sender import ChatSender
from asyncbench.execution.local import LocalWorker
from asyncbench.schedule.draws import Draws
from asyncbench.transports.body_maker import BodyMaker
from asyncbench.wire.failures import masked, refusal_for


@dataclass(frozen=True)
class Probe:
    """The outcome of one request."""

    request: str
    model: str | None
    status: int | None
    took_ms: float
    received: int
    text: str  # the start of the reply, with secrets masked
    tokens: int
    failure: Failure | None


class _Waiter:
    def __init__(self) -> None:
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def done(self, call: Call) -> None:
        self.ended.set_result(None)

    def connected(self, took_ns: int) -> None:
        """Does nothing: a probe does not time its connection."""

    def notice(self, notice: Notice) -> None:
        """Does nothing: a probe gives no warnings."""

    def halt(self, reason: Note) -> None:
        """Does nothing: the reply will show the same problem."""

    def crash(self, error: BaseException) -> None:
        self.ended.set_exception(error)


async def probe(plan: Plan) -> Probe:
    """Sends the plan's first request. Raises StartError."""
    plan = replace(plan, requests=tuple(replace(kind, keep_reply=True) for kind in plan.requests))
    call = Call()
    waiter = _Waiter()
    worker = LocalWorker(spin=False)
    named = None if plan.traced_models is None else plan.traced_models[:1]
    call.pick = int(Draws(plan, Share()).take(1, named, rows=np.zeros(1, np.int64))[0])
    async with AsyncExitStack() as stack:
        stack.push_async_callback(worker.close)
        hooks = worker.hooks_of(plan)
        transport = await worker.transport_for(plan, Share(), hooks)
        if "body" in hooks:
            transport = BodyMaker(plan, Share(), hooks["body"], transport)
        if plan.has_chat:
            transport = ChatSender(plan, Share(), transport)
        stack.push_async_callback(transport.close)
        await transport.open(waiter)
        began = perf_counter_ns()
        transport.send(call)
        try:
            await asyncio.wait_for(waiter.ended, plan.timeout_ns / SECOND)
        except TimeoutError:
            transport.abort(call)
            call.fail(Failure(Outcome.TIMEOUT, message="No whole reply in time"), perf_counter_ns())
        secrets = (*plan.secrets, *transport.secrets())
    kind, _, model = plan.resolve(call.pick)
    details = call.extend()
    reply = details.reply
    status, body = (reply.status, reply.body[: limits.ERROR_BODY_BYTES]) if reply else (None, b"")
    failure = details.failure and details.failure._replace(
        message=masked(details.failure.message, secrets),
        refusal=refusal_for(details.failure, plan.metadata),
    )
    took_ms = (call.end - began) / MILLISECOND
    text = masked(body.decode(errors="replace"), secrets)
    return Probe(kind.name, model, status, took_ms, call.received, text, details.tokens, failure)
