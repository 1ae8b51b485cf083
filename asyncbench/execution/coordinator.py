"""Coordinates one run on any fleet: starts the workers together, collects, and stops them."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from asyncbench.core.aio import SideThread, cancel_all
from asyncbench.core.bodies.chat import PromptScale
from asyncbench.core.errors import Note, StartError
from asyncbench.core.plan import Plan
from asyncbench.core.units import SECOND
from asyncbench.engine import events
from asyncbench.engine.engine import GRACE_NS
from asyncbench.execution.aggregation.aggregator import Aggregator
from asyncbench.execution.runner import RunCrashed
from asyncbench.execution.steering import ChangePlanner
from asyncbench.execution.worker import Fleet, Ready, Worker
from asyncbench.metrics.keys import TallyTable
from asyncbench.planning.changes import LoadChange
from asyncbench.results.model import Cause, Progress, RunInfo
from asyncbench.results.result import Result

_LEAD_ROUND_TRIPS = 3
_CONNECTING_NS = SECOND // 5  # for workers to open connections, before a change of load
_SILENCE_CHECK_S = 0.1
_LONGEST_SILENCE_S = 40.0
_WIND_DOWN_S = 0.5  # for a worker to report, once its grace is over
_INTERRUPTED = Note("interrupted", "It was asked to stop. For a verdict, let it run to its end.")


class Coordinator:
    """Makes one run. `on_start` gets the warnings so far, and `on_progress` each second.

    `ends_fleet` ends the workers before the result is made, which then has their memory.
    """

    def __init__(
        self,
        plan: Plan,
        fleet: Fleet,
        folder: Path | None = None,
        on_start: Callable[[Sequence[Note]], None] = lambda warnings: None,
        on_progress: Callable[[Progress], None] = lambda progress: None,
        *,
        ends_fleet: bool = False,
    ) -> None:
        # A change of load adds to the phases, and the plan may be run again.
        plan = replace(plan, metadata=replace(plan.metadata, phases=list(plan.metadata.phases)))
        self._plan, self._fleet = plan, fleet
        self._loop = asyncio.get_running_loop()
        self._changes = ChangePlanner(plan.metadata)
        self._on_start, self._on_progress = on_start, on_progress
        self._run_info = RunInfo(time.time())
        self._aggregator = Aggregator(plan, folder, self._run_info, takes_breaks=not plan.cluster)
        self._thread = SideThread("aggregator")
        self._preparing: asyncio.Task[list[Worker]] | None = None
        self._lead_ns = 0  # how long a start time takes to reach every worker
        self._running: dict[int, Worker] = {}
        self._silence_left_s: dict[int, float] = {}  # until each worker counts as lost
        self._reported: dict[int, int] = {}  # each worker's last second
        self._snapshots: dict[int, list[events.Snapshot]] = defaultdict(list)
        self._whole_seconds: asyncio.Queue[int | None] = asyncio.Queue()
        self._next_second = 0
        self._count_done: set[int] = set()
        self._scales: dict[int, PromptScale] = {}  # that one worker learnt, for all
        self._all_ended = asyncio.Event()
        self._is_stopping = False
        self._has_succeeded = False
        self._must_close_fleet = ends_fleet  # also once a worker's state is in doubt
        self._refusal = ""
        self._bug = ""
        self._raised: BaseException | None = None

    def interrupt(self, *, at_once: bool, reason: Note | None = None) -> None:
        """Stops the run. With a `reason` it was not the user who asked, and it is inconclusive."""
        cause: Cause = "generator" if reason else "interrupted"
        self._stop(cause, reason or _INTERRUPTED, 0 if at_once else GRACE_NS)
        if self._preparing:
            self._preparing.cancel()

    def change(self, change: LoadChange) -> None:
        """Changes the load, from any thread. Raises SpecError if it does not suit the run."""
        self._changes.check(change, time.perf_counter_ns())
        self._from_any_thread(partial(self._steer, change))

    def finish(self) -> None:
        """Ends the load as if that was planned, from any thread."""
        self._from_any_thread(partial(self._steer, None))

    def _from_any_thread(self, work: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the loop has just closed
            self._loop.call_soon_threadsafe(work)

    def _steer(self, change: LoadChange | None) -> None:
        if self._is_stopping or not self._running:
            return
        soonest = time.perf_counter_ns() + self._lead_ns
        if change is None:
            self._tell(self._changes.finish(soonest))
        elif command := self._changes.change(change, soonest + _CONNECTING_NS):
            self._tell(command)

    def _start_next_phase(self, at: int) -> None:
        held = self._changes.start_at(at)
        self._tell(replace(held, scales=self._scales) if held else events.StartAt(at, self._scales))

    async def run(self) -> Result:
        """Makes the run. Raises StartError, RunCrashed, or what a `Raised` event brought."""
        try:
            if workers := await self._get_ready():
                await self._run_load(workers)
            if self._raised:
                raise self._raised
        except BaseException:
            self._must_close_fleet = True
            raise
        finally:
            self._thread.close()
            self._aggregator.close(discard=bool(self._refusal))
            if self._must_close_fleet:
                await self._fleet.close()
        if self._refusal:
            raise StartError(self._refusal)
        with closing(self._thread):
            result = await self._thread.call(self._aggregator.result)
        if self._bug:
            raise RunCrashed(self._bug, result)
        return result

    async def _get_ready(self) -> list[Worker]:
        if self._is_stopping:
            return []
        self._preparing = preparing = asyncio.create_task(self._prepare())
        try:
            await asyncio.wait([preparing])
        finally:
            await cancel_all([preparing])
        if self._is_stopping:
            self._must_close_fleet = True
            return []
        return preparing.result()

    async def _prepare(self) -> list[Worker]:
        acquired = await self._fleet.acquire(self._plan)
        preparations = (worker.prepare(self._plan, share) for worker, share in acquired)
        answers = await asyncio.gather(*preparations, return_exceptions=True)
        if errors := [answer for answer in answers if isinstance(answer, BaseException)]:
            if all(isinstance(error, StartError) for error in errors):
                causes = dict.fromkeys(map(str, errors))
                raise errors[0] if len(causes) == 1 else StartError("\n".join(causes))
            raise next(error for error in errors if not isinstance(error, StartError))
        readies = [answer for answer in answers if isinstance(answer, Ready)]
        self._run_info.workers += [ready.info for ready in readies]
        self._run_info.warnings += dict.fromkeys(note for each in readies for note in each.warnings)
        round_trip_ns = max(ready.round_trip_ns for ready in readies)
        self._lead_ns = self._fleet.lead_ns + _LEAD_ROUND_TRIPS * round_trip_ns
        return [worker for worker, _ in acquired]

    async def _run_load(self, workers: list[Worker]) -> None:
        self._on_start([*self._plan.metadata.warnings, *self._run_info.warnings])
        self._running = dict(enumerate(workers))
        self._silence_left_s = dict.fromkeys(self._running, _LONGEST_SILENCE_S)
        self._reported = dict.fromkeys(self._running, -1)
        lead_ns = self._lead_ns + SECOND // 100  # the first draws, and opening the files
        self._run_info.started_at = time.time() + lead_ns / SECOND
        self._start_next_phase(time.perf_counter_ns() + lead_ns)
        self._aggregator.open()
        listeners = [asyncio.create_task(self._listen(*each)) for each in self._running.items()]
        aggregating = asyncio.create_task(self._aggregate())
        try:
            await self._watch_for_silence()
            self._whole_seconds.put_nowait(None)
            await aggregating
        finally:
            await cancel_all([*listeners, aggregating])

    async def _watch_for_silence(self) -> None:
        """Gives up workers that stay silent.

        It counts checks, not time, so that a pause of this process is not taken for silence.
        """
        while not self._all_ended.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._all_ended.wait(), _SILENCE_CHECK_S)
            for index in list(self._running):
                self._silence_left_s[index] -= _SILENCE_CHECK_S
                if self._silence_left_s[index] < 0:
                    self._handle(index, events.Lost("it stopped answering"))

    async def _listen(self, index: int, worker: Worker) -> None:
        try:
            async for event in worker.events():
                if index in self._running:
                    self._handle(index, event)
        except Exception as error:
            self._handle(index, events.Crashed.of(error))

    def _handle(self, index: int, event: events.Event) -> None:
        match event:
            case events.Snapshot():
                self._snapshots[event.second].append(event)
                self._reported[index] = event.second
                self._has_succeeded = self._has_succeeded or any(
                    row.outcomes["ok"] for _, row in event.tally.rows(TallyTable.PHASE)
                )
                if self._run_info.cause != "interrupted":
                    self._silence_left_s[index] = _LONGEST_SILENCE_S
            case events.CountDone(scales) if not self._changes.has_left_the_plan:
                self._scales |= scales
                self._count_done.add(index)
                if self._count_done >= self._running.keys():
                    self._count_done.clear()
                    self._start_next_phase(time.perf_counter_ns() + self._lead_ns)
            case events.Halted(reason):
                self._stop("generator", reason, GRACE_NS)
            # A worker's first responses may come hours into a run, which has then long started.
            case events.Refused(message, in_calibration) if (
                in_calibration or not self._has_succeeded
            ):
                self._refusal = self._refusal or message
                self._stop("generator", Note("refused", message), 0)
            case events.Crashed(traceback):
                self._leave(index)
                self._crash(traceback)
            case events.Raised(error):
                self._leave(index)
                self._raised = error
            case events.Lost(cause):
                self._leave(index)
                self._lose(index, cause)
            case events.Finished():
                self._leave(index)
        self._close_whole_seconds()

    def _leave(self, index: int) -> None:
        self._running.pop(index, None)
        if not self._running:
            self._all_ended.set()

    def _lose(self, index: int, cause: str) -> None:
        self._must_close_fleet = True
        info = self._run_info.workers[index] = replace(self._run_info.workers[index], lost=True)
        place = f"node {info.node} ({info.host})" if info.node else info.host
        message = (
            f"Worker {index} on {place} was lost: {cause}. Its figures until then are kept. "
            "See whether that machine ran out of memory, and run again."
        )
        self._stop("generator", Note("worker_lost", message), GRACE_NS)

    def _crash(self, traceback: str) -> None:
        self._bug = self._bug or traceback
        self._must_close_fleet = True
        self._stop("generator", Note("bug", "A bug in asyncbench stopped the run. Report it."), 0)

    def _stop(self, cause: Cause, reason: Note, grace_ns: int) -> None:
        if not self._is_stopping or cause == "interrupted":
            self._run_info.cause = cause
        if reason.code not in (known.code for known in self._run_info.reasons):
            self._run_info.reasons.append(reason)
        self._is_stopping = True
        self._tell(events.Stop(grace_ns))
        if cause == "interrupted":  # someone is waiting, so a stuck worker is soon given up
            most_s = _WIND_DOWN_S + (2 * grace_ns + self._lead_ns) / SECOND
            self._silence_left_s = {
                at: min(left, most_s) for at, left in self._silence_left_s.items()
            }

    def _tell(self, command: events.Command) -> None:
        for worker in self._running.values():
            worker.tell(command)

    def _close_whole_seconds(self) -> None:
        if self._next_second in self._snapshots:
            awaited = [self._reported[index] for index in self._running]
            last = min(awaited) if awaited else max(self._snapshots)
            while self._next_second <= last:
                self._whole_seconds.put_nowait(self._next_second)
                self._next_second += 1

    async def _aggregate(self) -> None:
        while (second := await self._whole_seconds.get()) is not None:
            try:
                snapshots = self._snapshots.pop(second)
                progress, stop = await self._thread.call(self._aggregator.add, second, snapshots)
                if stop and not self._is_stopping:
                    self._stop(stop.cause, stop.note, GRACE_NS)
                if progress:
                    self._on_progress(progress)
            except Exception as error:
                self._crash(events.Crashed.of(error).traceback)
