"""The cells that show one change of a comparison."""

from asyncbench.core.slo import RECORDED, SCENARIO_COUNT
from asyncbench.reports.cells import recorded, share
from asyncbench.reports.document import Cell, Content, Quantity
from asyncbench.reports.figures import NONE, amount, number
from asyncbench.results.comparison import Change

_SUFFIXES = {"relative": "", "points": " pts", "ms": " ms", "absolute": ""}
HIGHER_IS_BETTER = {
    "throughput": "ok/s",
    "goodput": "good/s",
    "good_rate": "%",
    "tokens_per_s": "tokens/s",
    "input_tokens_per_s": "tokens/s",
}


def is_recorded(each: Change) -> bool:
    return each.metric.startswith(RECORDED)


def side_cell(each: Change, value: float | None) -> Quantity:
    if each.unit == "points":
        return share(value)
    if is_recorded(each) or each.metric == SCENARIO_COUNT:
        return recorded(value)
    unit = HIGHER_IS_BETTER.get(each.metric, "ms")
    return Quantity(NONE if value is None else f"{number(value)} {unit}", value=value, unit=unit)


def _signed(each: Change, value: float) -> str:
    if each.unit == "relative":
        return f"{value:+z,.1%}"
    if each.unit == "absolute":
        return f"+{amount(value)}" if value > 0 else amount(value or 0)
    return f"{value * 100:+z.2f}" if each.unit == "points" else f"{value:+z,.1f}"


def change_cell(each: Change) -> Quantity:
    text = NONE if each.change is None else _signed(each, each.change) + _SUFFIXES[each.unit]
    return Quantity(text, value=each.change, unit=each.unit)


def interval_cell(each: Change) -> Content:
    low, high, suffix = each.low, each.high, _SUFFIXES[each.unit]
    if each.change is None:
        return Quantity(NONE)
    if high is None:
        return (
            "unbounded"
            if low is None or (low == -1 and each.unit != "absolute")
            else f"{_signed(each, low)}{suffix} or more"
        )
    if low is None:
        return f"{_signed(each, high)}{suffix} or less"
    text = f"{_signed(each, low)} to {_signed(each, high)}{suffix}"
    return Quantity(text, value=low, unit=each.unit)


def direction_cell(each: Change, is_neutral: bool) -> Content:
    """Better or worse, but only if the whole interval is on one side of zero."""
    rose, fell = (each.low or 0) > 0, (each.high or 0) < 0
    if not (rose or fell):
        return ""
    if is_neutral:
        return "higher" if rose else "lower"
    is_better = rose == (each.metric in HIGHER_IS_BETTER)
    return Cell("better", "good") if is_better else Cell("worse", "bad")
