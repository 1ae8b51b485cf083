"""A run's breaches: in words, as a table, and as spans of its time axis."""

import math
from collections.abc import Iterable

from asyncbench.core.slo import BREACH
from asyncbench.reports.cells import count
from asyncbench.reports.document import Band, Cell, Content, DataTable
from asyncbench.reports.figures import counted, duration
from asyncbench.reports.stages import unjudged_stages
from asyncbench.results.model import Breach, ResultData, StageStats

_MOST_SENTENCES = 2
_DEFAULT_SETTLE_S = 5


def breach_bands(result: ResultData) -> list[Band]:
    return [Band("Out of SLO", each.start_s, _end_s(result, each)) for each in result.breaches]


def breach_sentences(result: ResultData) -> list[str]:
    """A sentence for each of a few breaches. For more, their sum and the longest."""
    breaches = result.breaches
    if len(breaches) <= _MOST_SENTENCES:
        return [f"Out of SLO {_described(result, breach)}." for breach in breaches]
    longest = _longest_first(result)[0]
    bad = counted(sum(breach.bad for breach in breaches), "request")
    length = duration(breached_s(result, breaches))
    sentences = [
        f"Out of SLO {len(breaches):,} times, for {length} in all, {bad}.",
        f"The longest was {_described(result, longest)}.",
    ]
    if breaches[-1].end_s is None and breaches[-1] is not longest:
        sentences.append("The last had not ended when the stages did.")
    return sentences


def breached_s(result: ResultData, breaches: Iterable[Breach]) -> int:
    return round(sum(_length_s(result, breach) for breach in breaches))


def unlimited_breaches(result: ResultData) -> list[Breach]:
    """The breaches that began in a judged stage or ran on into one, if no rule limits a breach."""
    if any(check.rule.lower().startswith(BREACH) for check in result.verdict.rules):
        return []
    left_out = {stage.name for stage in unjudged_stages(result)}
    judged = [stage for stage in result.stages if stage.requests and stage.name not in left_out]

    def touches(breach: Breach, stage: StageStats) -> bool:
        end_s = min(_end_s(result, breach), stage.start_s + stage.duration_s)
        return breach.stage == stage.name or end_s - max(breach.start_s, stage.start_s) >= 1

    return [each for each in result.breaches if any(touches(each, stage) for stage in judged)]


def breach_table(result: ResultData, limit: int | None = None) -> list[DataTable]:
    """The breaches, if they are too many for a sentence each. A summary has the `limit` longest."""
    breaches = result.breaches
    if len(breaches) <= _MOST_SENTENCES:
        return []
    shown = sorted(_longest_first(result)[:limit], key=lambda breach: breach.start_s)
    rows: list[list[Content]] = [
        [
            count(breach.start_s),
            Cell("not ended", "bad") if breach.end_s is None else count(breach.end_s),
            count(round(_length_s(result, breach))),
            breach.stage,
            count(breach.requests),
            count(breach.bad),
        ]
        for breach in shown
    ]
    note = f"The {limit} longest of {len(breaches):,}." if len(shown) < len(breaches) else ""
    headings = ("From s", "To s", "Lasted s", "Began in", "Requests", "Not good")
    return [DataTable("Breaches", note, headings, rows, paged=True)]


def _described(result: ResultData, breach: Breach) -> str:
    start, bad = duration(breach.start_s), counted(breach.bad, "request")
    if not breach.bad:
        bad = "with every user waiting"
    if breach.end_s is None:
        settle_s = (result.spec.get("slo") or {}).get("settle")
        if not isinstance(settle_s, int | float):
            settle_s = _DEFAULT_SETTLE_S
        return (
            f"from {start}, {bad}; it had not stayed good for {duration(settle_s)} when the "
            f"stages ended at {duration(round(_end_s(result, breach)))}"
        )
    return f"from {start} to {duration(breach.end_s)}, {bad}; recovered {_recovery(result, breach)}"


def _recovery(result: ResultData, breach: Breach) -> str:
    """When it ended, against the end of the stage in which it began."""
    ends_s = {stage.name: stage.start_s + stage.duration_s for stage in result.stages}
    end_s = _end_s(result, breach)
    after_s = end_s - ends_s.get(breach.stage, math.inf)
    # A breach ends on a whole second, and a stage need not.
    if abs(after_s) < 1:
        return f"as {breach.stage!r} ended"
    if after_s < 0:
        return f"after {duration(end_s - breach.start_s)}, during {breach.stage!r}"
    return f"{duration(round(after_s))} after {breach.stage!r} ended"


def _longest_first(result: ResultData) -> list[Breach]:
    return sorted(result.breaches, key=lambda breach: -_length_s(result, breach))


def _length_s(result: ResultData, breach: Breach) -> float:
    return _end_s(result, breach) - breach.start_s


def _end_s(result: ResultData, breach: Breach) -> float:
    """Its end, or that of the stages if it had none."""
    if breach.end_s is not None:
        return breach.end_s
    return max([breach.start_s, *(stage.start_s + stage.duration_s for stage in result.stages)])
