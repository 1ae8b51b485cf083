"""SageMaker's steps around a run: [deploy], the metrics model's readings, CloudWatch and cost."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

from asyncbench.core.errors import Note, StartError
from asyncbench.core.plan import Plan
from asyncbench.execution.runner import Adjust, Runner, unchanged
from asyncbench.outputs.base import Output
from asyncbench.outputs.prompts import Stopped, unless_stopped
from asyncbench.planning.planner import PlannedSpec
from asyncbench.results.experiment import Experiment
from asyncbench.results.extras import Extras
from asyncbench.results.model import RunInfo
from asyncbench.results.result import Result, extended, make_result
from asyncbench.results.saved.backup import never_began
from asyncbench.results.summary import summarize
from asyncbench.results.timeline import RunTotals
from asyncbench.sagemaker.client import target_section
from asyncbench.sagemaker.cloudwatch import REPORT_COMMAND
from asyncbench.sagemaker.deploy.gpu import StageReadings
from asyncbench.sagemaker.deploy.leftovers import LeftBehind, down_command
from asyncbench.sagemaker.deploy.manager import DeploymentManager
from asyncbench.sagemaker.enrich import deployed_hosting, with_cloudwatch, with_cost
from asyncbench.sagemaker.hosting import Hosting
from asyncbench.sagemaker.prices import Prices
from asyncbench.spec.environment import Environment
from asyncbench.spec.model import Spec


class MakeLoad(Protocol):
    """Makes the load of a run. `aim` changes its plan, and `also` is given its intervals."""

    async def __call__(
        self, planned: PlannedSpec, aim: Adjust = unchanged, also: Output | None = None
    ) -> Result: ...


class StoppedEarly(StartError):
    """An experiment was stopped before its credentials ran out. `result` has its runs so far."""

    result: Experiment | None = None


class SageMakerSteps:
    """The steps for the runs of one runner. With `has_send` they never call AWS."""

    def __init__(self, runner: Runner, *, keep: bool, has_send: bool) -> None:
        self._runner, self._has_send = runner, has_send
        self._is_offline = has_send or runner.simulated
        self._stopping = runner.stop_token.requested
        self.manager = DeploymentManager(runner.prompts, keep=keep, stop=self._stop)

    def expect(self, coming: Sequence[PlannedSpec]) -> None:
        if not self._is_offline:
            self.manager.expect(coming)

    def remind(self) -> None:
        """Prints the cleanup commands, if the user has asked to stop more than once."""
        if self._runner.stop_token.requests > 1:
            self.manager.print_cleanup_commands()

    async def close(self, error: BaseException | None, outcome: Result | Experiment | None) -> None:
        """Deletes what is still deployed, or raises LeftBehind with `outcome` as its result."""
        reason = self._runner.stop_token.reason
        stopped = None
        if reason and not error and isinstance(outcome, Experiment) and not outcome.complete:
            stopped = StoppedEarly(reason.message)
            stopped.result = outcome
        try:
            await self.manager.close(error or stopped)
        except LeftBehind as left:
            left.result = outcome
            raise
        if stopped:
            raise stopped

    async def run(self, planned: PlannedSpec, make_load: MakeLoad, folder: Path | None) -> Result:
        spec = planned.spec
        if not spec.deploy or self._has_send:
            result = await make_load(planned)
        elif self._runner.simulated:
            result = await _simulate_deployment(planned, make_load)
        else:
            try:
                result = await self._deploy_and_run(planned, make_load)
                if folder and self.manager.is_last_use(spec) and not never_began(result):
                    # Deleting can take many minutes, and the user may kill this process meanwhile.
                    with suppress(OSError):  # saving the whole result will say why
                        await asyncio.to_thread(result.save_figures, folder)
            except Stopped:
                if reason := self._runner.stop_token.reason:
                    raise StartError(reason.message) from None
                never_started = RunInfo(time.time(), cause="interrupted")
                return make_result(summarize(RunTotals(planned.plan.metadata), never_started))
            finally:
                await self.manager.release(spec)
            result = extended(result, warnings=self._leftover_warnings())
        return await self.enrich(result, spec, cloudwatch=spec.report.cloudwatch)

    async def enrich(self, result: Result, spec: Spec, *, cloudwatch: bool) -> Result:
        """The result with its cost, and with CloudWatch's figures if they are wanted."""
        hosting, prices = deployed_hosting(result), Prices(None)
        if not self._is_offline and (cloudwatch or hosting):
            aws, prices = self.manager.account(spec)
            if cloudwatch:
                work = with_cloudwatch(result, aws, target_section(spec), self._runner.prompts)
                try:
                    result, hosting = await unless_stopped(self._stopping, work)
                except Stopped:
                    message = f"Add CloudWatch's figures with: {REPORT_COMMAND}"
                    result = extended(result, warnings=[Note("cloudwatch_skipped", message)])
        return await with_cost(result, hosting, prices)

    def _stop(self, reason: Note) -> None:
        if not self._stopping.is_set():
            self._runner.stop_token.request(reason)

    async def _deploy_and_run(self, planned: PlannedSpec, make_load: MakeLoad) -> Result:
        deployment = await unless_stopped(self._stopping, self.manager.acquire(planned))
        if overrides := deployment.fit_overrides(planned):
            fitted = planned.spec.with_overrides(overrides)
            planned = await asyncio.to_thread(self._runner.plan, fitted)
        extras, notes = deployment.extras(), deployment.warnings()
        readings = StageReadings(deployment.usage)
        has_metrics_model = bool(deployment.section.metrics_model)
        try:
            aim = partial(_with_endpoint, endpoint=deployment.name)
            result = await make_load(planned, aim, readings if has_metrics_model else None)
            if has_metrics_model and (stages := [stage.name for stage in result.stages]):
                extras["readings"], failures = await readings.finish(stages)
                notes += failures
        finally:
            await readings.close()
        return extended(_with_deploy_in_spec(result, planned), extras, notes)

    def _leftover_warnings(self) -> list[Note]:
        names = dict.fromkeys(each.manifest.name for each in self.manager.leftovers)
        return [
            Note("left_behind", f"Part of {name} could not be deleted. Run: {down_command(name)}")
            for name in names
        ]


