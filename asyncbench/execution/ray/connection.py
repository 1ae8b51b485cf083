"""Joins a cluster that is already running. It blocks, and is for a process of our own."""

import logging
import os
import socket
from contextlib import suppress
from importlib.util import find_spec
from urllib.parse import urlsplit

from asyncbench.core.errors import StartError

_REACH_S = 5
_CLIENT_PORT = 10_001
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
_WHERE = "Run asyncbench on one of the cluster's nodes, with --ray auto or the head's HOST:PORT."


def connect(address: str) -> None:
    """Raises StartError."""
    if find_spec("ray") is None:
        raise StartError(
            "A cluster needs Ray, which is not installed. In asyncbench's folder, run: "
            'pip install ".[ray]"'
        )
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or _last_started() or address
    if address != "auto":
        _reach(address)
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        if address == "auto" and "any running Ray instance" in str(error):
            raise StartError(f"No Ray cluster is running on this machine. {_WHERE}") from None
        raise StartError(f"Cannot join the Ray cluster: {gist(error)}. {_WHERE}") from None


def gist(error: BaseException) -> str:
    """Ray's messages run to pages."""
    cause = getattr(error, "cause", None)
    text = repr(cause) if isinstance(cause, Exception) else " ".join(str(error).split())
    return text[:400].rstrip(".") or type(error).__name__


def _last_started() -> str | None:
    """What "auto" means to Ray, which goes on naming a cluster that has crashed."""
    with suppress(Exception):  # there is none, or this Ray keeps the function elsewhere
        from ray._private.services import canonicalize_bootstrap_address

        return str(canonicalize_bootstrap_address("auto"))
    return None


def _reach(address: str) -> None:
    """Ray would retry a dead address for minutes, and answer "local" by starting a cluster."""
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
            "ray://HOST:PORT. Check --ray, cluster.ray and RAY_ADDRESS."
        ) from None
    except OSError as error:
        raise StartError(
            f"Cannot reach Ray at {host}:{port}: {error.strerror or error}. "
            "Check the address, and that the cluster is running (`ray status`)."
        ) from None


def _is_web_server(connection: socket.socket) -> bool:
    """Ray speaks HTTP/2, whose greeting an HTTP/1 server refuses aloud."""
    try:
        connection.sendall(_HTTP2_GREETING)
        return connection.recv(5) == b"HTTP/"
    except OSError:
        return False
