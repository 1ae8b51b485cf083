"""The one runner behind every run, sweep, search and serverless sizing."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from asyncbench.api.generator import LoadGenerator
from asyncbench.api.monitoring import RunMonitors
from asyncbench.api.quota import quota_question
from asyncbench.api.specs import require_spec
from asyncbench.core.errors import Note, StartError
from asyncbench.execution.runner import Adjust, RunCrashed, unchanged
from asyncbench.hooks.functions import HookFunctions
from asyncbench.outputs.base import Interval, Output
from asyncbench.outputs.group import OutputGroup
from asyncbench.outputs.prompts import Activity, Prompts, Stopped
from asyncbench.planning.planner import PlannedSpec, Planner
from asyncbench.results.model import Progress
from asyncbench.results.result import Result
from asyncbench.results.saved.folders import reserved
from asyncbench.spec.model import Spec

if TYPE_CHECKING:
    from asyncbench.results.experiment import Experiment
    from asyncbench.sagemaker.runner import SageMakerSteps

T = TypeVar("T", Result, "Experiment")


class Client:
    """The `Runner` of one public call. Leaving `async with` ends whatever it has started."""

    def __init__(
        self,
        *,
        simulate: bool = False,
        functions: HookFunctions | None = None,
        outputs: Iterable[Output] = (),
        keep: bool = False,
        prompts: Prompts | None = None,
        is_experiment: bool = False,
    ) -> None:
        functions = functions or {}
        self._outputs = OutputGroup(outputs)
        caller = self._outputs.caller
        self.prompts, self.stop_token = prompts or caller.prompts, caller.stop_token
        self._has_send = "send" in functions
        self._simulate = simulate
        self.simulated = simulate and not self._has_send
        self.has_functions = bool(functions)
        self._planner = Planner(simulated=self.simulated, functions=functions)
        self._keep = keep
        self._has_confirmed = False
        self._outcome: Result | Experiment | None = None
        # Deployments are deleted first, since they cost money.
        self._teardown, self._stack = AsyncExitStack(), AsyncExitStack()
        # An experiment writes one run's files during the next, which must not hold up the load.
        is_busy = is_experiment or self._outputs.needs_subprocess
        self.generator = LoadGenerator(
            self._stack,
            self.stop_token,
            functions,
            caller.steering,
            spin=caller.owns_loop,
            always_subprocess=is_busy and not self.has_functions,
            runs_once=not is_experiment,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: Any) -> None:
        self._stack.callback(self._outputs.close)
        self._stack.push_async_exit(self._teardown)
        await self._stack.__aexit__(*failure)

    async def call(self, work: Callable[[Self], Awaitable[T]], folder: Path | None) -> T:
        """Does the work of a public call, which may make `folder`, with its outputs open."""
        async with self:
            if folder:
                self._stack.enter_context(reserved(folder))
            self._outputs.caller.folder = folder
            for output in self._outputs.on_loop:
                await output.open(self._outputs.caller, self._stack)
            self._outcome = outcome = await work(self)
            for output in self._outputs.on_loop:
                await output.finish(outcome)
        return outcome

    @cached_property
    def sagemaker(self) -> "SageMakerSteps":
        """SageMaker's steps, which are imported only when a spec asks for one."""
        from asyncbench.sagemaker.runner import SageMakerSteps

        steps = SageMakerSteps(self, keep=self._keep, has_send=self._has_send)
        self._teardown.enter_context(self.stop_token.calling(steps.remind))

        async def close(kind: object, error: BaseException | None, traceback: object) -> None:
            await steps.close(error, self._outcome)

        self._teardown.push_async_exit(close)
        return steps

    def plan(self, spec: Spec) -> PlannedSpec:
        return self._planner.plan(require_spec(spec))

    def confirm(self, planned: PlannedSpec) -> None:
        ask = self.prompts.confirm
        if ask and not self._has_confirmed and (question := quota_question(planned.plan)):
            self._has_confirmed = True
            with suppress(Stopped):  # the run then ends at once, as interrupted
                if not self.stop_token.requests and not ask(question):
                    raise StartError("Nothing was sent, since the answer was no.")

    def expect(self, coming: Sequence[PlannedSpec]) -> None:
        # Asked now, a question keeps neither an endpoint nor a long sweep waiting.
        for planned in coming:
            self.confirm(planned)
        if any(planned.spec.deploy for planned in coming):
            self.sagemaker.expect(coming)

    def announce(self, activity: Activity) -> None:
        self.prompts.say(activity.text)
        for output in self._outputs.on_loop:
            output.announce(activity)

    async def run(
        self,
        planned: PlannedSpec,
        *,
        folder: Path | None = None,
        adjust: Adjust = unchanged,
        before_load: Callable[[], None] | None = None,
    ) -> Result:
        spec = planned.spec

        async def make_load(
            planned: PlannedSpec, aim: Adjust = unchanged, also: Output | None = None
        ) -> Result:
            monitors = RunMonitors(
                spec, self, lambda: self.sagemaker.manager.account(spec)[0], simulate=self._simulate
            )

            def on_start(warnings: Sequence[Note]) -> None:
                if before_load:
                    before_load()
                for note in warnings:
                    self.prompts.warn(note.message)
                self._outputs.start(spec)
                monitors.start()

            def on_progress(progress: Progress) -> None:
                self._outputs.interval(interval := Interval.of(progress))
                monitors.progress(progress)
                if also:
                    also.interval(interval)

            plan = aim(adjust(await asyncio.to_thread(planned.for_run)))
            async with monitors:
                result = await self.generator.run(
                    spec, plan, folder, on_start, on_progress, monitors.prepare
                )
                return await monitors.finish(result)

        self.confirm(planned)
        try:
            if spec.deploy or spec.report.cloudwatch or spec.report.price_per_hour is not None:
                result = await self.sagemaker.run(planned, make_load, folder)
            else:
                result = await make_load(planned)
        except RunCrashed as crash:
            await self._outputs.stop(spec, crash.result)
            raise
        return await self._outputs.stop(spec, result)
