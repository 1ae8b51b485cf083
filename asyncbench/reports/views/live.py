"""What the live page shows of a run in progress."""

from collections import deque
from typing import Any

from asyncbench.reports.cells import count, figure, ms
from asyncbench.reports.document import Band, Banner, Document, Tile
from asyncbench.reports.figures import counted, duration
from asyncbench.reports.render.html import render_piece
from asyncbench.reports.views.run import target_of
from asyncbench.reports.views.run_charts import History, error_charts, traffic_charts
from asyncbench.reports.views.tables.errors import error_table
from asyncbench.results.model import Progress, TimelineRow

_KEPT_S = 30 * 60
WAITING = Document(
    "asyncbench", banner=Banner("Starting", "strong", "The first figures are on their way.")
)


class LiveView:
    """Keeps the latest seconds of a run, and gives the page's content for them."""

    def __init__(self) -> None:
        self._progress: Progress | None = None
        self._seconds: deque[tuple[TimelineRow, dict[str, int]]] = deque(maxlen=_KEPT_S)
        self._drain_began_s: int | None = None

    def add(self, progress: Progress) -> None:
        if self._progress is None or progress.started_at != self._progress.started_at:
            self._seconds.clear()
            self._drain_began_s = None
        if progress.draining and self._drain_began_s is None:
            self._drain_began_s = progress.row.t_s
        self._progress = progress
        self._seconds.append((progress.row, progress.detail.outcomes))

    def state(self, *, stopping: bool) -> dict[str, Any]:
        """What assets/live.js puts in the page."""
        progress = self._progress
        if progress is None:
            top = render_piece("top", WAITING)
            return {"top": top, "charts": [], "errors": "", "stopping": stopping}
        history = self._history(progress)
        return {
            "top": render_piece("top", self._top(progress, stopping)),
            "charts": [*traffic_charts(history), *error_charts(history)],
            "errors": "".join(
                render_piece("table", table, True)
                for table in error_table(progress.error_details, progress.metadata.spec)
            ),
            "stopping": stopping,
        }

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

    def _top(self, progress: Progress, stopping: bool) -> Document:
        metadata, row = progress.metadata, progress.row
        begun = metadata.phases[: len(progress.phase_starts_s)]
        if stopping or progress.draining:
            waiting = f"Waiting for {counted(row.in_flight, 'request')} in flight."
            banner = Banner("Stopping" if stopping else "Draining", "doubtful", waiting)
        elif not begun or begun[-1].warmup:
            banner = Banner("Warming up", "strong", "These requests are reported apart.")
        else:
            at = sum(not phase.warmup for phase in begun)
            stages = sum(not phase.warmup for phase in metadata.phases)
            banner = Banner("Running", "strong", f"{begun[-1].name} ({at} of {stages})")
        unit = "calls/s" if metadata.has_scenario else "requests/s"
        offered = Tile("Offered", figure(row.offered, unit))
        tiles = [
            offered if metadata.phases[-1].is_open else Tile("Users", count(row.users or 0)),
            Tile("Throughput", figure(row.throughput, "ok/s")),
            Tile("Latency p50", ms(row.p50_ms)),
            Tile("Latency p99", ms(row.p99_ms)),
            Tile("Requests so far", count(progress.requests)),
            Tile("Errors so far", count(progress.errors)),
        ]
        facts = [target_of(metadata.spec), f"{duration(row.t_s + 1)} so far"]
        if len(self._seconds) == _KEPT_S:
            facts.append(f"the charts show the last {duration(_KEPT_S)}")
        facts = list(filter(None, facts))
        return Document(metadata.name, facts, metadata.simulated, banner, tiles=tiles)
