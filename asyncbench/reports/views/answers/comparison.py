"""The answer of a comparison."""

from collections import Counter

from asyncbench.core.slo import SCENARIO_COUNT
from asyncbench.reports.changes import HIGHER_IS_BETTER, change_cell, is_recorded, side_cell
from asyncbench.reports.document import ReportAnswer
from asyncbench.reports.figures import clipped, counted
from asyncbench.reports.views.answers.words import listed, sentences, tested
from asyncbench.results.comparison import Change, Comparison, Pairing
from asyncbench.spec.problems import BadValue
from asyncbench.spec.values import parse_metric

_NOTABLE = 0.1  # a relative change that even the near end of its interval must pass


def comparison_answer(comparison: Comparison) -> ReportAnswer:
    pairs = comparison.pairs
    new, base = sum(pair.new_runs for pair in pairs), sum(pair.base_runs for pair in pairs)
    what = f"{counted(new, 'new run')} beside {counted(base, 'base run')}"
    if pairs[1:]:
        what += f", in {len(pairs):,} pairs"
    rules = list(dict.fromkeys(check.rule for pair in pairs for check in pair.rules))
    held, missed = _with_status(comparison, "passed"), _with_status(comparison, "failed")
    unjudged = unjudged_regressions(comparison)
    return ReportAnswer(
        tested(what, "", rules),
        f"{held}." if held else "No rule was shown to hold.",
        sentences(
            f"It missed {missed}." if missed else "",
            f"Worse, with no rule to judge it: {_in_brief(comparison)}." if unjudged else "",
        ),
        _next_step(comparison),
    )


def has_only_the_default_rule(comparison: Comparison) -> bool:
    return all(check.default for pair in comparison.pairs for check in pair.rules)


def unjudged_regressions(comparison: Comparison) -> list[str]:
    """Each figure that no rule limits and that is clearly over a tenth worse, the worst first."""
    return [
        f"{each.metric}, which went from {side_cell(each, each.base).text} to "
        f"{side_cell(each, each.new).text} ({change_cell(each).text}){_where(pair)}"
        for pair, each in _regressions(comparison)
    ]


def _in_brief(comparison: Comparison) -> str:
    found = _regressions(comparison)
    return listed(f"{each.metric} {change_cell(each).text}{_where(pair)}" for pair, each in found)


def _regressions(comparison: Comparison) -> list[tuple[Pairing, Change]]:
    found = []
    for pair in comparison.pairs:
        judged = {_figure_of(check.metric) for check in pair.rules}
        unjudged = (each for each in pair.changes if _figure_of(each.metric) not in judged)
        found += [(pair, each) for each in unjudged if _is_notably_worse(each)]
    return sorted(found, key=lambda each: -round(abs(each[1].change or 0), 2))


def _figure_of(metric: str) -> object:
    """The same for two names of one figure, such as "p99" and "latency.p99"."""
    try:
        rule = parse_metric(metric)
    except BadValue:
        return metric
    return rule.metric, rule.statistic, rule.percentile


def _is_notably_worse(each: Change) -> bool:
    if each.unit != "relative" or is_recorded(each) or each.metric == SCENARIO_COUNT:
        return False
    if each.metric in HIGHER_IS_BETTER:
        return (each.high or 0) < -_NOTABLE
    return (each.low or 0) > _NOTABLE


def _where(pair: Pairing) -> str:
    return f" at {clipped(pair.label)}" if pair.label else ""


def _with_status(comparison: Comparison, status: str) -> str:
    """The rules that had this status: each with its change, or with in how many pairs."""
    pairs = comparison.pairs
    checks = [check for pair in pairs for check in pair.rules if check.status == status]
    if len(pairs) == 1:
        return listed(f"{check.rule} ({change_cell(check).text})" for check in checks)
    counts = Counter(check.rule for check in checks)
    return listed(f"{rule} in {size:,} of {len(pairs):,} pairs" for rule, size in counts.items())


def _next_step(comparison: Comparison) -> str:
    if comparison.status == "inconclusive":
        return "Deal with the reasons below. More runs a side, or longer ones, narrow an interval."
    if regressions := comparison.status == "passed" and _regressions(comparison):
        metric = regressions[0][1].metric
        limit = ">= -10%" if metric in HIGHER_IS_BETTER else "<= +10%"
        return f'To fail on that, add a rule such as "{metric} {limit}".'
    if comparison.status == "passed" and has_only_the_default_rule(comparison):
        return 'To judge speed too, add a rule such as "p99 <= +10%".'
    if any(pair.over == "requests" for pair in comparison.pairs):
        return "To allow for noise from run to run, compare three runs a side or more."
    if comparison.status == "failed":
        return "Find what changed between the two sides, or accept it and relax the rule."
    return "Nothing that these rules judge stands against the new side."
