"""Calls a program's `send` where it belongs: on the loop, or on a thread if it may block.

A plain function may block, or it may return an awaitable and need the running loop to make it.
Only calling it tells which. So its first call is made on a thread while the loop waits a moment,
and if it asks for the loop in that moment, it is lent the loop. Once it has returned an awaitable,
it is called on the loop; once it has returned anything else, on threads for good.
"""

import asyncio
import inspect
import re
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import partial
from time import perf_counter_ns
from types import FrameType
from typing import Any, NamedTuple

from asyncbench.core.call import Call
from asyncbench.core.request import Request
from asyncbench.hooks.functions import is_coroutine_function
from asyncbench.transports.threads import DaemonThreads

MOST_THREADS = 1000  # calls that have timed out do not count

_FIRST_CALL_WAIT_S = 0.003  # too short to count as a stall of the loop
_LOOP_GETTERS = ("get_running_loop", "get_event_loop", "_get_event_loop")
# How asyncio, sqlite3, signal, greenlet and threading.local say that a call is on the wrong thread.
_WRONG_THREAD = re.compile(
    r"no (running|current) event loop|(that same|in main|a different) thread|_thread\._local"
)


class _Returned(NamedTuple):
    value: object = None
    error: BaseException | None = None


class SendCaller:
    """Calls `send` for one run, and notes when each call began."""

    def __init__(self, send: Callable[[Request], object]) -> None:
        self._send = send
        self._on_loop = True if is_coroutine_function(send) else None  # None until it is known
        self._is_first_call = True
        self._threads = DaemonThreads[_Returned]("send")
        self._slots = asyncio.Semaphore(MOST_THREADS)

    @property
    def is_out_of_threads(self) -> bool:
        return self._slots.locked()

    async def call(self, request: Request, call: Call) -> object:
        """Returns or raises what `send` does. Sets `call.sent`, and on a thread `call.end` too."""
        if self._on_loop:
            value = self._call_on_loop(request, call)
        else:
            async with self._slots:
                value = await self._call_on_thread(request, call)
        self._on_loop = self._on_loop is not False and inspect.isawaitable(value)
        return value

    def close(self) -> None:
        self._threads.close()

    def _call_on_loop(self, request: Request, call: Call) -> object:
        call.sent, call.end = perf_counter_ns(), 0
        return self._send(request)

    async def _call_on_thread(self, request: Request, call: Call) -> object:
        context = copy_context()

        def job() -> _Returned:
            call.sent = perf_counter_ns()
            try:
                return _Returned(context.run(self._send, request))
            except BaseException as error:
                return _Returned(error=error)
            finally:
                call.end = perf_counter_ns()

        may_need_loop = self._on_loop is None
        if self._is_first_call:
            self._is_first_call = False
            future = _LoopLender().submit(self._threads, job)
        else:
            future = self._threads.submit(job)
        value, error = future.result() if future.done() else await asyncio.wrap_future(future)
        if may_need_loop and isinstance(error, Exception) and _WRONG_THREAD.search(str(error)):
            _close_unstarted_coroutines(error)
            return self._call_on_loop(request, call)
        if error is not None:
            raise error
        if inspect.isawaitable(value):  # it must see the context variables that `send` has set
            for variable, setting in context.items():
                variable.set(setting)
        return value


class _LoopLender:
    """Lends the running loop to one job on a thread, if it asks while the loop waits for it.

    A thread that had the loop from the start could not call `asyncio.run`.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._claim = threading.Lock()  # whichever side takes it first has the loop

    def submit(
        self, threads: DaemonThreads[_Returned], job: Callable[[], _Returned]
    ) -> Future[_Returned]:
        is_debugging = self._loop.get_debug()
        self._loop.set_debug(False)  # or it would refuse calls from the thread
        try:
            future = threads.submit(partial(self._run, job))
            wait([future], _FIRST_CALL_WAIT_S)
            if not self._claim.acquire(blocking=False):
                wait([future])
            return future
        finally:
            self._loop.set_debug(is_debugging)

    def _run(self, job: Callable[[], _Returned]) -> _Returned:
        sys.setprofile(self._before_call)
        try:
            return job()
        finally:
            sys.setprofile(None)
            asyncio._set_running_loop(None)

    def _before_call(self, frame: FrameType, event: str, function: Any) -> None:
        if self._claim.locked():
            sys.setprofile(None)
        elif event == "c_call" and function.__name__ in _LOOP_GETTERS and not _may_catch(frame):
            try:
                function()
            except RuntimeError:
                if self._claim.acquire(blocking=False):
                    asyncio._set_running_loop(self._loop)


def _may_catch(frame: FrameType) -> bool:
    """Whether the code has a `try`, and so may only be checking that no loop is running."""
    return bool(frame.f_code.co_exceptiontable) and frame.f_globals is not vars(asyncio.tasks)


def _close_unstarted_coroutines(error: BaseException) -> None:
    """Closes what asyncio was given when it found no loop, or Python would warn of each."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals is vars(asyncio.tasks):
            for value in frame.f_locals.values():
                for each in value if isinstance(value, tuple) else [value]:
                    if inspect.iscoroutine(each):
                        each.close()
