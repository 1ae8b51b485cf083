"""What `asyncbench check` does: plan a spec without running it, and send one request."""

from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from asyncbench.core.errors import argument
from asyncbench.planning.planner import PlannedSpec, Planner
from asyncbench.spec.model import Spec
from asyncbench.spec.problems import refusal

if TYPE_CHECKING:
    from asyncbench.execution.probe import Probe as Probe


def check_spec(spec: Spec, *, simulate: bool = False) -> PlannedSpec:
    """Plans a spec as a run would. Raises SpecError with every problem."""
    return Planner(simulated=simulate).plan(spec)


async def probe_target(planned: PlannedSpec) -> "Probe":
    """Sends the spec's first request, and returns what came of it. Raises StartError."""
    from asyncbench.api.generator import LoadGenerator
    from asyncbench.execution.probe import probe

    plan = planned.for_run()
    async with AsyncExitStack() as stack:
        if plan.metadata.simulated:
            plan = await LoadGenerator(stack).aim_at_simulator(planned.spec, plan)
        elif planned.spec.deploy:
            fix = (
                f"add {argument('simulate', True)}, or set target.endpoint after "
                "`asyncbench endpoint up`"
            )
            raise refusal(argument("probe"), "needs an endpoint, and [deploy] has made none", fix)
        return await probe(plan)
