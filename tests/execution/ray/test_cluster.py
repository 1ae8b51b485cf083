"""A head and two nodes. Each node has its own clock and keys; the head and the driver have no keys.

The tests share the cluster, and the last ones spoil it, so their order matters.
"""

import hashlib
import json
import math
import os
import re
import shutil
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.execution.ray.lab import (
    ADDRESS,
    PLAIN,
    SECURE,
    eventually,
    family,
    kill,
    obstacle,
    open_lab,
    titled,
)
from tests.support.cli import COMMAND

CLOCKS_AHEAD_S = {"near": 7_000, "far": 90_000}
ON_NODES = ("--ray", ADDRESS, "--set", "cluster.exclude_head=true")
BRIEF = ("--url", PLAIN, "--rate", 10, "--requests", 4)
SIGNED = f"""
target = {{endpoint = "e", endpoint_url = "{SECURE}", ca_bundle = "ca.pem"}}
request = {{file = "body.bin"}}
report = {{samples = true}}
warmup = {{users = 2, requests = 5}}
stage = [{{users = 6, requests = 31}}, {{users = 20, requests_per_user = 3}}]
"""


@pytest.fixture(scope="module")
def lab():
    if reason := obstacle():
        must_run = os.environ.get("CI") == "true" and os.geteuid() == 0
        (pytest.fail if must_run else pytest.skip)(f"Ray cannot be isolated here: {reason}")
    with open_lab() as lab:
        (lab.root / "head-path").mkdir()
        lab.add_node("head", cores=0, host="head-box", PYTHONPATH=str(lab.root / "head-path"))
        lab.await_node("head")
        for name, ahead_s in CLOCKS_AHEAD_S.items():
            keys = {"AWS_ACCESS_KEY_ID": name, "AWS_SECRET_ACCESS_KEY": "node-secret"}
            lab.add_node(name, clock_ahead_s=ahead_s, **keys)
        for name in CLOCKS_AHEAD_S:
            lab.await_node(name)
        (lab.desk / "body.bin").write_bytes(os.urandom(150_000))
        (lab.desk / "signed.toml").write_text(SIGNED, encoding="utf-8")
        yield lab


@pytest.fixture(scope="module")
def signed(lab):
    lab.seen()
    arguments = ("run", "signed.toml", *ON_NODES, "--out", "signed", "--json", "--quiet")
    done = lab.run(*COMMAND, *arguments, TEST_OUTPUT_JSON="flat.json")
    assert done.returncode == 0, done.stderr
    lines = (lab.desk / "signed/samples.jsonl").read_text(encoding="utf-8").splitlines()
    samples = [sample for sample in map(json.loads, lines) if not sample["warmup"]]
    return SimpleNamespace(
        result=json.loads(done.stdout), stderr=done.stderr, seen=lab.seen(), samples=samples
    )


@pytest.fixture
def loading(lab, tmp_path):
    """A long run, once it has booked a second."""
    lab.seen()
    load = ("--url", PLAIN, "--rate", 20, "-t", 90, "--out", tmp_path, "--json", "--quiet")
    process = lab.start(*COMMAND, "run", *ON_NODES, *load)
    journal, members = tmp_path / "intervals.jsonl", []

    def is_under_way():
        assert process.poll() is None, process.stderr.read()
        members[:] = family(process)
        return journal.exists() and journal.read_bytes().count(b"\n") >= 2

    try:
        eventually(is_under_way)
        assert len(lab.actors()) == 2
        yield SimpleNamespace(process=process, command=members[0], members=members)
    finally:
        kill(members)


def test_counts_are_exact(signed):
    result = signed.result
    assert [part["ok"] for part in (result["warmup"], *result["stages"])] == [5, 31, 60]
    assert sorted(worker["requests"] for worker in result["workers"]) == [45, 46]
    assert len(signed.seen) == 96
    assert result["build"] == "plain"  # the nodes have no compiled copy


def test_every_node_writes_prompts_to_the_length_that_one_of_them_learnt(lab):
    chat = "request.chat={input_tokens = 100, output_tokens = 1, stream = false}"
    lab.seen()
    done = lab.run(*COMMAND, "run", *ON_NODES, *BRIEF, "--set", chat, "--json", "--quiet")
    assert done.returncode == 0, done.stderr
    assert [worker["input_tokens"] for worker in json.loads(done.stdout)["workers"]] == [200, 200]
    assert len({body for _, _, body in lab.seen()}) == 10 + 4


