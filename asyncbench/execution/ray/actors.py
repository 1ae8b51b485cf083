"""The actors on a cluster's nodes, as workers. Only the driver uses them, since Ray can block."""

import asyncio
import pickle
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import perf_counter_ns
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from asyncbench.core.aio import cancel_all
from asyncbench.core.errors import StartError
from asyncbench.core.plan import Plan, Share
from asyncbench.core.units import MILLISECOND
from asyncbench.engine.events import Command, Crashed, Event, Lost, Stop
from asyncbench.execution.ray import actor
from asyncbench.execution.ray.cluster import Node, eligible_nodes, name_nodes, placement, summarize
from asyncbench.execution.ray.worker_main import LONGEST_SILENCE_S
from asyncbench.execution.worker import Ready, events_from

_DELIVERY_S = 600  # a node may have to install a job's packages, or fetch large bodies
_ROUND_TRIPS = 9


class _ActorLost(Exception):
    """The actor cannot be reached. The message says why."""


class RoundTrip(NamedTuple):
    took_ns: int
    offset_ns: int  # the worker's clock less ours, right to within half of `took_ns`


class RemoteWorker:
    """One actor, pinned to a node."""

    def __init__(self, actor_class: Any, node: Node) -> None:
        self.node = node
        self._name = name_nodes([node])
        self._offset_ns = 0
        self._lost: Lost | None = None
        self._inbox: asyncio.Queue[Any] = asyncio.Queue()
        self._commands: asyncio.Queue[Command] = asyncio.Queue()
        self._tasks: list[asyncio.Task[None]] = []
        pinned = NodeAffinitySchedulingStrategy(node.id, soft=False)
        self._actor = actor_class.options(scheduling_strategy=pinned).remote()

    @property
    def is_alive(self) -> bool:
        return self._lost is None

    async def boot(self, sources: Any, users_folder: str) -> str | None:
        """Starts the worker, and returns what is wrong with the node, if anything."""
        try:
            missing = await self._call("boot", sources, users_folder, timeout_s=_DELIVERY_S)
        except _ActorLost as error:
            self._lose(error)
            return f"a worker did not start: {error}. See `ray status`, and that node's logs."
        if missing:
            quoted = " ".join(f'"{package}"' for package in missing)
            return f"packages are missing. Run there, or add to its image: pip install {quoted}"
        steps = (self._collect, self._deliver)
        self._tasks = [asyncio.create_task(self._repeat(step)) for step in steps]
        return None

    async def prepare(self, payload: Any, share: Share, slots: asyncio.Semaphore) -> Ready:
        """Prepares a run, then compares clocks: few workers at once, to keep the trips short."""
        try:
            await self._call("prepare", payload, pickle.dumps(share), timeout_s=_DELIVERY_S)
            match await self._inbox.get():
                case Ready() as ready:
                    async with slots:
                        round_trip_ns = await self._compare_clocks()
                case StartError() as error:
                    raise StartError(f"{self._name}: {error}")
                case Crashed(traceback):
                    raise RuntimeError(f"{self._name} failed to get ready:\n{traceback}")
                case lost:
                    raise _ActorLost(lost.cause)
        except _ActorLost as error:
            message = f"{self._name}: a worker was lost before the start: {error}. Run again."
            raise StartError(message) from None
        offset_ms = round(self._offset_ns / MILLISECOND, 3)
        info = replace(ready.info, node=self.node.id, clock_offset_ms=offset_ms)
        return replace(ready, info=info, round_trip_ns=round_trip_ns)

    def tell(self, command: Command) -> None:
        if not isinstance(command, Stop):
            command = replace(command, instant_ns=command.instant_ns + self._offset_ns)
        self._commands.put_nowait(command)

    def events(self) -> AsyncIterator[Event]:
        return events_from(self._inbox.get)

    async def close(self) -> None:
        await cancel_all(self._tasks)
        if ray.is_initialized():
            with suppress(Exception):  # if Ray cannot end it, it exits once we go silent
                ray.kill(self._actor)

    async def _compare_clocks(self) -> int:
        """Finds the offset of the worker's clock, and returns the time of a round trip."""
        trips = []
        for _ in range(_ROUND_TRIPS):
            left = perf_counter_ns()
            there = await self._call("clock")
            back = perf_counter_ns()
            trips.append(RoundTrip(back - left, there - (left + back) // 2))
        trips.sort()
        self._offset_ns = trips[0].offset_ns
        return trips[-2].took_ns  # a slow trip, but not a lone outlier

    async def _collect(self) -> None:
        for message in pickle.loads(await self._call("collect")):
            self._inbox.put_nowait(message)

    async def _deliver(self) -> None:
        # One at a time, since an actor with threads keeps no order.
        await self._call("tell", pickle.dumps(await self._commands.get()))

    async def _repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        try:
            while self.is_alive:
                await step()
        except Exception as error:
            self._lose(error)

    def _lose(self, error: Exception) -> None:
        if self._lost is None:
            self._lost = Lost(summarize(error))
            self._inbox.put_nowait(self._lost)

    async def _call(self, method: str, *values: Any, timeout_s: int = LONGEST_SILENCE_S) -> Any:
        # Without a connection, any call would make Ray start a cluster of its own.
        if not ray.is_initialized():
            raise _ActorLost("Ray was shut down")
        answer = asyncio.wrap_future(getattr(self._actor, method).remote(*values).future())
        try:
            # In rounds, so that a pause of ours is not taken for the node's silence.
            for _ in range(timeout_s):
                await asyncio.wait([answer], timeout=1)
                if answer.done():
                    return answer.result()
                if self._lost:
                    raise _ActorLost(self._lost.cause)
            raise _ActorLost(f"it did not answer for {timeout_s} s")
        except ray.exceptions.RayError as error:
            is_dead = isinstance(error, ray.exceptions.RayActorError) and self._tasks
            raise _ActorLost(
                "its process or its node went away" if is_dead else summarize(error)
            ) from None
        finally:
            answer.cancel()


class Actors:
    """The actors of one fleet, which are kept from run to run."""

    def __init__(self) -> None:
        ray.cloudpickle.register_pickle_by_value(actor)
        # They reserve no CPU: a full node, or a head that offers none, must still take them.
        options = {"num_cpus": 0, "max_concurrency": 3, "enable_task_events": False}
        self._class = ray.remote(**options)(actor.AsyncbenchWorker)
        self._sources = ray.put(_package_sources())
        self._folder = str(Path.cwd())
        self._workers: dict[tuple[Node, int], RemoteWorker] = {}

    async def acquire(self, plan: Plan) -> list[tuple[RemoteWorker, Share]]:
        """A started worker for each share of the plan. Raises StartError."""
        while True:
            nodes = eligible_nodes(ray.nodes(), plan)
            shares = {(node, place): share for node, place, share in placement(nodes, plan)}
            faults = await self._start_missing(list(shares))
            if not faults:
                return [(self._workers[slot], share) for slot, share in shares.items()]
            # Ray lists a dead node as alive for a while. The run can do without such a one.
            live = set(eligible_nodes(ray.nodes(), plan))
            if lines := [
                f"{name_nodes(live & faulty)}: {fault}"
                for fault, faulty in faults.items()
                if live & faulty
            ]:
                raise StartError("\n".join(lines))

    async def close(self) -> None:
        while self._workers:
            await self._workers.popitem()[1].close()

    async def _start_missing(self, wanted: Sequence[tuple[Node, int]]) -> dict[str, set[Node]]:
        """Starts the workers that are missing. Returns each fault, with the nodes that had it."""
        nodes = {node for node, _ in wanted}
        for slot, worker in list(self._workers.items()):
            if not worker.is_alive or worker.node not in nodes:
                await self._workers.pop(slot).close()
        new = []
        for slot in wanted:
            if slot not in self._workers:
                self._workers[slot] = RemoteWorker(self._class, slot[0])
                new.append(self._workers[slot])
                await asyncio.sleep(0)  # the workers that we have must go on hearing from us
        answers = await asyncio.gather(
            *(worker.boot(self._sources, self._folder) for worker in new)
        )
        faults = defaultdict(set)
        for worker, fault in zip(new, answers, strict=True):
            if fault:
                faults[fault].add(worker.node)
        return faults


async def upload(plan: Plan) -> Any:
    """Puts the plan in Ray's object store, from which each node fetches it once."""
    return await asyncio.to_thread(
        lambda: ray.put(pickle.dumps(_with_ca_pem(plan), pickle.HIGHEST_PROTOCOL))
    )


def _with_ca_pem(plan: Plan) -> Plan:
    """The plan with the content of its CA bundle, since a node may not have the file."""
    if not (plan.target and (bundle := plan.target.ca_bundle)):
        return plan
    try:
        return replace(plan, target=replace(plan.target, ca_pem=Path(bundle).read_bytes()))
    except OSError as error:
        raise StartError(
            f"Cannot read the CA bundle {bundle}: {error.strerror}. "
            "Point target.ca_bundle at a PEM file."
        ) from None


def _package_sources() -> dict[str, bytes]:
    """The source of each module, by its path from `asyncbench/` on."""
    package = Path(__file__).resolve().parents[2]
    return {
        file.relative_to(package.parent).as_posix(): file.read_bytes()
        for file in package.rglob("*.py")
    }
