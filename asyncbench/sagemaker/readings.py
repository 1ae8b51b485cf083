"""Reads the metrics model as each stage of a run ends."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from asyncbench.core.errors import Note, StartError
from asyncbench.core.units import SECOND
from asyncbench.results.model import Progress
from asyncbench.sagemaker import patience
from asyncbench.sagemaker.gpu import Reading

# Progress comes once a second and a little late; any later, and the stage's load would be gone.
_LEAD_S = 2
_LONGEST_READ_S = 30


class StageReadings:
    def __init__(self, read: Callable[[], Awaitable[Reading]]) -> None:
        self._read = read
        self._tasks: dict[int, asyncio.Task[Reading | str]] = {}

    def watch(self, progress: Progress) -> None:
        phases, starts = progress.metadata.phases, progress.phase_starts_s
        if not starts:
            return
        ended, duration_ns = len(starts) - 1, phases[len(starts) - 1].duration_ns
        now_s = progress.row.t_s + progress.detail.duration_s
        if progress.draining or (
            duration_ns is not None and now_s + _LEAD_S > starts[-1] + duration_ns / SECOND
        ):
            ended += 1
        self._read_up_to(ended - sum(phase.warmup for phase in phases))

    async def finish(self, stages: list[str]) -> tuple[list[dict[str, Any]], list[Note]]:
        self._read_up_to(len(stages))
        answers = [(name, await self._tasks[index]) for index, name in enumerate(stages)]
        rows = [{"name": name, **answer} for name, answer in answers if isinstance(answer, dict)]
        failed = [(name, answer) for name, answer in answers if isinstance(answer, str)]
        if not failed:
            return rows, []
        names = ", ".join(name for name, _ in failed[:5]) + (" and others" if failed[5:] else "")
        message = f"The metrics model gave no reading after {names}. {failed[0][1]}"
        return rows, [Note("reading_failed", message)]

    async def close(self) -> None:
        await patience.end_all(set(self._tasks.values()))

    def _read_up_to(self, stages: int) -> None:
        if stages > len(self._tasks):
            task = asyncio.create_task(self._reading())
            self._tasks |= dict.fromkeys(range(len(self._tasks), stages), task)

    async def _reading(self) -> Reading | str:
        try:
            async with asyncio.timeout(_LONGEST_READ_S):
                return await self._read()
        except StartError as error:
            return str(error)
        except TimeoutError:
            return f"It did not answer within {_LONGEST_READ_S} s."
