"""What the live page shows of a run in progress, and of the time between two."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from asyncbench.core.units import SECOND
from asyncbench.reports.cells import count, figure, ms
from asyncbench.reports.document import (
    Band,
    Banner,
    Block,
    Cell,
    DataTable,
    Document,
    Link,
    Tile,
)
from asyncbench.reports.figures import counted, duration
from asyncbench.reports.render.html import render_page, render_piece
from asyncbench.reports.views.run import target_of
from asyncbench.reports.views.run_charts import History, error_charts, traffic_charts
from asyncbench.reports.views.tables.errors import error_table
from asyncbench.results.files import REPORT
from asyncbench.results.model import Progress, TimelineRow
from asyncbench.schedule.rates import durations_ns

_KEPT_S = 30 * 60
_STALE_AFTER_S = 3
WAITING = Document(
    "asyncbench", banner=Banner("Starting", "strong", "The first figures are on their way.")
)


class LiveView:
    """Keeps the latest seconds of a run, and gives the page's content. `now` gives seconds."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._progress: Progress | None = None
        self._seconds: deque[tuple[TimelineRow, dict[str, int]]] = deque(maxlen=_KEPT_S)
        self._drain_began_s: int | None = None
        self._added_at = self._rest_ends_at = 0.0
        self._heading = ""  # of an experiment's current run, such as "Run 2 of 3"
        self._is_starting = self._has_ended = False

    def rest(self, seconds: float) -> None:
        self._rest_ends_at = self._now() + seconds

    def expect_run(self, heading: str | None = None) -> None:
        self._heading = self._heading if heading is None else heading
        self._is_starting, self._rest_ends_at = True, 0.0

    def add(self, progress: Progress) -> None:
        if self._progress is None or progress.started_at != self._progress.started_at:
            self._seconds.clear()
            self._drain_began_s = None
        if progress.draining and self._drain_began_s is None:
            self._drain_began_s = progress.row.t_s
        self._progress, self._added_at = progress, self._now()
        self._is_starting = self._has_ended = False
        self._seconds.append((progress.row, progress.detail.outcomes))

    def end_run(self) -> None:
        self._is_starting, self._has_ended = False, True

    @property
    def sending(self) -> Progress | None:
        """The latest second, if the run is still sending."""
        is_over = not self._progress or self._progress.draining or self._has_ended
        return None if is_over else self._progress

    def state(self, *, stopping: bool, can_steer: bool) -> dict[str, Any]:
        """What assets/live.js puts in the page."""
        state = {"charts": [], "errors": "", "is_stale": False, "stopping": stopping}
        state["steering"] = _steering(self.sending) if can_steer and self.sending else None
        if not (progress := self._progress):
            waiting = replace(WAITING, facts=list(filter(None, [self._heading])))
            return state | {"top": render_piece("top", waiting)}
        history, stale = self._history(progress), self._stale_banner()
        errors = error_table(progress.error_details, progress.metadata.spec)
        return state | {
            "top": render_piece("top", self._top(progress, stale or _banner(progress, stopping))),
            "charts": [*traffic_charts(history), *error_charts(history)],
            "errors": "".join(render_piece("table", table, True) for table in errors),
            "is_stale": stale is not None,
        }

    def _stale_banner(self) -> Banner | None:
        """What is going on, if the latest figures are not of the present."""
        earlier = "The figures below are of the run that has ended."
        if (left_s := self._rest_ends_at - self._now()) > 0:
            sentence = f"Nothing is being sent for {duration(math.ceil(left_s))} more. {earlier}"
            return Banner("Resting", "strong", sentence)
        if self._is_starting:
            return Banner("Starting", "strong", f"The next run is getting ready. {earlier}")
        if self._has_ended:
            return Banner("Ended", "strong", f"Nothing is being sent. {earlier}")
        if (age_s := self._now() - self._added_at) > _STALE_AFTER_S:
            cause = "The load has ended" if not self.sending else "The terminal may say why"
            return Banner("Waiting", "doubtful", f"No figures for {duration(int(age_s))}. {cause}.")
        return None

    def _history(self, progress: Progress) -> History:
        rows, outcomes = zip(*self._seconds, strict=True)
        first_s, now_s = rows[0].t_s, rows[-1].t_s + 1
        drain_s = now_s if self._drain_began_s is None else self._drain_began_s
        starts = progress.phase_starts_s
        spans = zip(progress.metadata.phases, starts, (*starts[1:], drain_s), strict=False)
        bands = [
            Band(
                "warm-up" if phase.warmup else phase.name,
                max(start, first_s),
                min(end, now_s),
                phase.warmup,
            )
            for phase, start, end in spans
        ]
        bands.append(Band("drain", max(drain_s, first_s), now_s, shaded=True))
        # The run may have ended within the latest second of a drain, which makes it a part second.
        whole_until_s = now_s - 1 if progress.draining else now_s
        bands = [band for band in bands if band.end > band.start]
        return History(rows, outcomes, bands, 1, drain_s, whole_until_s)

    def _top(self, progress: Progress, banner: Banner) -> Document:
        metadata = progress.metadata
        facts = [
            self._heading,
            target_of(metadata.spec),
            f"{duration(progress.row.t_s + 1)} so far",
        ]
        if len(self._seconds) == _KEPT_S:
            facts.append(f"the charts show the last {duration(_KEPT_S)}")
        facts = list(filter(None, facts))
        return Document(
            metadata.name, facts, metadata.simulated, banner, tiles=self._tiles(progress)
        )

    def _tiles(self, progress: Progress) -> list[Tile]:
        metadata, row = progress.metadata, progress.row
        # The load may have ended part of the way through this second, so a rate would read low.
        rates = (row.offered, row.throughput) if self.sending else (None, None)
        load = Tile(
            "Offered", figure(rates[0], "calls/s" if metadata.has_scenario else "requests/s")
        )
        if not metadata.phases[-1].is_open:
            load = Tile("Users", count((row.users or 0) if self.sending else 0))
        return [
            load,
            Tile("Throughput", figure(rates[1], "ok/s")),
            Tile("Latency p50", ms(row.p50_ms)),
            Tile("Latency p99", ms(row.p99_ms)),
            Tile("Requests so far", count(progress.requests)),
            Tile("Errors so far", count(progress.errors)),
        ]


