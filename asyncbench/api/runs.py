"""The three ways to make one run: `run`, `run_async` and `start`."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

from asyncbench.api.blocking import blocking
from asyncbench.api.client import Client
from asyncbench.core.aio import cancel_all
from asyncbench.core.errors import AsyncbenchError, Note
from asyncbench.execution.runner import RunCrashed
from asyncbench.hooks.functions import MakeBody, OnResponse, Scenario, Send, given_functions
from asyncbench.outputs.base import Caller, Interval, Output
from asyncbench.outputs.group import checked_outputs
from asyncbench.outputs.steering import Steerable
from asyncbench.planning.changes import load_change
from asyncbench.planning.planner import PlannedSpec
from asyncbench.results import files
from asyncbench.results.result import Result, extended
from asyncbench.results.saved.backup import Backup, has_intervals, never_began, remove_backups
from asyncbench.results.saved.folders import claim_folder
from asyncbench.spec.model import Spec
from asyncbench.spec.sections.base import DurationLike


async def run_async(
    spec: Spec,
    *,
    simulate: bool = False,
    send: Send | None = None,
    body: MakeBody | None = None,
    scenario: Scenario | None = None,
    on_response: OnResponse | None = None,
    outputs: Iterable[Output] = (),
    out: str | PathLike[str] | None = None,
    force: bool = False,
    keep: bool = False,
) -> Result:
    """Runs a spec, and returns its result.

    `send` takes the place of the target, and `body` makes each body. `scenario` makes one user's
    calls, and `on_response` sees each response. With `out`, the run keeps its journal in that
    folder and saves its result there; `force` overwrites an earlier one. `keep` leaves what
    [deploy] made running.
    """
    folder = None if out is None else Path(out)

    async def work(client: Client) -> Result:
        if folder:
            claim_folder(folder, force=force)
        planned = await asyncio.to_thread(client.plan, spec)
        client.expect([planned])
        return await (_run_into(folder, client, planned) if folder else client.run(planned))

    functions = given_functions(send=send, body=body, scenario=scenario, on_response=on_response)
    client = Client(simulate=simulate, functions=functions, outputs=outputs, keep=keep)
    return await client.call(work, folder)


run = blocking(run_async)


async def _run_into(folder: Path, client: Client, planned: PlannedSpec) -> Result:
    """Makes the run and saves it. Unless that succeeds, the folder keeps any earlier result."""
    backup = Backup(folder)
    try:
        result = await client.run(planned, folder=folder, before_load=backup.make)
    except RunCrashed as crash:
        await _saved(crash.result, folder, backup, client)
        raise
    except BaseException:
        if not has_intervals(folder):  # else a result can be rebuilt from them, as after a kill
            backup.restore()
        raise
    return await _saved(result, folder, backup, client)


async def _saved(result: Result, folder: Path, backup: Backup, client: Client) -> Result:
    """Saves the result. A failure is a warning on it, so that the figures are not lost."""
    if message := await asyncio.to_thread(_save, result, folder, backup):
        client.prompts.warn(message)
        return extended(result, warnings=[Note("save_failed", message)])
    return result


def _save(result: Result, folder: Path, backup: Backup) -> str:
    """Saves the result in place of any earlier one. Returns a warning, or an empty string."""
    if backup.is_needed and never_began(result):
        backup.restore()
        return f"Nothing was sent, so {folder} keeps its earlier result."
    backup.make()
    warning = ""
    try:
        result.save(folder)
    except OSError as error:
        failure = f"could not be saved to {folder}: {error.strerror}"
        if not (folder / files.RESULT).is_file():
            backup.restore()
            kept = ": the folder still holds its earlier result" if backup.is_needed else ""
            return f"The result {failure}. Keep these figures{kept}."
        warning = f"{files.REPORT} {failure}. `asyncbench report --format html` makes it again."
    remove_backups(folder)
    return warning


def start(
    spec: Spec,
    *,
    simulate: bool = False,
    send: Send | None = None,
    body: MakeBody | None = None,
    scenario: Scenario | None = None,
    on_response: OnResponse | None = None,
    outputs: Iterable[Output] = (),
    out: str | PathLike[str] | None = None,
    force: bool = False,
    keep: bool = False,
) -> "Running":
    """A run to watch, steer and stop, for `async with`. It takes the arguments of `run_async`."""
    listed = checked_outputs(outputs)
    call = partial(
        run_async,
        spec,
        simulate=simulate,
        send=send,
        body=body,
        scenario=scenario,
        on_response=on_response,
        out=out,
        force=force,
        keep=keep,
    )
    return Running(lambda caller: call(outputs=[caller, *listed]))


class _IntervalQueue(Caller):
    """Hands a run's intervals to `Running`. None marks their end."""

    def __init__(self) -> None:
        super().__init__()
        self.intervals: asyncio.Queue[Interval | None] = asyncio.Queue()
        self.started = asyncio.Event()

    def start(self, spec: Spec) -> None:
        self.started.set()

    def interval(self, interval: Interval) -> None:
        self.intervals.put_nowait(interval)

    def end(self, task: object) -> None:
        self.started.set()
        self.intervals.put_nowait(None)