async def _simulate_deployment(planned: PlannedSpec, make_load: MakeLoad) -> Result:
    spec = planned.spec
    assert spec.deploy
    deploy = Environment(simulated=True).section("deploy", spec.deploy, spec.base_dir)
    result = await make_load(planned, partial(_with_endpoint, endpoint="simulated"))
    extras = Extras(deploy=Hosting.of(deploy).as_extras(None, None))
    message = "The simulator has no GPU to fill, so every model in [models] was called."
    notes = [Note("fit_skipped", message)] if deploy.fit_gpu_memory else []
    return extended(_with_deploy_in_spec(result, planned), extras, notes)


def _with_endpoint(plan: Plan, endpoint: str) -> Plan:
    """The plan with this target. Its journal names it too, so CloudWatch can be read later."""
    assert plan.target
    spec = {key: table for key, table in plan.metadata.spec.items() if key != "deploy"}
    spec["target"] = {**spec.get("target", {}), "endpoint": endpoint}
    target = replace(plan.target, endpoint=endpoint)
    return replace(plan, target=target, metadata=replace(plan.metadata, spec=spec))


def _with_deploy_in_spec(result: Result, planned: PlannedSpec) -> Result:
    """The result with [deploy] in place of the endpoint, so that its spec can be run again."""
    target = {key: value for key, value in result.spec["target"].items() if key != "endpoint"}
    spec = result.spec | {"target": target, "deploy": planned.plan.metadata.spec["deploy"]}
    return result.model_copy(update={"spec": spec})
