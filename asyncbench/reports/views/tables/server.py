"""What the server said of itself during a run: its scaling events and its scraped metrics."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle

from asyncbench.reports import cells
from asyncbench.reports.document import PALETTE, Axis, Chart, Content, DataTable, Mark, Series
from asyncbench.reports.figures import amount, clipped, counted, duration
from asyncbench.reports.views.run_charts import History
from asyncbench.results.extras import QueueTimeline, ScalingEvent, ScrapeExtras, ScrapeFigures
from asyncbench.results.model import ResultData

_MOST_MARKS = 8
_MOST_EVENTS = 200
_MOST_STAGES = 8
_MOST_FINDINGS = 3
_SERIES_CHARACTERS = 120
_SINGULAR = {"instances": "instance", "copies": "copy", "workers": "worker"}


def server_extras(result: ResultData) -> list[str]:
    """The keys of `extras` that are shown here. Unless the spec asked, they are a program's own."""
    report = result.spec.get("report", {})
    return [name for name in ("scrape", "scaling") if report.get(name) and result.extras.get(name)]


def server_charts(result: ResultData, history: History) -> list[Chart]:
    """The server's queue and its size, on the time axis of the run's other charts."""
    charts, events = [], _events(result)
    if (scrape := _scrape(result)) and scrape["queue"]:
        charts += _queue_chart(scrape["queue"], history)
    for unit in dict.fromkeys(event["unit"] for event in events):
        charts += _size_chart(unit, [each for each in events if each["unit"] == unit], history)
    return [replace(chart, marks=[*chart.marks, *scaling_marks(result)]) for chart in charts]


def scaling_marks(result: ResultData) -> list[Mark]:
    """A mark for each of the first changes of a count, for any chart over time."""
    marks = []
    for event in _events(result):
        if event["kind"] == "desired" and event["desired"] is not None:
            marks.append(Mark(f"wants {event['desired']:,}", event["t_s"]))
        elif event["kind"] == "current" and event["current"] is not None:
            marks.append(Mark(_size(event["current"], event["unit"]), event["t_s"]))
    return marks[:_MOST_MARKS]


def server_tables(result: ResultData, most_series: int | None = None) -> list[DataTable]:
    """The scaling events, and the scraped metrics, of which a summary shows only `most_series`."""
    scrape = _scrape(result)
    return [
        *_event_table(_events(result)),
        *(_scrape_tables(scrape, most_series) if scrape else ()),
    ]


def server_findings(result: ResultData) -> list[str]:
    """Sentences on how the endpoint scaled, and on the longest that its queue became."""
    counts = _counts_by_resource(_events(result))
    findings = [
        _how_it_scaled(events, _short_name(resource) if len(counts) > 1 else "")
        for resource, events in counts.items()
    ][:_MOST_FINDINGS]
    if (scrape := _scrape(result)) and (queue := scrape["queue"]):
        waiting = [each or 0 for each in queue["waiting"]]
        if (most := max(waiting, default=0)) > 0:
            at_s = (waiting.index(most) + 1) * queue["step_s"]
            findings.append(f"The server's queue peaked at {amount(most)}, at {duration(at_s)}.")
    return findings


def _scrape(result: ResultData) -> ScrapeExtras | None:
    return result.extras["scrape"] if "scrape" in server_extras(result) else None


def _events(result: ResultData) -> list[ScalingEvent]:
    return result.extras["scaling"]["events"] if "scaling" in server_extras(result) else []


def _counts_by_resource(events: list[ScalingEvent]) -> dict[str, list[ScalingEvent]]:
    by_resource = defaultdict(list)
    for event in events:
        if event["current"] is not None:
            by_resource[event["resource"]].append(event)
    return by_resource


def _short_name(resource: str) -> str:
    """A variant as "ENDPOINT/VARIANT", and a component by its name."""
    return clipped("/".join(resource.split("/")[1::2]) or resource)


def _size(count: int, unit: str) -> str:
    return f"{count:,} {_SINGULAR[unit] if count == 1 else unit}"


def _how_it_scaled(events: list[ScalingEvent], name: str) -> str:
    subject = name or ("The simulator" if events[0]["unit"] == "workers" else "The endpoint")
    first, unit = events[0]["current"] or 0, events[0]["unit"]
    changed = [each for each in events if each["current"] != first]
    wanted = [each for each in events if each["desired"] not in (None, first)]
    if not changed:
        sentence = f"{subject} stayed at {_size(first, unit)}"
        if wanted:
            sentence += f", although it wanted {wanted[0]['desired']:,}"
            sentence += f" from {duration(wanted[0]['t_s'])}"
        return f"{sentence}."
    furthest = max(changed, key=lambda each: abs((each["current"] or 0) - first))
    size = _size(furthest["current"] or 0, unit)
    sentence = f"{subject} went from {first:,} to {size} at {duration(furthest['t_s'])}"
    if wanted and (took_s := furthest["t_s"] - wanted[0]["t_s"]) > 0:
        sentence += f", {duration(took_s)} after it began to scale"
    return f"{sentence}."


