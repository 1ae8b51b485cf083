"""Runs async work to its end from plain code, even where a loop is already running."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from asyncbench.core.aio import new_loop
from asyncbench.outputs.base import Caller
from asyncbench.outputs.group import checked_outputs
from asyncbench.transports.send_caller import MOST_THREADS

T = TypeVar("T")
P = ParamSpec("P")

_WAKE_S = 0.1  # Windows delivers KeyboardInterrupt only between waits


def blocking(call: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """The blocking form of a public coroutine function that takes `outputs`."""

    @wraps(call)
    def block(*arguments: Any, **keywords: Any) -> T:
        outputs = checked_outputs(keywords.pop("outputs", ()))
        untyped: Callable[..., Coroutine[Any, Any, T]] = call
        return run_blocking(lambda me: untyped(*arguments, **keywords, outputs=[me, *outputs]))

    block.__name__ = block.__qualname__ = call.__name__.removesuffix("_async")
    block.__doc__ = (
        f"{call.__doc__}\n\n    This form blocks. KeyboardInterrupt returns the figures so far."
    )
    return block


def run_blocking(work: Callable[[Caller], Coroutine[Any, Any, T]]) -> T:
    """Runs `work` on a thread and a loop of its own.

    So no signal handler is needed: KeyboardInterrupt comes to the calling thread, which asks the
    work to stop and goes on waiting for its result.
    """
    loop, caller = new_loop(), Caller()
    caller.owns_loop = True
    # A `send` that awaits asyncio.to_thread would queue for the default's few threads.
    loop.set_default_executor(ThreadPoolExecutor(MOST_THREADS, "asyncio"))
    outcome: Future[T] = Future()

    def serve() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                value = runner.run(work(caller))
            outcome.set_result(value)
        except BaseException as error:
            outcome.set_exception(error)

    def request_stop() -> None:
        with suppress(RuntimeError):  # the loop has just closed
            loop.call_soon_threadsafe(caller.stop_token.request)

    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=(serve,), name="asyncbench", daemon=True)
    thread.start()
    while not outcome.done():
        try:
            wait([outcome], _WAKE_S)
        except KeyboardInterrupt:
            request_stop()
        except BaseException:  # such as SystemExit from the program's own signal handler
            request_stop()
            request_stop()  # the second request cancels what is in flight
            thread.join()
            raise
    thread.join()
    return outcome.result()
