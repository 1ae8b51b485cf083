"""Ctrl-Z and SIGSTOP: the load stops with the process that asked for it, and goes on with it."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.e2e.runs import is_running, wait_until
from tests.support.cli import COMMAND
from tests.support.server import Server

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs job control")

SPEC = """
target.url = "%s"
stage = {rate = 100, duration = 60}
load.processes = 2
"""
EMBEDDED = "import asyncbench as ab; ab.run(ab.load_spec('spec.toml'), out='out')"


def has_gone_quiet(server):
    before = len(server.log)
    time.sleep(0.3)
    return len(server.log) == before


@pytest.mark.parametrize(
    ("command", "send", "name", "code"),
    [
        ([*COMMAND, "sweep", "spec.toml", "--vary=load.seed=1,2"], os.killpg, "SIGTSTP", 130),
        ([sys.executable, "-c", EMBEDDED], os.kill, "SIGSTOP", 0),
    ],
    ids=["ctrl-z at a sweep", "sigstop at a program"],
)
def test_the_load_stops_and_goes_on(command, send, name, code, tmp_path):
    with Server() as server:
        (tmp_path / "spec.toml").write_text(SPEC % server.url, encoding="utf-8")
        job = psutil.Popen(command, cwd=tmp_path, stdin=subprocess.DEVNULL, process_group=0)
        try:
            wait_until(lambda: len(server.log) >= 10)
            workers = job.children()
            send(job.pid, signal.Signals[name])
            wait_until(lambda: has_gone_quiet(server), 20)
            assert job.status() == psutil.STATUS_STOPPED and all(map(is_running, workers))
            sent = len(server.log)
            send(job.pid, signal.SIGCONT)
            wait_until(lambda: len(server.log) >= sent + 10)
            os.killpg(job.pid, signal.SIGINT)
            assert job.wait(40) == code
        finally:
            if job.poll() is None:
                job.kill()
                job.wait()

    assert len(workers) == 2 and not any(map(is_running, workers))
