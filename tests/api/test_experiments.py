"""Sweeps, searches and comparisons from a program."""

import asyncio
import json
import os
import subprocess
import threading
from collections import Counter

import pytest

import asyncbench as ab
from asyncbench.planning import planner
from tests.support.cli import COMMAND
from tests.support.server import Server

SPEC = ab.Spec(request={"body": "a"}, stage={"users": 1, "requests": 20})


async def throttle_b(request):
    return ab.Reply(outcome="throttled") if request.body == b"b" else None


class Counting(ab.Output):
    def __init__(self):
        self.users, self.ok = [], []

    def start(self, spec):
        self.users.append(spec.stage[0].users)

    def stop(self, result):
        self.ok.append(result.total.ok)


async def test_a_sweep_runs_on_the_callers_loop_with_its_functions_and_outputs():
    seen, output = set(), Counting()

    async def send(request):
        seen.add((asyncio.get_running_loop(), request.body))

    vary = {"stage.users": range(1, 3)}
    await ab.sweep_async(SPEC, vary, send=send, body=lambda request: b"made", outputs=[output])
    assert seen == {(asyncio.get_running_loop(), b"made")}
    assert (output.users, output.ok) == ([1, 2], [20, 20])


def test_a_search_takes_a_plain_function_and_outputs(tmp_path):
    three_at_once, output = threading.BoundedSemaphore(3), Counting()

    def send(request):
        if not three_at_once.acquire(blocking=False):
            return ab.Reply(outcome="throttled")
        threading.Event().wait(0.02)
        return three_at_once.release()

    found = ab.search(SPEC, max=("stage.users", 2, 8), send=send, outputs=[output], out=tmp_path)
    assert (found.best, found.first_failing) == (3, 4)
    assert output.users == [run.values["stage.users"] for run in found.runs]
    assert ab.load_experiment(tmp_path) == found
    assert "<table" in found._repr_html_()


def test_a_search_plans_each_value_once(monkeypatch):
    made, build = Counter(), planner._PlanBuilder.build

    def count(*arguments):
        planned = build(*arguments)
        made[planned.spec.stage[0].users] += 1
        return planned

    monkeypatch.setattr(planner._PlanBuilder, "build", count)
    found = ab.search(SPEC, max=("stage.users", 1, 2), send=throttle_b)
    assert (len(found.runs), made) == (3, {1: 1, 2: 1})


@pytest.mark.skipif(not os.path.lexists("/dev/stdin"), reason="it names stdin as a file")
def test_a_piped_payload_reaches_every_run_of_a_sweep(tmp_path):
    (tmp_path / "s.toml").write_text('request.file = "/dev/stdin"\nstage = {users=1, requests=3}')
    with Server() as server:
        flags = ["--set", f"target.url={server.url}", "--vary", "stage.users=1,2", "--repeat", "2"]
        line = [*COMMAND, "sweep", "s.toml", "--json", *flags]
        done = subprocess.run(line, input=b"1234567", cwd=tmp_path, capture_output=True, timeout=90)
    assert [run["total"]["bytes_sent"] for run in json.loads(done.stdout)["runs"]] == [21] * 4


@pytest.fixture(scope="module")
def arms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arms")
    vary = {"request.body": ["a", "b"], "stage.users": [1, 2]}
    ab.sweep(SPEC, vary, repeat=3, send=throttle_b, out=folder)
    return folder


def test_an_arm_is_the_list_of_its_results_with_or_without_a_folder(arms):
    in_memory = ab.sweep(SPEC, {"request.body": ["a", "b"]}, repeat=2, send=throttle_b)
    assert [each.total.ok for each in in_memory.results({"request.body": "b"})] == [0, 0]
    saved = ab.load_experiment(arms)
    assert len(saved.results()) == 12
    arm = saved.results({"request.body": "a", "stage.users": 2})
    assert [(each.total.ok, each.stages[0].users) for each in arm] == [(20, 2)] * 3


def test_an_arm_may_be_picked_by_a_body_of_bytes():
    swept = ab.sweep(SPEC, {"request.body": [b"\xfe", b"b"]}, send=throttle_b)
    assert [each.total.ok for each in swept.results({"request.body": b"b"})] == [0]


@pytest.mark.parametrize(
    ("values", "said"),
    [({"request.body": "c"}, "Use one of a, b"), ({"users": 1}, "did not vary users")],
)
def test_an_arm_that_was_not_run_is_explained(arms, values, said):
    with pytest.raises(ab.ResultError, match=said):
        ab.load_experiment(arms).results(values)


def test_two_arms_are_paired_by_whatever_else_was_varied(arms):
    a, b = (ab.load_experiment(arms).results({"request.body": body}) for body in "ab")
    comparison = ab.compare(a, b)
    assert (comparison.status, ab.compare(b, a).status) == ("failed", "passed")
    assert (comparison.base, comparison.new) == ("run (request.body=a)", "run (request.body=b)")
    assert [(pair.label, pair.base_runs, pair.new_runs) for pair in comparison.pairs] == [
        ("stage.users=1", 3, 3),
        ("stage.users=2", 3, 3),
    ]
    assert "<table" in comparison._repr_html_()


def test_a_list_of_different_loads_is_not_taken_for_repeats(arms):
    results = ab.load_experiment(arms).results({"stage.users": 1})
    [warning] = (n for n in ab.compare(results, results[0]).warnings if n.code == "runs_differ")
    assert "request.body" in warning.message
    with pytest.raises(ab.ResultError, match="different loads"):
        ab.compare(ab.load_experiment(arms).results(), results[0])
    for wrong in ([], [SPEC], None):
        with pytest.raises(ab.ResultError, match="`new` has no runs"):
            ab.compare(results, wrong)


def test_the_command_compares_two_arms(arms, command):
    done = command("compare", arms, "--base", "request.body=a", "--new", "request.body=b", "--json")
    assert (done.returncode, len(json.loads(done.stdout)["pairs"])) == (1, 2)
    done = command("compare", arms, "--base", "request.body=a")
    assert done.returncode == 2 and "--new" in done.stderr