def _banner(progress: Progress, stopping: bool) -> Banner:
    phases = progress.metadata.phases
    begun = phases[: len(progress.phase_starts_s)]
    if stopping or progress.draining:
        waiting = f"Waiting for {counted(progress.row.in_flight, 'request')} in flight."
        return Banner("Stopping" if stopping else "Draining", "doubtful", waiting)
    left = _time_left(progress)
    if begun[-1].warmup:
        return Banner("Warming up", "strong", f"These requests are reported apart{left}.")
    at, stages = (sum(not phase.warmup for phase in some) for some in (begun, phases))
    word = "Paused" if begun[-1].is_pause else "Running"
    return Banner(word, "strong", f"{begun[-1].name} ({at} of {stages}){left}")


def _time_left(progress: Progress) -> str:
    ahead = durations_ns(progress.metadata.phases[len(progress.phase_starts_s) - 1 :])
    if None in ahead:
        return ""
    end_s = progress.phase_starts_s[-1] + sum(filter(None, ahead)) / SECOND
    return f"; {duration(max(0, round(end_s - progress.row.t_s - 1)))} left"


def _steering(progress: Progress) -> dict[str, Any]:
    """The box for the load. Its `load` is what a pause resumes at."""
    phases, begun = progress.metadata.phases, len(progress.phase_starts_s)
    nearest_first = [*reversed(phases[:begun]), *phases[begun:]]
    loaded = (
        phase
        for phase in nearest_first
        if not (phase.is_pause or phase.is_preparation) and phase.is_open == phases[-1].is_open
    )
    mean = next((float(phase.shape.mean) for phase in loaded), 1.0)
    label = "Scenarios a second" if progress.metadata.has_scenario else "Requests a second"
    return {
        "label": label if phases[-1].is_open else "Users",
        "load": f"{mean:.10g}" if phases[-1].is_open else str(math.ceil(mean)),
        "is_paused": phases[begun - 1].is_pause,
    }


def last_page(report: Document, folder: Path | None) -> str:
    """The report as the live page ends with it. No link would work, since the server then ends."""
    over = "It is over, and this address no longer answers, so do not reload."
    if folder:
        over += f" This report is saved, with any links to runs, as {folder / REPORT}"
    sections = [
        replace(section, blocks=list(map(_without_links, section.blocks)))
        for section in report.sections
    ]
    return render_page(replace(report, sections=sections, parent=None), preface=over)


def _without_links(block: Block) -> Block:
    if not isinstance(block, DataTable):
        return block
    rows = [
        [Cell(cell.text, cell.tone) if isinstance(cell, Link) else cell for cell in row]
        for row in block.rows
    ]
    return replace(block, rows=rows)