class Running:
    """A run in progress, which yields an `Interval` each second.

    Leaving its `async with` waits for the run. After an exception, or a `break` with no `finish`,
    it stops it first.
    """

    def __init__(self, make_run: Callable[[Caller], Coroutine[Any, Any, Result]]) -> None:
        self._make_run = make_run
        self._queue = _IntervalQueue()
        self._task: asyncio.Task[Result] | None = None
        self._was_watched = self._is_finishing = False

    @property
    def result(self) -> Result:
        """The result, once the run has ended."""
        if self._task is None or not self._task.done():
            raise AsyncbenchError(
                "The run has not ended. Read `result` after the `async with` block."
            )
        return self._task.result()

    def stop(self) -> None:
        """Stops the run, from any thread. Requests in flight get 5 s, and the result is kept."""
        if self._task is None:
            self._stop()
        elif not self._task.done():
            self._task.get_loop().call_soon_threadsafe(self._stop)

    def set(
        self,
        *,
        rate: float | None = None,
        users: int | None = None,
        spawn_rate: float | None = None,
        duration: DurationLike | None = None,
    ) -> None:
        """Replaces the rest of the plan with one steady stage, from any thread. 0 pauses.

        It lasts until the planned end, or for `duration`. Raises SpecError for a wrong value, and
        the load goes on as it was. Once the load has ended, it does nothing.
        """
        change = load_change(rate=rate, users=users, spawn_rate=spawn_rate, duration=duration)
        if run := self._steerable():
            run.change(change)

    def finish(self) -> None:
        """Ends the run now as if that was planned, so that it is judged. From any thread."""
        if run := self._steerable():
            self._is_finishing = True
            run.finish()

    def _steerable(self) -> Steerable | None:
        if self._task is None:
            raise AsyncbenchError("The run has not begun. Call this in its `async with` block.")
        return self._queue.steering.run

    def _stop(self) -> None:
        if not self._queue.stop_token.requests:
            self._queue.stop_token.request()

    async def __aenter__(self) -> Self:
        self._task = task = asyncio.create_task(self._make_run(self._queue))
        task.add_done_callback(self._queue.end)
        try:
            await self._queue.started.wait()
        except asyncio.CancelledError:
            await cancel_all([task])
            raise
        if task.done():
            task.result()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        assert self._task
        if isinstance(error, asyncio.CancelledError):
            await cancel_all([self._task])
        elif error:
            self._stop()
            self._queue.stop_token.request()  # the second request cancels what is in flight
            await asyncio.gather(self._task, return_exceptions=True)
        else:
            if self._was_watched and not self._is_finishing:
                self._stop()
            await self._task

    def __aiter__(self) -> AsyncIterator[Interval]:
        self._was_watched = True
        return self

    async def __anext__(self) -> Interval:
        if (interval := await self._queue.intervals.get()) is None:
            self._queue.intervals.put_nowait(None)
            raise StopAsyncIteration
        return interval
