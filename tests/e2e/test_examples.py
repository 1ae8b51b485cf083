"""Every template and example runs."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import asyncbench as ab
from asyncbench.cli.process import exit_for
from asyncbench.reports.views.run_charts import History
from asyncbench.reports.views.tables.server import server_charts
from asyncbench.spec.loading import TEMPLATES
from tests.e2e.runs import sets

EXAMPLES = Path(__file__).parents[2] / "examples"


def tables_of(path):
    return tomllib.loads(path.read_text(encoding="utf-8"))


def run_shortened(path, command, server):
    tables = tables_of(path)
    settings = {f"simulator.{key}": 0.001 for key in ("load_time", "token_time", "latency")}
    if "duration" in tables.get("warmup", ()):
        settings["warmup.duration"] = 0.1
    if "url" in tables.get("target", ()):
        settings["target.url"] = server.url  # were --simulate to fail, the load would come to us
    for index, stage in enumerate(tables["stage"]):
        key, value = ("speed", 300) if "replay" in stage else ("duration", 0.1)
        settings[f"stage.{index}.{key}"] = value
    done = command("run", path, "--simulate", "--json", *sets(settings))
    assert done.stdout, done.stderr
    result = json.loads(done.stdout)
    assert result["total"]["ok"] == result["total"]["requests"] > 0
    assert len(result["stages"]) == len(tables["stage"])
    assert done.returncode == exit_for(result["verdict"]["status"])
    assert server.connections == 0


@pytest.mark.parametrize("template", TEMPLATES)
def test_template(template, command, server):
    assert command("init", template).returncode == 0
    run_shortened(Path("spec.toml"), command, server)


@pytest.mark.parametrize(
    "name",
    [
        path.name
        for path in sorted(EXAMPLES.glob("*.toml"))
        if not tables_of(path).keys() & {"deploy", "sweep", "cluster"}
    ],
)
def test_example(name, command, server):
    run_shortened(EXAMPLES / name, command, server)


def test_the_spike_recovers_when_the_simulators_settings_say():
    durations = {"stage.0.duration": 1, "stage.1.duration": 3, "stage.2.duration": 1}
    shortened = durations | {"simulator.scale_after": 1, "slo.settle": 1}
    result = ab.run(ab.load_spec(EXAMPLES / "spike.toml", shortened), simulate=True)
    [breach] = result.breaches
    assert breach.end_s - breach.start_s == pytest.approx(1 + 1, abs=1)  # as in its comment
    _, filled, scaled = result.extras["scaling"]["events"]
    assert filled["t_s"] == pytest.approx(2, abs=1)
    assert scaled["t_s"] - filled["t_s"] == pytest.approx(1, abs=0.002)
    counters = result.extras["scrape"]["run"]["counters"]
    assert counters["simulator_requests_total"] == result.total.requests == 220
    queue, workers = server_charts(result, History.of(result))
    assert max(filter(None, queue.series[0].values)) > 10
    assert [workers.series[0].values[at] for at in (0, 4)] == [4, 16]
    assert [mark.at for mark in queue.marks] == [filled["t_s"], scaled["t_s"]]


def printed_by(script):
    done = subprocess.run([sys.executable, script], capture_output=True, encoding="utf-8")
    assert done.stderr == ""
    return done.stdout


def test_the_embed_templates_script(command):
    assert "python run.py" in command("init", "embed").stdout
    assert " 1,000 " in printed_by("run.py")


def test_the_embed_examples_script(tmp_path):
    (tmp_path / "embed.py").write_bytes((EXAMPLES / "embed.py").read_bytes())
    spec = (EXAMPLES / "embed.toml").read_text(encoding="utf-8")
    spec = spec.replace('"5s"', '"0.5s"').replace('"../', f'"{EXAMPLES.parent.as_posix()}/')
    (tmp_path / "embed.toml").write_text(spec, encoding="utf-8")
    printed = printed_by(tmp_path / "embed.py")
    assert "a second" in printed
    assert "Stages" in printed
    assert "Errors:" not in printed
