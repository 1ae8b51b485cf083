"""`Result.extras` as sections, which the text, Markdown and HTML reports all show."""

from asyncbench.reports.section import Section
from asyncbench.results.model import ResultData


def extra_sections(result: ResultData) -> list[Section]:
    return []
