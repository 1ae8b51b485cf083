"""A spec with some keys changed, and what a resumed experiment must find unchanged."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from asyncbench.core.errors import SpecError
from asyncbench.execution.runner import Runner
from asyncbench.planning.planner import plan
from asyncbench.spec.model import Spec
from asyncbench.spec.secrets import Secrets


def refuse_other_types(runner: Runner, specs: Iterable[Spec]) -> None:
    """A spec may be whole only once it is varied, so only what is no Spec at all is checked."""
    for spec in specs:
        if not isinstance(spec, Spec):
            runner.check(spec)


def checked_variant(runner: Runner, spec: Spec, values: Mapping[str, Any], label: str) -> Spec:
    """Raises SpecError, with `label` in front of each problem."""
    try:
        variant = spec.with_overrides({"sweep": None, **values})
        runner.check(variant)
    except SpecError as error:
        raise SpecError(replace(each, file=label) for each in error.problems) from None
    return variant


def terms_of(spec: Spec, variants: Iterable[Spec]) -> dict[str, Any]:
    """The spec without its secrets, and digests of the bodies that its files now hold."""
    senders = {str(variant.to_dict()["request"]): variant for variant in variants}
    terms: dict[str, Any] = Secrets().mask(spec.to_dict())
    del terms["sweep"]
    return terms | {"bodies_digest": " ".join(sorted(map(_bodies_digest, senders.values())))}


def _bodies_digest(spec: Spec) -> str:
    # With one seed, so that bodies which are drawn at random come out the same.
    return plan(spec.with_overrides({"load.seed": 0}), simulated=True).metadata.bodies_digest
