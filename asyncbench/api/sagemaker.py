"""`deploy` and `serverless`."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

from asyncbench.api.client import EngineRunner, Setup, run_blocking
from asyncbench.core.errors import Problem, SpecError
from asyncbench.outputs.prompts import Prompts
from asyncbench.results.experiment import Experiment
from asyncbench.sagemaker.deploy.deployment import Deployment
from asyncbench.sagemaker.deploy.gpu import Reading
from asyncbench.sagemaker.deploy.manager import DeploymentManager
from asyncbench.sagemaker.polling import Stopped, unless_stopped
from asyncbench.sagemaker.serverless.plan import Options, base_spec
from asyncbench.sagemaker.serverless.run import run_serverless
from asyncbench.spec.model import Spec

T = TypeVar("T")
Say = Callable[[str], object]


def deploy(spec: Spec, *, keep: bool = False, progress: Say | None = None) -> "Endpoint":
    """For `with` or `async with`: makes the spec's [deploy], and deletes it on leaving.

    `progress` is given a line of text at each step.
    """
    if isinstance(spec, Spec) and not spec.deploy:
        raise SpecError(Problem("deploy", "is missing", "add a [deploy] table to the spec"))
    EngineRunner(Setup(), AsyncExitStack()).check(spec)
    return Endpoint(spec, DeploymentManager(Prompts(progress), keep=keep))


class Endpoint:
    """Inside the block, `spec` is the given one, aimed at the endpoint called `name`."""

    name: str
    spec: Spec
    _deployment: Deployment

    def __init__(self, spec: Spec, pool: DeploymentManager) -> None:
        self._asked, self._pool = spec, pool

    def usage(self) -> Reading:
        """The metrics model's reading."""
        return self._blocking(lambda stopping: unless_stopped(stopping, self.usage_async()))

    async def usage_async(self) -> Reading:
        try:
            return await self._deployment.usage()
        finally:
            await self._pool.disconnect()

    async def __aenter__(self) -> Self:
        return await self._enter(asyncio.Event())

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._pool.close(error)

    def __enter__(self) -> Self:
        return self._blocking(self._enter)

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._blocking(lambda stopping: self._pool.close(error))

    async def _enter(self, stopping: asyncio.Event) -> Self:
        pool = self._pool
        try:
            self._deployment = await unless_stopped(stopping, pool.acquire(self._asked))
            self.name, self.spec = self._deployment.name, self._deployment.aimed(self._asked)
            # What comes next may be on another loop.
            await unless_stopped(stopping, pool.disconnect())
        except BaseException as error:
            await pool.close(error)
            raise
        return self

    def _blocking(self, work: Callable[[asyncio.Event], Awaitable[T]]) -> T:
        try:
            return run_blocking(lambda runner: work(runner.stopping), Setup())
        except Stopped as stopped:
            interrupt = KeyboardInterrupt()
            interrupt.__notes__ = getattr(stopped, "__notes__", [])
            raise interrupt from None


def serverless(
    model: str,
    invoke_args: str | PathLike[str],
    *,
    memory: Sequence[int] = Options.memory,
    requests: int = Options.requests,
    max_errors: int = Options.max_errors,
    cold_start_delay: float | str = Options.cold_start_delay,
    max_concurrency: Sequence[int] = Options.max_concurrency,
    clients_multiplier: Sequence[float] = Options.clients_multiplier,
    concurrency_requests: int = Options.concurrency_requests,
    concurrency: bool = True,
    cloudwatch: bool = True,
    slo: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
    out: str | PathLike[str] | None = None,
    force: bool = False,
    simulate: bool = False,
    progress: Say | None = None,
) -> Experiment:
    """Finds a memory size and a MaxConcurrency for a SageMaker model. Only `out` gets files."""
    options = Options.of(
        memory=memory,
        requests=requests,
        max_errors=max_errors,
        cold_start_delay=cold_start_delay,
        max_concurrency=max_concurrency,
        clients_multiplier=clients_multiplier,
        concurrency_requests=concurrency_requests,
        concurrency=concurrency,
        cloudwatch=cloudwatch,
        slo=slo,
    )
    base = base_spec(model, invoke_args, options, overrides or {})
    folder = None if out is None else Path(out)
    return run_blocking(
        lambda runner: run_serverless(runner, base, options, folder=folder, force=force),
        Setup(simulate, only_children=True, prompts=Prompts(progress)),
    )
