"""The report of a comparison: its verdict, its rules and each change."""

from asyncbench.reports.cells import share, status_cell, tone_of
from asyncbench.reports.document import (
    Axis,
    Banner,
    Cell,
    Chart,
    Content,
    DataTable,
    Document,
    Layout,
    Quantity,
    Section,
    Series,
)
from asyncbench.reports.figures import NONE, counted, number
from asyncbench.reports.views.run_tables import rule_text
from asyncbench.results.comparison import Change, ChangeCheck, Comparison, Pairing

_MEANINGS = {
    "passed": "Every change is within its limit.",
    "failed": "A change is beyond its limit, by more than noise explains.",
    "inconclusive": "These runs cannot settle the question.",
}
_REASONS_SHOWN = 8
_SUFFIXES = {"relative": "", "points": " pts", "ms": " ms"}
_HIGHER_IS_BETTER = {"throughput": "ok/s", "tokens_per_s": "tokens/s"}


def document(comparison: Comparison, layout: Layout) -> Document:
    interval_heading = f"{comparison.confidence:.0%} interval"
    rules = Section("Rules", [_rule_table(comparison, interval_heading)])
    changes = Section("Changes", [_change_table(p, interval_heading) for p in comparison.pairs])
    sections = [changes, rules] if layout == "text" else [rules, changes]
    if layout == "plot":
        sections = [Section("", [_change_chart(pair) for pair in comparison.pairs])]
    title = f"{comparison.new} against {comparison.base}"
    facts = ["comparison"] if layout in ("html", "plot") else []
    return Document(title, facts, comparison.simulated, banner(comparison), sections)


def banner(comparison: Comparison) -> Banner:
    status = comparison.status
    meaning = _MEANINGS[status]
    if status == "passed" and all(check.default for check in comparison.pairs[0].rules):
        meaning = "Only errors were judged, since no other limit was given."
    warnings = [note.message for note in comparison.warnings]
    return Banner(status.capitalize(), tone_of(status), meaning, _reasons(comparison), warnings)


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
    moved = f"from {_side(check, check.base).text} to {_side(check, check.new).text}"
    return f"{check.rule} was missed{where}: it went {moved}, {_change(check).text}."


def _change_table(pair: Pairing, interval_heading: str) -> DataTable:
    counts = f"{counted(pair.new_runs, 'new run')} against {counted(pair.base_runs, 'base run')}"
    how = "figures are averages, and intervals are" if pair.over == "runs" else "intervals are"
    rows: list[list[Content]] = []
    for each in pair.changes:
        sides = (_side(each, each.base), _side(each, each.new))
        rows.append([each.metric, *sides, _change(each), _interval(each), _direction(each)])
    headings = ["metric", "base", "new", "change", interval_heading, ""]
    return DataTable(pair.label or "Changes", f"{counts}; {how} over {pair.over}.", headings, rows)


def _rule_table(comparison: Comparison, interval_heading: str) -> DataTable:
    headings = ["rule", "at", "change", interval_heading, "verdict"]
    rows: list[list[Content]] = [
        [rule_text(check), pair.label, _change(check), _interval(check), status_cell(check.status)]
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


def _side(each: Change, value: float | None) -> Quantity:
    if each.unit == "points":
        return share(value)
    unit = _HIGHER_IS_BETTER.get(each.metric, "ms")
    return Quantity(NONE if value is None else f"{number(value)} {unit}", value=value, unit=unit)


def _signed(each: Change, value: float) -> str:
    if each.unit == "relative":
        return f"{value:+z,.1%}"
    return f"{value * 100:+z.2f}" if each.unit == "points" else f"{value:+z,.1f}"


def _change(each: Change) -> Quantity:
    text = NONE if each.change is None else _signed(each, each.change) + _SUFFIXES[each.unit]
    return Quantity(text, value=each.change, unit=each.unit)


def _interval(each: Change) -> Content:
    low, high, suffix = each.low, each.high, _SUFFIXES[each.unit]
    if each.change is None:
        return Quantity(NONE)
    if high is None:
        return "unbounded" if low is None or low == -1 else f"{_signed(each, low)}{suffix} or more"
    if low is None:
        return f"{_signed(each, high)}{suffix} or less"
    text = f"{_signed(each, low)} to {_signed(each, high)}{suffix}"
    return Quantity(text, value=low, unit=each.unit)


def _direction(each: Change) -> Content:
    """Better or worse, but only if the whole interval is on one side of zero."""
    rose, fell = (each.low or 0) > 0, (each.high or 0) < 0
    if not (rose or fell):
        return ""
    is_better = rose == (each.metric in _HIGHER_IS_BETTER)
    return Cell("better", "good") if is_better else Cell("worse", "bad")
