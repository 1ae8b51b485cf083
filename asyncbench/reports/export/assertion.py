"""The message of the AssertionError that `Result.assert_passed` raises."""

from asyncbench.reports.document import DataTable, Document, Section
from asyncbench.reports.figures import printable
from asyncbench.reports.render import terminal
from asyncbench.reports.views import run
from asyncbench.reports.views.tables.rules import rule_table
from asyncbench.results.model import ResultData


def render_result(result: ResultData) -> str:
    """The message. The status comes first, since a test runner's summary shows only one line."""
    lines = [f"{result.name}: {result.verdict.status}. {run.banner(result).sentence}"]
    lines += [f"- {remark}" for remark in run.summary(result, []).remarks()]
    rules = rule_table(result) or [DataTable("Rules", "No rule was judged.")]
    table = terminal.draw(Document("", sections=[Section("", rules)]))
    return "\n".join([*map(printable, lines), table.rstrip()])
