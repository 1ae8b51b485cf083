"""`force` keeps a folder's earlier result until there is a new one, and shares it with no run."""

import errno
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import asyncbench as ab
from asyncbench.outputs.base import LoopOutput
from asyncbench.outputs.prompts import Prompts
from asyncbench.results import files
from asyncbench.results.saved.backup import replacing
from tests.e2e.runs import at_endpoint, started, wait_until
from tests.support.cli import asyncbench
from tests.support.figures import codes
from tests.support.server import Server

SPEC = ab.Spec(stage={"users": 1, "requests": 5}, report={"samples": True})
CALLS = {
    "run": ab.run,
    "sweep": ab.sweep,
    "search": lambda spec, **options: ab.search(spec, max=("stage.users", 1, 2), **options),
}


def succeed(request):
    return None


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(params=[("run", "run"), ("sweep", "sweep"), ("run", "search"), ("sweep", "run")])
def force(request, tmp_path):
    """Makes a forced call into a folder that holds a result, which must then be as it was."""
    earlier, later = (CALLS[name] for name in request.param)
    earlier(SPEC, send=succeed, out=tmp_path)
    before = contents(tmp_path)
    yield lambda spec, **options: later(spec, out=tmp_path, force=True, **options)
    assert contents(tmp_path) == before


def test_a_run_that_cannot_start_changes_nothing(force):
    def plain(request):  # with a function, the load needs no process of its own
        return b"{}"

    with pytest.raises(ab.SpecError):
        force(SPEC)
    with socket.socket() as closed, pytest.raises(ab.StartError):
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        force(SPEC.with_overrides({"target.url": url}), body=plain)
    with Server(lambda exchange: exchange.refuse(403, "ExpiredTokenException")) as server:
        with pytest.raises(ab.StartError, match="refused every request"):
            force(at_endpoint(server, {"users": 1, "requests": 5}), body=plain)
        assert server.log


def test_a_stop_before_the_load_changes_nothing(force, monkeypatch):
    warnings = []
    monkeypatch.setattr(Prompts, "warn", lambda prompts, text: warnings.append(text))

    class Stop(LoopOutput):
        async def open(self, caller, stack):
            caller.stop_token.request()

    force(SPEC, send=succeed, outputs=[Stop()])
    assert "keeps its earlier result" in warnings[-1]


def test_a_disk_that_fills_changes_nothing(force, monkeypatch):
    def fill(request):
        monkeypatch.setattr(files.os, "fsync", fail)

    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    try:
        told = force(SPEC, send=fill).verdict.warnings[-1].message
    except ab.ResultError as error:
        told = str(error)
    assert os.strerror(errno.ENOSPC) in told


def test_a_run_replaces_an_experiment_and_an_experiment_a_run(tmp_path):
    ab.sweep(SPEC, send=succeed, out=tmp_path)
    ab.run(SPEC, send=succeed, out=tmp_path, force=True)
    left = {path.name for path in tmp_path.iterdir()}
    assert left == {files.RESULT, files.INTERVALS, files.SAMPLES, files.REPORT}
    ab.sweep(SPEC, send=succeed, out=tmp_path, force=True)
    left = {path.name for path in tmp_path.iterdir()}
    assert left == {"001-r1", files.EXPERIMENT, files.SUMMARY, files.REPORT}


def test_a_forced_run_shares_its_folder_with_none_and_a_kill_loses_nothing(tmp_path, command):
    out = tmp_path / "out"
    old = ab.run(SPEC, send=succeed, out=out)
    samples = old.rows("samples")
    with Server() as server:
        flags = ["--url", server.url, "--rate=50", "-t60", "--force"]
        with started(*flags, folder=tmp_path) as run:
            wait_until(lambda: server.log and not (out / files.RESULT).exists())
            wait_until(lambda: run.seconds_booked() >= 1)
            second = command("run", *flags, "--out=out")
            assert (second.returncode, "in use by another run" in second.stderr) == (2, True)
            for call in CALLS.values():
                with pytest.raises(ab.ResultError, match="in use"):
                    call(SPEC, send=succeed, out=out, force=True)

    killed, kept = ab.load_result(out), ab.load_result(out / "before-force-1")
    assert killed.verdict.status == "interrupted" and killed.started_at > old.started_at
    assert "earlier_result" in codes(killed.verdict.warnings)
    assert (kept, kept.rows("samples")) == (old, samples)
    new = ab.run(SPEC, send=succeed, out=out, force=True)
    assert ab.load_result(out) == new and not list(out.glob("before-force-*"))


def test_of_two_commands_that_start_together_one_is_refused(tmp_path):
    with Server() as server:
        flags = ["run", "--url", server.url, "--users=1", "--requests=5", "--out=out"]
        with ThreadPoolExecutor() as pool:
            both = list(pool.map(lambda _: asyncbench(*flags, cwd=tmp_path), range(2)))
    assert [each.returncode for each in both].count(2) == 1
    assert len(server.log) == ab.load_result(tmp_path / "out").total.ok == 5


def test_a_download_that_fails_changes_nothing(tmp_path):
    ab.sweep(SPEC, send=succeed, out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ConnectionError), replacing(tmp_path):
        (tmp_path / files.INTERVALS).write_bytes(b"part of a job's results")
        raise ConnectionError
    assert contents(tmp_path) == before
