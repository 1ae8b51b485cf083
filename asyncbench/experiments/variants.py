"""A spec with some keys changed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

from asyncbench.core.errors import SpecError
from asyncbench.planning.planner import PlannedSpec
from asyncbench.spec.model import Spec


class Plans(Protocol):
    """A Runner, or a Planner where nothing is to be run."""

    def plan(self, spec: Spec) -> PlannedSpec: ...


def plan_variant(planner: Plans, spec: Spec, values: Mapping[str, Any], label: str) -> PlannedSpec:
    """Plans the spec with these keys set. Raises SpecError, with `label` before each problem."""
    try:
        return planner.plan(spec.with_overrides({"sweep": None, **values}))
    except SpecError as error:
        raise SpecError(replace(each, file=label) for each in error.problems) from None
