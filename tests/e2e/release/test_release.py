"""Holds what has been released: names, arguments, commands, flags, spec keys and exit codes."""

import json
import shutil
import socket
import subprocess
import sys

import pytest

import asyncbench
from asyncbench.cli.process import Exit
from tests.e2e.release import surface
from tests.support.cli import asyncbench as command
from tests.support.server import Server

RELEASED = json.loads((surface.HERE / "surface-98ba6e7.json").read_text(encoding="utf-8"))


def assert_accepts(now, released, name):
    """Every call that the released parameters took is taken, and means the same."""
    by_name = {each["name"]: each for each in now}
    for place, each in enumerate(released):
        assert by_name.pop(each["name"])["default"] == each["default"], (name, each)
        if not each["keyword_only"]:
            assert now[place] == each, name
    assert all(each["default"] is not None for each in by_name.values()), name


def assert_contains(now, released, where):
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in now, f"{where}.{key}"
            assert_contains(now[key], value, f"{where}.{key}")
    elif isinstance(released, list):
        for place, pair in enumerate(zip(now, released, strict=True)):
            assert_contains(*pair, f"{where}.{place}")
    else:
        assert (type(now), now) == (type(released), released), where


def test_every_released_name_takes_its_released_arguments():
    now = surface.library()
    for name, released in RELEASED["calls"].items():
        assert_accepts(now["calls"][name], released, name)
    for kind, members in RELEASED["types"].items():
        for name, released in members.items():
            assert name in now["types"][kind], f"{kind}.{name}"
            if released is not None:
                assert_accepts(now["types"][kind][name], released, f"{kind}.{name}")


def test_every_released_command_takes_its_released_flags():
    now = json.loads(json.dumps(surface.commands()))
    for name, released in RELEASED["commands"].items():
        assert_contains(now[name]["flags"], released["flags"], name)
        added = now[name]["flags"].keys() - released["flags"].keys()
        assert not any(now[name]["flags"][flag]["required"] for flag in added), name
        for after, before in zip(now[name]["arguments"], released["arguments"], strict=True):
            assert after["required"] <= before["required"], name
            assert after["repeats"] >= before["repeats"], name


def test_every_released_spec_key_reads_as_it_did():
    assert_contains(surface.specs(), RELEASED["specs"], "specs")


def test_the_exit_codes_keep_their_numbers():
    released = {
        "PASSED": 0,
        "FAILED": 1,
        "BAD_INPUT": 2,
        "INCONCLUSIVE": 3,
        "COULD_NOT_START": 4,
        "BUG": 70,
        "INTERRUPTED": 130,
    }
    assert {name: Exit[name] for name in released} == released


@pytest.mark.parametrize(
    ("rule", "code"), [("ok == 5", 0), ("ok > 5", 1), ("okay > 5", 2), ("p99 < 60s", 3)]
)
def test_a_run_exits_by_its_verdict(tmp_path, rule, code):
    with Server() as server:
        flags = ["--url", server.url, "-u", 1, "--requests", 5, "--slo", rule]
        assert command("run", *flags, cwd=tmp_path).returncode == code


def test_a_run_that_cannot_start_exits_4(tmp_path):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening.getsockname()[1]}"
        assert command("run", "--url", url, "-u", 1, "-t", 1, cwd=tmp_path).returncode == 4


def test_a_program_written_against_the_release_runs(tmp_path):
    program = [sys.executable, surface.HERE / "program_98ba6e7.py"]
    ran = subprocess.run(program, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert (ran.stdout, ran.stderr) == ("It ran to its end.\n", "")


def test_a_format_1_result_opens_whole():
    saved = json.loads((surface.FORMAT_1 / "result.json").read_bytes())
    assert asyncbench.load_result(surface.FORMAT_1).to_dict() == saved


def test_a_format_1_journal_gives_the_figures_of_its_result(tmp_path):
    saved = json.loads((surface.FORMAT_1 / "result.json").read_bytes())
    shutil.copy(surface.FORMAT_1 / "intervals.jsonl", tmp_path)
    rebuilt = asyncbench.load_result(tmp_path).to_dict()
    for part in ("spec", "total", "warmup", "stages", "by_request", "timeline", "intervals"):
        assert_contains(rebuilt[part], saved[part], part)
