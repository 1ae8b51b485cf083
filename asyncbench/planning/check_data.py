"""Looks inside the data files of a spec that is already refused, so one error names it all."""

from asyncbench.core.errors import Problem
from asyncbench.planning.bodies import BodyLoader
from asyncbench.planning.inputs import FileCache, PlanInputs
from asyncbench.planning.models import load_mix
from asyncbench.planning.traces import load_trace
from asyncbench.spec.checks import Checker, request_key
from asyncbench.spec.model import Spec
from asyncbench.spec.problems import Problems


def problems_in_data_files(spec: Spec, damaged: set[str]) -> list[Problem]:
    """The mistakes in its files. A table that lost a key is skipped, as the key may matter."""
    check = Checker(damaged, Problems())
    if not check.is_whole("models"):
        return []
    inputs = PlanInputs(FileCache(), spec.models)
    if spec.models and spec.models.file:
        with check.problems.gathering():
            load_mix(spec.models, inputs)
    bodies = BodyLoader(inputs)
    for index, request in enumerate(spec.request):
        if request.invoke_args and check.is_whole(f"request.{index}"):
            with check.problems.gathering():
                bodies.load(request_key(spec, index), request, sagemaker=False)
    for index, stage in enumerate(spec.stage):
        if stage.replay and check.is_whole(f"stage.{index}"):
            with check.problems.gathering():
                load_trace(index, stage, inputs)
    return check.problems.found
