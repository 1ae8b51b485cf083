"""Loads and checks a spec without running it, in AWS too, and probes its target."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asyncbench.core.errors import SpecError, argument
from asyncbench.planning.planner import PlannedSpec, Planner, problems_in_data_files
from asyncbench.spec.checks.routing import is_sagemaker
from asyncbench.spec.loading import read_spec_data
from asyncbench.spec.model import Spec
from asyncbench.spec.overrides import apply_overrides
from asyncbench.spec.problems import Problems, printable, refusal

if TYPE_CHECKING:
    from asyncbench.execution.probe import Probe as Probe
    from asyncbench.sagemaker.check.findings import Finding as Finding


def load_spec(path: str | PathLike[str], overrides: Mapping[str, Any] | None = None) -> Spec:
    """Reads and checks a spec file. `overrides` sets dotted keys, such as "stage.rate"."""
    data = apply_overrides(read_spec_data(path), overrides or {})
    return spec_from_data(data, base_dir=Path(path).parent, file=str(path))


def spec_from_data(
    data: Mapping[str, Any], *, base_dir: str | PathLike[str] | None, file: str = ""
) -> Spec:
    """Makes a spec from raw data. A SpecError names `file`, and covers its data files too."""
    try:
        return Spec.from_dict(data, base_dir=base_dir)
    except SpecError as error:
        problems = Problems()
        problems.found += error.problems
        if error.salvaged:
            problems.found += problems_in_data_files(*error.salvaged)
        problems.raise_any(printable(file))
        raise


def require_spec(spec: object) -> Spec:
    """The spec itself. Raises SpecError for anything else, such as a dict or a path."""
    if not isinstance(spec, Spec):
        fix = "make one with Spec(...), load_spec(path) or Spec.from_dict(data)"
        raise refusal("spec", f"is a {type(spec).__name__}, not a Spec", fix)
    return spec


def check_spec(spec: Spec, *, simulate: bool = False) -> PlannedSpec:
    """Plans a spec as a run would. Raises SpecError with every problem."""
    return Planner(simulated=simulate).plan(spec)


async def check_aws(planned: PlannedSpec) -> list["Finding"]:
    """Asks AWS, by read calls alone, what would go wrong in a run of this plan."""
    from asyncbench.experiments.sweep import plan_sweep
    from asyncbench.sagemaker.check.plan import check_plan_in_aws

    if planned.metadata.simulated:
        fix = "leave out one of the two"
        raise refusal(argument("aws"), f"cannot go with {argument('simulate', True)}", fix)
    if not is_sagemaker(planned.spec):
        fix = "set target.endpoint, or add [deploy]"
        raise refusal(argument("aws"), "needs a SageMaker endpoint, and the target is a url", fix)
    runs = [planned]
    if planned.spec.sweep.vary or planned.spec.sweep.repeat > 1:
        runs = [each.planned for each, _ in plan_sweep(Planner(), [planned.spec]).runs()]
    return await check_plan_in_aws(planned, runs)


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
