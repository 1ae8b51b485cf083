"""An experiment's summary: for a terminal, in Markdown, and as the one-line CSV."""

from asyncbench.reports.escaping import for_markdown
from asyncbench.reports.experiment_findings import conclusion, identity
from asyncbench.reports.experiment_tables import point_table, run_table
from asyncbench.reports.line import LINE_HEADER, line_row
from asyncbench.reports.markdown import markdown_section
from asyncbench.reports.overview import SIMULATED
from asyncbench.reports.section import Marked, Section
from asyncbench.reports.terminal import Line, Printout
from asyncbench.results.experiment import Experiment, ExperimentRun
from asyncbench.results.model import ResultData, StageStats


def experiment_summary(experiment: Experiment) -> Printout:
    answer = conclusion(experiment)
    facts = Marked(f"  {', '.join(identity(experiment))}", "quiet")
    warning = Marked("Warning:", "doubtful")
    return Printout(
        [
            Line(Marked(experiment.name, "strong"), facts),
            *[Line(Marked(SIMULATED, "doubtful"))] * experiment.simulated,
            _table(experiment),
            Line(),
            Line(Marked(answer.word.upper(), answer.tone), f"  {answer.sentence}"),
            *(Line(detail, indent=2, bullet="-") for detail in answer.details),
            *(Line(note.message, indent=2, bullet=warning) for note in experiment.warnings),
        ]
    )


def experiment_markdown(experiment: Experiment) -> str:
    answer = conclusion(experiment)
    remarks = [
        *answer.details,
        *(f"Warning: {note.message}" for note in experiment.warnings),
        *[SIMULATED] * experiment.simulated,
    ]
    blocks = [
        f"## {for_markdown(experiment.name)}: {answer.word.lower()}",
        for_markdown(answer.sentence),
        "\n".join(f"- {for_markdown(remark)}" for remark in remarks),
        for_markdown(", ".join(identity(experiment))),
        markdown_section(_table(experiment)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def experiment_lines(experiment: Experiment) -> str:
    return "\n".join([LINE_HEADER, *map(_line, experiment.runs)]) + "\n"


def _table(experiment: Experiment) -> Section:
    if experiment.kind == "search":
        return run_table(experiment, "Trials")
    return point_table(experiment)


def _line(run: ExperimentRun) -> str:
    # A line needs only these parts of a result, so no run's own file has to be opened.
    stages = [StageStats.model_construct(users=run.users)]  # type: ignore[call-arg]
    parts = {"name": run.name, "total": run.total, "stages": stages}
    return line_row(ResultData.model_construct(**parts))  # type: ignore[arg-type]
