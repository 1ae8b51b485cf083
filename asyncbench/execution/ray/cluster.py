"""A running cluster: joining it, and choosing the nodes that carry the load."""

import logging
import os
import socket
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from asyncbench.core.errors import StartError
from asyncbench.core.plan import Plan, Share
from asyncbench.execution.worker import process_count

_REACH_S = 5
_CLIENT_PORT = 10_001
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
_WHERE = """Run asyncbench on a node of the cluster, with "auto" or the head's HOST:PORT."""
_MOST_NAMED = 10


def connect(address: str) -> None:
    """Joins the cluster at that address. Raises StartError."""
    if find_spec("ray") is None:
        raise StartError(
            "A cluster needs Ray, which is not installed. In asyncbench's folder, run: "
            'pip install ".[ray]"'
        )
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or _auto_address() or address
    if address != "auto":
        _check_address(address)
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        if address == "auto" and "any running Ray instance" in str(error):
            raise StartError(f"No Ray cluster is running on this machine. {_WHERE}") from None
        raise StartError(f"Cannot join the Ray cluster: {summarize(error)}. {_WHERE}") from None


def _auto_address() -> str | None:
    """The address that Ray takes "auto" to mean, which may be of a cluster that has crashed."""
    with suppress(Exception):  # there is none, or this Ray keeps the function elsewhere
        from ray._private.services import canonicalize_bootstrap_address

        return str(canonicalize_bootstrap_address("auto"))
    return None


def _check_address(address: str) -> None:
    """Checks that Ray listens there. Ray retries for minutes, and "local" starts a cluster."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port or (parts.scheme and _CLIENT_PORT)
        if not (host and port and parts.scheme in ("", "ray")):
            raise ValueError
        with socket.create_connection((host, int(port)), _REACH_S) as connection:
            if _is_web_server(connection):
                raise StartError(
                    f"{host}:{port} is a web server, perhaps Ray's dashboard. Give the head's own "
                    "port, usually 6379."
                )
    except ValueError:
        raise StartError(
            'The Ray address must be "auto", the head\'s HOST:PORT (usually port 6379) or '
            "ray://HOST:PORT. Check cluster.ray and RAY_ADDRESS."
        ) from None
    except OSError as error:
        raise StartError(
            f"Cannot reach Ray at {host}:{port}: {error.strerror or error}. "
            "Check the address, and that the cluster is running (`ray status`)."
        ) from None


def _is_web_server(connection: socket.socket) -> bool:
    """Whether an HTTP/1 server answers the greeting of HTTP/2, which is what Ray speaks."""
    try:
        connection.sendall(_HTTP2_GREETING)
        return connection.recv(5) == b"HTTP/"
    except OSError:
        return False


@dataclass(frozen=True, order=True)
class Node:
    host: str
    id: str
    cores: int

    def __str__(self) -> str:
        return f"{self.host} {self.id[:8]}"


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


def name_nodes(nodes: Iterable[Node]) -> str:
    names = [str(node) for node in sorted(set(nodes))]
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return f"{'Nodes' if len(names) > 1 else 'Node'} {', '.join(names[:_MOST_NAMED])}{more}"


def summarize(error: BaseException) -> str:
    """An error in one short line. Ray's own messages run to pages."""
    cause = getattr(error, "cause", None)
    text = repr(cause) if isinstance(cause, Exception) else " ".join(str(error).split())
    return text[:400].rstrip(".") or type(error).__name__
