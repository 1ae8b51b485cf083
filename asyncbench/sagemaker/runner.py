"""A runner that gives another one [deploy], the metrics model's readings, CloudWatch and cost."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import Self

from asyncbench.core.errors import Note
from asyncbench.execution.runner import Runner, Watcher
from asyncbench.outputs.prompts import Prompts
from asyncbench.planning.planner import plan
from asyncbench.results.model import RunInfo
from asyncbench.results.result import Result
from asyncbench.results.summary import summarize
from asyncbench.results.timeline import RunTotals
from asyncbench.sagemaker.client import target_section
from asyncbench.sagemaker.cost import Prices
from asyncbench.sagemaker.deploy.deployment import Deployment
from asyncbench.sagemaker.deploy.endpoints import Hosting
from asyncbench.sagemaker.deploy.gpu import StageReadings
from asyncbench.sagemaker.deploy.manager import DeploymentManager
from asyncbench.sagemaker.deploy.teardown import down_command
from asyncbench.sagemaker.enrich import add_cloudwatch, add_cost, deployed_hosting, warn
from asyncbench.sagemaker.polling import Stopped, unless_stopped
from asyncbench.spec.environment import Environment
from asyncbench.spec.model import Spec
from asyncbench.spec.secrets import Secrets


class SageMakerRunner:
    """Use it with `async with`. Leaving deletes what is still deployed, or raises LeftBehind."""

    def __init__(
        self,
        inner: Runner,
        prompts: Prompts | None = None,
        *,
        keep: bool = False,
        has_send: bool = False,  # an embedder's function is the target, so AWS has no part
    ) -> None:
        self._has_send, self._offline = has_send, has_send or inner.simulated
        self.inner, self.prompts = inner, prompts or Prompts()
        self.pool = DeploymentManager(self.prompts, keep=keep)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self.pool.close(error)

    @property
    def simulated(self) -> bool:
        return self.inner.simulated

    @property
    def stopping(self) -> asyncio.Event:
        return self.inner.stopping

    def check(self, spec: Spec) -> None:
        self.inner.check(spec)

    def expect(self, specs: Sequence[Spec]) -> None:
        """The runs to come, so that each deployment can go as soon as its last run ends."""
        if not self._offline:
            self.pool.expect(specs)

    async def run_alone(
        self, spec: Spec, *, folder: Path | None = None, watchers: Sequence[Watcher] = ()
    ) -> Result:
        """A run that no other will follow."""
        if isinstance(spec, Spec) and spec.deploy:
            self.expect([spec])
        return await self.run(spec, folder=folder, watchers=watchers)

    async def run(
        self, spec: Spec, *, folder: Path | None = None, watchers: Sequence[Watcher] = ()
    ) -> Result:
        if not isinstance(spec, Spec):
            self.check(spec)  # which says so
        if not spec.deploy or self._has_send:
            result = await self.inner.run(spec, folder=folder, watchers=watchers)
        elif self.simulated:
            result = await self._simulate(spec, folder, watchers)
        else:
            await asyncio.to_thread(self.check, spec)
            try:
                result = await self._deploy_and_run(spec, folder, watchers)
            except Stopped:
                return _never_started(spec)
            finally:
                await self.pool.release(spec)
            for name in dict.fromkeys(each.record.name for each in self.pool.leftovers):
                message = f"Part of {name} could not be deleted. Run: {down_command(name)}"
                warn(result, [Note("left_behind", message)])
        await self.appraise(result, spec, cloudwatch=spec.report.cloudwatch)
        return result

    async def appraise(self, result: Result, spec: Spec, *, cloudwatch: bool) -> None:
        """Adds the cost, and CloudWatch's figures if they are wanted."""
        hosting, prices = deployed_hosting(result), Prices(None)
        if not self._offline and (cloudwatch or hosting):
            aws, prices = self.pool.account(spec)
            if cloudwatch:
                reading = add_cloudwatch(result, aws, target_section(spec), self.prompts)
                try:
                    hosting = await unless_stopped(self.stopping, reading)
                except Stopped:
                    message = "Add CloudWatch's figures with: asyncbench report DIR --cloudwatch"
                    warn(result, [Note("cloudwatch_skipped", message)])
        await add_cost(result, hosting, prices)

    async def _deploy_and_run(
        self, spec: Spec, folder: Path | None, watchers: Sequence[Watcher]
    ) -> Result:
        deployment = await unless_stopped(self.stopping, self.pool.acquire(spec))
        readings = StageReadings(deployment.usage)
        if deployment.section.metrics_model:
            watchers = (*watchers, readings.watch)
        try:
            result = await self.inner.run(deployment.aimed(spec), folder=folder, watchers=watchers)
            _restore_deploy(result, spec)
            result.extras |= deployment.extras()
            warn(result, deployment.notes())
            await self._add_readings(result, deployment, readings)
        finally:
            await readings.close()
        return result

    async def _add_readings(
        self, result: Result, deployment: Deployment, readings: StageReadings
    ) -> None:
        if deployment.section.metrics_model and result.stages:
            names = [stage.name for stage in result.stages]
            result.extras["readings"], notes = await readings.finish(names)
            warn(result, notes)

    async def _simulate(
        self, spec: Spec, folder: Path | None, watchers: Sequence[Watcher]
    ) -> Result:
        assert spec.deploy
        deploy = Environment(simulated=True).section("deploy", spec.deploy, spec.base_dir)
        aimed = spec.with_overrides({"deploy": None, "target.endpoint": "simulated"})
        result = await self.inner.run(aimed, folder=folder, watchers=watchers)
        _restore_deploy(result, spec)
        result.extras["deploy"] = Hosting.of(deploy).as_extras(None, None)
        if deploy.fit_gpu_memory:
            message = "The simulator has no GPU to fill, so every model in [models] was called."
            warn(result, [Note("fit_skipped", message)])
        return result


def _restore_deploy(result: Result, spec: Spec) -> None:
    """The endpoint will be gone, so it is [deploy] that makes the saved spec run again."""
    saved = dict(result.spec)
    saved["target"] = {k: v for k, v in saved.get("target", {}).items() if k != "endpoint"}
    saved["deploy"] = Secrets().mask(spec.to_dict()["deploy"], "deploy")
    result.spec = saved


def _never_started(spec: Spec) -> Result:
    run_info = RunInfo(started_at=time.time(), cause="interrupted")
    return Result(**summarize(RunTotals(plan(spec).metadata), run_info))
