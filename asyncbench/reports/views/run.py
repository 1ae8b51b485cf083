"""The summary of a run, for a terminal."""

from collections.abc import Iterator

from asyncbench.reports.document import STATUS_TONES, Marked, Section
from asyncbench.reports.figures import counted, percent
from asyncbench.reports.render.terminal import Line, Printout
from asyncbench.reports.views import overview, run_tables
from asyncbench.reports.views.advice import advice_for, error_name
from asyncbench.results.model import ResultData

_ERRORS_SHOWN = 6
_MESSAGE_CHARACTERS = 180


def summary(result: ResultData) -> Printout:
    blocks: list[Section | Line] = [
        Line(
            Marked(result.name, "strong"),
            Marked(f"  {', '.join(overview.identity(result))}", "quiet"),
        )
    ]
    if result.simulated:
        blocks.append(Line(Marked(overview.SIMULATED, "doubtful")))
    stages, *others = run_tables.brief_tables(result)
    blocks += [stages, *(Line(finding, indent=2) for finding in overview.findings(result)), *others]
    return Printout([*blocks, *_errors(result), *run_tables.rule_table(result), *_verdict(result)])


def render_text(result: ResultData) -> str:
    return str(summary(result))


def _errors(result: ResultData) -> Iterator[Section | Line]:
    if not result.error_details:
        return
    yield Section(f"Errors: {result.total.errors:,}, or {percent(result.total.error_rate)}")
    shown, rest = result.error_details[:_ERRORS_SHOWN], result.error_details[_ERRORS_SHOWN:]
    width = len(f"{max(error.count for error in shown):,}")
    for error in shown:
        message = error.message
        if len(message) > _MESSAGE_CHARACTERS:
            message = message[:_MESSAGE_CHARACTERS] + "..."
        name = Marked(error_name(error), "bad")
        yield Line(name, message and f": {message}", indent=2, bullet=f"{error.count:>{width},}")
        yield Line(Marked(advice_for(error), "quiet"), indent=width + 3)
    if rest:
        count = sum(error.count for error in rest)
        yield Line(f"{count:,} more, of {counted(len(rest), 'kind')}: see report.html.", indent=2)


def _verdict(result: ResultData) -> Iterator[Line]:
    verdict = result.verdict
    status = Marked(verdict.status.upper(), STATUS_TONES[verdict.status])
    yield Line()
    yield Line(status, f"  {overview.verdict_meaning(result)}")
    for reason in verdict.reasons:
        yield Line(reason.message, indent=2, bullet="-")
    for warning in verdict.warnings:
        yield Line(warning.message, indent=2, bullet=Marked("Warning:", "doubtful"))