def test_merged_percentiles_are_those_of_the_pooled_samples(signed):
    pooled = sorted(sample["latency_ms"] for sample in signed.samples)
    latency = signed.result["total"]["latency_ms"]
    assert (latency["count"], latency["min"], latency["max"]) == (91, pooled[0], pooled[-1])
    for at in (50, 75, 90, 95, 99):
        assert latency[f"p{at}"] == pytest.approx(pooled[math.ceil(at * 91 / 100) - 1], rel=1e-3)


def test_nodes_use_their_own_keys_and_get_the_body_and_the_ca_bundle(lab, signed):
    assert {key for _, key, _ in signed.seen} == {"near", "far"}
    digest = hashlib.sha256((lab.desk / "body.bin").read_bytes()).hexdigest()
    assert {body for _, _, body in signed.seen} == {digest}


def test_nodes_whose_clocks_are_hours_apart_start_together(signed):
    offsets_s = sorted(worker["clock_offset_ms"] / 1000 for worker in signed.result["workers"])
    assert offsets_s == pytest.approx(sorted(CLOCKS_AHEAD_S.values()), abs=0.25)
    near, far = (min(at for at, key, _ in signed.seen if key == name) for name in CLOCKS_AHEAD_S)
    assert abs(near - far) < 2


def test_the_reports_show_each_node_and_name_the_slow_one(lab, signed):
    near, far = sorted(signed.result["workers"], key=lambda worker: worker["clock_offset_ms"])
    text = lab.run(*COMMAND, "report", "signed", "--format", "text").stdout
    page = (lab.desk / "signed/report.html").read_text(encoding="utf-8")
    for report in (" ".join(text.split()), page):
        assert near["node"][:8] in report
        assert f"{far['node'][:8]} is much slower" in report
    flat = json.loads((lab.desk / "flat.json").read_text(encoding="utf-8"))
    assert flat["cluster_total_thoughput"] == 91
    assert flat["cluster_P50_latency_ms"] == signed.result["total"]["latency_ms"]["p50"]
    assert flat["cluster_max_P50_latency_ms"] == pytest.approx(far["latency_ms"]["p50"], rel=1e-3)


def test_ray_prints_nothing(signed):
    assert signed.stderr == ""


