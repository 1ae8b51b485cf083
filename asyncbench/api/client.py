"""Puts a runner together for the public calls, and runs one from blocking code."""

import asyncio
import contextvars
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, TypeVar

from asyncbench.core.aio import new_loop
from asyncbench.core.errors import Note, Problem, SpecError
from asyncbench.core.plan import Plan, PlannedTarget
from asyncbench.execution.coordinator import Coordinator
from asyncbench.execution.runner import Watcher
from asyncbench.execution.subprocess import SubprocessFleet
from asyncbench.execution.worker import Fleet, process_count
from asyncbench.outputs.prompts import Prompts
from asyncbench.planning.planner import plan as make_plan
from asyncbench.results.result import Result
from asyncbench.sagemaker.deploy.teardown import LeftBehind
from asyncbench.sagemaker.runner import SageMakerRunner
from asyncbench.simulator.process import SimulatorProcess
from asyncbench.simulator.settings import Settings
from asyncbench.spec.model import Spec
from asyncbench.transports.function import MakeBody, Send

T = TypeVar("T")


_WAKE_S = 0.1  # Windows delivers KeyboardInterrupt only between waits


class Interrupt(Protocol):
    def __call__(self, *, at_once: bool) -> None: ...


class StopToken:
    """Pulled once, it stops new requests. Pulled again, it cancels those in flight."""

    def __init__(self) -> None:
        self.requested = asyncio.Event()
        self._requests = 0
        self._interrupt: Interrupt | None = None

    def request(self) -> None:
        """On the run's loop only."""
        self._requests += 1
        self.requested.set()
        self._pass_on()

    @contextmanager
    def acting_on(self, interrupt: Interrupt) -> Iterator[None]:
        self._interrupt = interrupt
        try:
            self._pass_on()
            yield
        finally:
            self._interrupt = None

    def _pass_on(self) -> None:
        if self._interrupt and self._requests:
            self._interrupt(at_once=self._requests > 1)


@dataclass(frozen=True)
class Setup:
    simulate: bool = False
    send: Send | None = None
    body: MakeBody | None = None
    own_loop: bool = False  # nothing else runs on this loop, so a worker on it may spin
    only_children: bool = False  # even one worker gets a process, and drawing never holds it up
    stop_token: StopToken = field(default_factory=StopToken)
    watchers: Sequence[Watcher] = ()  # of every run
    on_plan: Callable[[Plan], None] = lambda plan: None  # it may raise, and nothing is sent
    on_start: Callable[[Sequence[Note]], None] = lambda warnings: None
    prompts: Prompts = field(default_factory=Prompts)
    keep: bool = False  # what [deploy] makes is not deleted


@asynccontextmanager
async def open_runner(setup: Setup) -> AsyncIterator[SageMakerRunner]:
    async with AsyncExitStack() as stack:
        engine, has_send = EngineRunner(setup, stack), setup.send is not None
        async with SageMakerRunner(
            engine, setup.prompts, keep=setup.keep, has_send=has_send
        ) as runner:
            yield runner


async def with_runner(work: Callable[[SageMakerRunner], Awaitable[T]], setup: Setup) -> T:
    """A teardown that fails does not cost the caller the outcome: it comes with the error."""
    outcome = None
    try:
        async with open_runner(setup) as runner:
            outcome = await work(runner)
    except LeftBehind as error:
        error.result = outcome
        raise
    return outcome


