"""Sends one request, and returns its reply for inspection."""

import asyncio
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from time import perf_counter_ns

from asyncbench.core.call import Call, Failure, Notice
from asyncbench.core.errors import Note
from asyncbench.core.plan import Plan, Share
from asyncbench.core.request import Outcome
from asyncbench.core.units import MILLISECOND, SECOND
from asyncbench.execution.local import LocalWorker
from asyncbench.schedule.draws import Draws
from asyncbench.wire.eventstream import BrokenStream, FrameDecoder
from asyncbench.wire.failures import masked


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
    call.pick = int(Draws(plan, Share()).take(1, named)[0])
    async with AsyncExitStack() as stack:
        stack.push_async_callback(worker.close)
        transport = await worker.transport_for(plan)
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
    status, body = details.reply or (None, b"")
    if kind.stream and status == 200 and plan.target and plan.target.endpoint:
        with suppress(BrokenStream):
            body = b"".join(payload for _, payload in FrameDecoder().feed(body))
    failure = details.failure and details.failure._replace(
        message=masked(details.failure.message, secrets)
    )
    took_ms = (call.end - began) / MILLISECOND
    text = masked(body.decode(errors="replace"), secrets)
    return Probe(kind.name, model, status, took_ms, call.received, text, details.tokens, failure)
