"""Gets each request's body from a program's `body` function."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter_ns

from asyncbench.core.aio import SideThread
from asyncbench.core.call import Call, Failure, Listener, Transport, failure_of
from asyncbench.core.plan import Plan, Share
from asyncbench.core.request import Outcome, Request
from asyncbench.hooks.functions import MakeBody
from asyncbench.hooks.response import request_of

_NO_BODY = Failure(Outcome.DROPPED, None, "body", "`body` had not returned by the timeout")
_COLLECT_EVERY_S = 0.001


class _BodyJob:
    """One call of `body`, and what came of it."""

    __slots__ = ("body", "call", "failure", "request", "took_ns")

    def __init__(self, call: Call, request: Request) -> None:
        self.call, self.request = call, request
        self.body = b""
        self.failure: Failure | None = None
        self.took_ns = 0


class BodyMaker:
    """Wraps a transport, and gives each request its body on the way there.

    The function runs on a thread of its own, so that it never delays the reading of replies. A hop
    between threads costs more than a request, so the jobs of one turn of the loop go as a batch.
    """

    def __init__(self, plan: Plan, share: Share, make: MakeBody, inner: Transport) -> None:
        self._plan, self._share, self._make, self._inner = plan, share, make, inner
        self._loop = asyncio.get_running_loop()
        self._thread = SideThread("body")
        self._jobs: dict[Call, _BodyJob] = {}  # those that are still wanted
        self._next_batch: list[_BodyJob] = []
        self._made: deque[_BodyJob] = deque()
        self._timer: asyncio.TimerHandle | None = None

    async def open(self, listener: Listener) -> None:
        self._listener = listener
        await self._inner.open(listener)

    def send(self, call: Call) -> None:
        if call.details is not None and call.details.body is not None:  # a retry, or a scenario's
            self._inner.send(call)
            return
        if not self._next_batch:
            self._loop.call_soon(self._start_batch)
        job = self._jobs[call] = _BodyJob(call, request_of(self._plan, self._share, call))
        self._next_batch.append(job)
        call.holder = None

    def together(self, sending: Callable[[], None]) -> None:
        sending()

    def abort(self, call: Call) -> Failure | None:
        if self._jobs.pop(call, None):
            return _NO_BODY
        # The time in `body` came out of the timeout, so here it must count as the generator's.
        if (details := call.details) and details.first_lag is None:
            call.due, details.body_ns = call.due - details.body_ns, 0
        return self._inner.abort(call)

    def secrets(self) -> list[str]:
        return self._inner.secrets()

    def keys_expired(self) -> None:
        self._inner.keys_expired()

    async def close(self) -> None:
        self._jobs.clear()
        if self._timer:
            self._timer.cancel()
        self._thread.close(wait=False)
        await self._inner.close()

    def _start_batch(self) -> None:
        batch, self._next_batch = self._next_batch, []
        if self._jobs:
            self._thread.submit(self._make_batch, batch)
            self._timer = self._timer or self._loop.call_later(_COLLECT_EVERY_S, self._tick)

    def _make_batch(self, batch: list[_BodyJob]) -> None:
        """Runs on the thread."""
        try:
            for job in batch:
                if self._jobs.get(job.call) is job:
                    self._make_body(job)
                    self._made.append(job)
        except BaseException as error:  # nothing reads this thread's result
            self._tell_loop(self._listener.crash, error)
        self._tell_loop(self._collect)

    def _make_body(self, job: _BodyJob) -> None:
        began = perf_counter_ns()
        try:
            make: Callable[[Request], object] = self._make  # it may return anything
            body = make(job.request)
            if not isinstance(body, (bytes, bytearray, memoryview)):
                raise TypeError(f"`body` must return bytes, not {type(body).__name__}")
            job.body, job.took_ns = bytes(body), perf_counter_ns() - began
        except (Exception, asyncio.CancelledError) as error:
            job.failure = failure_of(error)
        except BaseException as error:  # such as pytest.fail(), which is meant for the caller
            self._tell_loop(self._listener.crash, error)
            job.failure = failure_of(error)

    def _tell_loop(self, callback: Callable[..., None], *arguments: object) -> None:
        with suppress(RuntimeError):  # `body` has outlasted the loop
            self._loop.call_soon_threadsafe(callback, *arguments)

    def _tick(self) -> None:
        """Collects before a batch has ended, so that a slow body holds back no earlier one."""
        self._collect()
        self._timer = self._loop.call_later(_COLLECT_EVERY_S, self._tick) if self._jobs else None

    def _collect(self) -> None:
        try:
            if self._made:
                self._inner.together(self._send_made)
        except Exception as error:
            self._listener.crash(error)

    def _send_made(self) -> None:
        now = perf_counter_ns()
        for _ in range(len(self._made)):
            job = self._made.popleft()
            call = job.call
            if self._jobs.get(call) is not job:
                continue
            del self._jobs[call]
            if job.failure is not None:
                call.fail(job.failure, perf_counter_ns())
                self._listener.done(call)
                continue
            details = call.extend()
            # In an open loop, queueing behind other bodies is the generator falling behind.
            details.body_ns = job.took_ns if call.user < 0 else now - call.started
            details.body = job.body
            call.due += details.body_ns
            self._inner.send(call)
