from functools import cache
from xml.etree import ElementTree

import pytest

from asyncbench import SpecError, compare, plot, render
from asyncbench.results.experiment import Experiment, ExperimentRun
from tests.support import runs


@cache
def taking(ms, rate=500):
    return runs.run({"stage": runs.stages("rate", [rate], 2)}, runs.Server(lambda call: ms)).result


def junit_of(comparison):
    """Each test case's name, with "failure", "error" or None."""
    suite = ElementTree.fromstring(render(comparison, "junit"))[0]
    tags = {case.get("name"): {child.tag for child in case} - {"system-out"} for case in suite}
    return {name: min(found, default=None) for name, found in tags.items()}


def test_junit_has_the_verdict_and_each_rule_for_each_pair():
    base, new = (Experiment.begin("sweep", name, {}, simulated=True) for name in ("base", "new"))
    base.runs = [ExperimentRun.of(taking(20), {"size": size}) for size in (1, 2)]
    new.runs = [ExperimentRun.of(taking(ms), {"size": size}) for size, ms in ((1, 20), (2, 30))]
    comparison = compare(base, new, ["p99 <= +10%"])
    assert junit_of(comparison) == {
        "verdict": "failure",
        "p99 <= +10% [size=1]": None,
        "error_rate <= +1% (default) [size=1]": None,
        "p99 <= +10% [size=2]": "failure",
        "error_rate <= +1% (default) [size=2]": None,
    }
    assert "from 20.0 ms to 30.0 ms, +50.0%" in render(comparison, "junit")


def test_junit_does_not_pass_an_inconclusive_comparison():
    cases = junit_of(compare(taking(20, rate=5), taking(20, rate=5), ["p99 <= +10%"]))
    assert (cases["verdict"], cases["p99 <= +10%"]) == ("error", "error")


def test_a_notebook_gets_the_verdict_the_rules_and_the_changes():
    comparison = compare(taking(20), taking(30), ["p99 <= +10%"])
    shown = ElementTree.fromstring(render(comparison, "notebook"))
    assert shown.find("p/span").text == "failed"
    assert [title.text for title in shown.findall("p/b")] == ["run against run", "Rules", "Changes"]


def test_a_plot_has_a_bar_for_each_relative_change():
    figure = plot(compare(taking(20), taking(30)))
    bars = dict(zip(figure.layout.xaxis.ticktext, figure.data[0].y, strict=True))
    assert bars["p99"] == pytest.approx(50, abs=0.1)


def test_a_format_that_a_comparison_lacks_names_those_that_it_has():
    with pytest.raises(SpecError, match=r"comparison does not have.*text, html, markdown, junit$"):
        render(compare(taking(20), taking(20)), "csv")
