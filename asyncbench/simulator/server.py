"""Serves the simulated runtime on a loopback port."""

import asyncio
import contextlib
import gc
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from aiohttp import web

from asyncbench.core.aio import new_loop
from asyncbench.core.errors import StartError
from asyncbench.core.processes import raise_open_file_limit
from asyncbench.simulator.runtime import Runtime
from asyncbench.simulator.settings import ACCESS_KEY_ID, SECRET_ACCESS_KEY, Settings
from asyncbench.simulator.signatures import Verifier

_HOST = "127.0.0.1"
_BACKLOG = 65_535
_OPEN_FILES = 128 * 10_240  # halving it leads to macOS's lowest ceiling


def serve(settings: Settings, port: int, on_ready: Callable[[str], None]) -> None:
    """Serves until SIGINT or SIGTERM. Port 0 picks a free one; `on_ready` is given the URL."""
    secrets = {ACCESS_KEY_ID: SECRET_ACCESS_KEY}
    key_id, secret = os.getenv("AWS_ACCESS_KEY_ID"), os.getenv("AWS_SECRET_ACCESS_KEY")
    if key_id and secret:
        secrets[key_id] = secret
    runtime = Runtime(settings, Verifier(secrets, accept_unknown_keys=True))

    async def until_signalled() -> None:
        stop = asyncio.Event()
        # Windows has no such handlers; there Ctrl-C arrives as KeyboardInterrupt.
        with contextlib.suppress(NotImplementedError):
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with listening(runtime, port) as url:
            on_ready(url)
            await stop.wait()

    with contextlib.suppress(KeyboardInterrupt):
        run_as_server(until_signalled())


@contextlib.asynccontextmanager
async def listening(runtime: Runtime, port: int) -> AsyncIterator[str]:
    """Serves on the running loop, and gives the URL."""
    listener = _bind(port)
    http = web.Server(
        runtime.handle, handler_cancellation=True, access_log=None, auto_decompress=False
    )
    server = await asyncio.get_running_loop().create_server(http, sock=listener, backlog=_BACKLOG)
    try:
        yield f"http://{_HOST}:{listener.getsockname()[1]}"
    finally:
        server.close()
        for connection in http.connections:
            connection.force_close()
        await runtime.close()


def run_as_server(main: Coroutine[Any, Any, None]) -> None:
    """Runs `main` in a process that has no other job, and so may be tuned for this one."""
    raise_open_file_limit(_OPEN_FILES)
    # A collection stalls every reply: make them rare, and spare them the imported modules.
    gc.freeze()
    gc.set_threshold(50_000)
    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(main)


def _bind(port: int) -> socket.socket:
    fix = "Choose another with --port, or --port 0 for any free one."
    if not 0 <= port <= 65_535:
        raise StartError(f"There is no port {port}: ports run up to 65535. {fix}")
    try:
        return socket.create_server((_HOST, port), backlog=_BACKLOG)
    except OSError as error:
        reason = os.strerror(error.errno) if os.name == "posix" and error.errno else error
        raise StartError(f"The simulator cannot listen on port {port}: {reason}. {fix}") from error
