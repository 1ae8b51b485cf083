"""JUnit XML holds only what Jenkins' junit-10.xsd allows."""

import re
from xml.etree import ElementTree

import pytest

from asyncbench import compare, render
from tests.support import runs

COUNTS = {"tests", "failures", "errors"}
OUTCOMES = ("failure", "error", "skipped")
# For each element: the attributes that it needs, the others that it may have, and its children.
ALLOWED = {
    "testsuites": (set(), {"name", "time", *COUNTS}, {"testsuite"}),
    "testsuite": ({"name", *COUNTS}, {"time", "skipped", "timestamp"}, {"testcase"}),
    "testcase": ({"name"}, {"time", "classname"}, {"system-out", *OUTCOMES}),
    "system-out": (set(), set(), set()),
} | {outcome: (set(), {"type", "message"}, set()) for outcome in OUTCOMES}


@pytest.mark.parametrize("is_compared", [False, True])
@pytest.mark.parametrize("make", [runs.steady, runs.hostile])
def test_each_element_has_only_the_schemas_attributes_and_children(make, is_compared):
    result = make().result
    subject = compare(result, result, ["p50 <= +10%"]) if is_compared else result
    root = ElementTree.fromstring(render(subject, "junit"))
    assert set(root.attrib) == {"name", "time", *COUNTS}
    assert "skipped" in root[0].attrib
    for element in root.iter():
        needed, optional, children = ALLOWED[element.tag]
        assert needed <= set(element.attrib) <= needed | optional
        assert {child.tag for child in element} <= children
        assert re.fullmatch(r"\d+\.\d{0,3}", element.get("time", "0.0"))
