"""Checks the keys of [simulator] against one another."""

from asyncbench.core import limits
from asyncbench.spec.checks.checker import Checker
from asyncbench.spec.sections import Simulator

DEFAULT_WORKERS = 64  # as in the simulator's own settings, which a spec may not import


def check_simulator(simulator: Simulator, check: Checker) -> None:
    if not check.is_whole("simulator"):
        return
    if not simulator.container:
        check.unused("simulator", simulator, ("model_dir",), "simulator.container")
    if simulator.scale_to is None:
        if simulator.scale_after is not None:
            fix = "add the workers that it is to have, as in scale_to = 128"
            check.add("simulator", "has scale_after but no scale_to", fix)
        return
    if simulator.scale_after is None:
        fix = 'add how long scaling takes, as in scale_after = "10s"'
        check.add("simulator", "has scale_to but no scale_after", fix)
    workers = simulator.workers or DEFAULT_WORKERS
    if simulator.scale_to < workers:
        message = f"is {simulator.scale_to:,}, which is below its {workers:,} workers"
        check.add("simulator.scale_to", message, "raise it, or lower simulator.workers")
    elif simulator.scale_to > max(workers, limits.SCALED_WORKERS):
        check.add("simulator.scale_to", f"is over {limits.SCALED_WORKERS:,}", "lower it")