class EngineRunner:
    def __init__(self, setup: Setup, stack: AsyncExitStack) -> None:
        self._setup, self._stack = setup, stack
        self._fleets: dict[object, Fleet] = {}
        self._simulator: SimulatorProcess | None = None

    @property
    def simulated(self) -> bool:
        return self._setup.simulate

    @property
    def stopping(self) -> asyncio.Event:
        return self._setup.stop_token.requested

    def check(self, spec: Spec) -> None:
        self._plan(spec)

    async def run(
        self, spec: Spec, *, folder: Path | None = None, watchers: Sequence[Watcher] = ()
    ) -> Result:
        setup = self._setup
        plan = await asyncio.to_thread(self._plan, spec)
        setup.on_plan(plan)
        fleet = self._fleet_for(plan)
        if setup.simulate and not self.stopping.is_set():
            if isinstance(fleet, SubprocessFleet):
                await fleet.acquire(plan)  # so that they start up beside the simulator
            plan = await self.aim_at_simulator(plan, spec)
        coordinator = Coordinator(plan, fleet, folder, (*setup.watchers, *watchers), setup.on_start)
        with setup.stop_token.acting_on(coordinator.interrupt):
            return await coordinator.run()

    async def aim_at_simulator(self, plan: Plan, spec: Spec) -> Plan:
        """Of the spec's target only the name and the transport are kept, so AWS is out of reach."""
        if plan.target is None:
            return plan
        settings = Settings.from_spec(spec.simulator.model_dump() | {"seed": plan.seed})
        if self._simulator:
            await self._simulator.reset(settings)
        else:
            self._simulator = await self._stack.enter_async_context(SimulatorProcess(settings))
        url, endpoint = self._simulator.url, plan.target.endpoint
        target = PlannedTarget(
            endpoint=endpoint,
            endpoint_url=url if endpoint else None,
            origin=None if endpoint else url,
            region=self._simulator.region,
            transport=plan.target.transport,
            simulator_keys=self._simulator.keys,
        )
        return replace(plan, target=target)

    def _plan(self, spec: Spec) -> Plan:
        if not isinstance(spec, Spec):
            fix = "make one with load_spec(path) or Spec.from_dict(data)"
            raise SpecError(Problem("spec", f"is a {type(spec).__name__}, not a Spec", fix))
        setup = self._setup
        has_send, has_body = setup.send is not None, setup.body is not None
        simulated = setup.simulate and not has_send
        return make_plan(spec, simulated=simulated, has_send=has_send, has_body=has_body)

    def _fleet_for(self, plan: Plan) -> Fleet:
        in_children = self._setup.only_children or process_count(plan) > 1
        place = plan.cluster.address if plan.cluster else in_children
        if place not in self._fleets:
            self._fleets[place] = fleet = self._new_fleet(plan, in_children)
            self._stack.push_async_callback(fleet.close)
        return self._fleets[place]

    def _new_fleet(self, plan: Plan, in_children: bool) -> Fleet:
        if plan.cluster:
            from asyncbench.execution.ray.fleet import RayFleet

            return RayFleet(plan.cluster.address)
        if in_children:
            return SubprocessFleet()
        from asyncbench.execution.local import LocalWorker

        setup = self._setup
        return LocalWorker(spin=setup.own_loop, send=setup.send, body=setup.body)


def run_blocking(work: Callable[[SageMakerRunner], Awaitable[T]], setup: Setup) -> T:
    """On a thread and a loop of its own, so no signal handler is needed: KeyboardInterrupt comes
    to the caller's thread, which pulls the stop_token and goes on waiting for the result.
    """
    loop = new_loop()
    outcome: Future[T] = Future()

    def live() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                value = runner.run(with_runner(work, replace(setup, own_loop=True)))
            outcome.set_result(value)
        except BaseException as error:
            outcome.set_exception(error)

    def request_stop() -> None:
        with suppress(RuntimeError):  # the loop has just closed
            loop.call_soon_threadsafe(setup.stop_token.request)

    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=(live,), name="asyncbench", daemon=True)
    thread.start()
    while not outcome.done():
        try:
            wait([outcome], _WAKE_S)
        except KeyboardInterrupt:
            request_stop()
        except BaseException:  # such as SystemExit from the caller's own signal handler
            request_stop()
            request_stop()
            thread.join()
            raise
    thread.join()
    return outcome.result()
