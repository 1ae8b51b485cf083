"""JUnit XML: a test case for the verdict, and one for each rule in each scope."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from asyncbench.reports.figures import printable
from asyncbench.reports.views import overview
from asyncbench.reports.views.run_tables import rule_text
from asyncbench.results.model import ResultData

_TAGS = {
    "failed": "failure",
    "inconclusive": "error",
    "interrupted": "error",
    "not_judged": "skipped",
}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render_junit(result: ResultData) -> str:
    suites = Element("testsuites", name="asyncbench")
    name, verdict = printable(result.name), result.verdict
    suite = SubElement(suites, "testsuite", name=name, timestamp=result.started_at[:19])

    def add_case(title: str, status: str, message: str) -> Element:
        case = SubElement(suite, "testcase", classname=name, name=printable(title))
        if tag := _TAGS.get(status):
            SubElement(case, tag, message=printable(message), type=status).text = printable(message)
        return case

    reasons = " ".join(note.message for note in verdict.reasons)
    whole = add_case("verdict", verdict.status, reasons or overview.verdict_meaning(result))
    if remarks := overview.remarks(result):
        SubElement(whole, "system-out").text = "\n".join(map(printable, remarks))
    for check in verdict.rules:
        message = f"Measured {check.shown}" + (f"; {check.note}" if check.note else "")
        add_case(f"{rule_text(check)} [{check.scope}]", check.status, message)

    totals = {count: str(len(suite.findall(f"testcase/{tag}"))) for count, tag in _COUNTS.items()}
    seconds = f"{result.total.duration_s:.3f}"
    whole.set("time", seconds)
    for element in (suites, suite):
        element.attrib.update(totals, tests=str(len(suite)), time=seconds)
    indent(suites)
    # As ASCII with character references, it is the same XML whatever stdout's encoding is.
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(suites, "us-ascii").decode()}\n'
