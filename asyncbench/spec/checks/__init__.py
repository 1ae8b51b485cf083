"""Checks what the keys of a spec mean for one another, before any file is read."""

from asyncbench.spec.checks.checker import Checker, is_sagemaker, request_key
from asyncbench.spec.checks.deploy import check_deploy
from asyncbench.spec.checks.stages import check_stages
from asyncbench.spec.checks.workload import STREAM_WITH_TARGET_MODEL, check_workload
from asyncbench.spec.sections import SpecRoot
from asyncbench.spec.validation.messages import dotted, unknown_key_fix

__all__ = ["STREAM_WITH_TARGET_MODEL", "Checker", "check_spec", "is_sagemaker", "request_key"]


def check_spec(spec: SpecRoot, check: Checker) -> None:
    """Adds to `check` every problem between the keys of a spec."""
    check_workload(spec, check)
    check_stages(spec, check)
    if spec.deploy:
        check_deploy(spec, spec.deploy, check)
    if spec.cluster and not spec.cluster.ray:
        check.missing("cluster", "has no ray address", 'add ray = "auto", or the head\'s address')
    for key, values in spec.sweep.vary.items():
        where = dotted(("sweep", "vary", key))
        if fix := unknown_key_fix(SpecRoot, key):
            check.add(where, "is not a known key", fix)
        elif not values:
            check.add(where, "has no values", "list the values to try, such as [10, 20]")
