"""A run over time. The report and the live page both draw these."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from asyncbench.reports.charts import Axis, Band, Chart, Color, Kind, Series, fitting_axis
from asyncbench.results.model import ResultData, TimelineRow

PERCENTILE_COLORS: dict[str, Color] = {"p50": "teal", "p90": "orange", "p99": "purple"}
_OUTCOME_COLORS: dict[str, Color] = {
    "throttled": "orange",
    "not_ready": "gold",
    "model_error": "red",
    "http_error": "purple",
    "timeout": "blue",
    "connection_error": "teal",
    "bad_response": "pink",
    "exception": "brown",
    "dropped": "gray",
}
_TIME = Axis("Time since the start", "time")
_SLACK_S = 0.02


@dataclass(frozen=True)
class History:
    rows: Sequence[TimelineRow]
    outcomes: Sequence[dict[str, int]]  # for each row
    bands: Sequence[Band]
    width_s: int = 1
    sending_ends_s: float = math.inf
    replies_end_s: float = math.inf

    @classmethod
    def of(cls, result: ResultData) -> "History":
        bands = [Band(s.name, s.start_s, s.start_s + s.duration_s) for s in result.stages]
        if result.warmup:
            until = bands[0].start if bands else result.warmup.duration_s
            bands.insert(0, Band("warm-up", 0, until, shaded=True))
        end_s = bands[-1].end if bands else 0.0
        if result.drain_s >= 1:
            bands.append(Band("drain", end_s, end_s + result.drain_s, shaded=True))
        outcomes = [interval.outcomes for interval in result.intervals]
        width_s = result.intervals[0].duration_s if result.intervals else 1
        ends_s = (end_s, end_s + result.drain_s)
        return cls(result.timeline, outcomes, bands, width_s, *ends_s)

    def until(self, end_s: float, field: str) -> list[float | None]:
        """A row that `end_s` cuts short is left out: its rate would read as a collapse."""
        last_s = end_s - self.width_s + _SLACK_S
        return [getattr(row, field) if row.t_s <= last_s else None for row in self.rows]

    def chart(
        self, title: str, y: Axis, series: list[Series], note: str = "", kind: Kind = "lines"
    ) -> list[Chart]:
        if all(value is None for each in series for value in each.values):
            return []
        xs = [row.t_s + self.width_s / 2 for row in self.rows]
        return [Chart(title, _TIME, y, xs, series, kind, note, bands=self.bands, wide=True)]


def traffic_charts(history: History) -> list[Chart]:
    # Rates end with the sending: in the drain they fall only because nothing more is asked.
    sending, replying = history.sending_ends_s, history.replies_end_s
    rates = [
        Series("Throughput (ok)", history.until(sending, "throughput")),
        Series("Offered", history.until(sending, "offered"), "gray", dashed=True),
    ]
    # The stragglers of a brief drain are the slowest requests, and would draw a false spike.
    timed = math.inf if replying - sending >= 1 else sending
    times = [
        Series(name, history.until(timed, f"{name}_ms"), color)
        for name, color in PERCENTILE_COLORS.items()
    ]
    crowd = [Series("In flight", history.until(min(timed, replying), "in_flight"), "pink")]
    crowd_title = "Requests in flight"
    if any(row.users is not None for row in history.rows):
        crowd.append(Series("Users", history.until(sending, "users"), "gray", dashed=True))
        crowd_title = "Users, and requests in flight"
    gap = "A gap between the lines is load that failed or is still waiting."
    return [
        *history.chart("Throughput and offered load", Axis("requests/s"), rates, gap),
        *history.chart("Latency", fitting_axis("ms", times), times, "Of ok requests, by end time."),
        *history.chart(crowd_title, Axis("at once"), crowd),
    ]


def error_charts(history: History) -> list[Chart]:
    series = [
        Series(name, [each.get(name, 0) / history.width_s for each in history.outcomes], color)
        for name, color in _OUTCOME_COLORS.items()
        if any(name in each for each in history.outcomes)
    ]
    return history.chart("Errors by outcome", Axis("errors/s"), series, kind="stack")
