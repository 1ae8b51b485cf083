"""`asyncbench run`: what it prints and saves, and how it exits."""

import csv
import json
import socket
from collections import Counter
from pathlib import Path

import pandas
import pytest

import asyncbench
from asyncbench.execution.aggregation.aggregator import Aggregator
from tests.e2e.runs import sets, started, wait_until, with_startup_code
from tests.support.figures import codes
from tests.support.server import answer_after

BRIEF = ("-u2", "--requests=10")
WORKER_WITH_A_BUG = """
import sys

if "asyncbench.execution.worker_main" in sys.orig_argv:
    from asyncbench.engine.snapshots import SnapshotMaker

    take = SnapshotMaker.take
    SnapshotMaker.take = lambda self, **options: 1 / 0 if self.second else take(self, **options)
"""


def test_a_locust_command_line_loads_the_endpoint_and_writes_locusts_files(command, server):
    Path("body.json").write_bytes(b'{"a": 1}\r\n')
    done = command(
        *("run", "--headless", "-u", 4, "-r", 100, "-t", "1s", "--use-case", "nlp"),
        *("--endpoint-name", "mme", "--model-name", "bert", "--model-count", 2),
        *("--payload", "body.json", "--csv", "old/bert", "--csv-full-history"),
        *sets({"target.endpoint_url": server.url, "load.think": 0.02}),
    )

    assert done.returncode == 0
    assert {(each.path, each.body, each.headers["content-type"]) for each in server.log} == {
        ("/endpoints/mme/invocations", b'{"a": 1}\r\n', "application/octet-stream")
    }
    [folder] = Path("results").glob("bert-20*")
    saved = {path.name for path in folder.iterdir()}
    assert saved == {"result.json", "report.html", "intervals.jsonl"}
    result = asyncbench.load_result(folder)
    asked = Counter(each.headers["x-amzn-sagemaker-target-model"] for each in server.log)
    assert asked == {name: stats.ok for name, stats in result.by_model.items()}
    assert set(asked) == {"bert-v0.tar.gz", "bert-v1.tar.gz"}
    assert done.stdout == asyncbench.render(result, "text")
    assert "4 users" in done.stderr
    assert "\x1b" not in done.stdout + done.stderr
    assert len(list(Path("old").glob("bert_*.csv"))) == 4
    with Path("old/bert_stats.csv").open(encoding="utf-8") as file:
        counts = {row["Name"]: int(row["Request Count"]) for row in csv.DictReader(file)}
    assert counts == {"bert": len(server.log), "Aggregated": len(server.log)}
    assert "bert" in set(pandas.read_csv("old/bert_stats_history.csv")["Name"])


def test_a_result_is_overwritten_only_by_force_and_then_wholly(command, server):
    run = ("run", "--url", server.url, "--out", "my results/é")
    first = command(*run, *BRIEF, "--json", "--quiet", "--set", "report.samples=true")
    saved = Path("my results/é/result.json")
    assert (first.returncode, first.stderr) == (0, "")
    assert json.loads(first.stdout) == json.loads(saved.read_bytes())

    refused = command(*run, *BRIEF)
    assert (refused.returncode, len(server.log)) == (2, 10)
    assert "--force" in refused.stderr
    assert command(*run, "-u1", "--force").returncode == 2
    assert json.loads(first.stdout) == json.loads(saved.read_bytes())

    assert command(*run, "-u1", "--requests=3", "--force").returncode == 0
    assert asyncbench.load_result(saved).total.requests == 3
    assert not saved.with_name("samples.jsonl").exists()


def test_bodies_that_share_the_name_of_our_samples_are_not_lost(command, server):
    bodies = Path("samples.jsonl")
    bodies.write_bytes(b'{"prompt": "mine"}\n')
    run = ("run", "--url", server.url, *BRIEF, "--set=request.lines=samples.jsonl", "--out=.")
    assert "already holds samples.jsonl" in command(*run).stderr
    assert command(*run, "--force").returncode == 0
    assert bodies.read_bytes() == b'{"prompt": "mine"}\n'


@pytest.mark.parametrize("flag", ["--out", "--csv"])
def test_a_place_that_cannot_be_written_is_refused_before_any_load(flag, command, server):
    Path("file").touch()
    done = command("run", "--url", server.url, *BRIEF, flag, "file/below")
    assert (done.returncode, server.connections) == (2, 0)
    assert "Cannot write" in done.stderr


