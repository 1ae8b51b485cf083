"""Has an embedder's function make each body, off the clock, before another transport sends it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter_ns

from asyncbench.core.call import Call, Failure, Listener, Transport
from asyncbench.core.plan import Plan
from asyncbench.core.request import Request
from asyncbench.transports.function import raised

MakeBody = Callable[[Request], bytes]
_Made = tuple[bytes | Failure, int]


class BodyMaker:
    """The function runs on one thread of its own, so that it delays the reading of no reply."""

    def __init__(self, plan: Plan, make: MakeBody, inner: Transport) -> None:
        self._plan, self._make, self._inner = plan, make, inner
        self._thread = ThreadPoolExecutor(1, "asyncbench-body")
        self._making: dict[Call, asyncio.Future[_Made]] = {}
        self.secrets, self.keys_expired = inner.secrets, inner.keys_expired

    async def open(self, listener: Listener, connections: int) -> None:
        self._listener = listener
        await self._inner.open(listener, connections)

    def send(self, call: Call) -> None:
        if call.details is not None:  # a retry keeps its body
            self._inner.send(call)
            return
        kind, body, model = self._plan.resolve(call.pick)
        request = Request(call.index, kind.name, model, body.data)
        making = asyncio.wrap_future(self._thread.submit(self._timed_make, request))
        making.add_done_callback(partial(self._made, call))
        self._making[call] = making

    def abort(self, call: Call) -> None:
        if making := self._making.pop(call, None):
            making.cancel()
        else:
            self._inner.abort(call)

    async def close(self) -> None:
        self._making.clear()
        self._thread.shutdown(wait=False, cancel_futures=True)
        await self._inner.close()

    def _timed_make(self, request: Request) -> _Made:
        began = perf_counter_ns()
        try:
            body = self._make(request)
            if not isinstance(body, bytes | bytearray | memoryview):
                raise TypeError(f"`body` must return bytes, not {type(body).__name__}")
        except Exception as error:
            return raised(error), 0
        return bytes(body), perf_counter_ns() - began

    def _made(self, call: Call, making: asyncio.Future[_Made]) -> None:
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
            call.due += took_ns if call.user < 0 else now - call.started
            call.extend().body = body
            self._inner.send(call)
        except Exception as error:
            self._listener.crash(error)
