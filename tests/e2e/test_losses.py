"""Processes that die or dawdle, and disks that refuse."""

import sys

import pytest

import asyncbench
from tests.e2e.runs import (
    SMALL_DISK,
    at_url,
    is_running,
    sets,
    started,
    wait_until,
    with_startup_code,
)
from tests.support import cli
from tests.support.figures import codes, outcomes
from tests.support.server import Server, answer_after

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")

SECOND_WORKER_IS_LATE = """
import os, sys, time

if "asyncbench.execution.worker_main" in sys.orig_argv:
    try:
        os.mkdir("first")
    except FileExistsError:
        time.sleep(1.5)
        os.mkdir("late")
"""


def test_a_killed_run_is_rebuilt_and_its_workers_stop(tmp_path):
    flags = ["--rate=50", "-t60", "--processes=2"]
    with Server() as server, started("--url", server.url, *flags, folder=tmp_path) as run:
        wait_until(lambda: run.seconds_booked() >= 2)
        workers = run.family()
        run.process.kill()
        wait_until(lambda: not any(map(is_running, workers)), 10)

    assert len(workers) == 2
    result, seconds = asyncbench.load_result(run.out), run.seconds_booked()
    assert result.verdict.status == "interrupted"
    assert 50 * (seconds - 1) <= result.total.ok <= len(server.log)
    assert result.stages[0].duration_s == seconds
    assert result.timeline[0].offered == 50
    report = cli.asyncbench("report", run.out, cwd=tmp_path)
    assert (report.returncode, report.stdout) == (0, asyncbench.render(result, "text"))


def test_a_lost_worker_ends_the_run_and_keeps_its_figures(tmp_path):
    load = ["-u2", "--requests=100000"]
    with (
        Server(answer_after(0.02)) as server,
        started("--url", server.url, *load, "--processes=2", folder=tmp_path) as run,
    ):
        wait_until(lambda: run.seconds_booked() >= 1)
        run.family()[0].kill()
        assert run.wait() == 3

    result = run.result
    assert "worker_lost" in codes(result.verdict.reasons)
    assert sorted(worker.lost for worker in result.workers) == [False, True]
    assert all(worker.ok for worker in result.workers)
    assert result.total.ok == sum(worker.ok for worker in result.workers) <= len(server.log)
    assert result.total.duration_s < 15


def test_a_late_worker_delays_the_one_shared_start(tmp_path):
    env = with_startup_code(tmp_path, SECOND_WORKER_IS_LATE)
    flags = ["--rate=100", "-t1", "--processes=2"]
    was_early = []

    def script(exchange):
        was_early.append(not (tmp_path / "late").exists())
        exchange.reply()

    with (
        Server(script) as server,
        started("--url", server.url, *flags, folder=tmp_path, env=env) as run,
    ):
        run.wait()

    assert was_early == [False] * 100
    assert [worker.ok for worker in run.result.workers] == [50, 50]
    assert (run.result.total.duration_s, run.result.timeline[0].offered) == (1, 100)


def test_a_disk_that_is_full_already_is_refused_before_any_load(tmp_path):
    env = with_startup_code(tmp_path, SMALL_DISK % 0)
    with Server() as server:
        done = cli.asyncbench("run", "--url", server.url, "-u1", "-t1", cwd=tmp_path, env=env)

    assert (done.returncode, server.connections) == (2, 0)
    assert "Cannot write to results" in done.stderr
    assert not (tmp_path / "results").exists()


def test_a_disk_that_fills_costs_the_files_but_not_the_summary(tmp_path):
    env = with_startup_code(tmp_path, SMALL_DISK % 1000)
    flags = ["-u2", "--requests=123", "--out=out", "--csv=old", *sets({"report.samples": True})]
    with Server(answer_after(0.02)) as server:
        done = cli.asyncbench("run", "--url", server.url, *flags, cwd=tmp_path, env=env)

    assert (done.returncode, len(server.log)) == (0, 123)
    assert " 123 " in done.stdout
    assert "intervals.jsonl is incomplete" in done.stdout
    assert "samples.jsonl is incomplete" in done.stdout
    assert "could not be saved" in done.stderr
    assert "Traceback" not in done.stderr
    left = {path.name for path in (tmp_path / "out").iterdir()}
    assert left == {"intervals.jsonl", "samples.jsonl"}


def test_a_result_is_kept_when_only_its_page_does_not_fit(tmp_path):
    env = with_startup_code(tmp_path, SMALL_DISK % 20_000)
    with (
        Server() as server,
        started("--url", server.url, "-u1", "--requests=5", folder=tmp_path, env=env) as run,
    ):
        assert run.wait() == 0

    assert run.result.total.ok == 5
    assert "report.html could not be saved" in run.stderr


@pytest.mark.parametrize("unique", ["message", "code"])
async def test_errors_with_unique_text_are_grouped(unique, tmp_path):
    def half_fail(exchange):
        code = f"Error{exchange.index}" if unique == "code" else "InternalFailure"
        if exchange.index % 2:
            exchange.reply(500, b"\xff\xfe id %d" % exchange.index, {"x-amzn-ErrorType": code})
        else:
            exchange.reply()

    with Server(half_fail) as server:
        result = await asyncbench.run_async(at_url(server, {"users": 1, "requests": 2000}))

    assert outcomes(result.total) == {"ok": 1000, "http_error": 1000}
    assert sum(error.count for error in result.error_details) == 1000
    if unique == "message":
        assert [error.message for error in result.error_details] == ["\ufffd\ufffd id 1"]
    else:
        assert len(result.error_details) <= 101
    result.save(tmp_path)
    assert asyncbench.load_result(tmp_path).error_details == result.error_details
