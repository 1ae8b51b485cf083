"""A fast, truthful load engine for Amazon SageMaker endpoints.

Only the names in `__all__` are public. Each is imported when first used, so that the command line
and its workers start quickly.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from asyncbench.core import rendering as _rendering
from asyncbench.core.version import VERSION

__version__ = VERSION

if TYPE_CHECKING:
    from asyncbench.api.experiments import compare, search, search_async, sweep, sweep_async
    from asyncbench.api.runs import Running, run, run_async, start
    from asyncbench.api.sagemaker import Endpoint, deploy, serverless
    from asyncbench.api.specs import load_spec
    from asyncbench.core.errors import (
        AsyncbenchError,
        Note,
        Problem,
        ResultError,
        SpecError,
        StartError,
    )
    from asyncbench.core.request import Outcome, Reply, Request
    from asyncbench.execution.runner import RunCrashed
    from asyncbench.hooks.response import Response
    from asyncbench.hooks.user import User
    from asyncbench.outputs.base import Interval, Output
    from asyncbench.outputs.prometheus.output import PrometheusOutput
    from asyncbench.reports.formats import plot, render
    from asyncbench.results.comparison import Change, ChangeCheck, Comparison, Pairing
    from asyncbench.results.experiment import (
        Autoscaling,
        Experiment,
        ExperimentRun,
        FleetSize,
        load_experiment,
    )
    from asyncbench.results.extras import (
        CloudWatchExtras,
        CostExtras,
        DeployExtras,
        Extras,
        GaugeFigures,
        GpuFitExtras,
        QueueTimeline,
        ScalingEvent,
        ScalingExtras,
        ScrapeExtras,
        ScrapeFigures,
    )
    from asyncbench.results.model import (
        BestCase,
        BestTimes,
        Breach,
        CacheSize,
        DistanceRange,
        Distribution,
        ErrorDetail,
        ErrorOccurrences,
        FailedRequest,
        FullStats,
        IntervalDetail,
        ModelCache,
        ModelStats,
        ResponseTimes,
        RuleCheck,
        ScenarioStats,
        StageStats,
        Stats,
        TimelineRow,
        Verdict,
        WorkerStats,
    )
    from asyncbench.results.result import Result, load_result
    from asyncbench.sagemaker.deploy.leftovers import LeftBehind
    from asyncbench.spec.model import Spec
    from asyncbench.spec.sections import (
        Chat,
        Cluster,
        Deploy,
        Expect,
        Hooks,
        Load,
        Models,
        Prefix,
        Report,
        RequestSpec,
        Simulator,
        Slo,
        Stage,
        Sweep,
        Target,
        Tensor,
        Warmup,
    )

else:  # a type checker must not see `__getattr__`, or it would take any misspelt name

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names.split():
                return getattr(_import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "AsyncbenchError",
    "Autoscaling",
    "BestCase",
    "BestTimes",
    "Breach",
    "CacheSize",
    "Change",
    "ChangeCheck",
    "Chat",
    "CloudWatchExtras",
    "Cluster",
    "Comparison",
    "CostExtras",
    "Deploy",
    "DeployExtras",
    "DistanceRange",
    "Distribution",
    "Endpoint",
    "ErrorDetail",
    "ErrorOccurrences",
    "Expect",
    "Experiment",
    "ExperimentRun",
    "Extras",
    "FailedRequest",
    "FleetSize",
    "FullStats",
    "GaugeFigures",
    "GpuFitExtras",
    "Hooks",
    "Interval",
    "IntervalDetail",
    "LeftBehind",
    "Load",
    "ModelCache",
    "ModelStats",
    "Models",
    "Note",
    "Outcome",
    "Output",
    "Pairing",
    "Prefix",
    "Problem",
    "PrometheusOutput",
    "QueueTimeline",
    "Reply",
    "Report",
    "Request",
    "RequestSpec",
    "Response",
    "ResponseTimes",
    "Result",
    "ResultError",
    "RuleCheck",
    "RunCrashed",
    "Running",
    "ScalingEvent",
    "ScalingExtras",
    "ScenarioStats",
    "ScrapeExtras",
    "ScrapeFigures",
    "Simulator",
    "Slo",
    "Spec",
    "SpecError",
    "Stage",
    "StageStats",
    "StartError",
    "Stats",
    "Sweep",
    "Target",
    "Tensor",
    "TimelineRow",
    "User",
    "Verdict",
    "Warmup",
    "WorkerStats",
    "compare",
    "deploy",
    "load_experiment",
    "load_result",
    "load_spec",
    "plot",
    "render",
    "run",
    "run_async",
    "search",
    "search_async",
    "serverless",
    "start",
    "sweep",
    "sweep_async",
]

_MODULES = {
    "core.errors": "AsyncbenchError Note Problem ResultError SpecError StartError",
    "core.request": "Outcome Reply Request",
    "api.runs": "Running run run_async start",
    "api.experiments": "compare search search_async sweep sweep_async",
    "api.sagemaker": "Endpoint deploy serverless",
    "api.specs": "load_spec",
    "execution.runner": "RunCrashed",
    "hooks.response": "Response",
    "hooks.user": "User",
    "outputs.base": "Interval Output",
    "outputs.prometheus.output": "PrometheusOutput",
    "reports.formats": "plot render",
    "results.comparison": "Change ChangeCheck Comparison Pairing",
    "results.experiment": "Autoscaling Experiment ExperimentRun FleetSize load_experiment",
    "results.extras": (
        "CloudWatchExtras CostExtras DeployExtras Extras GpuFitExtras GaugeFigures QueueTimeline "
        "ScalingEvent ScalingExtras ScrapeExtras ScrapeFigures"
    ),
    "results.model": (
        "BestCase BestTimes Distribution ErrorDetail ErrorOccurrences FullStats IntervalDetail "
        "ModelStats ResponseTimes RuleCheck StageStats Stats TimelineRow Verdict WorkerStats "
        "FailedRequest ScenarioStats Breach CacheSize DistanceRange ModelCache"
    ),
    "results.result": "Result load_result",
    "sagemaker.deploy.leftovers": "LeftBehind",
    "spec.model": "Spec",
    "spec.sections": (
        "Cluster Deploy Expect Load Models Report RequestSpec Simulator Slo Stage Sweep "
        "Target Tensor Warmup Hooks Chat Prefix"
    ),
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def _render(subject: Any, format: Any) -> str:  # noqa: A002
    from asyncbench.reports.formats import render

    return render(subject, format)


_rendering.render = _render
