"""A run against its load, and the shape of its latency."""

import math
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from asyncbench.reports.charts import Axis, Chart, Color, Mark, Series, fitting_axis
from asyncbench.reports.nodes import merged
from asyncbench.reports.saturation import find_saturation, load_of, whole_rows
from asyncbench.reports.time_charts import PERCENTILE_COLORS
from asyncbench.results.model import Distribution, ResultData, StageStats

_STEPS_PER_NINE = 20
_NINES = 4
_MEDIAN_NINES = math.log10(2)
_FEWEST_RAMP_ROWS = 4
_RATE = "requests/s"


def _loaded_stages(result: ResultData) -> list[StageStats]:
    """In order of load, or none if the load never changed."""
    stages = sorted((stage for stage in result.stages if stage.requests), key=load_of)
    loads = {str((stage.users, stage.rate)) for stage in stages}
    return stages if len(loads) > 1 else []


def _load_axis(stage: StageStats) -> Axis:
    return Axis(f"Offered load ({_RATE})" if stage.mean_users is None else "Users (mean)")


def _percentiles(distributions: Sequence[Distribution]) -> list[Series]:
    return [
        Series(name, [getattr(each, name) for each in distributions], color)
        for name, color in PERCENTILE_COLORS.items()
    ]


def _stage_chart(title: str, unit: Axis, stages: list[StageStats], series: list[Series]) -> Chart:
    xs, names = [load_of(stage) for stage in stages], [stage.name for stage in stages]
    return Chart(title, _load_axis(stages[0]), unit, xs, series, "points", labels=names)


def load_charts(result: ResultData) -> list[Chart]:
    stages = _loaded_stages(result)
    charts = _stage_charts(result, stages) if stages else _ramp_charts(result)
    if saturation := find_saturation(result):
        return [replace(chart, marks=[Mark("saturation", saturation.load)]) for chart in charts]
    return charts


def _stage_charts(result: ResultData, stages: list[StageStats]) -> list[Chart]:
    rates = [Series("Throughput (ok)", [stage.throughput for stage in stages])]
    if stages[0].mean_users is None:
        rates.append(Series("Offered", [stage.offered for stage in stages], "gray", dashed=True))
    charts = [_stage_chart("Throughput by stage", Axis(_RATE), stages, rates)]
    if result.total.ok:
        times = _percentiles([stage.latency_ms for stage in stages])
        charts.append(_stage_chart("Latency by stage", fitting_axis("ms", times), stages, times))
    return charts


def _ramp_charts(result: ResultData) -> list[Chart]:
    """A lone ramp has one row of figures, but each of its seconds is a load of its own."""
    ramps = [stage for stage in result.stages if isinstance(stage.users or stage.rate, list)]
    if not ramps or not result.total.ok:
        return []
    ramp = ramps[0]
    rows = whole_rows(result, ramp.start_s, ramp.start_s + ramp.duration_s)
    if len(rows) < _FEWEST_RAMP_ROWS:
        return []
    load = attrgetter("offered" if ramp.users is None else "users")
    rows.sort(key=load)
    xs = list(map(load, rows))
    rates = [Series("Throughput (ok)", [row.throughput for row in rows])]
    if ramp.users is None:
        rates.append(Series("Offered", xs, "gray", dashed=True))
    times = [
        Series(name, [getattr(row, f"{name}_ms") for row in rows], color)
        for name, color in PERCENTILE_COLORS.items()
    ]
    x = _load_axis(ramp) if ramp.users is None else Axis("Users")
    return [
        Chart("Throughput along the ramp", x, Axis(_RATE), xs, rates),
        Chart("Latency along the ramp", x, fitting_axis("ms", times), xs, times),
    ]


def token_charts(result: ResultData) -> list[Chart]:
    if not result.total.first_token_ms.count:
        return []
    stages = _loaded_stages(result)
    if not stages:
        return [
            *_spectrum(
                "Time to first token", [("First token", result.total.first_token_ms, "teal")]
            ),
            *_spectrum("Time per token", [("Per token", result.total.per_token_ms, "purple")]),
        ]
    waits = _percentiles([stage.first_token_ms for stage in stages])
    rates = [Series("Output", [stage.tokens_per_s for stage in stages])]
    return [
        _stage_chart("Tokens by stage", Axis("tokens/s"), stages, rates),
        _stage_chart("Time to first token by stage", fitting_axis("ms", waits), stages, waits),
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
    """x counts nines, so that p90, p99 and p99.9 are evenly spaced."""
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