@pytest.fixture(scope="module")
def embedded(lab):
    cluster = {"ray": "auto", "exclude_head": True}
    spec = {"target": {"url": PLAIN}, "cluster": cluster, "stage": [{"rate": 70, "requests": 21}]}
    specs = [
        spec,
        spec | {"cluster": cluster | {"per_node": True}},
        spec
        | {
            "target": {"url": f"{PLAIN}/broken"},
            "stage": [{"rate": 20, "duration": 60}],
            "slo": {"stop_if": ["errors > 3"]},
        },
    ]
    done = lab.run(
        sys.executable, Path(__file__).with_name("embedder.py"), ADDRESS, json.dumps(specs)
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_per_node_gives_each_node_the_whole_load(embedded):
    shared, whole = (
        [worker["ok"] for worker in run["result"]["workers"]] for run in embedded["runs"][:2]
    )
    assert (shared, whole) == ([11, 10], [21, 21])


def test_nodes_with_clocks_of_their_own_change_their_load_and_finish_together(embedded):
    result = embedded["steered"]
    _, changed = result["stages"]
    assert (changed["name"], result["verdict"]["status"]) == ("rate 50", "passed")
    assert changed["duration_s"] < 30
    assert all(worker["ok"] > 10 for worker in result["workers"])


def test_stop_if_stops_the_cluster(embedded):
    result = embedded["runs"][2]["result"]
    assert result["verdict"]["status"] == "failed"
    assert 3 < result["total"]["errors"] < 1200


def test_runs_share_their_workers_and_leave_the_callers_ray_as_it_was(embedded):
    first, *later = (run["actors"] for run in embedded["runs"])
    assert len(first) == 2
    assert later == [first, first]
    assert embedded["is_kept"]


def test_under_uv_run_the_nodes_need_no_uv(lab, tmp_path):
    # Ray looks for an ancestor whose command line begins "uv run".
    (tmp_path / "uv").symlink_to(shutil.which("sh"))
    (lab.desk / "run").write_text('"$@"; exit $?', encoding="utf-8")
    done = lab.run(tmp_path / "uv", "run", *COMMAND, "run", *BRIEF, *ON_NODES, "--json")
    assert json.loads(done.stdout)["total"]["ok"] == 4, done.stderr
    lab.seen()


def test_a_scenario_and_the_module_beside_it_reach_nodes_that_lack_the_files(lab):
    (lab.desk / "turns.py").write_text("COUNT = 3\n", encoding="utf-8")
    (lab.desk / "chat.py").write_text(
        "import turns\n"
        "async def talk(user):\n"
        "    for _ in range(turns.COUNT):\n"
        "        (await user.invoke(name='turn')).tag('user', user.id)\n",
        encoding="utf-8",
    )
    lab.seen()
    hook = ("--set", "hooks.scenario=chat.py:talk")
    done = lab.run(*COMMAND, "run", *BRIEF, *ON_NODES, *hook, "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert [each["ok"] for each in result["by_tag"]["user"].values()] == [3] * 4
    assert [worker["ok"] for worker in result["workers"]] == [6, 6]
    assert len(lab.seen()) == 12


def test_a_node_without_credentials_is_named_before_any_load(lab):
    lab.seen()
    done = lab.run(*COMMAND, "run", "signed.toml", "--ray", "auto")
    assert done.returncode == 4
    assert re.findall(r"Node (\S+) \w{8}: No AWS credentials", done.stderr) == ["head-box"]
    assert lab.seen() == []


def test_ctrl_c_keeps_every_request_and_leaves_no_worker(lab, loading):
    loading.command.send_signal(signal.SIGINT)
    done = lab.finish(loading.process)
    assert done.returncode == 130
    assert json.loads(done.stdout)["total"]["ok"] == len(lab.seen()) >= 20
    assert not any(member.is_running() for member in loading.members)
    eventually(lambda: not lab.actors(), 20)


@pytest.mark.parametrize("fate", ["killed", "cut off"])
def test_the_load_stops_when_the_driver_is_gone(lab, loading, fate):
    (driver,) = titled(loading.members, "asyncbench.execution.ray.driver")
    if fate == "killed":
        loading.command.kill()
    else:
        driver.suspend()  # to Ray it is still there, so only the workers' own watch can end them
    eventually(lambda: not lab.actors(), 25)
    assert lab.seen()
    time.sleep(0.3)
    assert lab.seen() == []
    if fate == "killed":
        eventually(lambda: not driver.is_running(), 20)


def test_a_killed_node_makes_the_run_inconclusive_and_keeps_its_figures(lab, loading):
    kill(family(lab.nodes["far"]))
    killed_at = time.monotonic()
    done = lab.finish(loading.process)
    assert time.monotonic() - killed_at < 30
    assert (done.returncode, done.stderr) == (3, "")
    result = json.loads(done.stdout)
    near, far = sorted(result["workers"], key=lambda worker: worker["clock_offset_ms"])
    assert (near["lost"], far["lost"]) == (False, True)
    assert far["ok"] > 0
    reasons = {reason["code"]: reason["message"] for reason in result["verdict"]["reasons"]}
    assert far["node"][:8] in reasons["worker_lost"]


@pytest.mark.parametrize(
    ("address", "advice"),
    [
        ("127.0.0.1:9", "Cannot reach Ray at 127.0.0.1:9"),
        ("127.0.0.1:8009", "is a web server"),
        ("local", "HOST:PORT"),
    ],
)
def test_a_wrong_address_is_explained(lab, address, advice):
    done = lab.run(*COMMAND, "run", *BRIEF, "--ray", address)
    assert done.returncode == 4
    assert advice in done.stderr


def test_without_ray_the_install_command_is_given(lab, tmp_path):
    hiding = "import sys; sys.modules['ray'] = None"
    (tmp_path / "sitecustomize.py").write_text(hiding, encoding="utf-8")
    done = lab.run(*COMMAND, "run", *BRIEF, "--ray", "auto", PYTHONPATH=str(tmp_path))
    assert done.returncode == 4
    assert 'pip install ".[ray]"' in done.stderr


def test_a_node_that_lacks_a_package_is_named_and_one_that_just_died_is_not(lab):
    (lab.root / "head-path/httptools.py").write_text("raise ImportError", encoding="utf-8")
    lab.seen()
    done = lab.run(*COMMAND, "run", *BRIEF, "--ray", ADDRESS)
    assert done.returncode == 4
    assert re.findall(r"Nodes? (\S+)", done.stderr) == ["head-box"]
    assert 'pip install "httptools"' in done.stderr
    assert lab.seen() == []
