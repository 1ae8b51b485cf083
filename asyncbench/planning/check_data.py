"""Looks inside the data files of a spec that is already refused, so one round names it all.

For a sound spec this is left to planning, which has to read them anyway.
"""

from asyncbench.core.errors import Problem
from asyncbench.planning.bodies import BodyLoader
from asyncbench.planning.cache import FileCache
from asyncbench.planning.models import load_mix, names_for
from asyncbench.planning.traces import load_trace
from asyncbench.spec.checks import Checker, request_key
from asyncbench.spec.model import Spec
from asyncbench.spec.problems import Problems
from asyncbench.spec.secrets import Secrets


def problems_in_data_files(spec: Spec, damaged: set[str]) -> list[Problem]:
    """A table that lost a key is passed over: that key may have said how to read the file."""
    check = Checker(damaged, Problems())
    if not check.is_whole("models"):
        return []
    cache = FileCache()
    names = names_for(spec.models)
    if spec.models and spec.models.file:
        with check.problems.gathering():
            load_mix(spec.models, cache, names, [])
    bodies = BodyLoader(cache, names, Secrets())
    for index, request in enumerate(spec.request):
        if request.invoke_args and check.is_whole(f"request.{index}"):
            with check.problems.gathering():
                bodies.load(request_key(spec, index), request, sagemaker=False)
    for index, stage in enumerate(spec.stage):
        if stage.replay and check.is_whole(f"stage.{index}"):
            with check.problems.gathering():
                load_trace(f"stage.{index}.replay", stage.replay, stage.speed or 1, cache, names)
    return check.problems.found
