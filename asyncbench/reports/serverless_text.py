"""The serverless experiment's summary, for a terminal."""

from asyncbench.reports.overview import SIMULATED
from asyncbench.reports.section import Marked, Section
from asyncbench.reports.serverless_tables import Findings
from asyncbench.reports.terminal import Line, Printout
from asyncbench.results.experiment import Experiment


def serverless_summary(experiment: Experiment) -> Printout:
    findings = Findings(experiment)
    blocks: list[Section | Line] = [Line(Marked(experiment.name, "strong"))]
    if experiment.simulated:
        blocks.append(Line(Marked(SIMULATED, "doubtful")))
    blocks += [*findings.size_tables(), *findings.concurrency_table(), Line()]
    blocks.append(Line(findings.headline()))
    said = [*findings.sentences(), *findings.problems()]
    blocks += [Line(sentence, indent=2, bullet="-") for sentence in said]
    bullet = Marked("Warning:", "doubtful")
    blocks += [Line(note.message, indent=2, bullet=bullet) for note in experiment.warnings]
    return Printout(blocks)
