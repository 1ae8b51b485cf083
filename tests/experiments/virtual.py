"""A runner of the real engine in virtual time, so that every figure and verdict is known."""

from asyncbench.core.errors import Note
from asyncbench.results.model import Verdict
from asyncbench.spec.model import Spec
from tests.support import runs
from tests.support.runner import ScriptedRunner
from tests.support.runs import Server


def spec_of(**tables):
    base = {"name": "bench", "request": {"body": "x"}, "stage": {"rate": 20, "duration": 1}}
    return Spec.from_dict(base | tables)


def result_of(spec, server=None, **options):
    return runs.run(spec.to_dict(), server or Server(), **options).result


def blame_generator(result):
    reason = Note("generator_behind", "The generator fell behind.")
    result.verdict = Verdict(status="inconclusive", reasons=[reason], warnings=[], rules=[])


class VirtualRunner(ScriptedRunner):
    """`server(spec)` makes each run's target, and `after(spec, result)` may change its result."""

    def __init__(self, server=lambda spec: Server(), after=None, interrupt_run=None, **options):
        super().__init__(simulate=True, **options)
        self.specs = []
        self._server, self._after, self._interrupt_run = server, after, interrupt_run

    def result_for(self, spec, plan):
        self.specs.append(spec)
        if len(self.specs) == self._interrupt_run:
            self.stopping.set()
        result = result_of(
            spec, self._server(spec), stop_at_s=0.5 if self.stopping.is_set() else None
        )
        if self._after:
            self._after(spec, result)
        return result
