"""A fast, truthful load engine for Amazon SageMaker endpoints.

Only the names in `__all__` are public. Each is imported when first used, so that the command line
and its workers start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from asyncbench.core import rendering as _rendering
from asyncbench.core.version import VERSION

if TYPE_CHECKING:
    from asyncbench.api.experiments import compare, search, sweep
    from asyncbench.api.runs import run, run_async, start
    from asyncbench.api.sagemaker import deploy, serverless
    from asyncbench.api.specs import load_spec
    from asyncbench.core.errors import AsyncbenchError, SpecError, StartError
    from asyncbench.core.request import Reply, Request
    from asyncbench.reports.formats import plot, render
    from asyncbench.results.result import Result, load_result
    from asyncbench.spec.model import Spec

__version__ = VERSION
__all__ = [
    "AsyncbenchError",
    "Reply",
    "Request",
    "Result",
    "Spec",
    "SpecError",
    "StartError",
    "compare",
    "deploy",
    "load_result",
    "load_spec",
    "plot",
    "render",
    "run",
    "run_async",
    "search",
    "serverless",
    "start",
    "sweep",
]

_HOMES = {
    "core.errors": ("AsyncbenchError", "SpecError", "StartError"),
    "core.request": ("Reply", "Request"),
    "api.experiments": ("compare", "search", "sweep"),
    "reports.formats": ("plot", "render"),
    "api.runs": ("run", "run_async", "start"),
    "api.sagemaker": ("deploy", "serverless"),
    "results.result": ("Result", "load_result"),
    "api.specs": ("load_spec",),
    "spec.model": ("Spec",),
}


def _render(subject: Any, format: Any) -> str:  # noqa: A002
    from asyncbench.reports.formats import render

    return render(subject, format)


_rendering.render = _render


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
