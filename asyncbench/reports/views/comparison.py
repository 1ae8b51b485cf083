"""A comparison for a terminal, in Markdown, and as a page."""

from collections.abc import Callable

from asyncbench.core.errors import Problem, SpecError
from asyncbench.reports.document import STATUS_TONES, Marked, Section, marked_status
from asyncbench.reports.figures import NONE, counted, number, percent
from asyncbench.reports.render.brief import Brief
from asyncbench.reports.render.html import Banner, Page, Part, render_page
from asyncbench.reports.render.terminal import Printout
from asyncbench.reports.views.overview import SIMULATED
from asyncbench.results.comparison import Change, ChangeCheck, Comparison, Pairing

_MEANINGS = {
    "passed": "Every change is within its limit.",
    "failed": "A change is beyond its limit, by more than noise explains.",
    "inconclusive": "These runs cannot settle the question.",
}
_REASONS_SHOWN = 8
_HIGHER_IS_BETTER = {"throughput": "ok/s", "tokens_per_s": "tokens/s"}


def comparison_summary(comparison: Comparison) -> Printout:
    return _brief(comparison, [*_change_tables(comparison), _rule_table(comparison)]).printout()


def _markdown(comparison: Comparison) -> str:
    return _brief(comparison, [_rule_table(comparison), *_change_tables(comparison)]).markdown()


def _html(comparison: Comparison) -> str:
    banner = _banner(comparison)
    parts = [Part("Rules", [_rule_table(comparison)]), Part("Changes", _change_tables(comparison))]
    notice = SIMULATED if comparison.simulated else ""
    return render_page(Page(_title(comparison), ["comparison"], notice, banner, parts=parts))


_RENDERERS: dict[str, Callable[[Comparison], object]] = {
    "text": comparison_summary,
    "markdown": _markdown,
    "html": _html,
}


def render_comparison(comparison: Comparison, format: str) -> str:  # noqa: A002
    if format not in _RENDERERS:
        message = f"is {format!r}, which a comparison does not have"
        raise SpecError(Problem("format", message, f"use one of {', '.join(_RENDERERS)}"))
    return str(_RENDERERS[format](comparison))


def _brief(comparison: Comparison, tables: list[Section]) -> Brief:
    return Brief(_title(comparison), [], comparison.simulated, _banner(comparison), tables)


def _banner(comparison: Comparison) -> Banner:
    return Banner(
        comparison.status.capitalize(),
        STATUS_TONES[comparison.status],
        _meaning(comparison),
        _reasons(comparison),
        [note.message for note in comparison.warnings],
    )


def _title(comparison: Comparison) -> str:
    return f"{comparison.new} against {comparison.base}"


def _meaning(comparison: Comparison) -> str:
    if comparison.status == "passed" and all(check.default for check in comparison.pairs[0].rules):
        return "Only errors were judged, since no other limit was given."
    return _MEANINGS[comparison.status]


def _reasons(comparison: Comparison) -> list[str]:
    reasons = [
        _reason(check, f" at {pair.label}" if pair.label else "")
        for status in ("failed", "inconclusive")
        for pair in comparison.pairs
        for check in pair.rules
        if check.status == status
    ]
    if more := reasons[_REASONS_SHOWN:]:
        reasons[_REASONS_SHOWN:] = [f"The table of rules has {len(more):,} more."]
    return reasons


def _reason(check: ChangeCheck, where: str) -> str:
    if check.status == "inconclusive":
        return f"{check.rule} cannot be judged{where}: {check.note}."
    moved = f"from {_figure(check, check.base)} to {_figure(check, check.new)}"
    return f"{check.rule} was missed{where}: it went {moved}, {_amount(check, check.change)}."


def _change_tables(comparison: Comparison) -> list[Section]:
    headings = ["metric", "base", "new", "change", f"{comparison.confidence:.0%} interval", ""]
    return [
        Section(pair.label or "Changes", _basis(pair), headings, [*map(_row, pair.changes)])
        for pair in comparison.pairs
    ]


def _basis(pair: Pairing) -> str:
    counts = f"{counted(pair.new_runs, 'new run')} against {counted(pair.base_runs, 'base run')}"
    how = "figures are averages, and intervals are" if pair.over == "runs" else "intervals are"
    return f"{counts}; {how} over {pair.over}."


def _row(each: Change) -> list[str]:
    ends = (_figure(each, value) for value in (each.base, each.new))
    return [each.metric, *ends, _amount(each, each.change), _interval(each), _direction(each)]


def _rule_table(comparison: Comparison) -> Section:
    labelled = any(pair.label for pair in comparison.pairs)
    rows = [
        [
            check.rule + " (default)" * check.default,
            *[pair.label] * labelled,
            _amount(check, check.change),
            _interval(check),
            marked_status(check.status),
        ]
        for pair in comparison.pairs
        for check in pair.rules
    ]
    interval = f"{comparison.confidence:.0%} interval"
    return Section("Rules", "", ["rule", *["at"] * labelled, "change", interval, "verdict"], rows)


def _figure(each: Change, value: float | None) -> str:
    if value is None:
        return NONE
    if each.unit == "points":
        return percent(value)
    return f"{number(value)} {_HIGHER_IS_BETTER.get(each.metric, 'ms')}"


def _amount(each: Change, value: float | None) -> str:
    if value is None:
        return NONE
    if each.unit == "relative":
        return f"{value:+z,.1%}"
    return f"{value * 100:+z.2f} pts" if each.unit == "points" else f"{value:+z,.1f} ms"


def _interval(each: Change) -> str:
    if each.change is None:
        return NONE
    low, high = _amount(each, each.low), _amount(each, each.high)
    if each.high is None:
        return "unbounded" if each.low in (None, -1) else f"{low} or more"
    return f"{high} or less" if each.low is None else f"{low.partition(' ')[0]} to {high}"


def _direction(each: Change) -> str:
    """Named only where the interval leaves out no change at all."""
    rose, fell = (each.low or 0) > 0, (each.high or 0) < 0
    if not (rose or fell):
        return ""
    is_better = rose == (each.metric in _HIGHER_IS_BETTER)
    return Marked("better", "good") if is_better else Marked("worse", "bad")
