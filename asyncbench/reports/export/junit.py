"""JUnit XML: a test case for the verdict, and one for each rule in each scope or pair."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from asyncbench.reports.document import Document
from asyncbench.reports.figures import printable
from asyncbench.reports.views import comparison as comparison_view
from asyncbench.reports.views import run
from asyncbench.reports.views.tables.rules import rule_text
from asyncbench.results.comparison import Comparison
from asyncbench.results.model import ResultData

_Case = tuple[str, str, str]  # its name, status and message
_TAGS = {
    "failed": "failure",
    "inconclusive": "error",
    "interrupted": "error",
    "not_judged": "skipped",
}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render_result(result: ResultData) -> str:
    verdict = result.verdict
    reasons = " ".join(note.message for note in verdict.reasons)
    cases: list[_Case] = [("verdict", verdict.status, reasons or run.banner(result).sentence)]
    for check in verdict.rules:
        message = f"Measured {check.shown}" + (f"; {check.note}" if check.note else "")
        cases.append((f"{rule_text(check)} [{check.scope}]", check.status, message))
    summary = run.answered(result, [], run.findings(result))
    return _xml(summary, cases, result.total.duration_s, timestamp=result.started_at[:19])


def render_comparison(comparison: Comparison) -> str:
    reasons = " ".join(comparison_view.banner(comparison).reasons)
    cases: list[_Case] = [("verdict", comparison.status, reasons)]
    for pair in comparison.pairs:
        for check in pair.rules:
            name = rule_text(check) + (f" [{pair.label}]" if pair.label else "")
            message = "" if check.status == "passed" else comparison_view.reason(check, pair)
            cases.append((name, check.status, message))
    return _xml(comparison_view.document(comparison, "text"), cases)


def _xml(summary: Document, cases: list[_Case], seconds: float = 0, **attributes: str) -> str:
    """One suite. Its first case, the verdict, also gets the summary's remarks and the time."""
    suites = Element("testsuites", name="asyncbench")
    title = printable(summary.title)
    suite = SubElement(suites, "testsuite", {"name": title, **attributes})
    for name, status, message in cases:
        case = SubElement(suite, "testcase", classname=title, name=printable(name))
        if tag := _TAGS.get(status):
            SubElement(case, tag, message=printable(message), type=status).text = printable(message)
    answer = [f"{label}: {text}" for label, text in summary.answer_lines()]
    if remarks := [*answer, *summary.remarks()]:
        SubElement(suite[0], "system-out").text = "\n".join(map(printable, remarks))

    totals = {count: str(len(suite.findall(f"testcase/{tag}"))) for count, tag in _COUNTS.items()}
    suite[0].set("time", f"{seconds:.3f}")
    suite.set("skipped", totals.pop("skipped"))  # Jenkins' schema does not allow it on the root
    for element in (suites, suite):
        element.attrib.update(totals, tests=str(len(suite)), time=f"{seconds:.3f}")
    indent(suites)
    # As ASCII with character references, it is the same XML whatever stdout's encoding is.
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(suites, "us-ascii").decode()}\n'
