"""Which nodes carry the load, and each worker's part of it."""

import socket
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from asyncbench.core.errors import StartError
from asyncbench.core.plan import Plan, Share
from asyncbench.execution.worker import process_count

_MOST_NAMED = 10


@dataclass(frozen=True, order=True)
class Node:
    host: str
    id: str
    cores: int

    def __str__(self) -> str:
        return f"{self.host} {self.id[:8]}"


def name_nodes(nodes: Iterable[Node]) -> str:
    names = [str(node) for node in sorted(set(nodes))]
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return f"{'Nodes' if len(names) > 1 else 'Node'} {', '.join(names[:_MOST_NAMED])}{more}"


def eligible_nodes(listed: Iterable[Mapping[str, Any]], plan: Plan) -> list[Node]:
    """The nodes that may carry load, among those that `ray.nodes()` listed. Raises StartError."""
    assert plan.cluster
    nodes = sorted(
        Node(each["NodeManagerHostname"], each["NodeID"], int(each["Resources"].get("CPU", 0)))
        for each in listed
        if each["Alive"]
        and not (plan.cluster.exclude_head and "node:__internal_head__" in each["Resources"])
    )
    if not nodes:
        raise StartError(
            "The Ray cluster has no live node besides its head. Add one, or set "
            "cluster.exclude_head = false."
            if plan.cluster.exclude_head
            else "The Ray cluster has no live node. See `ray status`."
        )
    elsewhere = [node for node in nodes if node.host != socket.gethostname()]
    if elsewhere and plan.metadata.simulated:
        raise StartError(
            f"{name_nodes(elsewhere)}: not on this machine, and the simulator listens only here. "
            "Simulate without a cluster, or give the cluster a real target."
        )
    return nodes


def placement(nodes: Sequence[Node], plan: Plan) -> list[tuple[Node, int, Share]]:
    """Each worker's node, its place on that node, and its share."""
    assert plan.cluster
    counts = {node: process_count(plan, max(1, node.cores)) for node in nodes}
    # Round-robin, so that a few users, or neighbouring requests, are spread over the nodes.
    places = sorted((place, node) for node, count in counts.items() for place in range(count))
    return [
        (node, place, Share(worker, place, counts[node]))
        if plan.cluster.per_node
        else (node, place, Share(worker, worker, len(places)))
        for worker, (place, node) in enumerate(places)
    ]
