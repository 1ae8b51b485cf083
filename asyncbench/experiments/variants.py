"""A spec with some keys changed, and what a resumed experiment must find unchanged."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from asyncbench.core.errors import SpecError
from asyncbench.execution.runner import Runner
from asyncbench.planning.planner import PlannedSpec
from asyncbench.spec.model import Spec
from asyncbench.spec.secrets import Secrets


def plan_variant(runner: Runner, spec: Spec, values: Mapping[str, Any], label: str) -> PlannedSpec:
    """Plans the spec with these keys set. Raises SpecError, with `label` before each problem."""
    try:
        return runner.plan(spec.with_overrides({"sweep": None, **values}))
    except SpecError as error:
        raise SpecError(replace(each, file=label) for each in error.problems) from None


def resume_terms(spec: Spec, variants: Iterable[PlannedSpec]) -> dict[str, Any]:
    """What must be the same on resuming: the spec without its secrets, and its bodies' digests."""
    digests = {
        str(each.spec.to_dict()["request"]): each.plan.metadata.bodies_digest for each in variants
    }
    terms: dict[str, Any] = Secrets().mask(spec.to_dict())
    del terms["sweep"]
    return terms | {"bodies_digest": " ".join(sorted(digests.values()))}