def _queue_chart(queue: QueueTimeline, history: History) -> list[Chart]:
    series = [
        Series("Waiting", _by_row(queue["waiting"], queue["step_s"], history), "orange"),
        Series("Running", _by_row(queue["running"], queue["step_s"], history), "teal"),
    ]
    known = [each for each in series if any(value is not None for value in each.values)]
    note = f"As {clipped(queue['server'])} reports them, at the end of each second."
    return history.chart("The server's queue", Axis("requests"), known, note)


def _by_row(values: Sequence[float | None], step_s: int, history: History) -> list[float | None]:
    """The highest of the values that each row of the timeline covers."""
    highest = []
    for row in history.rows:
        covered = values[row.t_s // step_s : math.ceil((row.t_s + history.width_s) / step_s)]
        highest.append(max((each for each in covered if each is not None), default=None))
    return highest


def _size_chart(unit: str, events: list[ScalingEvent], history: History) -> list[Chart]:
    counts, series = _counts_by_resource(events), []
    for (resource, own), color in zip(counts.items(), cycle(PALETTE)):
        times = [event["t_s"] for event in own]
        places = (bisect_right(times, row.t_s + history.width_s / 2) for row in history.rows)
        latest = [own[place - 1] if place else None for place in places]
        current = [event["current"] if event else None for event in latest]
        desired = [event["desired"] if event else None for event in latest]
        suffix = f": {_short_name(resource)}" if len(counts) > 1 else ""
        series.append(Series(f"Current{suffix}", current, color))
        series.append(Series(f"Desired{suffix}", desired, color, dashed=True))
    return history.chart(f"Scaling: {unit}", Axis(unit), series)


def _event_table(events: list[ScalingEvent]) -> list[DataTable]:
    has_several = len({event["resource"] for event in events}) > 1
    rows = [
        {
            **event,
            "t_s": cells.figure(event["t_s"], "s"),
            "kind": event["kind"].replace("_", " "),
            "resource": _short_name(event["resource"]) if has_several else None,
        }
        for event in events[:_MOST_EVENTS]
    ]
    columns = {"kind": "Event", "t_s": "At (s)", "resource": "Of"}
    columns |= {"current": "Current", "desired": "Desired", "message": "Message"}
    note = f"The first {_MOST_EVENTS} of {len(events):,}." if len(events) > _MOST_EVENTS else ""
    return cells.table_of("Scaling events", note, columns, rows)


def _scrape_tables(scrape: ScrapeExtras, most_series: int | None) -> Iterator[DataTable]:
    run, stages = scrape["run"], scrape["stages"]
    shown = stages if 1 < len(stages) <= _MOST_STAGES else []
    names = [clipped(stage["name"]) for stage in shown]
    source = f"From {counted(scrape['readings'], 'reading')} of {clipped(scrape['url'])}."

    def table(title: str, note: str, headings: list[str], rows: list[list[Content]]) -> DataTable:
        if most_series is not None and len(rows) > most_series:
            note += f" result.json has {len(rows) - most_series:,} more."
        return DataTable(title, note, headings, rows[:most_series], paged=True)

    if risen := [series for series, rise in run["counters"].items() if rise]:
        note = f"How much each rose, if it did. The run includes its warm-up. {source}"
        rows = [_counter_row(series, [run, *shown]) for series in risen]
        yield table("Server counters", note, ["Series", "Run", *names], rows)
    if run["gauges"]:
        headings = ["Series", "Mean", "Max", *(f"{name} mean" for name in names)]
        rows = [_gauge_row(series, run, shown) for series in run["gauges"]]
        yield table("Server gauges", source, headings, rows)


def _counter_row(series: str, parts: list[ScrapeFigures]) -> list[Content]:
    rises = (cells.recorded(part["counters"].get(series)) for part in parts)
    return [clipped(series, _SERIES_CHARACTERS), *rises]


def _gauge_row(series: str, run: ScrapeFigures, stages: list[ScrapeFigures]) -> list[Content]:
    whole = run["gauges"][series]
    own = (stage["gauges"].get(series) for stage in stages)
    figures = [whole["mean"], whole["max"], *(each["mean"] if each else None for each in own)]
    return [clipped(series, _SERIES_CHARACTERS), *map(cells.recorded, figures)]
