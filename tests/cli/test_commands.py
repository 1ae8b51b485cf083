"""`check`, `init`, `demo`, `simulate` and `report`."""

import json
import re
import subprocess
import sys
from pathlib import Path

import boto3
import pytest

import asyncbench
from asyncbench.reports.formats import FORMATS
from asyncbench.spec.model import json_schema
from tests.e2e.runs import sets
from tests.support.cli import COMMAND

SAVED = Path(__file__).parents[1] / "fixtures/format-1"


def write_spec(server):
    Path("a.toml").write_text(
        f"""
        target = {{ endpoint = "mme", endpoint_url = "{server.url}" }}
        request.body = "four"
        models.names = ["only.tar.gz"]
        stage = [{{ name = "climb", rate = [0, 100], duration = "1m" }}]
        """,
        encoding="utf-8",
    )
    return "a.toml"


def test_help_imports_nothing_heavy():
    arguments = [sys.executable, "-X", "importtime", "-m", "asyncbench", "--help"]
    done = subprocess.run(arguments, capture_output=True, encoding="utf-8", check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "botocore", "aiohttp", "plotly", "asyncbench.spec.model"}
    assert "demo" in done.stdout


def test_check_prints_the_plan_and_sends_nothing(command, server):
    done = command("check", write_spec(server), "--set", "load.retries=2")
    assert (done.returncode, server.connections) == (0, 0)
    assert re.search(r"climb +0 to 100/s +60 s +3,000 +yes", done.stdout)
    for fact in ("endpoint mme", "1 body of 4 bytes", "retries 2", "error_rate < 1%"):
        assert fact in done.stdout


@pytest.mark.parametrize("transport", ["native", "aiobotocore"])
@pytest.mark.parametrize(
    ("status", "error", "code", "told"),
    [
        (200, "", 0, "ok, "),
        (424, "ModelError", 1, "model_error, "),
        (403, "AccessDeniedException", 4, "sagemaker:InvokeEndpoint"),
    ],
)
def test_a_probe_sends_one_request_and_shows_the_reply(
    status, error, code, told, transport, command, server
):
    server.script = lambda exchange: exchange.refuse(status, error, "the very words")
    done = command("check", write_spec(server), "--probe", f"--set=target.transport={transport}")
    assert (done.returncode, [exchange.body for exchange in server.log]) == (code, [b"four"])
    for words in (told, "Probe of only.tar.gz", f"status {status}", "the very words"):
        assert words in done.stdout


def test_a_probe_times_out_and_keeps_a_reply_from_steering_the_terminal(command, server):
    probe = ("check", write_spec(server), "--probe")
    server.script = lambda exchange: exchange.reply(200, b"\x1b[2J\xff" + b"x" * 100_000)
    shown = command(*probe).stdout
    assert "\\x1b[2J" in shown
    assert len(shown) < 4000
    server.script = lambda exchange: exchange.sleep()
    done = command(*probe, "--set=load.timeout=0.2")
    assert done.returncode == 1
    assert "timeout" in done.stdout.partition("Probe of")[2]


def test_a_probe_of_a_simulated_stream_shows_its_tokens(command):
    command("init", "llm-stream")
    done = command("check", "spec.toml", "--probe", "--simulate", "--set=simulator.tokens=3")
    assert done.returncode == 0
    assert "3 tokens" in done.stdout
    assert "\n  data: {" in done.stdout


def test_init_overwrites_only_by_force(command):
    Path("payload.json").write_bytes(b"mine")
    refused = command("init")
    assert (refused.returncode, Path("payload.json").read_bytes()) == (2, b"mine")
    assert not Path("spec.toml").exists()
    assert command("init", "--force").returncode == 0
    assert Path("payload.json").read_bytes() != b"mine"
    assert "llm-stream" in command("init", "llm").stderr


def test_the_demo_loads_cold_models_and_then_passes_the_limit(command, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    shorter = {"stage.duration": 0.3, "simulator.load_time": 0.1, "simulator.queue": 20}
    done = command("demo", "--json", *sets(shorter))
    result = json.loads(done.stdout)
    assert (result["simulated"], result["warmup"]["requests"]) == (True, 12)
    assert min(model["first_latency_ms"] for model in result["by_model"].values()) >= 100
    assert result["stages"][-1]["outcomes"]["throttled"] > 0


def test_simulate_serves_boto3_until_it_is_stopped():
    arguments = [*COMMAND, "simulate", "--port=0", "--set=simulator.error_rate=1"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
            client = boto3.client("sagemaker-runtime", endpoint_url=url)
            with pytest.raises(client.exceptions.ModelError):
                client.invoke_endpoint(EndpointName="any", Body=b"{}")
            client.close()
            process.terminate()
            assert process.wait(30) in (0, 130) or sys.platform == "win32"
        finally:
            process.kill()


def test_simulate_names_a_port_that_is_taken(command, server):
    done = command("simulate", "--port", server.port)
    assert done.returncode == 4
    assert str(server.port) in done.stderr


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "locust"])
def test_report_gives_the_same_on_stdout_and_in_a_file(name, command):
    shown = command("report", SAVED, "--format", name)
    written = command("report", SAVED, "--format", name, "--output", "new/file")
    assert (shown.returncode, written.returncode, written.stdout) == (0, 0, "")
    expected = asyncbench.render(asyncbench.load_result(SAVED), name)
    assert Path("new/file").read_bytes().decode() == expected
    assert shown.stdout.splitlines() == expected.splitlines()


def test_locusts_files_need_a_prefix(command):
    refused = command("report", SAVED, "--format=locust")
    assert (refused.returncode, "--output" in refused.stderr) == (2, True)
    assert command("report", SAVED, "--format=locust", "--output=old").returncode == 0
    assert len(list(Path().glob("old_*.csv"))) == 4


@pytest.mark.parametrize(
    ("arguments", "told"),
    [(["gone"], "Check the path"), (["."], "holds neither"), ([SAVED, "--format=pdf"], "junit")],
)
def test_report_explains_what_it_cannot_do(arguments, told, command):
    done = command("report", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert told in done.stderr


def test_check_previews_a_command_line_of_run(command):
    line = ["--url", "http://127.0.0.1:9/x", "-u", 6, "-r", 2, "-t", "90s", "--slo", "p50 < 1s"]
    done = command("check", *line, "--headless", "--csv", "old/x", "--out", "here", "--web", 0)
    assert done.returncode == 0
    assert all(part in done.stdout for part in ("6 users, spawn rate 2", "90 s", "p50 < 1s"))
    assert not list(Path().iterdir())
    assert "--users (stage.0.users)" in command("check", "-u", -1, "-t", 1).stderr


def test_schema_prints_the_specs_json_schema(command):
    assert json.loads(command("schema").stdout) == json_schema()


def test_a_plain_url_run_imports_nothing_for_sagemaker(tmp_path, server):
    line = [sys.executable, "-v", "-m", "asyncbench", "run", "--url", server.url, "-u1", "-t0.1"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0
    assert "import 'asyncbench.api.runs'" in done.stderr
    assert "import 'asyncbench.sagemaker" not in done.stderr
