"""A runner that gives another one [deploy], the metrics model's readings, CloudWatch and cost."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from types import TracebackType
from typing import Self

from asyncbench.core.errors import AsyncbenchError, Note
from asyncbench.execution.runner import Runner, Watcher
from asyncbench.results.ending import Ending
from asyncbench.results.ledger import Ledger
from asyncbench.results.result import Result
from asyncbench.results.summary import summarize
from asyncbench.sagemaker.appraisal import add_cloudwatch, add_cost, deployed_hosting, warn
from asyncbench.sagemaker.aws import target_section
from asyncbench.sagemaker.deployment import Deployment
from asyncbench.sagemaker.dialogue import Dialogue
from asyncbench.sagemaker.endpoints import Hosting
from asyncbench.sagemaker.patience import Stopped, unless_stopped
from asyncbench.sagemaker.pool import Pool
from asyncbench.sagemaker.prices import Prices
from asyncbench.sagemaker.readings import StageReadings
from asyncbench.sagemaker.teardown import LeftBehind
from asyncbench.spec.environment import Environment
from asyncbench.spec.model import Spec
from asyncbench.spec.planning import plan
from asyncbench.spec.secrets import Secrets


class SageMakerRunner:
    """Use it with `async with`. Leaving deletes what is still deployed, or raises LeftBehind."""

    def __init__(self, inner: Runner, dialogue: Dialogue | None = None, *, keep: bool = False):
        self.inner, self.dialogue = inner, dialogue or Dialogue()
        self.pool = Pool(self.dialogue, keep=keep)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await close_pool(self.pool, error, self.dialogue)

    @property
    def simulated(self) -> bool:
        return self.inner.simulated

    @property
    def stopping(self) -> asyncio.Event:
        return self.inner.stopping

    def check(self, spec: Spec) -> None:
        self.inner.check(spec)

    def expect(self, specs: Sequence[Spec]) -> None:
        if not self.simulated:
            self.pool.expect(specs)

    async def run(
        self, spec: Spec, *, folder: Path | None = None, watchers: Sequence[Watcher] = ()
    ) -> Result:
        if not spec.deploy:
            result = await self.inner.run(spec, folder=folder, watchers=watchers)
        elif self.simulated:
            result = await self._simulate(spec, folder, watchers)
        else:
            self.check(spec)
            try:
                result = await self._deploy_and_run(spec, folder, watchers)
            except Stopped:
                return _never_started(spec)
            finally:
                await self.pool.release(spec)
            if self.pool.leftovers:
                warn(result, [Note("left_behind", str(LeftBehind(self.pool.leftovers)))])
        await self.appraise(result, spec, cloudwatch=spec.report.cloudwatch)
        return result

    async def appraise(self, result: Result, spec: Spec, *, cloudwatch: bool) -> None:
        """Adds the cost, and CloudWatch's figures if they are wanted."""
        hosting, prices = deployed_hosting(result), Prices(None)
        if not self.simulated and (cloudwatch or hosting):
            aws, prices = self.pool.account(spec)
            if cloudwatch:
                reading = add_cloudwatch(result, aws, target_section(spec), self.dialogue)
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
        result.extras["deploy"] = {"endpoint": None, "region": None, **asdict(Hosting.of(deploy))}
        if deploy.fit_gpu_memory:
            message = "The simulator has no GPU to fill, so every model in [models] was called."
            warn(result, [Note("fit_skipped", message)])
        return result


async def close_pool(pool: Pool, error: BaseException | None, dialogue: Dialogue) -> None:
    """Makes sure that what is left gets named, whatever else is on its way to the user."""
    try:
        await pool.close()
    except LeftBehind as left:
        if error is None:
            raise
        if isinstance(error, AsyncbenchError):
            left.before = f"{error}\n"
            raise left from error
        error.add_note(str(left))
        dialogue.say(str(left))
    except asyncio.CancelledError as cancellation:
        if pool.leftovers:
            cancellation.add_note(str(LeftBehind(pool.leftovers)))
            dialogue.say(str(LeftBehind(pool.leftovers)))
        raise


def _restore_deploy(result: Result, spec: Spec) -> None:
    """The endpoint will be gone, so it is [deploy] that makes the saved spec run again."""
    saved = dict(result.spec)
    saved["target"] = {k: v for k, v in saved.get("target", {}).items() if k != "endpoint"}
    saved["deploy"] = Secrets().mask(spec.to_dict()["deploy"], "deploy")
    result.spec = saved


def _never_started(spec: Spec) -> Result:
    ending = Ending(started_at=time.time(), cause="interrupted")
    return Result(**summarize(Ledger(plan(spec).outline), ending))
