"""A run's charts: over time, against its load, and the shape of its latency."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from asyncbench.reports.breaches import breach_bands
from asyncbench.reports.document import Axis, Band, Chart, Color, Mark, Series, fitting_axis
from asyncbench.reports.figures import counted
from asyncbench.reports.saturation import find_saturation, load_of, loaded_stages, whole_rows
from asyncbench.results.analysis import merged
from asyncbench.results.model import Distribution, ResultData, StageStats, TimelineRow

_PERCENTILE_COLORS: dict[str, Color] = {"p50": "teal", "p90": "orange", "p99": "purple"}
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
_STEPS_PER_NINE = 20
_NINES = 4
_MEDIAN_NINES = math.log10(2)
_FEWEST_RAMP_ROWS = 4
_RATE = Axis("requests/s")
_OFFERED = Axis("Offered load (requests/s)")
_SCENARIOS = Axis("Offered load (scenarios/s)")


@dataclass(frozen=True)
class History:
    """The timeline of a finished or a live run, as the charts over time need it."""

    rows: Sequence[TimelineRow]
    outcomes: Sequence[dict[str, int]]  # for each row
    bands: Sequence[Band]
    width_s: int = 1
    sending_ends_s: float = math.inf
    replies_end_s: float = math.inf
    breaches: Sequence[Band] = ()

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
        return cls(result.timeline, outcomes, bands, width_s, *ends_s, breach_bands(result))

    def until(self, end_s: float, field: str) -> list[float | None]:
        """A field of each row, or None if `end_s` cuts the row short and so lowers its rate."""
        return [getattr(row, field) if self.is_whole(row, end_s) else None for row in self.rows]

    def is_whole(self, row: TimelineRow, end_s: float) -> bool:
        return row.t_s + self.width_s <= end_s + _SLACK_S

    def chart(self, title: str, y: Axis, series: list[Series], note: str = "") -> list[Chart]:
        if all(value is None for each in series for value in each.values):
            return []
        xs = [row.t_s + self.width_s / 2 for row in self.rows]
        chart = Chart(title, _TIME, y, xs, series, "lines", note, wide=True)
        return [replace(chart, bands=self.bands, breaches=self.breaches)]


def traffic_charts(history: History, of_server: Sequence[Chart] = ()) -> list[Chart]:
    """The charts over time. Those `of_server` go under latency, which they may explain."""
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
        for name, color in _PERCENTILE_COLORS.items()
    ]
    at_once = [Series("In flight", history.until(min(timed, replying), "in_flight"), "pink")]
    title = "Requests in flight"
    if any(row.users is not None for row in history.rows):
        at_once.append(Series("Users", history.until(sending, "users"), "gray", dashed=True))
        title = "Users, and requests in flight"
    gap = "A gap between the lines is load that failed or is still waiting."
    return [
        *history.chart("Throughput and offered load", _RATE, rates, gap),
        *history.chart("Latency", fitting_axis("ms", times), times, "Of ok requests, by end time."),
        *of_server,
        *history.chart(title, Axis("at once"), at_once),
    ]


def error_charts(history: History) -> list[Chart]:
    are_whole = [history.is_whole(row, history.replies_end_s) for row in history.rows]
    series, left_out = [], 0
    for name, color in _OUTCOME_COLORS.items():
        counts = list(
            zip((each.get(name, 0) for each in history.outcomes), are_whole, strict=False)
        )
        rates = [count / history.width_s if is_whole else None for count, is_whole in counts]
        left_out += sum(count for count, is_whole in counts if not is_whole)
        if any(rates):
            series.append(Series(name, rates, color))
    note = f"It leaves out {counted(left_out, 'error')} at the end, in too short a time for a rate."
    charts = history.chart("Errors by outcome", Axis("errors/s"), series, note if left_out else "")
    return [replace(chart, kind="stack") for chart in charts]


def load_charts(result: ResultData) -> list[Chart]:
    stages = loaded_stages(result)
    charts = _stage_charts(result, stages) if stages else _ramp_charts(result)
    if saturation := find_saturation(result):
        marks = [Mark(saturation.name, saturation.load)]
        return [replace(chart, marks=marks) for chart in charts]
    return charts


def _stage_charts(result: ResultData, stages: list[StageStats]) -> list[Chart]:
    rates = _rates(stages, is_open=stages[0].mean_users is None)
    charts = [_stage_chart(result, "Throughput by stage", _RATE, rates)]
    if result.total.ok:
        times = _percentiles([stage.latency_ms for stage in stages])
        charts.append(_stage_chart(result, "Latency by stage", fitting_axis("ms", times), times))
    return charts


def _ramp_charts(result: ResultData) -> list[Chart]:
    """Charts against load for a lone ramp, with a point for each of its seconds."""
    changing = (each for each in result.stages if isinstance(each.users or each.rate, list))
    # A curve meets one load on its way up and on its way down, with other figures each time.
    ramp = next((each for each in changing if not each.curve), None)
    if ramp is None or not result.total.ok:
        return []
    is_open = ramp.users is None
    load = attrgetter("offered" if is_open else "users")
    rows = sorted(whole_rows(result, ramp.start_s, ramp.start_s + ramp.duration_s), key=load)
    if len(rows) < _FEWEST_RAMP_ROWS:
        return []
    x, xs = _OFFERED if is_open else Axis("Users"), list(map(load, rows))
    times = _percentiles(rows, "_ms")
    return [
        Chart("Throughput along the ramp", x, _RATE, xs, _rates(rows, is_open=is_open)),
        Chart("Latency along the ramp", x, fitting_axis("ms", times), xs, times),
    ]


def token_charts(result: ResultData) -> list[Chart]:
    total = result.total
    if not total.first_token_ms.count:
        return []
    stages = loaded_stages(result)
    if not stages:
        return [
            *_spectrum("Time to first token", [("First token", total.first_token_ms, "teal")]),
            *_spectrum("Time per token", [("Per token", total.per_token_ms, "purple")]),
            *_spectrum("Gaps between tokens", [("Gap", total.token_gap_ms, "orange")]),
        ]
    waits = _percentiles([stage.first_token_ms for stage in stages])
    rates = [Series("Output", [stage.tokens_per_s for stage in stages])]
    return [
        _stage_chart(result, "Tokens by stage", Axis("tokens/s"), rates),
        _stage_chart(result, "Time to first token by stage", fitting_axis("ms", waits), waits),
    ]


def spectrum_charts(result: ResultData) -> list[Chart]:
    total = result.total
    note = (
        "Latency runs from when a request was due, and service time from when it was sent. "
        "The curves end where the samples do."
    )
    charts = _spectrum(
        "Latency by percentile",
        [("Latency", total.latency_ms, "blue"), ("Service time", total.service_time_ms, "orange")],
    )
    return [replace(chart, note=note, wide=True) for chart in charts]


def _spectrum(title: str, curves: list[tuple[str, Distribution, Color]]) -> list[Chart]:
    """A chart by percentile. Its x counts nines, so that p90, p99 and p99.9 are evenly spaced."""
    if curves[0][1].count < 2:
        return []
    xs = [step / _STEPS_PER_NINE for step in range(_NINES * _STEPS_PER_NINE + 1)]
    xs[round(_MEDIAN_NINES * _STEPS_PER_NINE)] = _MEDIAN_NINES
    percentiles = [100 - 100 / 10**x for x in xs]
    series: list[Series] = []
    for name, distribution, color in curves:
        if (histogram := merged([distribution])).count:
            found = zip(xs, histogram.percentiles(*percentiles), strict=True)
            last_x = math.log10(histogram.count) + 1 / _STEPS_PER_NINE  # the step to the maximum
            values = [us / 1000 if x < last_x else None for x, us in found]
            series.append(Series(name, values, color, dashed=bool(series)))
    labels = [f"p{round(at, int(x) + 1):g}" for x, at in zip(xs, percentiles, strict=True)]
    ticks = [
        (x, label) for x, label in zip(xs, labels, strict=True) if x % 1 == 0 or label == "p50"
    ]
    x_axis = Axis("Percentile", ticks=ticks)
    return [Chart(title, x_axis, fitting_axis("ms", series), xs, series, labels=labels)]


def _stage_chart(result: ResultData, title: str, y: Axis, series: list[Series]) -> Chart:
    stages = loaded_stages(result)
    x = _SCENARIOS if result.scenarios else _OFFERED
    if stages[0].mean_users is not None:
        x = Axis("Users (mean)")
    xs, names = [load_of(result, stage) for stage in stages], [stage.name for stage in stages]
    return Chart(title, x, y, xs, series, "points", labels=names)


def _percentiles(records: Sequence[object], suffix: str = "") -> list[Series]:
    """A line for each of p50, p90 and p99, from the fields of those names plus the suffix."""
    return [
        Series(name, [getattr(record, name + suffix) for record in records], color)
        for name, color in _PERCENTILE_COLORS.items()
    ]


def _rates(records: Sequence[StageStats | TimelineRow], *, is_open: bool) -> list[Series]:
    served = Series("Throughput (ok)", [record.throughput for record in records])
    offered = Series("Offered", [record.offered for record in records], "gray", dashed=True)
    return [served, offered] if is_open else [served]
