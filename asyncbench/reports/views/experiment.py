"""The report of a sweep or a search: its conclusion, its tables and its curves."""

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
from asyncbench.reports.figures import clipped, counted, duration, moment, number
from asyncbench.reports.swept import RATE_KEY, unit_of, values_text, varied_keys
from asyncbench.reports.views.answers.search import calls_a_scenario, search_banner
from asyncbench.reports.views.answers.sweep import sweep_banner
from asyncbench.reports.views.answers.words import listed, really_called, sentences
from asyncbench.reports.views.experiment_charts import experiment_charts
from asyncbench.reports.views.run import document as run_document
from asyncbench.reports.views.run import target_of
from asyncbench.reports.views.tables.experiment_hooks import hook_tables
from asyncbench.reports.views.tables.points import PointLabels, estimate_cell, rule_cell
from asyncbench.results.confidence import CONFIDENCE
from asyncbench.results.experiment import (
    Experiment,
    ExperimentRun,
    Point,
    points_of,
    shown_rules,
    specs_of,
)
from asyncbench.results.files import REPORT
from asyncbench.results.model import ResultData

_INTERVALS = (
    f"Each figure is the mean over the runs, with its {CONFIDENCE:.0%} confidence interval "
    "where there are several."
)
_CACHE_ESTIMATES = "Cold and models held are estimates, from the runs that showed a clear step."
_RULES = "Each figure is the worst that was measured for the rule, in any run and scope."
_SUMMARY_RULES = 3
_SUMMARY_TRIAL_RULES = 2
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
    "cost_per_million": ("$ a million ok", "$"),
}
_TOKEN_COLUMNS = {
    "tokens_per_s": ("tokens/s", "tokens/s"),
    "tokens_per_s_per_user": ("tokens/s for each user", "tokens/s"),
    "first_token_ms.p50": ("first p50 ms", "ms"),
    "first_token_ms.p99": ("first p99 ms", "ms"),
    "token_gap_ms.p99": ("gap p99 ms", "ms"),
    "cost_per_million_output_tokens": ("$ a million tokens out", "$"),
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
        points += _rule_table(experiment)
        results = Section("Results", [*points, *hook_tables(experiment, whole=True)])
        sections = [Section("Curves", curves), results, Section("Runs", [runs])]
    else:
        is_search = experiment.kind == "search"
        tables = [_run_table(experiment, "Trials")] if is_search else _sweep_tables(experiment)
        tables += _rule_table(experiment, _SUMMARY_RULES)
        sections = [Section("", [*tables, *hook_tables(experiment, whole=False), *curves])]
    facts, banner, tiles = facts_of(experiment, layout), _conclusion(experiment), _tiles(experiment)
    return Document(experiment.name, facts, experiment.simulated, banner, sections, tiles)


def run_page(experiment: Experiment, run: ExperimentRun, result: ResultData) -> Document:
    """A run's page, with the values that it had and a link to the experiment's page."""
    page = run_document(result, "html")
    own = [values_text(run.values), f"repeat {run.repeat}" if run.repeat > 1 else ""]
    parent = Link(f"All runs of {clipped(experiment.name)}", path=f"../{REPORT}")
    return replace(page, facts=[*filter(None, own), *page.facts], parent=parent)


def facts_of(experiment: Experiment, layout: Layout) -> list[str]:
    if layout == "plot":
        return [experiment.kind]
    began = [moment(experiment.started_at)] if experiment.started_at else []
    return [experiment.kind, counted(len(experiment.runs), "run"), *began]


def report_link(text: str, folder: str | None) -> Content:
    """A link to the report of the run in that folder, or the text alone if it has none."""
    return Link(text, path=f"{folder}/{REPORT}") if folder else text


def _conclusion(experiment: Experiment) -> Banner:
    target = really_called(_target(experiment), simulated=experiment.simulated)
    if experiment.kind == "search":
        banner = search_banner(experiment, target)
    elif experiment.runs:
        banner = sweep_banner(experiment, target)
    else:
        banner = Banner("Finished", "doubtful", "No run was made.")
    if not experiment.complete:
        sentence = sentences("It is still going, or was stopped.", banner.sentence)
        answer = banner.answer and replace(banner.answer, next_step="--resume goes on with it.")
        banner = Banner("Not finished", "doubtful", sentence, banner.reasons, answer=answer)
    return replace(banner, warnings=[note.message for note in experiment.warnings])


def _target(experiment: Experiment) -> str:
    """What the runs were sent to, unless that was varied."""
    keys = varied_keys(experiment.runs)
    if any(key == "target" or key.endswith((".endpoint", ".url")) for key in keys):
        return ""
    return listed(filter(None, map(target_of, specs_of(experiment))))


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
    return [DataTable("Tokens", "", headings, rows, paged=True)] if columns else []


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
    return DataTable("Results", note, headings, rows, paged=True)


def _rule_table(experiment: Experiment, most: int | None = None) -> list[DataTable]:
    """What each rule measured at each point of a sweep. A search has that among its trials."""
    if experiment.kind != "sweep" or not (rules := shown_rules(experiment)):
        return []
    labels = PointLabels(experiment.runs)
    rows = [
        [*labels.of(point), *(rule_cell(point.counted, rule) for rule in rules[:most])]
        for point in points_of(experiment.runs)
    ]
    note = _RULES + (f" report.html has all {len(rules):,} rules." if most and rules[most:] else "")
    return [DataTable("Rules", note, [*labels.headings, *rules[:most]], rows, paged=True)]


def _run_table(experiment: Experiment, title: str, *, linked: bool = False) -> DataTable:
    labels = PointLabels(experiment.runs)
    columns = {
        heading: cell_of
        for heading, (applies, cell_of) in _RUN_COLUMNS.items()
        if any(map(applies, experiment.runs))
    }
    rules = shown_rules(experiment) if experiment.kind == "search" else []
    if rules and not linked:  # a terminal has no room for both
        rules = rules[:_SUMMARY_TRIAL_RULES]
        del columns["requests"]
    rows = [
        [
            report_link(f"run {place}", run.dir) if linked else str(place),
            *labels.of(run),
            count(run.repeat),
            *(rule_cell([run], rule) for rule in rules),
            *(cell_of(run) for cell_of in columns.values()),
            _status_cell(run),
        ]
        for place, run in enumerate(experiment.runs, 1)
    ]
    headings = ["run", *labels.headings, "repeat", *rules, *columns, "verdict"]
    return DataTable(title, "", headings, rows, paged=True)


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
        key = experiment.plan["key"]
        unit = "a second" if RATE_KEY.fullmatch(key) else unit_of(key)
        tiles.append(Tile(f"Best {key}", Quantity(f"{best:,}", value=best, unit=unit)))
    if scaling := experiment.autoscaling:
        tiles.append(Tile("Capacity", figure(scaling.capacity, "ok/s")))
        target = figure(scaling.target_invocations_per_instance, "a minute")
        tiles.append(Tile("Autoscaling target", target))
    if fleet := experiment.fleet:
        unit = " calls/s" if calls_a_scenario(experiment) else "/s"
        tiles.append(Tile(f"Instances for {number(fleet.peak)}{unit}", count(fleet.instances)))
        if fleet.cost_per_million is not None:
            tiles.append(Tile("A million requests", money(fleet.cost_per_million), aside=""))
    return tiles
