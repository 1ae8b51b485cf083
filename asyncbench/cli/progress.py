"""The run as it goes: a few lines redrawn in a terminal, and plain lines anywhere else."""

from contextlib import suppress

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from asyncbench.core.units import SECOND
from asyncbench.reports.figures import counted, duration, number, printable
from asyncbench.reports.views.plan import counted_requests, load_text
from asyncbench.results.model import Progress
from asyncbench.schedule.rates import durations_ns

_RECENT_ROWS = 8
_HEADINGS = ("Time", "Users", "Offered/s", "OK/s", "p50 ms", "p99 ms", "In flight", "Errors")
# Plain lines thin out as a run grows long: from this second on, one in so many.
_LINE_EVERY = ((3600, 60), (120, 10), (0, 1))


class ProgressView:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._live: Live | None = None
        self._started_at = 0.0
        self._recent: list[Progress] = []
        self._errors_shown = 0

    def update(self, progress: Progress) -> None:
        if progress.started_at != self._started_at:
            self._started_at, self._recent, self._errors_shown = progress.started_at, [], 0
        if not self._console.is_interactive:
            self._print_line(progress)
            return
        self._recent = [*self._recent[1 - _RECENT_ROWS :], progress]
        if self._live is None:
            self._live = Live(
                console=self._console, auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live.start()
        self._live.update(self._panel(progress), refresh=True)

    def close(self) -> None:
        if self._live:
            with suppress(OSError):  # the terminal has gone
                self._live.stop()
            self._live = None

    def _print_line(self, progress: Progress) -> None:
        row = progress.row
        if (row.t_s + 1) % next(every for since, every in _LINE_EVERY if row.t_s >= since):
            return
        errors, self._errors_shown = progress.errors - self._errors_shown, progress.errors
        served = f"{number(row.throughput)} ok/s"
        offered = "calls offered/s" if progress.metadata.has_scenario else "offered/s"
        load = counted(row.users, "user") if row.users else f"{number(row.offered)} {offered}"
        # The load ended part of the way through this second, so a rate would read low.
        rates = f"{row.throughput:,.0f} ok" if progress.draining else f"{load}, {served}"
        line = (
            f"{row.t_s + 1:>5} s  {_where(progress)}: {rates}, "
            f"p50 {number(row.p50_ms)} ms, p99 {number(row.p99_ms)} ms, {counted(errors, 'error')}"
        )
        self._console.print(Text(line), soft_wrap=True)

    def _panel(self, progress: Progress) -> RenderableType:
        phase = progress.metadata.phases[len(progress.phase_starts_s) - 1]
        title = Text.assemble((printable(progress.metadata.name), "bold"), f"  {_where(progress)}")
        of_scenarios = progress.metadata.has_scenario
        title.append(f"  {load_text(phase, of_scenarios=of_scenarios)}", "cyan")
        done, left = self._how_far(progress)
        bar = Table.grid(padding=(0, 2))
        bar.add_row(ProgressBar(total=1, completed=done, width=40), Text(left, "dim"))
        totals = Text(f"{counted(progress.requests, 'call' if of_scenarios else 'request')}, ")
        totals.append(counted(progress.errors, "error"), "red" if progress.errors else "")
        if progress.error_details:
            commonest = progress.error_details[0]
            totals.append(f", mostly {printable(commonest.code or commonest.outcome)}")
        hint = Text("Ctrl-C stops, and keeps the figures.", "dim")
        return Group(title, bar, self._table(), totals, hint)

    def _how_far(self, progress: Progress) -> tuple[float, str]:
        current = len(progress.phase_starts_s) - 1
        if progress.draining:
            return 1, f"waiting for {progress.row.in_flight:,} in flight"
        ahead = durations_ns(progress.metadata.phases[current:])
        ends_by_count = ahead[0] is None
        if ends_by_count and (requests := counted_requests(progress.metadata.phases[current])):
            made = progress.phase_requests
            noun = " scenarios" if progress.metadata.has_scenario else ""
            return made / requests, f"{made:,} of {requests:,}{noun}"
        elapsed_s = progress.row.t_s + 1
        end_s = progress.phase_starts_s[-1] + sum(each or 0 for each in ahead) / SECOND
        left = f"{duration(max(0, round(end_s - elapsed_s)))} left"
        return elapsed_s / end_s, f"over {left}" if None in ahead else left

    def _table(self) -> Table:
        table = Table(box=None, pad_edge=False, header_style="dim")
        has_users = not self._recent[-1].metadata.phases[-1].is_open
        renamed = {"Offered/s": "Calls/s"} if self._recent[-1].metadata.has_scenario else {}
        for heading in _HEADINGS:
            if has_users or heading != "Users":
                table.add_column(renamed.get(heading, heading), justify="right", min_width=7)
        for progress in self._recent:
            row = progress.row
            rates = (None, None) if progress.draining else (row.offered, row.throughput)
            figures = map(number, (*rates, row.p50_ms, row.p99_ms))
            table.add_row(
                f"{row.t_s + 1} s",
                *([f"{row.users:,}"] if has_users else []),
                *figures,
                f"{row.in_flight:,}",
                Text(f"{row.errors:,}", "red" if row.errors else ""),
            )
        return table


def _where(progress: Progress) -> str:
    phases, current = progress.metadata.phases, len(progress.phase_starts_s) - 1
    if progress.draining:
        return "draining" if progress.row.in_flight else "done"
    if phases[current].warmup:
        return "warm-up"
    warmups = sum(phase.warmup for phase in phases)
    place, name = f"stage {current - warmups + 1}", printable(phases[current].name)
    return f"{place} of {len(phases) - warmups}" + ("" if name == place else f" ({name})")
