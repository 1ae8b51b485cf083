"""Picks the monitors that a spec asks for, and calls them round one run."""

import asyncio
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from asyncbench.core.errors import Note, StartError
from asyncbench.core.plan import Plan, PlannedTarget
from asyncbench.execution.runner import Runner
from asyncbench.monitors.base import Monitor, MonitorReport, start_of
from asyncbench.monitors.scaling import Scalable, ScalingLog, ScalingState
from asyncbench.outputs.time_limit import time_limit
from asyncbench.results.extras import Extras
from asyncbench.results.model import Progress
from asyncbench.results.result import Result, extended
from asyncbench.simulator.capacity import page
from asyncbench.simulator.process import SimulatorProcess
from asyncbench.spec.environment import Environment
from asyncbench.spec.model import Spec
from asyncbench.transports.route import tls_context

if TYPE_CHECKING:
    from asyncbench.sagemaker.client import Aws

_SIMULATOR = Scalable("simulator", "workers")
_SIMULATOR_ANSWER_S = 10


class RunMonitors:
    """The monitors of one run. Leaving `async with` ends them.

    With `simulate`, they read the simulator or nothing. `aws` is called only if it is needed.
    """

    def __init__(
        self, spec: Spec, runner: Runner, aws: "Callable[[], Aws]", *, simulate: bool
    ) -> None:
        self._spec, self._runner, self._aws, self._simulate = spec, runner, aws, simulate
        self._monitors: list[Monitor] = []
        self._skipped: list[Note] = []
        self._is_prepared = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await asyncio.gather(*(monitor.close() for monitor in self._monitors))

    async def prepare(self, plan: Plan, simulator: SimulatorProcess | None) -> None:
        """Makes the monitors, which take their first readings. Only the first call does so."""
        if self._is_prepared:
            return
        self._is_prepared = True
        if self._spec.report.scrape:
            await self._add_scraper(plan, simulator)
        if self._spec.report.scaling:
            self._add_scaling(plan, simulator)
        for monitor in self._monitors:
            await monitor.prepare()

    def start(self) -> None:
        for monitor in self._monitors:
            monitor.start()

    def progress(self, progress: Progress) -> None:
        for monitor in self._monitors:
            monitor.progress(progress)

    async def finish(self, result: Result) -> Result:
        """The result, with what they have read."""
        reports = await asyncio.gather(*(monitor.finish(result) for monitor in self._monitors))
        for extras, warnings in reports:
            result = extended(result, extras, warnings)
        return extended(result, warnings=self._skipped) if self._skipped else result

    async def _add_scraper(self, plan: Plan, simulator: SimulatorProcess | None) -> None:
        from asyncbench.monitors.page_reader import PageReader
        from asyncbench.monitors.scraper import Scraper

        if simulator:
            url = shown_url = simulator.url + page.PATH
        elif self._simulate:
            message = "Nothing was scraped, since `send` takes the simulator's place."
            self._skipped.append(Note("scrape_failed", message))
            return
        else:
            report = Environment().section("report", self._spec.report, self._spec.base_dir)
            url, shown_url = report.scrape or "", plan.metadata.spec["report"]["scrape"]
        tls = None
        if url.lower().startswith("https:"):
            target = plan.target or PlannedTarget()
            trust = (target.ca_bundle, target.ca_pem, target.verify, True)
            tls = await asyncio.to_thread(tls_context, *trust)
        prompts, stop_token = self._runner.prompts, self._runner.stop_token
        self._monitors.append(Scraper(PageReader(url, tls), shown_url, prompts, stop_token))

    def _add_scaling(self, plan: Plan, simulator: SimulatorProcess | None) -> None:
        if simulator and not simulator.settings.container:
            self._monitors.append(_SimulatedScaling(simulator, self._runner))
        elif simulator or not plan.target:
            cause = "a container does not scale" if simulator else "`send` names no endpoint"
            message = f"No scaling events were recorded, since {cause}."
            self._skipped.append(Note("scaling_failed", message))
        else:
            from asyncbench.sagemaker.scaling import ScalingPoller

            self._monitors.append(ScalingPoller(self._aws(), plan, self._runner.stop_token))


class _SimulatedScaling(Monitor):
    """Asks the simulator, after the run, when it scaled."""

    def __init__(self, simulator: SimulatorProcess, runner: Runner) -> None:
        self._simulator, self._stop_token = simulator, runner.stop_token

    async def finish(self, result: Result) -> MonitorReport:
        settings, started_at, log = self._simulator.settings, start_of(result), ScalingLog()
        log.saw(started_at, _SIMULATOR, ScalingState(settings.workers, settings.workers))
        try:
            async with time_limit(_SIMULATOR_ANSWER_S, self._stop_token):
                filled_at = await self._simulator.queue_filled_at()
        except (StartError, TimeoutError):
            return Extras(), [Note("scaling_failed", "The simulator did not say when it scaled.")]
        if filled_at is not None:
            log.saw(filled_at, _SIMULATOR, ScalingState(settings.workers, settings.scale_to))
            if (scaled_at := filled_at + settings.scale_after) <= time.time():
                log.saw(scaled_at, _SIMULATOR, ScalingState(settings.scale_to, settings.scale_to))
        return Extras(scaling=log.extras(started_at)), []
