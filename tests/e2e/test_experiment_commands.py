"""The real command and the library, with real workers, against the simulator and a real server."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import asyncbench as library
from asyncbench.cli.commands.experiments import parse_vary
from asyncbench.results.experiment import load_experiment
from tests.experiments.virtual import result_of, spec_of
from tests.support.cli import COMMAND, asyncbench
from tests.support.runs import Server as VirtualServer
from tests.support.server import Server

EXAMPLES = Path(__file__).parents[2] / "examples"


def sets(*assignments):
    return [part for each in assignments for part in ("--set", each)]


def test_vary_splits_at_the_commas_between_values():
    assert parse_vary(["a=[0,10], 5,1s", "b=\"x,y\",it's,o'k", "c={d=[1,2],e='],'},true"]) == {
        "a": [[0, 10], 5, "1s"],
        "b": ["x,y", "it's", "o'k"],
        "c": [{"d": [1, 2], "e": "],"}, True],
    }
    for bad in (["a"], ["a=1,,2"], ["=1"], ["a=1", "a=2"]):
        with pytest.raises(library.SpecError, match="--vary"):
            parse_vary(bad)


def test_the_workers_example_gives_a_line_for_each_run(tmp_path):
    short = sets("stage.requests_per_user=2", "warmup.requests_per_user=1", "target.endpoint=one")
    options = [*short, "--vary", "stage.users=4,128", "--repeat", 1, "--out", "out", "--simulate"]
    done = asyncbench("sweep", EXAMPLES / "sweep-workers.toml", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Run 4 of 4, about" in done.stderr
    _, *lines = asyncbench("report", "out", "--format", "line", cwd=tmp_path).stdout.splitlines()
    rows = [line.split(",") for line in lines]
    assert [(row[1], row[6], row[7]) for row in rows] == [("4", "8", "0"), ("128", "256", "0")] * 2
    assert float(rows[2][8]) == pytest.approx(4 * float(rows[0][8]), rel=0.05)


def test_the_cache_example_thrashes_once_the_models_outnumber_the_cache(tmp_path):
    short = sets("stage.requests=40", "simulator.cache=20", "slo.require=p50 < 190ms")
    options = [*short, "--vary", "models.count=20,80", "--set", "load.seed=1", "--simulate"]
    example = EXAMPLES / "sweep-model-cache.toml"
    done = asyncbench("sweep", example, *options, "--json", "--quiet", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    fits, thrashes = (run["total"]["latency_ms"] for run in json.loads(done.stdout)["runs"])
    assert fits["p50"] < 200 <= thrashes["p50"]


def gate(folder, *arguments):
    """Returns the exit code of examples/ci-gate.sh, and its report."""
    if not shutil.which("sh"):
        pytest.skip("the example is a shell script")
    short = [*sets("stage.requests=100", "stage.rate=1000", "warmup.duration=0"), "--repeat", "3"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", EXAMPLES / "ci-gate.sh", *arguments, "--simulate", *short],
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
    )
    return done.returncode, (folder / "results/gate/comparison.md").read_text(encoding="utf-8")


def test_the_gate_example_compares_two_sides_that_take_turns(tmp_path):
    code, report = gate(tmp_path, "live", "candidate")
    # Runs this short are noisy, so any verdict will do if the exit code agrees with it.
    assert report.splitlines()[0].endswith({0: "passed", 1: "failed", 3: "inconclusive"}[code])
    assert "3 new runs against 3 base runs" in report
    runs = load_experiment(tmp_path / "results/gate/runs").runs
    assert [run.values["target.endpoint"] for run in runs] == ["live", "candidate"] * 3


def test_the_gate_example_fails_when_both_sides_miss_the_slo(tmp_path):
    code, report = gate(tmp_path, "same", "same", *sets('slo.require=["requests > 100"]'))
    assert code == 1
    assert "SLO was missed" in report


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_keeps_the_finished_runs_and_resume_finds_them(tmp_path):
    def script(exchange):
        if exchange.path == "/b" and not interrupted:
            interrupted.append(command.send_signal(signal.SIGINT))
        exchange.reply()

    interrupted = []
    with Server(script) as server:
        spec = f'target.url = "{server.url}"\nstage = {{ rate = 5, requests = 5 }}'
        (tmp_path / "paths.toml").write_text(spec, encoding="utf-8")
        arguments = ["sweep", "paths.toml", "--vary", "request.path=/a,/b", "--quiet"]
        command = subprocess.Popen([*COMMAND, *arguments], cwd=tmp_path, stdout=subprocess.DEVNULL)
        assert command.wait(60) == 130
        [folder] = (tmp_path / "results").iterdir()
        assert [run.status for run in load_experiment(folder).runs][1:] == ["interrupted"]
        server.log.clear()
        assert asyncbench(*arguments, "--resume", cwd=tmp_path).returncode == 0
        assert [exchange.path for exchange in server.log] == ["/b"] * 5
    assert [run.total.ok for run in load_experiment(folder).runs] == [5, 5]


def test_a_hopeless_search_is_cut_short_and_exits_1(tmp_path):
    spec = 'stage = { rate = 1, duration = "1m" }\nsimulator.error_rate = 1'
    (tmp_path / "broken.toml").write_text(spec, encoding="utf-8")
    options = ["--max", "stage.rate=50..2000", "--simulate", "--json"]
    done = asyncbench("search", "broken.toml", *options, cwd=tmp_path)
    found = json.loads(done.stdout)
    assert (done.returncode, found["best"]) == (1, None)
    assert all(0 < run["total"]["requests"] < 1500 for run in found["runs"])
    assert "cut short" in done.stderr


def test_compare_exits_by_its_verdict(tmp_path):
    spec = spec_of(stage={"rate": 500, "duration": 1})
    for name, ms in ("base", 20), ("new", 30):
        result_of(spec, VirtualServer(lambda call, ms=ms: ms)).save(tmp_path / name)
    rule = ["--require", "p99 <= +10%"]
    done = asyncbench("compare", "base", "new", *rule, "--output", "c.html", cwd=tmp_path)
    assert (done.returncode, "FAILED" in done.stdout) == (1, True)
    assert (tmp_path / "c.html").read_text(encoding="utf-8").lower().startswith("<!doctype")
    done = asyncbench("compare", "new", "base", *rule, "--json", cwd=tmp_path)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (0, "passed")


async def test_the_library_works_in_a_running_loop_and_leaves_nothing(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    spec = spec_of(stage={"users": 2, "requests": 6})
    swept = library.sweep(spec, {"stage.requests": range(4, 6)}, simulate=True)
    assert [(row["ok"], row["dir"]) for row in swept.rows()] == [(4, None), (5, None)]
    spec = spec.with_overrides({"simulator.workers": 4, "simulator.queue": 0})
    spec = spec.with_overrides({"stage.requests_per_user": 1, "simulator.latency": "300ms"})
    found = library.search(spec, max=("stage.users", 4, 5), simulate=True)
    assert (found.best, found.first_failing, found.limited_by) == (4, 5, "slo")
    assert ([*tmp_path.iterdir()], capfd.readouterr()) == ([], ("", ""))
    with pytest.raises(library.SpecError, match="one of max and min"):
        library.search(spec)
    with pytest.raises(library.SpecError, match="load_spec"):
        library.sweep("spec.toml")
