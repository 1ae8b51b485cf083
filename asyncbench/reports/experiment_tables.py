"""An experiment's tables, for every format."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from asyncbench.reports.figures import NONE, dollars, number, percent
from asyncbench.reports.section import STATUS_TONES, Marked, Section, marked_status
from asyncbench.reports.spreadsheet import csv_table
from asyncbench.results.confidence import CONFIDENCE, Estimate
from asyncbench.results.experiment import (
    Experiment,
    ExperimentRun,
    Point,
    points_of,
    run_row,
    show_value,
)

INTERVALS = (
    f"Each figure is the mean over the runs, with its {CONFIDENCE:.0%} confidence interval "
    "where there are several."
)
_ROOM_FOR_KEYS = 30
_WORST_FIRST = ("failed", "inconclusive", "interrupted", "passed")
_COLUMNS = {"ok/s": "throughput", "p50 ms": "latency_ms.p50", "p99 ms": "latency_ms.p99"}
_RARE_COLUMNS = {
    "tokens/s": "tokens_per_s",
    "first token ms": "first_token_ms.p50",
    "copies": "copies_that_fit",
    "a million": "cost_per_million",
}
_STYLES: dict[str, Callable[[float], str]] = {
    "copies_that_fit": "{:,.0f}".format,
    "cost_per_million": dollars,
}


def summary_csv(experiment: Experiment) -> str:
    return csv_table(lambda: map(run_row, experiment.runs))


def varied_keys(runs: Sequence[ExperimentRun]) -> list[str]:
    return list(dict.fromkeys(key for run in runs for key in run.values))


def short_keys(keys: Sequence[str]) -> dict[str, str]:
    """Keys that would crowd a row go by their last parts, if those tell them apart."""
    ends = {key: key.rpartition(".")[2] for key in keys}
    is_crowded = sum(map(len, keys)) > _ROOM_FOR_KEYS
    is_clear = len(set(ends.values())) == len(keys) and not any(map(str.isdecimal, ends.values()))
    return ends if is_crowded and is_clear else {key: key for key in keys}


class _Labels:
    """The columns that tell runs apart."""

    def __init__(self, runs: Sequence[ExperimentRun]) -> None:
        self._keys = varied_keys(runs)
        self._named = len({run.name for run in runs}) > 1 or not self._keys
        self.headings = [*["spec"] * self._named, *short_keys(self._keys).values()]

    def of(self, row: Point | ExperimentRun) -> list[str]:
        values = (show_value(row.values.get(key, NONE)) for key in self._keys)
        return [*[row.name] * self._named, *values]


def point_table(experiment: Experiment) -> Section:
    labels, points = _Labels(experiment.runs), points_of(experiment.runs)
    columns = _COLUMNS | {
        heading: figure
        for heading, figure in _RARE_COLUMNS.items()
        if any(point.estimate(figure) for point in points)
    }
    rows = [
        [
            *labels.of(point),
            str(len(point.counted)),
            *(_cell(point, figure) for figure in columns.values()),
            percent(errors.value) if (errors := point.estimate("error_rate")) else NONE,
            _standing(point),
        ]
        for point in points
    ]
    note = INTERVALS if any(point.counted[1:] for point in points) else ""
    headings = [*labels.headings, "runs", *columns, "errors", "verdict"]
    return Section("Results", note, headings, rows, sortable=True)


def run_table(
    experiment: Experiment, title: str, link: Callable[[str, ExperimentRun], str] | None = None
) -> Section:
    labels = _Labels(experiment.runs)
    rows = [
        [
            link(f"run {place}", run) if link else str(place),
            *labels.of(run),
            str(run.repeat),
            f"{run.total.requests:,}",
            *map(number, (run.total.throughput, run.total.latency_ms.p50)),
            number(run.total.latency_ms.p99),
            percent(run.total.error_rate),
            marked_status(run.status),
        ]
        for place, run in enumerate(experiment.runs, 1)
    ]
    headings = ["run", *labels.headings, "repeat", "requests", *_COLUMNS, "errors", "verdict"]
    return Section(title, "", headings, rows, sortable=True)


def _cell(point: Point, figure: str) -> str:
    if (estimate := point.estimate(figure)) is None:
        return NONE
    return _STYLES[figure](estimate.value) if figure in _STYLES else _with_margin(estimate)


def _with_margin(estimate: Estimate) -> str:
    margin = estimate.high - estimate.value
    if math.isinf(margin):
        return number(estimate.value)
    # The margin is shown no finer than the figure that it qualifies.
    decimals = len(number(estimate.value).partition(".")[2])
    return f"{number(estimate.value)} +/-{margin:,.{decimals}f}"


def _standing(point: Point) -> str:
    counts = Counter[str](run.status for run in point.counted)
    worst = next(status for status in _WORST_FIRST if counts[status])
    if len(counts) == 1:
        return marked_status(worst)
    return Marked(f"{counts[worst]} of {counts.total()} {worst}", STATUS_TONES[worst])
