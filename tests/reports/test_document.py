from importlib import import_module

import pytest

from asyncbench.reports.cells import count, ms, status_cell
from asyncbench.reports.document import (
    Axis,
    Chart,
    Code,
    DataTable,
    Document,
    Link,
    Mark,
    Paragraph,
    Section,
    Series,
)

TABLE = DataTable(
    "Models",
    "A note.",
    ("Number", "Name", "Time", "Result"),
    [
        [count(1), "2024", ms(1234.5), status_cell("passed")],
        [count(2), Link("7", path="run-7/report.html"), ms(None), status_cell("not_judged")],
    ],
)


def test_columns_line_up_by_their_cells_types_and_not_by_their_text():
    assert TABLE.alignments() == ["left", "left", "right", "left"]


@pytest.mark.parametrize("renderer", ["terminal", "markdown", "html", "notebook"])
def test_every_renderer_draws_every_kind_of_block(renderer):
    series, marks = [Series("none", [None, 0])], [Mark("the knee", 1.5)]
    chart = Chart("Curve", Axis("x"), Axis("y", "log"), [1, 2], series, marks=marks)
    blocks = [TABLE, chart, Paragraph(["Some ", ms(5)], bullet="1."), Code("Spec", "a = 1\nb = 2")]
    document = Document("Title", simulated=True, sections=[Section("All", blocks)])
    drawn = import_module(f"asyncbench.reports.render.{renderer}").draw(document)
    for text in ("Title", "Simulated", "1,234", "not judged", "A note.", "1. Some 5.00", "b = 2"):
        assert text in drawn
    assert ("Curve" in drawn) == ("the knee" in drawn) == (renderer in ("html", "notebook"))
