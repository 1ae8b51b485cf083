"""The three ways to make one run."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace
from types import TracebackType
from typing import Self

from asyncbench.api.client import Setup, run_blocking, with_runner
from asyncbench.core.aio import cancel_all
from asyncbench.core.errors import AsyncbenchError
from asyncbench.results.model import TimelineRow
from asyncbench.results.result import Result
from asyncbench.spec.model import Spec
from asyncbench.transports.function import MakeBody, Send


def run(
    spec: Spec, *, simulate: bool = False, send: Send | None = None, body: MakeBody | None = None
) -> Result:
    """Runs the spec and blocks until it ends. KeyboardInterrupt returns the result so far."""
    return run_blocking(lambda runner: runner.run_alone(spec), Setup(simulate, send, body))


async def run_async(
    spec: Spec, *, simulate: bool = False, send: Send | None = None, body: MakeBody | None = None
) -> Result:
    """Runs the spec on the caller's loop."""
    return await _run(spec, Setup(simulate, send, body))


def start(
    spec: Spec, *, simulate: bool = False, send: Send | None = None, body: MakeBody | None = None
) -> "Running":
    """For `async with`: a run that can be watched and stopped."""
    return Running(spec, Setup(simulate, send, body))


async def _run(spec: Spec, setup: Setup) -> Result:
    return await with_runner(lambda runner: runner.run_alone(spec), setup)


class Running:
    """Leaving the block waits for the run; after a `break` or an exception, it stops it first."""

    def __init__(self, spec: Spec, setup: Setup) -> None:
        self._rows: asyncio.Queue[TimelineRow | None] = asyncio.Queue()
        self._started = asyncio.Event()
        self._spec = spec
        self._setup = replace(
            setup,
            watchers=[lambda progress: self._rows.put_nowait(progress.row)],
            on_start=lambda warnings: self._started.set(),
        )
        self._task: asyncio.Task[Result] | None = None
        self._was_watched = False

    @property
    def result(self) -> Result:
        if self._task is None or not self._task.done():
            raise AsyncbenchError(
                "The run has not ended. Read `result` after the `async with` block."
            )
        return self._task.result()

    def stop(self) -> None:
        """No new requests; those in flight get 5 s. The result is kept, as `interrupted`."""
        if self._task is None:
            self._stop()
        elif not self._task.done():
            self._task.get_loop().call_soon_threadsafe(self._stop)

    def _stop(self) -> None:
        if not self._setup.stop_token.requested.is_set():
            self._setup.stop_token.request()

    async def __aenter__(self) -> Self:
        self._task = task = asyncio.create_task(_run(self._spec, self._setup))
        task.add_done_callback(self._ended)
        try:
            await self._started.wait()
        except asyncio.CancelledError:
            await cancel_all([task])
            raise
        if task.done():
            task.result()
        return self

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        assert self._task
        if isinstance(error, asyncio.CancelledError):
            await cancel_all([self._task])
        elif error:
            self._stop()
            self._setup.stop_token.request()
            await asyncio.gather(self._task, return_exceptions=True)
        else:
            if self._was_watched:
                self._stop()
            await self._task

    def __aiter__(self) -> AsyncIterator[TimelineRow]:
        self._was_watched = True
        return self

    async def __anext__(self) -> TimelineRow:
        if (row := await self._rows.get()) is None:
            self._rows.put_nowait(None)
            raise StopAsyncIteration
        return row

    def _ended(self, task: object) -> None:
        self._started.set()
        self._rows.put_nowait(None)
