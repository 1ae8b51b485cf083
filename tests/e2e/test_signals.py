"""Ctrl-C and SIGTERM at each moment of a run."""

import os
import signal
import sys
import threading
import time
from signal import SIGINT, SIGTERM

import pytest

import asyncbench
from asyncbench.reports.formats import FORMATS, write_report
from tests.e2e.runs import is_running, sets, started, wait_until, with_startup_code
from tests.support.figures import outcomes
from tests.support.server import Server, answer_after

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

# Holds the command among its first imports, until the test takes the file away.
SLOW_IMPORTS = """
import os, sys, time

def hold(event, details):
    if event == "import" and details[0] == "typer":
        open("importing", "w").close()
        while os.path.exists("importing"):
            time.sleep(0.01)

sys.addaudithook(hold)
"""


def assert_interrupted(run, family):
    assert run.wait() == 130
    assert not any(map(is_running, family))
    assert run.result.verdict.status == "interrupted"
    assert "INTERRUPTED" in run.stdout
    assert (run.out / "report.html").exists()


@pytest.mark.parametrize("times", [1, 2])
def test_during_the_imports(times, tmp_path):
    env = with_startup_code(tmp_path, SLOW_IMPORTS)
    with (
        Server() as server,
        started("--url", server.url, "-u1", "-t60", folder=tmp_path, env=env) as run,
    ):
        wait_until((tmp_path / "importing").exists)
        for number in (SIGINT, SIGTERM)[:times]:
            run.process.send_signal(number)
        (tmp_path / "importing").unlink()
        assert run.wait() == 130

    assert server.connections == 0
    if times == 1:
        assert_interrupted(run, [])
        assert run.result.total.requests == 0
        for name in FORMATS:
            write_report(run.result, name, tmp_path / name)


def test_while_the_credentials_are_awaited(tmp_path):
    (tmp_path / "config").write_text(
        "[profile slow]\ncredential_process = sleep 60\n", encoding="utf-8"
    )
    env = os.environ | {"AWS_CONFIG_FILE": str(tmp_path / "config")}
    with Server() as server:
        target = sets({"target.endpoint_url": server.url, "target.profile": "slow"})
        flags = ["--endpoint-name=mme", "-u2", "-t60", "--processes=2", *target]
        with started(*flags, folder=tmp_path, env=env) as run:
            wait_until(lambda: len(run.family()) == 4)
            family = run.family()
            run.process.send_signal(SIGTERM)
            assert_interrupted(run, family)

    assert server.log == []


@pytest.mark.parametrize(
    ("number", "processes", "warmup"),
    [
        (SIGINT, 2, {"warmup.each_model": 1000, "models.names": ["a"], "request.path": "/{model}"}),
        (SIGTERM, 1, {"warmup.duration": 60}),
        (SIGINT, 1, {}),
        (SIGTERM, 2, {}),
    ],
)
def test_in_the_warm_up_or_a_stage(number, processes, warmup, tmp_path):
    flags = ["--rate=50", "-t60", f"--processes={processes}", *sets(warmup)]
    with (
        Server(answer_after(0.05)) as server,
        started("--url", server.url, *flags, folder=tmp_path) as run,
    ):
        wait_until(lambda: len(server.log) >= 10)
        family = run.family()
        run.process.send_signal(number)
        assert_interrupted(run, family)

    assert len(family) == processes
    stats = run.result.warmup if warmup else run.result.total
    assert outcomes(stats) == {"ok": len(server.log)}
    assert 0 < stats.duration_s < 30
    assert bool(run.result.total.requests) != bool(warmup)


def test_in_the_drain_the_first_signal_waits_for_replies(tmp_path):
    release = threading.Event()

    def held(exchange):
        release.wait(60)
        exchange.reply()

    with (
        Server(held) as server,
        started("--url", server.url, "--rate=10", "-t0.5", folder=tmp_path) as run,
    ):
        wait_until(lambda: "draining" in run.stderr)
        family = run.family()
        run.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "Stopping" in run.stderr)
        release.set()
        assert_interrupted(run, family)

    assert outcomes(run.result.total) == {"ok": 5}


@pytest.mark.parametrize("is_stuck", [False, True])
def test_a_second_signal_cancels_and_more_of_them_lose_nothing(is_stuck, tmp_path):
    with (
        Server(answer_after(None)) as server,
        started("--url", server.url, "-u4", "-t60", "--processes=2", folder=tmp_path) as run,
    ):
        wait_until(lambda: len(server.log) == 4)
        family = run.family()
        if is_stuck:
            family[0].suspend()
        run.process.send_signal(SIGINT)
        wait_until(lambda: "Stopping" in run.stderr)
        deadline = time.monotonic() + 20
        while run.process.poll() is None:
            assert time.monotonic() < deadline
            run.process.send_signal(SIGINT)
            time.sleep(0.02)
        assert_interrupted(run, family)

    result = asyncbench.load_result(run.out)
    assert result.drain_s < 4.5
    # On a starved machine, a sound worker too may answer too late.
    kept = sum(not worker.lost for worker in result.workers)
    assert kept in ((0, 1) if is_stuck else (1, 2))
    assert result.total.outcomes["cancelled"] == result.total.requests >= 2 * kept
