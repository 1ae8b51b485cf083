"""What the flags of `run` make of a spec."""

from dataclasses import replace
from pathlib import Path

import pytest

import asyncbench
from asyncbench.api.quota import quota_question
from asyncbench.cli import load
from tests.support.plans import plan

STAGED = """
target.endpoint = "from-file"
request.body = "{}"
load.think = "1s"
warmup = { users = 2, duration = 5 }
slo.require = ["p50 < 1s"]
stage = [{ users = 10, duration = 30 }, { users = [10, 30], duration = 20 }]
"""


@pytest.fixture
def spec_for(command, monkeypatch):
    """The spec that this command line would run."""
    given = []
    monkeypatch.setattr(load, "make_load", lambda call, *_, **__: given.extend(call.args) or 0)
    Path("staged.toml").write_text(STAGED, encoding="utf-8")

    def parse(line, *more):
        done = command("run", *line.split(), *more)
        assert (done.returncode, done.stderr) == (0, "")
        return given.pop()

    return parse


def stages(spec):
    keys = ("rate", "users", "spawn_rate", "duration", "requests", "requests_per_user")
    return [{key: stage[key] for key in keys if key in stage} for stage in spec.to_dict()["stage"]]


def test_the_same_settings_by_file_and_by_flag_give_the_same_plan(spec_for):
    Path("body.json").write_bytes(b'{"a": 1}\r\n')
    Path("bert.toml").write_text(
        """
        target.endpoint = "mme"
        request = { name = "bert", file = "body.json", content_type = "text/plain" }
        models = { pattern = "bert-v{i}.tar.gz", count = 7 }
        warmup.duration = "10s"
        load = { processes = 2, seed = 1 }
        stage = [{ users = 20, spawn_rate = 2, duration = "1m30s" }]
        slo.require = ["p99 < 200ms", "error_rate < 0.1%"]
        """,
        encoding="utf-8",
    )
    by_flag = plan(
        spec_for(
            "--endpoint-name mme --payload body.json --content-type text/plain --model-name bert "
            "--model-count 7 --warmup 10s --processes 2 --set load.seed=1 -u 20 -r 2 -t 1m30s",
            *("--slo", "p99 < 200ms", "--slo", "error_rate < 0.1%"),
        )
    )
    by_file = plan(asyncbench.load_spec("bert.toml"))
    assert replace(by_flag, mix=None) == replace(by_file, mix=None)
    assert repr(by_flag.mix) == repr(by_file.mix)


def test_the_use_case_is_the_built_in_ramp(spec_for):
    spec = spec_for("--headless --endpoint-name mme --model-name bert --use-case nlp")
    found = stages(spec)
    assert [stage["users"] for stage in found] == [10, 20, 40, 60, 80, 100, 120, 140, 160, 180, 200]
    assert [stage["spawn_rate"] for stage in found] == [5, 1] + [2] * 9
    assert [stage["duration"] for stage in found] == [30] * 10 + [40]
    planned = plan(spec)
    assert planned.think_ns == (50_000_000, 500_000_000)
    assert planned.metadata.models == tuple(f"bert-v{i}.tar.gz" for i in range(5))
    assert spec.request[0].content_type == "application/octet-stream"
    assert b"attention_mask" in planned.requests[0].bodies[0].data


def test_a_payload_replaces_the_use_cases_own(spec_for):
    Path("image.bin").write_bytes(b"\xff\x00")
    assert spec_for("--simulate --use-case cv").request[0].tensors[0].name == "INPUT__0"
    planned = plan(spec_for("--endpoint-name mme --use-case cv --payload image.bin"))
    assert [body.data for body in planned.requests[0].bodies] == [b"\xff\x00"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--rate 5 -t 10", [{"rate": 5, "duration": 10}]),
        ("--rate 5", [{"rate": 5, "duration": 50}]),
        ("--users 3 --requests 99", [{"users": 3, "requests": 99}]),
        ("-t 12s", [{"users": 10, "duration": 12}]),
        ("-t 40s", [{"users": 10, "duration": 30}, {"users": [10, 20], "duration": 10}]),
        ("--set stage.users=4", [{"users": 4, "duration": 30}, {"users": 4, "duration": 20}]),
        (
            "--set stage.0.requests_per_user=7",
            [{"users": 10, "requests_per_user": 7}, {"users": [10, 30], "duration": 20}],
        ),
    ],
)
def test_load_flags_replace_the_stages(flags, expected, spec_for):
    assert stages(spec_for(f"staged.toml {flags}")) == expected


