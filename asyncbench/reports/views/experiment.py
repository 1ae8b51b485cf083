"""What a sweep or a search came to: its conclusion, its tables and its page."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from asyncbench.reports.document import STATUS_TONES, Marked, Section, marked_status
from asyncbench.reports.export.csv import csv_table
from asyncbench.reports.figures import NONE, counted, dollars, moment, number, percent
from asyncbench.reports.render.html import Banner, Block, Link, Page, Part, render_page
from asyncbench.reports.views.experiment_charts import experiment_charts, short_keys, varied_keys
from asyncbench.reports.views.overview import SIMULATED
from asyncbench.results.confidence import CONFIDENCE, Estimate
from asyncbench.results.experiment import (
    Autoscaling,
    Experiment,
    ExperimentRun,
    FleetSize,
    Point,
    points_of,
    run_row,
    show_value,
    show_values,
)
from asyncbench.results.files import REPORT

INTERVALS = (
    f"Each figure is the mean over the runs, with its {CONFIDENCE:.0%} confidence interval "
    "where there are several."
)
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


def facts_of(experiment: Experiment) -> list[str]:
    began = [moment(experiment.started_at)] if experiment.started_at else []
    return [experiment.kind, counted(len(experiment.runs), "run"), *began]


def conclusion(experiment: Experiment) -> Banner:
    if experiment.complete:
        answer = _of_search(experiment) if experiment.kind == "search" else _of_sweep(experiment)
    else:
        sentence = "It is still going, or was stopped; --resume goes on with it."
        answer = Banner("Not finished", "doubtful", sentence)
    return replace(answer, warnings=[note.message for note in experiment.warnings])


def _of_sweep(experiment: Experiment) -> Banner:
    counts = Counter(run.status for run in experiment.runs)
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
    doubts = [run for run in experiment.runs if run.status == "inconclusive"]
    details = [f"The first inconclusive run was {_why(run)}" for run in doubts[:1]]
    sentence = f"{counted(counts.total(), 'run')}: {tally}."
    return Banner("Finished", "doubtful" if doubts else "good", sentence, details)


def _of_search(experiment: Experiment) -> Banner:
    key, best, limit = experiment.plan["key"], experiment.best, experiment.limited_by
    rising = experiment.plan["goal"] == "max"
    if best is None:
        return _of_nothing(experiment)
    found = f"{key} = {best:,}"
    if limit == "slo":
        sentence = f"{found} is the {'highest' if rising else 'lowest'} value that met the SLO."
        details = [f"At {_why(_last(experiment, experiment.first_failing))}"]
    elif limit == "range":
        sentence = f"{found} met the SLO, and the range, not the target, ended the search."
        details = [f"Search again with a {'higher' if rising else 'lower'} end to find the limit."]
    else:
        sentence = f"{found} met the SLO, and the generator, not the target, ended the search."
        details = [f"It could not judge {_why(_nearest_doubt(experiment))}"]
    if experiment.autoscaling:
        is_capacity = limit == "slo" and rising and key.startswith("stage.")
        details += _scaling(experiment.autoscaling, "" if is_capacity else "at least ")
    if experiment.fleet:
        details.append(_fleet(experiment.fleet))
    return Banner("Found", "good" if limit == "slo" else "doubtful", sentence, details)


def _of_nothing(experiment: Experiment) -> Banner:
    if experiment.limited_by == "slo":
        missed = _why(_last(experiment, experiment.first_failing))
        details = [f"At {missed}", "Search from a gentler value, or relax the SLO."]
        return Banner("Nothing passed", "bad", "No value met the SLO.", details)
    doubts = [run for run in experiment.runs if run.status == "inconclusive"]
    details = [f"It could not judge {_why(run)}" for run in doubts[-1:]]
    return Banner("Nothing passed", "doubtful", "No value could be shown to pass.", details)


def _last(experiment: Experiment, value: float | None) -> ExperimentRun:
    failures = [run for run in experiment.runs if run.status == "failed"]
    return [run for run in failures if value in run.values.values()][-1]


def _nearest_doubt(experiment: Experiment) -> ExperimentRun:
    key, best = experiment.plan["key"], experiment.best or 0
    side = 1 if experiment.plan["goal"] == "max" else -1
    doubts = (run for run in experiment.runs if run.status == "inconclusive")
    beyond = [run for run in doubts if (run.values[key] - best) * side > 0]
    return min(reversed(beyond), key=lambda run: abs(run.values[key] - best))


def _why(run: ExperimentRun) -> str:
    # A rule that was missed says more than the stop that it led to.
    reasons = sorted(run.reasons, key=lambda reason: reason.code == "stop_if")
    label = show_values(run.values) or run.name
    return f"{label}: {reasons[0].message}" if reasons else f"{label}."


def _scaling(scaling: Autoscaling, at_least: str) -> list[str]:
    basis = (
        f"on {counted(scaling.instances, 'instance')}"
        if scaling.instances_known
        else "taken as one instance's; if the endpoint has several, divide by their number"
    )
    return [
        f"Capacity: {at_least}{number(scaling.capacity)} ok responses a second, {basis}.",
        "Autoscaling: set the target of SageMakerVariantInvocationsPerInstance to "
        f"{number(scaling.target_invocations_per_instance)} a minute, which is one instance's "
        f"capacity at a safety factor of {scaling.safety_factor:g}.",
    ]


def _fleet(fleet: FleetSize) -> str:
    need = f"A peak of {number(fleet.peak)} a second needs {counted(fleet.instances, 'instance')}"
    if fleet.cost_per_hour is None:
        return f"{need}. For their cost, set report.price_per_hour."
    return (
        f"{need}: {dollars(fleet.cost_per_hour)} an hour, or {dollars(fleet.cost_per_million)} "
        "a million requests at that peak."
    )


def summary_csv(experiment: Experiment) -> str:
    return csv_table(lambda: map(run_row, experiment.runs))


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


def experiment_html(experiment: Experiment) -> str:
    curves: list[Block] = [*experiment_charts(experiment)]
    if any(run.repeat > 1 for run in experiment.runs):
        curves.append(INTERVALS)
    points = [replace(point_table(experiment), note="")] if experiment.kind == "sweep" else []
    parts = [
        Part("Curves", curves),
        Part("Results", points),
        Part("Runs", [run_table(experiment, "Runs", _link)]),
    ]
    notice = SIMULATED if experiment.simulated else ""
    facts, banner, tiles = facts_of(experiment), conclusion(experiment), _tiles(experiment)
    return render_page(Page(experiment.name, facts, notice, banner, tiles, parts))


def _link(text: str, run: ExperimentRun) -> str:
    return Link(text, f"{run.dir}/{REPORT}") if run.dir else text


def _tiles(experiment: Experiment) -> list[tuple[str, str, str]]:
    tiles = []
    if experiment.best is not None:
        tiles.append((f"Best {experiment.plan['key']}", f"{experiment.best:,}", ""))
    if scaling := experiment.autoscaling:
        tiles.append(("Capacity", number(scaling.capacity), "ok/s"))
        target = number(scaling.target_invocations_per_instance)
        tiles.append(("Autoscaling target", target, "a minute"))
    if fleet := experiment.fleet:
        tiles.append((f"Instances for {number(fleet.peak)}/s", f"{fleet.instances:,}", ""))
        if fleet.cost_per_million is not None:
            tiles.append(("A million requests", dollars(fleet.cost_per_million), ""))
    return tiles
