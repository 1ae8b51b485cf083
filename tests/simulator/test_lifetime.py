import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from asyncbench.core.errors import StartError
from asyncbench.simulator import process
from asyncbench.simulator.process import SimulatorProcess
from asyncbench.simulator.server import listening
from asyncbench.simulator.settings import Settings
from tests.simulator.clients import boto_client, invoke

pytestmark = pytest.mark.skipif(os.name != "posix", reason="looks at sessions and descriptors")

STAND_ALONE = """
from asyncbench.simulator.server import Settings, serve
serve(Settings(), 0, lambda url: print(url, flush=True))
"""


@pytest.fixture
def children(monkeypatch):
    """Records the simulators that a test starts, and checks that nothing is left of them."""
    started, spawn = [], process._spawn

    def record():
        started.append(spawn())
        return started[-1]

    monkeypatch.setattr(process, "_spawn", record)
    threads = set(threading.enumerate())
    yield started
    for child in started:
        assert not psutil.pid_exists(child.pid)
        assert child.stdin.closed and child.stdout.closed
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize("delay", [0, 0.05])
async def test_cancelling_the_start_leaves_nothing(children, delay):
    async def hold():
        async with SimulatorProcess():
            await asyncio.Event().wait()

    task = asyncio.create_task(hold())
    await asyncio.sleep(delay)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert len(children) == 1
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_cancelled_command_does_not_answer_the_next(simulator):
    await simulator.reset(Settings())
    command = asyncio.create_task(simulator.counts())
    await asyncio.sleep(0)
    command.cancel()
    await asyncio.wait([command])
    await simulator.counts()
    invoke(boto_client(simulator.url))
    assert (await simulator.counts()).requests == 1


async def test_it_keeps_apart_from_the_user_and_ends_with_its_pipe(children, tmp_path, monkeypatch):
    for name in ("random.py", "asyncbench.py"):
        (tmp_path / name).write_text("raise SystemExit('mine')", encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("")

    async def use():
        async with SimulatorProcess():
            (child,) = children
            assert os.getsid(child.pid) == child.pid
            child.stdin.close()
            assert child.wait(timeout=60) == 0

    with ThreadPoolExecutor(1) as other_thread:
        runner = asyncio.Runner(loop_factory=asyncio.SelectorEventLoop)
        other_thread.submit(runner.run, use()).result()
        other_thread.submit(runner.close).result()


async def test_a_failure_to_start_names_its_cause(children, tmp_path, monkeypatch):
    (tmp_path / "aiohttp.py").write_text("raise ImportError('half installed')", encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(StartError, match="ImportError: half installed"):
        await SimulatorProcess().__aenter__()
    monkeypatch.setattr(sys, "executable", str(tmp_path / "no-python"))
    with pytest.raises(StartError, match="no-python"):
        await SimulatorProcess().__aenter__()


async def test_a_port_that_cannot_be_had_is_a_start_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for port in (taken.getsockname()[1], 70_000):
            with pytest.raises(StartError, match=f"port {port}.*--port"):
                await listening(None, port).__aenter__()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stand_alone_it_checks_the_keys_that_it_knows(stop):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([sys.executable, "-c", STAND_ALONE], **pipes) as server:
        try:
            url = server.stdout.readline().strip()
            for keys, status in {
                ("simulator", "simulator-secret"): 200,
                ("simulator", "wrong"): 403,
                ("testing", "testing-secret"): 200,
                ("testing", "wrong"): 403,
                ("stranger", "anything"): 200,
            }.items():
                client = boto_client(url, keys, token="token", region="ap-south-1")
                assert invoke(client)[0] == status, keys
            server.send_signal(stop)
            assert server.communicate(timeout=60) == ("", "")
            assert server.returncode == 0
        finally:
            server.kill()
