"""Memory and descriptors. The load comes from another process, whose limits are its own."""

import hashlib
import json
import subprocess
import sys

import psutil
import pytest

from tests.support.cli import asyncbench
from tests.support.server import Server, answer_after, server_tls
from tests.transports.loading import in_turn

resource = pytest.importorskip("resource")
MB = 1_000_000

RUN = """
import json, resource, sys
import asyncbench
specs, limit, held = json.load(sys.stdin)
if limit:
    resource.setrlimit(resource.RLIMIT_NOFILE, limit)
files = [open(sys.executable, "rb") for _ in range(held)]
for spec in specs:
    result = asyncbench.run(asyncbench.Spec.from_dict(spec)).to_dict()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if sys.platform == "linux":  # where ru_maxrss starts from the parent's
        peak = 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    print(json.dumps(result | {"peak": peak}))
"""


def run_apart(*specs, limit=None, held=0):
    ran = subprocess.run(
        [sys.executable, "-c", RUN],
        input=json.dumps([specs, limit, held]),
        capture_output=True,
        encoding="utf-8",
        timeout=100,
    )
    assert (ran.returncode, ran.stderr) == (0, "")
    return [json.loads(line) for line in ran.stdout.splitlines()]


def test_large_bodies_take_no_memory_in_either_direction(either, tmp_path):
    payload = bytes(range(250)) * 20_000
    (tmp_path / "payload").write_bytes(payload)
    digests = []

    def read_slowly(exchange):
        exchange.sleep(0.3)
        digest = hashlib.sha1()
        for _ in range(50):
            digest.update(exchange.read(exchange.length // 50))
        digests.append(digest.digest())
        exchange.reply()

    def flood(exchange):
        exchange.send_head(200, {"Content-Length": 400 * MB})
        for _ in range(80):
            exchange.send(payload)

    upload = {"request": {"file": str(tmp_path / "payload")}, "load": {"timeout": "60s"}}
    crowd = {"users": 25, "requests_per_user": 1}
    with (
        Server(read_slowly, read_body=False) as plain,
        Server(read_slowly, read_body=False, tls=server_tls()) as secure,
        Server(flood) as flooding,
    ):
        first, *rest, last = run_apart(
            either.tables(secure.url, in_turn(1), **upload),
            either.tables(plain.url, crowd, **upload),
            either.tables(secure.url, crowd, **upload),
            either.tables(flooding.url, in_turn(1)),
        )
    assert [result["total"]["ok"] for result in rest] == [25, 25]
    assert digests == [hashlib.sha1(payload).digest()] * 51
    assert (last["total"]["ok"], last["total"]["bytes_received"]) == (1, 400 * MB)
    assert last["peak"] - first["peak"] < 70 * MB  # a copy for each user would be 125


def test_the_descriptor_limit_is_raised_above_what_is_in_use(default):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with Server(answer_after(0.3)) as server:
        tables = default.tables(server.url, {"users": 80, "requests_per_user": 1}, signed=False)
        [result] = run_apart(tables, limit=(150, hard), held=100)
    assert result["total"]["ok"] == len({each.connection for each in server.log}) == 80


def assert_drops_are_the_generators(result, server):
    total, verdict = result["total"], result["verdict"]
    assert total["ok"] == len(server.log) > 0
    assert total["outcomes"]["dropped"] == 100 - total["ok"] > 0
    assert [error["code"] for error in result["error_details"]] == ["descriptors"]
    assert verdict["status"] == "inconclusive"
    assert "descriptor_limit" in [warning["code"] for warning in verdict["warnings"]]


def test_without_descriptors_requests_are_dropped(default):
    with Server(answer_after(1)) as server:
        tables = default.tables(server.url, {"rate": 100, "duration": "1s"})
        [result] = run_apart(tables, limit=(64, 64))
    assert_drops_are_the_generators(result, server)


def test_the_command_warns_of_that_and_still_saves(tmp_path):
    with Server(answer_after(1)) as server:
        ran = asyncbench(
            *("run", "--url", server.url, "--rate", 100, "-t", "1s", "--out", "out"),
            cwd=tmp_path,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
        )
    assert ran.returncode == 3
    assert "ulimit -n" in ran.stderr
    result = json.loads((tmp_path / "out/result.json").read_text(encoding="utf-8"))
    assert_drops_are_the_generators(result, server)


def test_no_socket_outlives_a_request_that_timed_out_while_writing(either):
    def ours():
        sockets = psutil.Process().net_connections()
        return sum(each.raddr[1:2] == (server.port,) for each in sockets)

    def script(exchange):
        open_at_arrival.append(ours())
        exchange.sleep()

    open_at_arrival = []
    with Server(script, tls=server_tls(), read_body=False) as server:
        tables = {"request": {"random": "6MB"}, "load": {"timeout": "250ms"}}
        result = either(server.url, in_turn(4), **tables)
        assert ours() == 0
    assert result.total.outcomes["timeout"] == 4
    assert max(open_at_arrival) <= 2
