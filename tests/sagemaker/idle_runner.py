"""A runner that sends nothing, for tests of what happens around a run."""

import time

from asyncbench import Spec
from asyncbench.results.model import RunInfo
from asyncbench.results.result import Result
from asyncbench.results.summary import summarize
from asyncbench.results.timeline import RunTotals
from tests.support.runner import ScriptedRunner


class IdleRunner(ScriptedRunner):
    """`specs` are as they were run, and so are aimed at whatever was deployed."""

    def __init__(self, during=lambda spec: None, **options):
        super().__init__(**options)
        self.specs = []
        self._during = during

    def result_for(self, spec, plan):
        self.specs.append(Spec.from_dict(plan.metadata.spec))
        self._during(spec)
        return Result(**summarize(RunTotals(plan.metadata), RunInfo(time.time())))


def codes(result):
    return {note.code for note in result.verdict.warnings}
