"""The monitor of `report.scrape`: reads the server's Prometheus metrics each second."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from time import perf_counter

from asyncbench.core import limits
from asyncbench.core.aio import cancel_all, sleep_until
from asyncbench.core.errors import Note
from asyncbench.monitors.base import Monitor, MonitorReport
from asyncbench.monitors.exposition import PageParser, SeriesColumns
from asyncbench.monitors.figures import HALF_SECOND, ScrapeTotals
from asyncbench.monitors.page_reader import PageReader, UnreadPage
from asyncbench.monitors.queues import QueueHistory
from asyncbench.outputs.prompts import Prompts, StopToken
from asyncbench.outputs.time_limit import time_limit
from asyncbench.results.extras import Extras, ScrapeExtras
from asyncbench.results.model import Progress
from asyncbench.results.result import Result

LONGEST_READ_S = 3.0
_LONGEST_READ_UNDER_LOAD_S = 10.0  # llama.cpp answers only between two batches
_FIX = "Check report.scrape, and that the server has its metrics turned on."


class Scraper(Monitor):
    """Also reads before the load and after the drain. `shown_url` has its secrets masked."""

    def __init__(
        self, reader: PageReader, shown_url: str, prompts: Prompts, stop_token: StopToken
    ) -> None:
        self._reader, self._shown_url = reader, shown_url
        self._prompts, self._stop_token = prompts, stop_token
        self._columns = SeriesColumns()
        self._totals = ScrapeTotals(self._columns)
        self._queue = QueueHistory()
        self._task: asyncio.Task[None] | None = None
        self._origin: float | None = None  # of the timeline, by `perf_counter`
        self._readings = self._failures = self._most_bad_lines = 0
        self._first_cause = ""
        self._has_both_ends = True

    async def prepare(self) -> None:
        if not await self._read_an_end():
            self._prompts.warn(f"{self._shown_url} was not read: {self._first_cause}. {_FIX}")

    def start(self) -> None:
        self._origin = perf_counter()  # a few milliseconds early, until the first progress
        self._task = asyncio.create_task(self._read_each_second())

    def progress(self, progress: Progress) -> None:
        if progress.row.t_s == 0:
            self._origin = perf_counter() - (time.time() - progress.started_at)
        if not progress.draining:  # only the result says when the last stage ended
            begun = zip(progress.metadata.phases, progress.phase_starts_s, strict=False)
            starts_s = [start_s for phase, start_s in begun if not phase.warmup]
            self._totals.place(starts_s, until_s=progress.row.t_s)

    async def finish(self, result: Result) -> MonitorReport:
        if not self._task:  # the load never began
            return Extras(), []
        await cancel_all([self._task])
        await self._read_an_end()
        warning = " ".join(self._shortcomings())
        notes = [Note("scrape_failed", warning)] if warning else []
        if not self._readings:
            return Extras(), notes
        stages = result.stages
        end_s = stages[-1].start_s + stages[-1].duration_s if stages else 0
        self._totals.place([stage.start_s for stage in stages], math.inf, end_s)
        scrape = ScrapeExtras(
            url=self._shown_url,
            readings=self._readings,
            run=self._totals.of_run(),
            stages=[self._totals.of_stage(at, stage.name) for at, stage in enumerate(stages)],
            queue=self._queue.timeline,
        )
        return Extras(scrape=scrape), notes

    async def close(self) -> None:
        await cancel_all([self._task])
        await self._reader.close()

    def _now_s(self) -> float:
        return 0.0 if self._origin is None else max(perf_counter() - self._origin, 0.0)

    async def _read_each_second(self) -> None:
        second = 1
        while True:
            await sleep_until(perf_counter() + second - self._now_s())
            await self._read(asyncio.timeout(_LONGEST_READ_UNDER_LOAD_S), is_under_load=True)
            second = max(second + 1, math.ceil(self._now_s()))

    async def _read_an_end(self) -> bool:
        limit = time_limit(LONGEST_READ_S, self._stop_token)
        was_read = await self._read(limit, is_under_load=False)
        self._has_both_ends &= was_read
        return was_read

    async def _read(
        self, limit: AbstractAsyncContextManager[object], *, is_under_load: bool
    ) -> bool:
        parser = PageParser(self._columns)
        try:
            async with limit:
                await self._reader.read(parser)
        except (UnreadPage, TimeoutError) as error:
            self._failures += 1
            self._first_cause = self._first_cause or str(error) or "no whole answer came in time"
            return False
        t_s = self._now_s()  # a busy server gives its figures as it answers, not as it is asked
        self._readings += 1
        self._most_bad_lines = max(self._most_bad_lines, parser.bad_lines)
        self._totals.add(t_s, parser.values, is_under_load=is_under_load)
        if is_under_load:
            self._queue.add(max(int(t_s - HALF_SECOND), 0), parser.queue_gauges)
        return True

    def _shortcomings(self) -> Iterator[str]:
        if self._failures:
            tried = self._failures + self._readings
            yield f"{self._failures:,} of {tried:,} readings of {self._shown_url} failed."
            yield f"The first: {self._first_cause}."
            if not self._readings:
                yield _FIX
            elif not self._has_both_ends:
                yield "The counters miss the start or the end of the run."
        if self._most_bad_lines:
            yield f"Lines of the metrics page that could not be read: {self._most_bad_lines:,}."
        if self._columns.is_full:
            yield f"Only the first {limits.SCRAPED_SERIES:,} series of the metrics page were kept."
