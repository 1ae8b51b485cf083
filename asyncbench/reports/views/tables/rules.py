"""The table of a run's rules, and how each was judged."""

from collections import Counter, defaultdict

from asyncbench.reports.cells import status_cell
from asyncbench.reports.document import Content, DataTable, Quantity
from asyncbench.reports.views.tables.stats import SUMMARY_ROWS, THE_REST, page_rows
from asyncbench.results.comparison import ChangeCheck
from asyncbench.results.experiment import worst_first
from asyncbench.results.model import ResultData, RuleCheck

_SUMMARY_SCOPES = 3
_PAGE_CHECKS_A_MODEL = 3


def rule_text(check: RuleCheck | ChangeCheck) -> str:
    return f"{check.rule} (default)" if check.default else check.rule


def rule_table(result: ResultData, *, whole: bool = False) -> list[DataTable]:
    """The rules. Unless `whole`, one with many scopes gets a row of counts and its worst misses."""
    by_rule: dict[str, list[RuleCheck]] = defaultdict(list)
    for check in result.verdict.rules:
        by_rule[rule_text(check)].append(check)
    if not by_rule:
        return []
    room = _PAGE_CHECKS_A_MODEL * page_rows([check.scope for check in result.verdict.rules])
    most = max(SUMMARY_ROWS, room // len(by_rule))
    note = ""
    rows: list[list[Content]] = []
    for rule, checks in by_rule.items():
        all_passed = all(check.status == "passed" for check in checks)
        if len(checks) > (_SUMMARY_SCOPES if all_passed and not whole else SUMMARY_ROWS):
            checks = worst_first(checks)
            if not whole:
                scope = f"worst of {len(checks):,}"
                rows.append([rule, scope, *_finding(checks[0]), _status_counts(checks)])
                missed = [check for check in checks if check.status in ("failed", "inconclusive")]
                checks = missed[:_SUMMARY_SCOPES]
            elif len(checks) > most:
                checks = checks[:most]
                note = f"The page has the worst {most:,} for each rule. {THE_REST}"
        rows += [[rule, check.scope, *_finding(check), check.note] for check in checks]
    headings = ["Rule", "Scope", "Measured", "Result", "Note"]
    if not any(row[-1] for row in rows):
        headings.pop()
        rows = [row[:-1] for row in rows]
    return [DataTable("Rules", note, headings, rows, paged=whole)]


def _finding(check: RuleCheck) -> list[Content]:
    measured = check.shown if check.value is None else Quantity(check.shown, value=check.value)
    return [measured, status_cell(check.status)]


def _status_counts(checks: list[RuleCheck]) -> str:
    counts = Counter(status_cell(check.status).text for check in checks)
    return ", ".join(f"{n:,} {status}" for status, n in counts.items()) if len(counts) > 1 else ""
