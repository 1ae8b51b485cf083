"""Keeps the right actors on each live node, from run to run."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ray

from asyncbench.core.errors import StartError
from asyncbench.core.plan import Plan, Share
from asyncbench.execution.ray import actor
from asyncbench.execution.ray.nodes import Node, eligible_nodes, name_nodes, placement
from asyncbench.execution.ray.payload import pack_plan, package_sources
from asyncbench.execution.ray.remote_worker import RemoteWorker


class Actors:
    def __init__(self) -> None:
        ray.cloudpickle.register_pickle_by_value(actor)
        # They reserve no CPU: a full node, or a head that offers none, must still take them.
        options = {"num_cpus": 0, "max_concurrency": 3, "enable_task_events": False}
        self._class = ray.remote(**options)(actor.AsyncbenchWorker)
        self._sources = ray.put(package_sources())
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

    async def upload(self, plan: Plan) -> Any:
        """Puts the plan in Ray's object store, from which each node fetches it once."""
        return await asyncio.to_thread(lambda: ray.put(pack_plan(plan)))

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
