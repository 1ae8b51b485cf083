"""Runs work to its end from plain code, even where a loop is already running."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from asyncbench.core.aio import new_loop
from asyncbench.library.runner import Setup, with_runner
from asyncbench.sagemaker.runner import SageMakerRunner

T = TypeVar("T")
_WAKE_S = 0.1  # Windows delivers KeyboardInterrupt only between waits


def run_blocking(work: Callable[[SageMakerRunner], Awaitable[T]], setup: Setup) -> T:
    """On a thread and a loop of its own, so no signal handler is needed: KeyboardInterrupt comes
    to the caller's thread, which pulls the stop_token and goes on waiting for the result.
    """
    loop = new_loop()
    outcome: Future[T] = Future()

    def live() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                value = runner.run(with_runner(work, replace(setup, own_loop=True)))
            outcome.set_result(value)
        except BaseException as error:
            outcome.set_exception(error)

    def request_stop() -> None:
        with suppress(RuntimeError):  # the loop has just closed
            loop.call_soon_threadsafe(setup.stop_token.request)

    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=(live,), name="asyncbench", daemon=True)
    thread.start()
    while not outcome.done():
        try:
            wait([outcome], _WAKE_S)
        except KeyboardInterrupt:
            request_stop()
        except BaseException:  # such as SystemExit from the caller's own signal handler
            request_stop()
            request_stop()
            thread.join()
            raise
    thread.join()
    return outcome.result()