def test_a_rate_drops_what_only_a_closed_loop_takes(spec_for):
    planned = plan(spec_for("staged.toml --rate 5"))
    assert planned.think_ns == (0, 0)
    assert [(phase.is_open, phase.load) for phase in planned.metadata.phases] == [(True, 5)] * 2


@pytest.mark.parametrize(
    ("flags", "simulated", "asked"),
    [
        ("--rate 5000", False, False),
        ("--rate 5001", False, True),
        ("--rate 5001", True, False),
        ("--rate 1 --set stage.rate=[0,6000]", False, True),
        ("-u 600 --set load.think=100ms", False, True),
        ("-u 600", False, False),
        ("--rate 3000 --set cluster.ray=auto", False, False),
        ("--rate 3000 --set cluster.ray=auto --set cluster.per_node=true", False, True),
    ],
)
def test_which_plans_deserve_the_quota_question(flags, simulated, asked, spec_for, monkeypatch):
    planned = plan(spec_for(f"staged.toml {flags}"), simulated=simulated)
    assert quota_question(planned) is None  # AWS_ENDPOINT_URL is on loopback
    monkeypatch.delenv("AWS_ENDPOINT_URL")  # nothing is run from here on
    assert bool(quota_question(planned)) == asked


def test_flags_win_over_the_spec(spec_for, server):
    spec = spec_for(f"staged.toml --url {server.url} --slo p99<2s --set name=plain-text")
    assert (spec.target.url, spec.target.endpoint) == (server.url, None)
    assert spec.to_dict()["slo"]["require"] == ["p99<2s"]
    assert spec.name == "plain-text"


def test_a_payload_is_found_from_the_working_folder_and_not_the_specs(spec_for):
    Path("specs").mkdir()
    Path("specs/a.toml").write_text(STAGED, encoding="utf-8")
    Path("specs/body").write_bytes(b"wrong")
    Path("body").write_bytes(b"right")
    assert plan(spec_for("specs/a.toml --payload body")).requests[0].bodies[0].data == b"right"


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ("", ["no load", "asyncbench init"]),
        ("--rate 5", ["--run-time"]),
        ("-r 5 -t 1", ["--users"]),
        ("-u -1 -t soon --processes 0", ["--users", "--run-time", "--processes"]),
        ("--rate 1 -u 1 -t 1 --requests 1", ["with --users", "with --requests"]),
        ("--use-case audio --payload gone.json", ["nlp or cv", "--payload names gone.json"]),
        ("-u 1 -t 1 --model-count 3", ["--model-name"]),
        ("-u 1 -t 1 --set load.timout=1", ["did you mean timeout"]),
        ("-u 1 -t 1 --set oops", ["KEY=VALUE"]),
        ("-u 1 -t 1 --colour", ["--colour"]),
        ("gone.toml", ["gone.toml does not exist"]),
    ],
)
def test_a_bad_command_line_says_what_to_do(flags, told, command, server, tmp_path):
    done = command("run", "--url", server.url, *flags.split())
    assert (done.returncode, done.stdout, server.connections) == (2, "", 0)
    assert [words for words in told if words not in done.stderr] == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("verb", ["run", "check"])
def test_every_mistake_in_a_spec_is_named_at_once(verb, command, server):
    Path("bad.toml").write_text(
        f"""
        target.url = "{server.url}"
        load.retrys = 1
        request.file = "gone.json"
        stage = [
            {{ rate = -1, duration = 1 }},
            {{ rate = nan, duration = 1 }},
            {{ rate = 1, duration = "5x" }},
        ]
        """,
        encoding="utf-8",
    )
    done = command(verb, "bad.toml")
    assert (done.returncode, done.stdout, server.connections) == (2, "", 0)
    named = {line.split()[1] for line in done.stderr.splitlines()}
    in_stages = {"stage.0.rate", "stage.1.rate", "stage.2.duration"}
    assert named == {"load.retrys", "request.file", *in_stages}
