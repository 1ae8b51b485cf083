"""The short form of an experiment or a comparison, for a terminal and in Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass

from asyncbench.reports.document import Marked, Section
from asyncbench.reports.figures import for_markdown
from asyncbench.reports.render.html import Banner
from asyncbench.reports.render.markdown import markdown_section
from asyncbench.reports.render.terminal import Line, Printout
from asyncbench.reports.views.overview import SIMULATED


@dataclass(frozen=True)
class Brief:
    title: str
    facts: Sequence[str]
    simulated: bool
    answer: Banner
    sections: Sequence[Section]

    def printout(self) -> Printout:
        """The answer comes last, where the eye is when a command ends."""
        answer, warning = self.answer, Marked("Warning:", "doubtful")
        facts = Marked(f"  {', '.join(self.facts)}", "quiet")
        return Printout(
            [
                Line(Marked(self.title, "strong"), facts),
                *[Line(Marked(SIMULATED, "doubtful"))] * self.simulated,
                *self.sections,
                Line(),
                Line(Marked(answer.word.upper(), answer.tone), f"  {answer.sentence}"),
                *(Line(reason, indent=2, bullet="-") for reason in answer.reasons),
                *(Line(message, indent=2, bullet=warning) for message in answer.warnings),
            ]
        )

    def markdown(self) -> str:
        answer = self.answer
        remarks = [
            *answer.reasons,
            *(f"Warning: {message}" for message in answer.warnings),
            *[SIMULATED] * self.simulated,
        ]
        blocks = [
            f"## {for_markdown(self.title)}: {answer.word.lower()}",
            for_markdown(answer.sentence),
            "\n".join(f"- {for_markdown(remark)}" for remark in remarks),
            for_markdown(", ".join(self.facts)),
            *map(markdown_section, self.sections),
        ]
        return "\n\n".join(filter(None, blocks)) + "\n"
