"""The report of a comparison: its verdict, its rules and each change."""

from dataclasses import replace

from asyncbench.core.slo import SCENARIO_COUNT
from asyncbench.reports.cells import status_cell, tone_of
from asyncbench.reports.changes import (
    change_cell,
    direction_cell,
    interval_cell,
    is_recorded,
    side_cell,
)
from asyncbench.reports.document import (
    Axis,
    Banner,
    Chart,
    Content,
    DataTable,
    Document,
    Layout,
    Section,
    Series,
)
from asyncbench.reports.figures import clipped, counted
from asyncbench.reports.views.answers.comparison import (
    comparison_answer,
    has_only_the_default_rule,
    unjudged_regressions,
)
from asyncbench.reports.views.tables.rules import rule_text
from asyncbench.results.comparison import Change, ChangeCheck, Comparison, Pairing

_MEANINGS = {
    "passed": "Every change is within its limit.",
    "failed": "A change is beyond its limit, by more than noise explains.",
    "inconclusive": "These runs cannot settle the question.",
}
_REASONS_SHOWN = 8
_SUMMARY_CHANGES = 24  # of metrics, and of each tag


def document(comparison: Comparison, layout: Layout) -> Document:
    interval_heading = f"{comparison.confidence:.0%} interval"
    rules = Section("Rules", [_rule_table(comparison, interval_heading)])
    limit = None if layout == "html" else _SUMMARY_CHANGES
    tables = [_change_tables(pair, interval_heading, limit) for pair in comparison.pairs]
    changes = Section("Changes", [table for each in tables for table in each])
    sections = [changes, rules] if layout == "text" else [rules, changes]
    if layout == "plot":
        sections = [Section("", [_change_chart(pair) for pair in comparison.pairs])]
    title = f"{comparison.new} against {comparison.base}"
    facts = ["comparison"] if layout in ("html", "plot") else []
    return Document(title, facts, comparison.simulated, banner(comparison), sections)


def banner(comparison: Comparison) -> Banner:
    status = comparison.status
    warnings = [note.message for note in comparison.warnings]
    verdict = Banner(status.capitalize(), tone_of(status), _MEANINGS[status], _reasons(comparison))
    verdict = replace(verdict, warnings=warnings, answer=comparison_answer(comparison))
    if status != "passed":
        return verdict
    if has_only_the_default_rule(comparison):
        verdict = replace(
            verdict, sentence="Only errors were judged, since no other limit was given."
        )
    if worsened := unjudged_regressions(comparison):
        sentence = f"No rule was broken, but none limits {worsened[0]}."
        return replace(verdict, word="Passed, but worse", tone="doubtful", sentence=sentence)
    if any(note.code == "runs_failed" for note in comparison.warnings):
        sentence = f"{verdict.sentence} But runs missed their own SLO."
        return replace(verdict, tone="doubtful", sentence=sentence)
    return verdict


def _reasons(comparison: Comparison) -> list[str]:
    reasons = [
        reason(check, pair)
        for status in ("failed", "inconclusive")
        for pair in comparison.pairs
        for check in pair.rules
        if check.status == status
    ]
    if more := reasons[_REASONS_SHOWN:]:
        reasons[_REASONS_SHOWN:] = [f"The table of rules has {len(more):,} more."]
    return reasons


def reason(check: ChangeCheck, pair: Pairing) -> str:
    """Why a rule did not pass for this pair."""
    where = f" at {pair.label}" if pair.label else ""
    if check.status == "inconclusive":
        return f"{check.rule} cannot be judged{where}: {check.note}."
    if check.new is None:
        return f"{check.rule} was missed{where}: the figure lies among requests that were dropped."
    moved = f"from {side_cell(check, check.base).text} to {side_cell(check, check.new).text}"
    return f"{check.rule} was missed{where}: it went {moved}, {change_cell(check).text}."


def _change_tables(pair: Pairing, interval_heading: str, limit: int | None) -> list[DataTable]:
    counts = f"{counted(pair.new_runs, 'new run')} against {counted(pair.base_runs, 'base run')}"
    how = "figures are averages, and intervals are" if pair.over == "runs" else "intervals are"
    rows = [_row(each) for each in pair.changes if not is_recorded(each)]
    headings = ["metric", "base", "new", "change", interval_heading, ""]
    note = f"{counts}; {how} over {pair.over}."
    tables = [replace(_bounded(pair.label or "Changes", headings, rows, None), note=note)]
    where = f" at {pair.label}" if pair.label else ""
    if rows := [_row(each) for each in pair.changes if is_recorded(each)]:
        tables.append(_bounded(f"Metrics{where}", headings, rows, limit))
    for key, values in pair.by_tag.items():
        rows = [
            [clipped(value), *_row(each, of_tag=True)]
            for value, changes in values.items()
            for each in changes
        ]
        tables.append(_bounded(f"Tag: {key}{where}", ["value", *headings], rows, limit))
    return tables


def _row(each: Change, *, of_tag: bool = False) -> list[Content]:
    # More of a metric, or more requests with a tag, may be good or bad.
    is_neutral = is_recorded(each) or each.metric == SCENARIO_COUNT
    is_neutral |= of_tag and each.metric == "throughput"
    sides = (side_cell(each, each.base), side_cell(each, each.new))
    return [
        each.metric,
        *sides,
        change_cell(each),
        interval_cell(each),
        direction_cell(each, is_neutral),
    ]


def _bounded(
    title: str, headings: list[str], rows: list[list[Content]], limit: int | None
) -> DataTable:
    """A table of changes. If it is too long, those that have a direction are kept first."""
    note = ""
    if limit and len(rows) > limit:
        note = f"{limit} of {len(rows):,} changes, chosen for being clear. --format html has all."
        kept = sorted(range(len(rows)), key=lambda at: not rows[at][-1])[:limit]
        rows = [rows[at] for at in sorted(kept)]
    if not any(row[-1] for row in rows):  # an empty column makes a terminal wrap the first
        headings, rows = headings[:-1], [row[:-1] for row in rows]
    return DataTable(title, note, headings, rows, paged=len(rows) > _SUMMARY_CHANGES)


def _rule_table(comparison: Comparison, interval_heading: str) -> DataTable:
    headings = ["rule", "at", "change", interval_heading, "verdict"]
    rows: list[list[Content]] = [
        [
            rule_text(check),
            pair.label,
            change_cell(check),
            interval_cell(check),
            status_cell(check.status),
        ]
        for pair in comparison.pairs
        for check in pair.rules
    ]
    if not any(pair.label for pair in comparison.pairs):
        del headings[1]
        for row in rows:
            del row[1]
    return DataTable("Rules", "", headings, rows)


def _change_chart(pair: Pairing) -> Chart:
    """Each relative change as a bar, with its interval."""
    changes = [each for each in pair.changes if each.unit == "relative"]

    def percents(field: str) -> list[float | None]:
        fractions = (getattr(each, field) for each in changes)
        return [None if fraction is None else 100 * fraction for fraction in fractions]

    series = Series("Change", percents("change"), low=percents("low"), high=percents("high"))
    x = Axis("Metric", ticks=list(enumerate(each.metric for each in changes)))
    return Chart(pair.label or "Changes", x, Axis("%"), [*range(len(changes))], [series], "stack")
