"""The interface through which experiments and SageMaker's steps make their runs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from asyncbench.core.errors import AsyncbenchError
from asyncbench.core.plan import Plan
from asyncbench.outputs.prompts import Activity, Prompts, StopToken
from asyncbench.planning.planner import PlannedSpec
from asyncbench.results.result import Result
from asyncbench.spec.model import Spec

Adjust = Callable[[Plan], Plan]


def unchanged(plan: Plan) -> Plan:
    return plan


class RunCrashed(AsyncbenchError):
    """A bug in asyncbench ended the run. `result` holds its figures until then."""

    def __init__(self, traceback: str, result: Result) -> None:
        super().__init__(traceback, result)
        self.result = result

    def __str__(self) -> str:
        return f"A bug in asyncbench stopped the run:\n{self.args[0]}"


class Runner(Protocol):
    """Makes one run at a time, and keeps its workers and its simulator from one to the next."""

    simulated: bool
    has_functions: bool  # hooks were given as functions, so the load comes from this process
    prompts: Prompts
    stop_token: StopToken  # once it is requested, the current run ends as `interrupted`

    def plan(self, spec: Spec) -> PlannedSpec:
        """Plans a spec, once however often it is asked for. Raises SpecError."""

    def confirm(self, planned: PlannedSpec) -> None:
        """Asks now whatever a run of this would ask the user. Raises StartError at a no."""

    def expect(self, coming: Sequence[PlannedSpec]) -> None:
        """Announces the runs to come, so that each deployment is deleted after its last one."""

    def announce(self, activity: Activity) -> None:
        """Tells the user, and the outputs, what an experiment does next."""

    async def run(
        self,
        planned: PlannedSpec,
        *,
        folder: Path | None = None,
        adjust: Adjust = unchanged,
        before_load: Callable[[], None] | None = None,
    ) -> Result:
        """Makes one run. Raises StartError or RunCrashed.

        The files that grow during the run go to `folder`, which the caller has claimed. They are
        opened just after `before_load` is called. Saving the result is the caller's job.
        """
