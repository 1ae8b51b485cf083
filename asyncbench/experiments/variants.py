"""A spec with some keys changed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from asyncbench.core.errors import SpecError
from asyncbench.execution.runner import Runner
from asyncbench.planning.planner import PlannedSpec
from asyncbench.spec.model import Spec


def plan_variant(runner: Runner, spec: Spec, values: Mapping[str, Any], label: str) -> PlannedSpec:
    """Plans the spec with these keys set. Raises SpecError, with `label` before each problem."""
    try:
        return runner.plan(spec.with_overrides({"sweep": None, **values}))
    except SpecError as error:
        raise SpecError(replace(each, file=label) for each in error.problems) from None