def test_samples_have_a_line_for_each_request_of_every_worker(command, server):
    server.script = lambda each: each.reply(503 if each.path == "/b" else 200, b"12345")
    settings = {
        "report.samples": True,
        "request.path": "/{model}",
        "request.body": "abc",
        "models.names": ["a", "b"],
        "warmup.requests": 6,
    }
    flags = ["-u2", "--requests=40", "--processes=2", "--out=out", *sets(settings)]
    done = command("run", "--url", server.url, *flags)

    assert done.returncode == 1
    assert "FAILED" in done.stdout
    samples = pandas.read_json("out/samples.jsonl", lines=True)
    assert Counter("/" + samples.model) == Counter(each.path for each in server.log)
    assert (len(samples), samples.warmup.sum(), set(samples.worker)) == (46, 6, {0, 1})
    assert set(samples[samples.model == "b"].error_status) == {503}
    assert (set(samples.bytes_sent), set(samples.bytes_received)) == ({3}, {5})
    good = samples.query("outcome == 'ok' and not warmup").latency_ms
    latency = asyncbench.load_result("out").total.latency_ms
    assert (len(good), good.max()) == (latency.count, pytest.approx(latency.max))


def test_too_few_samples_for_a_rule_is_inconclusive(command, server):
    done = command("run", "--url", server.url, *BRIEF, "--slo", "p99 < 60s", "--json")
    assert done.returncode == 3
    assert [each["code"] for each in json.loads(done.stdout)["verdict"]["reasons"]] == [
        "too_few_samples"
    ]


def test_nothing_listening_cannot_start(command, tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{reserved.getsockname()[1]}"
        done = command("run", "--url", f"http://{place}", *BRIEF, "--set", "load.timeout=2")
    assert (done.returncode, done.stdout) == (4, "")
    assert place in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("load", "refusal", "advice"),
    [
        ("-t60", (403, "UnrecognizedClientException", "Invalid token"), "credentials"),
        ("--requests=3", (400, "ValidationError", "Endpoint mme not found."), "target.endpoint"),
    ],
)
def test_a_target_that_refuses_us_cannot_start(load, refusal, advice, command, server, tmp_path):
    server.script = lambda exchange: exchange.refuse(*refusal)
    aim = sets({"target.endpoint_url": server.url, "request.body": "{}", "load.think": 0.01})
    done = command("run", "--endpoint-name=mme", "-u1", load, *aim)
    assert (done.returncode, done.stdout) == (4, "")
    assert refusal[2] in done.stderr
    assert advice in done.stderr
    assert len(server.log) < 500
    assert list(tmp_path.iterdir()) == []


def test_simulate_needs_no_credentials_and_leaves_the_target_alone(command, server, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    for name in ("AWS_ENDPOINT_URL", "HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, server.url)
    aim = sets({"target.endpoint_url": server.url, "target.profile": "none", "request.body": "x"})
    done = command("run", "--endpoint-name=mme", *BRIEF, *aim, "--simulate", "--json")
    result = json.loads(done.stdout)
    assert (result["simulated"], result["total"]["ok"], server.connections) == (True, 10, 0)


def test_a_bug_in_a_worker_exits_70_with_the_figures_so_far(server, tmp_path):
    env = with_startup_code(tmp_path, WORKER_WITH_A_BUG)
    with started("--url", server.url, "--rate=20", "-t60", folder=tmp_path, env=env) as run:
        wait_until(lambda: run.process.poll() is not None)
    assert run.process.returncode == 70
    assert "ZeroDivisionError" in run.stderr
    assert "bug" in codes(run.result.verdict.reasons)
    assert 0 < run.result.timeline[0].offered <= 20


def test_a_bug_in_the_coordinator_exits_70_too(command, server, monkeypatch):
    server.script = answer_after(0.01)
    monkeypatch.setattr(Aggregator, "_progress", lambda *_: 1 / 0)
    done = command("run", "--url", server.url, "-u1", "-t60", "--out=out")
    assert done.returncode == 70
    assert "report it" in done.stderr
    assert 0 < asyncbench.load_result("out").total.ok <= len(server.log)
