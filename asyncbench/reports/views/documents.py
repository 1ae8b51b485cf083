"""Chooses the view for whatever is reported on."""

from asyncbench.core.plan import Plan
from asyncbench.reports.document import Document, Layout
from asyncbench.reports.views import comparison, experiment, plan, run, serverless
from asyncbench.results.comparison import Comparison
from asyncbench.results.experiment import Experiment
from asyncbench.results.model import ResultData


def document_of(subject: ResultData | Experiment | Comparison | Plan, layout: Layout) -> Document:
    if isinstance(subject, Plan):
        return plan.document(subject)
    if isinstance(subject, Comparison):
        return comparison.document(subject, layout)
    if isinstance(subject, Experiment):
        view = serverless.document if subject.kind == "serverless" else experiment.document
        return view(subject, layout)
    return run.document(subject, layout)
