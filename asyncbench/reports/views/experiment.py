"""The report of a sweep or a search: its conclusion, its tables and its curves."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from asyncbench.reports import cells
from asyncbench.reports.cells import count, figure, money, ms, share, status_cell
from asyncbench.reports.document import (
    Banner,
    Block,
    Cell,
    Content,
    DataTable,
    Document,
    Layout,
    Link,
    Paragraph,
    Quantity,
    Section,
    Tile,
)
from asyncbench.reports.figures import counted, dollars, duration, moment, number
from asyncbench.reports.views.experiment_charts import experiment_charts
from asyncbench.reports.views.tables.experiment_hooks import hook_tables
from asyncbench.reports.views.tables.points import PointLabels, estimate_cell
from asyncbench.results.confidence import CONFIDENCE
from asyncbench.results.experiment import (
    Autoscaling,
    Experiment,
    ExperimentRun,
    FleetSize,
    Point,
    points_of,
    show_values,
)
from asyncbench.results.files import REPORT
from asyncbench.results.verdict.judge import UNANSWERED

_INTERVALS = (
    f"Each figure is the mean over the runs, with its {CONFIDENCE:.0%} confidence interval "
    "where there are several."
)
_CACHE_ESTIMATES = "Cold and models held are estimates, from the runs that showed a clear step."
_RATE_KEY = re.compile(r"stage(\.[0-9]+)?\.rate(\..+)?")
# By the name of each figure, its heading and its unit.
_COLUMNS = {
    "throughput": ("ok/s", "ok/s"),
    "latency_ms.p50": ("p50 ms", "ms"),
    "latency_ms.p99": ("p99 ms", "ms"),
}
_RARE_COLUMNS = {
    "cold_share": ("cold", "%"),
    "models_held": ("models held", ""),
    "copies_that_fit": ("copies", ""),
    "cost_per_million": ("a million", "$"),
}
_TOKEN_COLUMNS = {
    "tokens_per_s": ("tokens/s", "tokens/s"),
    "tokens_per_s_per_user": ("for each user", "tokens/s"),
    "first_token_ms.p50": ("first p50 ms", "ms"),
    "first_token_ms.p99": ("first p99 ms", "ms"),
    "token_gap_ms.p99": ("gap p99 ms", "ms"),
    "cost_per_million_output_tokens": ("a million out", "$"),
}
_GOOD_COLUMNS = {"good_rate": ("good", "%"), "goodput": ("good/s", "good/s")}

# By heading: whether a run calls for the column, and the run's cell.
_RUN_COLUMNS: dict[
    str, tuple[Callable[[ExperimentRun], object], Callable[[ExperimentRun], Cell]]
] = {
    "requests": (bool, lambda run: count(run.total.requests)),
    "ok/s": (bool, lambda run: figure(run.total.throughput, "ok/s")),
    "p50 ms": (bool, lambda run: ms(run.total.latency_ms.p50)),
    "p99 ms": (bool, lambda run: ms(run.total.latency_ms.p99)),
    "tokens/s": (
        lambda run: run.total.tokens_per_s,
        lambda run: figure(run.total.tokens_per_s, "tokens/s"),
    ),
    "good": (lambda run: run.good, lambda run: share(run.total.good_rate)),
    "good/s": (lambda run: run.good, lambda run: figure(run.total.goodput, "good/s")),
    "cold": (lambda run: run.cold_share is not None, lambda run: share(run.cold_share)),
    "errors": (bool, lambda run: share(run.total.error_rate)),
}


def document(experiment: Experiment, layout: Layout) -> Document:
    curves: list[Block] = [*experiment_charts(experiment)]
    if layout == "html":
        if any(run.repeat > 1 for run in experiment.runs):
            curves.append(Paragraph([_INTERVALS]))
        tables = _sweep_tables(experiment) if experiment.kind == "sweep" else []
        points = [replace(table, note="") for table in tables]
        runs = _run_table(experiment, "Runs", linked=True)
        results = Section("Results", [*points, *hook_tables(experiment, whole=True)])
        sections = [Section("Curves", curves), results, Section("Runs", [runs])]
    else:
        is_search = experiment.kind == "search"
        tables = [_run_table(experiment, "Trials")] if is_search else _sweep_tables(experiment)
        sections = [Section("", [*tables, *hook_tables(experiment, whole=False), *curves])]
    facts, banner, tiles = facts_of(experiment, layout), _conclusion(experiment), _tiles(experiment)
    return Document(experiment.name, facts, experiment.simulated, banner, sections, tiles)


def facts_of(experiment: Experiment, layout: Layout) -> list[str]:
    if layout == "plot":
        return [experiment.kind]
    began = [moment(experiment.started_at)] if experiment.started_at else []
    return [experiment.kind, counted(len(experiment.runs), "run"), *began]


def report_link(text: str, folder: str | None) -> Content:
    """A link to the report of the run in that folder, or the text alone if it has none."""
    return Link(text, path=f"{folder}/{REPORT}") if folder else text


def _conclusion(experiment: Experiment) -> Banner:
    if experiment.complete:
        answer = _of_search(experiment) if experiment.kind == "search" else _of_sweep(experiment)
    else:
        sentence = "It is still going, or was stopped; --resume goes on with it."
        answer = Banner("Not finished", "doubtful", sentence)
    return replace(answer, warnings=[note.message for note in experiment.warnings])


def _of_sweep(experiment: Experiment) -> Banner:
    counts = Counter(run.status for run in experiment.runs)
    tally = ", ".join(f"{runs:,} {status}" for status, runs in counts.most_common())
    inconclusive = [run for run in experiment.runs if run.status == "inconclusive"]
    details = [f"The first inconclusive run was {_why(run)}" for run in inconclusive[:1]]
    sentence = f"{counted(counts.total(), 'run')}: {tally}."
    return Banner("Finished", "doubtful" if inconclusive else "good", sentence, details)


def _of_search(experiment: Experiment) -> Banner:
    key, best, limit = experiment.plan["key"], experiment.best, experiment.limited_by
    rising = experiment.plan["goal"] == "max"
    if best is None:
        return _of_nothing(experiment)
    calls = _calls_a_scenario(experiment)
    found = f"{key} = {best:,}"
    if calls is not None and _RATE_KEY.fullmatch(key):
        found += " (scenarios a second)"
    if limit == "slo":
        sentence = f"{found} is the {'highest' if rising else 'lowest'} value that met the SLO."
        details = [_first_miss(experiment)]
    elif limit == "range":
        sentence = f"{found} met the SLO, and the range, not the target, ended the search."
        details = [f"Search again with a {'higher' if rising else 'lower'} end to find the limit."]
    else:
        nearest = _nearest_inconclusive(experiment)
        ending = "the generator, not the target,"
        if nearest.main_reason and nearest.main_reason.code == UNANSWERED:
            ending = "requests that had no answer"
        sentence = f"{found} met the SLO, and {ending} ended the search."
        details = [f"It could not judge {_why(nearest)}"]
    if experiment.autoscaling:
        is_capacity = limit == "slo" and rising and key.startswith("stage.")
        details += _scaling(experiment.autoscaling, "" if is_capacity else "at least ", calls)
    if experiment.fleet:
        details.append(_fleet(experiment.fleet, calls))
    if experiment.autoscaling:
        details += _advice_warnings(experiment)
    return Banner("Found", "good" if limit == "slo" else "doubtful", sentence, details)


def _of_nothing(experiment: Experiment) -> Banner:
    if experiment.limited_by == "slo":
        details = [_first_miss(experiment), "Search from a gentler value, or relax the SLO."]
        return Banner("Nothing passed", "bad", "No value met the SLO.", details)
    inconclusive = [run for run in experiment.runs if run.status == "inconclusive"]
    details = [f"It could not judge {_why(run)}" for run in inconclusive[-1:]]
    return Banner("Nothing passed", "doubtful", "No value could be shown to pass.", details)


def _first_miss(experiment: Experiment) -> str:
    """Why the first value that missed the SLO did so, in its last failed run."""
    failures = [run for run in experiment.runs if run.status == "failed"]
    at_value = [run for run in failures if experiment.first_failing in run.values.values()]
    return f"At {_why(at_value[-1])}"


def _nearest_inconclusive(experiment: Experiment) -> ExperimentRun:
    key, best = experiment.plan["key"], experiment.best or 0
    side = 1 if experiment.plan["goal"] == "max" else -1
    inconclusive = (run for run in experiment.runs if run.status == "inconclusive")
    beyond = [run for run in inconclusive if (run.values[key] - best) * side > 0]
    return min(reversed(beyond), key=lambda run: abs(run.values[key] - best))


def _why(run: ExperimentRun) -> str:
    label = show_values(run.values) or run.name
    return f"{label}: {run.main_reason.message}" if run.main_reason else f"{label}."


def _advice_warnings(experiment: Experiment) -> list[str]:
    key = experiment.plan["key"]
    best = [run for run in experiment.runs if run.values[key] == experiment.best]
    codes = dict.fromkeys(note.code for run in best for note in run.warnings)
    said = f"This advice rests on trials with warnings: {', '.join(codes)}. Read those first."
    return [said] if codes else []


def _calls_a_scenario(experiment: Experiment) -> float | None:
    """The mean in the trials that passed at the best value, or None if they had no scenario."""
    key = experiment.plan["key"]
    best = [run for run in experiment.runs if run.values[key] == experiment.best]
    passed = [run for run in best if run.status == "passed"]
    scenarios = sum(run.scenarios.count for run in passed if run.scenarios)
    return sum(run.total.requests for run in passed) / scenarios if scenarios else None


def _scaling(scaling: Autoscaling, at_least: str, calls: float | None) -> list[str]:
    basis = (
        f"on {counted(scaling.instances, 'instance')}"
        if scaling.instances_known
        else "taken as one instance's; if the endpoint has several, set report.instances"
    )
    each = f" It counts calls, and a scenario made {number(calls)} on average." if calls else ""
    return [
        f"Capacity: {at_least}{number(scaling.capacity)} ok responses a second, {basis}.{each}",
        "Autoscaling: set the target of SageMakerVariantInvocationsPerInstance to "
        f"{number(scaling.target_invocations_per_instance)} a minute, which is one instance's "
        f"capacity at a safety factor of {scaling.safety_factor:g}.",
    ]


def _fleet(fleet: FleetSize, calls: float | None) -> str:
    peak = f"{number(fleet.peak)} a second"
    if calls:
        peak = f"{number(fleet.peak)} calls a second, or {number(fleet.peak / calls)} scenarios,"
    need = f"A peak of {peak} needs {counted(fleet.instances, 'instance')}"
    if fleet.cost_per_hour is None:
        return f"{need}. For their cost, set report.price_per_hour."
    return (
        f"{need}: {dollars(fleet.cost_per_hour)} an hour, or {dollars(fleet.cost_per_million)} "
        "a million requests at that peak."
    )


def _sweep_tables(experiment: Experiment) -> list[DataTable]:
    return [*_token_table(experiment), _point_table(experiment)]


def _measured(
    columns: dict[str, tuple[str, str]], points: list[Point]
) -> dict[str, tuple[str, str]]:
    """The columns for which some point has a figure."""
    return {name: each for name, each in columns.items() if any(p.estimate(name) for p in points)}


def _token_table(experiment: Experiment) -> list[DataTable]:
    labels, points = PointLabels(experiment.runs), points_of(experiment.runs)
    columns = _measured(_TOKEN_COLUMNS, points)
    rows = [
        [
            *labels.of(point),
            *(estimate_cell(point, name, unit) for name, (_, unit) in columns.items()),
        ]
        for point in points
    ]
    headings = [*labels.headings, *(heading for heading, _ in columns.values())]
    return [DataTable("Tokens", "", headings, rows, sortable=True)] if columns else []


def _point_table(experiment: Experiment) -> DataTable:
    labels, points = PointLabels(experiment.runs), points_of(experiment.runs)
    columns = _COLUMNS | _measured(_RARE_COLUMNS, points)
    if any(run.good for run in experiment.runs):
        columns |= _GOOD_COLUMNS
    rows = [
        [
            *labels.of(point),
            count(len(point.counted)),
            *(estimate_cell(point, name, unit) for name, (_, unit) in columns.items()),
            share(errors.value if (errors := point.estimate("error_rate")) else None),
            _verdict_cell(point),
        ]
        for point in points
    ]
    note = _INTERVALS if any(len(point.counted) > 1 for point in points) else ""
    if "cold_share" in columns:
        note = f"{note} {_CACHE_ESTIMATES}".strip()
    measured = [heading for heading, _ in columns.values()]
    headings = [*labels.headings, "runs", *measured, "errors", "verdict"]
    return DataTable("Results", note, headings, rows, sortable=True)


def _run_table(experiment: Experiment, title: str, *, linked: bool = False) -> DataTable:
    labels = PointLabels(experiment.runs)
    columns = {
        heading: cell_of
        for heading, (applies, cell_of) in _RUN_COLUMNS.items()
        if any(map(applies, experiment.runs))
    }
    rows = [
        [
            report_link(f"run {place}", run.dir) if linked else str(place),
            *labels.of(run),
            count(run.repeat),
            *(cell_of(run) for cell_of in columns.values()),
            _status_cell(run),
        ]
        for place, run in enumerate(experiment.runs, 1)
    ]
    headings = ["run", *labels.headings, "repeat", *columns, "verdict"]
    return DataTable(title, "", headings, rows, sortable=True)


def _status_cell(run: ExperimentRun) -> Cell:
    if not run.was_cut_short:
        return status_cell(run.status)
    text = f"{run.status}, cut short at {duration(run.total.duration_s)}"
    return Cell(text, cells.tone_of(run.status))


def _verdict_cell(point: Point) -> Cell:
    counts = Counter[str](run.status for run in point.counted)
    worst = min(counts, key=cells.WORST_FIRST.index)
    text = worst if len(counts) == 1 else f"{counts[worst]} of {counts.total()} {worst}"
    return Cell(f"{text}, cut short" if point.was_cut_short else text, cells.tone_of(worst))


def _tiles(experiment: Experiment) -> list[Tile]:
    tiles = []
    if (best := experiment.best) is not None:
        tiles.append(Tile(f"Best {experiment.plan['key']}", Quantity(f"{best:,}", value=best)))
    if scaling := experiment.autoscaling:
        tiles.append(Tile("Capacity", figure(scaling.capacity, "ok/s")))
        target = figure(scaling.target_invocations_per_instance, "a minute")
        tiles.append(Tile("Autoscaling target", target))
    if fleet := experiment.fleet:
        unit = " calls/s" if _calls_a_scenario(experiment) else "/s"
        tiles.append(Tile(f"Instances for {number(fleet.peak)}{unit}", count(fleet.instances)))
        if fleet.cost_per_million is not None:
            tiles.append(Tile("A million requests", money(fleet.cost_per_million), aside=""))
    return tiles
