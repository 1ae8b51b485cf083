"""The public calls that work with SageMaker itself: `deploy` and `serverless`."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

from asyncbench.api.blocking import blocking, run_blocking
from asyncbench.api.client import Client
from asyncbench.api.specs import require_spec
from asyncbench.core.errors import ResultError, argument
from asyncbench.experiments.store import ExperimentStore
from asyncbench.outputs.base import Output
from asyncbench.outputs.prompts import Prompts, Say, Stopped, unless_stopped
from asyncbench.planning.planner import PlannedSpec, Planner
from asyncbench.results import files
from asyncbench.results.experiment import Experiment, holds_experiment, load_experiment
from asyncbench.results.result import load_result
from asyncbench.results.saved.folders import claim_folder, reserved
from asyncbench.sagemaker.deploy.deployment import Deployment
from asyncbench.sagemaker.deploy.gpu import UsageReading
from asyncbench.sagemaker.deploy.manager import DeploymentManager
from asyncbench.sagemaker.enrich import with_cloudwatch_later
from asyncbench.sagemaker.serverless.plan import SizingOptions, base_spec, parse_delay
from asyncbench.sagemaker.serverless.run import ServerlessSizer
from asyncbench.spec.model import Spec
from asyncbench.spec.problems import refusal

T = TypeVar("T")


def deploy(spec: Spec, *, keep: bool = False, progress: Say | None = None) -> "Endpoint":
    """Makes the spec's [deploy] for a `with` or `async with` block, and deletes it afterwards.

    `progress` is given a line of text at each step.
    """
    return Endpoint(plan_deployment(spec), DeploymentManager(Prompts(progress), keep=keep))


def plan_deployment(spec: Spec) -> PlannedSpec:
    """Plans a spec that must have [deploy]. Raises SpecError."""
    if not require_spec(spec).deploy:
        raise refusal("deploy", "is missing", "add a [deploy] table to the spec")
    return Planner(imports=False).plan(spec)


class Endpoint:
    """The endpoint that `deploy` creates on entering a block, and deletes on leaving it.

    Inside the block, `name` is its name, and `spec` is the spec with this endpoint as its target.
    Leaving raises LeftBehind if anything could not be deleted.
    """

    name: str
    spec: Spec
    _deployment: Deployment

    def __init__(self, planned: PlannedSpec, manager: DeploymentManager) -> None:
        self._planned, self._manager = planned, manager

    def usage(self) -> UsageReading:
        """Reads the metrics model: the GPU, CPU and memory in use."""
        return self._blocking(lambda stopping: unless_stopped(stopping, self.usage_async()))

    async def usage_async(self) -> UsageReading:
        """Like `usage`, on the caller's loop."""
        try:
            return await self._deployment.usage()
        finally:
            await self._manager.disconnect()

    async def __aenter__(self) -> Self:
        return await self._enter(asyncio.Event())

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._manager.close(error)

    def __enter__(self) -> Self:
        return self._blocking(self._enter)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._blocking(lambda stopping: self._manager.close(error))

    async def _enter(self, stopping: asyncio.Event) -> Self:
        try:
            self._deployment = await unless_stopped(stopping, self._manager.acquire(self._planned))
            self.name = self._deployment.name
            fit = self._deployment.fit_overrides(self._planned)
            self.spec = self._planned.spec.with_overrides({"target.endpoint": self.name, **fit})
            # The next call may come on another loop, where these connections would not work.
            await unless_stopped(stopping, self._manager.disconnect())
        except BaseException as error:
            await self._manager.close(error)
            raise
        return self

    def _blocking(self, work: Callable[[asyncio.Event], Coroutine[Any, Any, T]]) -> T:
        try:
            return run_blocking(lambda caller: work(caller.stop_token.requested))
        except Stopped as stopped:
            interrupt = KeyboardInterrupt()
            interrupt.__notes__ = getattr(stopped, "__notes__", [])
            raise interrupt from None


async def serverless_async(
    model: str,
    invoke_args: str | PathLike[str],
    *,
    memory: Sequence[int] = SizingOptions.memory,
    requests: int = SizingOptions.requests,
    max_errors: int = SizingOptions.max_errors,
    cold_start_delay: float | str = SizingOptions.cold_start_delay,
    max_concurrency: Sequence[int] = SizingOptions.max_concurrency,
    clients_multiplier: Sequence[float] = SizingOptions.clients_multiplier,
    concurrency_requests: int = SizingOptions.concurrency_requests,
    concurrency: bool = True,
    cloudwatch: bool = True,
    slo: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
    out: str | PathLike[str] | None = None,
    force: bool = False,
    simulate: bool = False,
    progress: Say | None = None,
    outputs: Iterable[Output] = (),
) -> Experiment:
    """Finds a memory size and a MaxConcurrency for a model. Files are written only to `out`."""
    options = SizingOptions(
        memory=memory,
        requests=requests,
        max_errors=max_errors,
        cold_start_delay=parse_delay(cold_start_delay),
        max_concurrency=max_concurrency,
        clients_multiplier=clients_multiplier,
        concurrency_requests=concurrency_requests,
        concurrency=concurrency,
        cloudwatch=cloudwatch,
        slo=[slo] if isinstance(slo, str) else slo,
    )
    base = base_spec(model, invoke_args, options, overrides or {})
    folder = None if out is None else Path(out)

    async def work(client: Client) -> Experiment:
        if folder:
            claim_folder(folder, force=force)
        store = ExperimentStore(client, folder, force=force)
        return await ServerlessSizer(store, client.sagemaker, base, options).run()

    prompts = Prompts(progress) if progress else None
    client = Client(simulate=simulate, outputs=outputs, prompts=prompts, is_experiment=True)
    return await client.call(work, folder)


serverless = blocking(serverless_async)


def serverless_spec(
    model: str, invoke_args: str | PathLike[str], overrides: Mapping[str, Any]
) -> Spec:
    """The spec that `serverless` would start from. Raises SpecError."""
    return base_spec(model, invoke_args, SizingOptions(), overrides)


async def add_cloudwatch_to_saved(path: Path, prompts: Prompts) -> None:
    """Adds CloudWatch's figures to a saved result, or to each run of a saved experiment."""
    if path.is_file() and path.name not in (files.RESULT, files.EXPERIMENT):
        raise ResultError(
            f"{argument('cloudwatch', True)} saves into a result's folder, so name one, not {path}."
        )
    root = path.parent if path.is_file() else path
    folders = [root]
    if holds_experiment(path):
        folders = [root / run.dir for run in load_experiment(path).runs if run.dir]
    for folder in folders:
        result = await with_cloudwatch_later(load_result(folder), prompts)
        try:
            with reserved(folder):
                result.save(folder)
        except OSError as error:
            raise ResultError(
                f"Cannot write to {folder}: {error.strerror}. Copy it somewhere else first."
            ) from error
