"""Makes the load of a plan: picks the workers, and starts the simulator if it is asked for."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from asyncbench.core.errors import Note
from asyncbench.core.plan import Plan, PlannedTarget
from asyncbench.execution.coordinator import Coordinator
from asyncbench.execution.subprocess import SubprocessFleet
from asyncbench.execution.worker import Fleet, process_count
from asyncbench.hooks.functions import HookFunctions
from asyncbench.outputs.prompts import Stopped, StopToken, unless_stopped
from asyncbench.outputs.steering import Steering
from asyncbench.results.model import Progress
from asyncbench.results.result import Result
from asyncbench.simulator.process import SimulatorProcess
from asyncbench.simulator.settings import Settings
from asyncbench.spec.model import Spec
from asyncbench.transports.aws.access import Access
from asyncbench.transports.aws.credentials import keys_from_mfa
from asyncbench.transports.aws.mfa import MfaCodeNeeded, can_be_answered

# Called before the workers get ready, with the plan as aimed, and the simulator if that is its aim.
OnAimed = Callable[[Plan, SimulatorProcess | None], Awaitable[None]]


@dataclass
class LoadGenerator:
    """The fleets and the simulator of one public call. They last until `stack` is closed."""

    stack: AsyncExitStack
    stop_token: StopToken = field(default_factory=StopToken)
    functions: HookFunctions = field(default_factory=dict)
    steering: Steering = field(default_factory=Steering)
    spin: bool = False  # whether a worker on this loop may poll for exact times
    always_subprocess: bool = False  # even one worker gets a process of its own
    runs_once: bool = False
    _fleets: dict[object, Fleet] = field(default_factory=dict)
    _simulator: SimulatorProcess | None = None
    _needing_mfa: set[Access] = field(default_factory=set)

    async def run(
        self,
        spec: Spec,
        plan: Plan,
        folder: Path | None,
        on_start: Callable[[Sequence[Note]], None],
        on_progress: Callable[[Progress], None],
        on_aimed: OnAimed | None = None,
    ) -> Result:
        """Makes one run. If its workers need an MFA code, this process asks for them."""
        try:
            with_keys = await self._with_keys(plan)
            return await self._run(spec, with_keys, folder, on_start, on_progress, on_aimed)
        except MfaCodeNeeded:
            assert plan.target
            access = Access.to(plan.target)
            # A cluster's nodes are never sent the user's credentials.
            if plan.cluster or access in self._needing_mfa or not can_be_answered():
                raise
            self._needing_mfa.add(access)
        return await self.run(spec, plan, folder, on_start, on_progress, on_aimed)

    async def _with_keys(self, plan: Plan) -> Plan:
        if plan.target and (access := Access.to(plan.target)) in self._needing_mfa:
            with suppress(Stopped):  # the run then ends at once, as interrupted
                keys = await unless_stopped(self.stop_token.requested, keys_from_mfa(access))
                return replace(plan, target=replace(plan.target, mfa_keys=keys))
        return plan

    async def _run(
        self,
        spec: Spec,
        plan: Plan,
        folder: Path | None,
        on_start: Callable[[Sequence[Note]], None],
        on_progress: Callable[[Progress], None],
        on_aimed: OnAimed | None = None,
    ) -> Result:
        token, fleet = self.stop_token, self._fleet_for(spec, plan)
        if plan.metadata.simulated and not token.requests:
            if isinstance(fleet, SubprocessFleet):
                await fleet.acquire(plan)  # so that they start up beside the simulator
            plan = await self.aim_at_simulator(spec, plan)
        if on_aimed and not token.requests:
            await on_aimed(plan, self._simulator if plan.metadata.simulated else None)
        ends_fleet = self.runs_once and isinstance(fleet, SubprocessFleet)
        coordinator = Coordinator(plan, fleet, folder, on_start, on_progress, ends_fleet=ends_fleet)

        def interrupt() -> None:
            coordinator.interrupt(at_once=token.requests > 1, reason=token.reason)

        if token.requests:
            interrupt()
        # An experiment's runs must be as planned, or they could not be compared.
        steering = self.steering if self.runs_once else Steering()
        with token.calling(interrupt), steering.attached(coordinator):
            return await coordinator.run()

    async def aim_at_simulator(self, spec: Spec, plan: Plan) -> Plan:
        """The plan, sent to the simulator. None of the target's addresses or keys is kept."""
        assert plan.target
        settings = Settings.from_spec(spec.simulator.model_dump() | {"seed": plan.seed})
        if self._simulator:
            await self._simulator.reset(settings)
        else:
            self._simulator = await self.stack.enter_async_context(SimulatorProcess(settings))
        url, endpoint = self._simulator.url, plan.target.endpoint
        target = PlannedTarget(
            endpoint=endpoint,
            endpoint_url=url if endpoint else None,
            origin=None if endpoint else url,
            region=self._simulator.region,
            transport=plan.target.transport,
            keep_alive=plan.target.keep_alive,
            simulator_keys=self._simulator.keys,
        )
        return replace(plan, target=target)

    def _fleet_for(self, spec: Spec, plan: Plan) -> Fleet:
        # A spec's hook that never returns can then be given up, and a monitor cannot delay it.
        is_better_apart = bool(plan.hook_code or spec.report.scrape or spec.report.scaling)
        is_apart = self.always_subprocess or (is_better_apart and not self.functions)
        in_subprocess = is_apart or process_count(plan) > 1
        place = plan.cluster.address if plan.cluster else in_subprocess
        if place not in self._fleets:
            self._fleets[place] = fleet = self._new_fleet(plan, in_subprocess)
            self.stack.push_async_callback(fleet.close)
        return self._fleets[place]

    def _new_fleet(self, plan: Plan, in_subprocess: bool) -> Fleet:
        if plan.cluster:
            from asyncbench.execution.ray.fleet import RayFleet

            return RayFleet(plan.cluster.address)
        if in_subprocess:
            return SubprocessFleet()
        from asyncbench.execution.local import LocalWorker

        return LocalWorker(spin=self.spin, functions=self.functions)
