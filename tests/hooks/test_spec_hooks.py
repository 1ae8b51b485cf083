"""Hooks that a spec names: found, checked, and run in other processes."""

import json
import sys
from collections import defaultdict

import pytest

import asyncbench as ab
from asyncbench.sagemaker.job.bundle import JobBundle

SESSION = "x-amzn-sagemaker-session-id"
CHAT = """
from chat_words import TURNS

async def talk(user):
    me = {"user": user.id}
    opened = await user.invoke(json=me, session_id="NEW_SESSION", name="open")
    for turn in range(TURNS):
        answer = await user.invoke(json=me, session_id=opened.new_session_id, name="turn")
        answer.tag("turn", turn)

def note(response):
    response.record("bytes", len(response.body))
"""


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "chat.py").write_text(CHAT)
    (tmp_path / "chat_words.py").write_text("TURNS = 3\n")
    (tmp_path / "random.py").write_text("raise SystemExit('not the standard one')\n")
    yield
    for name in ("chat", "chat_words"):
        sys.modules.pop(name, None)


def open_sessions(exchange):
    is_new = exchange.headers[SESSION] == "NEW_SESSION"
    opened = {"X-Amzn-SageMaker-New-Session-Id": f"s{exchange.index}; Expires=2030"}
    exchange.reply(200, b"12345", opened if is_new else {})


@pytest.mark.parametrize(
    ("stage", "users", "place", "transport"),
    [
        ({"users": 6, "requests_per_user": 5}, 6, "chat.py", "native"),
        ({"rate": 100, "requests": 30}, 30, "chat", "native"),
        ({"users": 6, "requests": 30}, 6, "chat.py", "aiobotocore"),
    ],
)
def test_in_two_processes_every_user_keeps_its_own_session(
    stage, users, place, transport, server, tmp_path
):
    server.script = open_sessions
    tables = {"target": {"endpoint": "a", "endpoint_url": server.url, "transport": transport}}
    tables |= {"stage": stage, "load": {"processes": 2}, "report": {"samples": True}}
    tables["hooks"] = {"scenario": f"{place}:talk", "on_response": f"{place}:note"}
    result = ab.run(ab.Spec.from_dict(tables, base_dir=tmp_path), out=tmp_path / "out")

    sessions = defaultdict(list)
    for each in server.log:
        session = each.headers[SESSION].replace("NEW_SESSION", f"s{each.index}")
        sessions[session].append(json.loads(each.body)["user"])
    assert len(sessions) == 30
    assert all(callers == [callers[0]] * 4 for callers in sessions.values())
    assert {callers[0] for callers in sessions.values()} == set(range(users))
    assert [each.ok for each in result.workers] == [60, 60]
    assert [row["request"] for row in result.rows("samples")].count("turn") == 90
    for each in (result, ab.load_result(tmp_path / "out" / "intervals.jsonl")):  # as after a kill
        assert (each.scenarios.count, each.scenarios.failed) == (30, 0)
        assert {name: stats.ok for name, stats in each.by_request.items()} == {
            "open": 30,
            "turn": 90,
        }
        assert [stats.ok for stats in each.by_tag["turn"].values()] == [30] * 3
        assert (each.metrics["bytes"].count, each.metrics["bytes"].max) == (120, 5)


def test_send_and_body_work_from_the_command_line(command, tmp_path):
    (tmp_path / "own.py").write_text(
        "import asyncbench as ab\n"
        "def body(request): return b'%d' % request.index\n"
        "async def send(request):\n"
        "    print('sent')\n"
        "    return ab.Reply(tags={'body': request.body.decode()})\n"
    )
    (tmp_path / "spec.toml").write_text(
        'hooks = {send = "own.py:send", body = "own.py:body"}\n'
        "stage = {users = 2, requests = 6}\nload.processes = 2\n"
    )
    done = command("run", "spec.toml", "--json")

    assert list(json.loads(done.stdout)["by_tag"]["body"]) == list("012345")
    assert done.stderr.count("sent") == 6
    refused = command("run", "spec.toml", "--simulate")
    assert (refused.returncode, "cannot go with --simulate" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("hook", "code", "words"),
    [
        ("scenario", "x = 1\ndef f(user): pass", "f in bad.py, line 2, which is not async"),
        ("scenario", "async def f(): pass", "bad.py, line 1, which cannot be called with one"),
        ("scenario", "async def f(user): yield", "has a yield"),
        ("scenario", "class f: pass", "is a class"),
        ("on_response", "async def f(response): pass", "would never be awaited"),
        ("body", "def f(request, more): pass", "Fix: write def f(request)"),
        ("send", "def ff(request): pass", "has no such function"),
        ("send", "\n\ndef f(:", "(bad.py, line 3)"),
        ("send", "\nimport not_there", "bad.py, line 2: ModuleNotFoundError"),
        ("send", "import json\njson.loads('')", "bad.py, line 2: JSONDecodeError"),
        ("send", "from .chat import talk", "by its plain name"),
        ("send", "d\0e\0f\0", "save the file as UTF-8"),
        ("send", "raise SystemExit(3)", "bad.py, line 1: SystemExit"),
    ],
)
def test_a_hook_that_cannot_work_is_a_spec_error_with_its_line(
    hook, code, words, refused, tmp_path
):
    (tmp_path / "bad.py").write_text(code)
    message = refused(hooks={hook: "bad.py:f"})
    assert message.startswith(f"hooks.{hook} ")
    assert words in message


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"hooks": {"scenario": "chat.py"}}, 'write it like "hooks.py:check"'),
        ({"hooks": {"scenario": "caht.py:talk"}}, "did you mean chat.py?"),
        ({"hooks": {"scenario": "chat.py:tlak"}}, "did you mean talk?"),
        ({"hooks": {"scenario": "nowhere:talk"}}, "No module named 'nowhere'"),
        ({"hooks": {"scenario": print}}, "give the function to run() itself"),
        ({"slo": {"require": "scenarios.failed < 1%"}}, "there is no scenario"),
        ({"slo": {"require": "scenarios.p99 < 1s"}}, "scenarios.duration.p99"),
        ({"slo": {"stop_if": "metrics.a.max > 1"}}, "no hook to record it"),
        ({"slo": {"require": "metrics.a < 1"}}, "metrics.NAME.p99"),
        ({"slo": {"per": "tag:a"}}, "nothing gives that tag"),
        ({"slo": {"per": "requests"}}, 'did you mean "request"?'),
        ({"report": {"group_by": ["x cache"]}}, "not a header's name"),
    ],
)
def test_what_needs_a_hook_is_refused_without_one(tables, words, refused):
    assert words in refused(**tables)


@pytest.mark.parametrize("save", ["\ufeff{}".format, lambda code: code.replace("\n", "\r\n")])
def test_a_file_from_a_windows_editor_loads(save, planned, tmp_path):
    (tmp_path / "my hooks.py").write_bytes(save(CHAT).encode())
    hooks = planned(hooks={"scenario": "my hooks.py:talk"}).metadata.hooks
    assert hooks == {"scenario": "talk in my hooks.py, line 4"}


def test_an_argument_takes_the_place_of_the_specs_hook(server, tmp_path):
    tables = {"target": {"url": server.url}, "stage": {"users": 1, "requests": 1}}
    tables["hooks"] = {"scenario": "missing.py:f", "on_response": "chat.py:note"}
    spec = ab.Spec.from_dict(tables, base_dir=tmp_path)

    assert ab.run(spec, scenario=lambda user: user.invoke()).metrics["bytes"].count == 1
    with pytest.raises(ab.SpecError, match="name it in the spec"):
        ab.run(spec.with_overrides({"load.processes": 2}), scenario=lambda user: user.invoke())


def test_only_a_run_or_a_check_runs_the_code(command, server, tmp_path):
    marker = tmp_path / "ran"
    (tmp_path / "loud.py").write_text(f"open({str(marker)!r}, 'w').close()\nfrom chat import note")
    (tmp_path / "spec.toml").write_text(
        f'target.url = "{server.url}"\nhooks.on_response = "loud.py:note"\n'
        "stage = {users = 1, requests = 1}\n"
    )
    ab.load_spec("spec.toml")
    files = JobBundle.of(["run", "spec.toml"], ["spec.toml"]).files
    assert {path.name for path in files} == {"spec.toml", "loud.py", "chat.py", "chat_words.py"}
    assert not marker.exists()

    assert command("run", "spec.toml", "--out", "out").returncode == 0
    marker.unlink()
    (tmp_path / "loud.py").write_text(f"open({str(marker)!r}, 'w').close()")
    assert command("report", "out").returncode == 0
    assert not marker.exists()


@pytest.mark.parametrize(
    ("hook", "code"),
    [
        ("on_response", "def f(response): sys.exit()"),
        ("send", "async def f(request): sys.exit()"),
        ("body", "def f(request): sys.exit()"),
        ("scenario", "async def f(user): sys.exit()"),
        ("scenario", "async def g(): sys.exit()\nasync def f(user): await asyncio.gather(g())"),
    ],
)
def test_sys_exit_in_a_hook_is_no_pass(hook, code, command, server, tmp_path):
    (tmp_path / "leave.py").write_text(f"import asyncio, sys\n{code}")
    load = ("--url", server.url, "-u", 2, "-t", 60)
    done = command("run", *load, "--set", f"hooks.{hook}=leave.py:f", "--out", "out")

    assert done.returncode == 3
    reason = ab.load_result("out").verdict.reasons[0]
    assert "SystemExit in leave.py, line 2" in reason.message


def test_each_run_of_a_sweep_has_its_own_code_and_fresh_globals(server, tmp_path):
    for version in ("v1", "v2"):
        (tmp_path / version / "parts").mkdir(parents=True)
        (tmp_path / version / "parts" / "name.py").write_text(f"LEFT = ['{version}']")
        (tmp_path / version / "x.py").write_text(
            "from parts.name import LEFT\ndef f(response): response.tag('code', LEFT.pop())"
        )
    tables = {"target": {"url": server.url}, "stage": {"users": 1, "requests": 1}}
    spec = ab.Spec.from_dict(tables, base_dir=tmp_path)
    runs = ab.sweep(spec, {"hooks.on_response": ["v1/x.py:f", "v2/x.py:f"]}, repeat=2).runs

    assert sorted(value for run in runs for value in run.by_tag["code"]) == ["v1", "v1", "v2", "v2"]
    both = spec.with_overrides({"hooks": {"on_response": "v1/x.py:f", "body": "v2/x.py:f"}})
    with pytest.raises(ab.SpecError, match="another hook a different one"):
        ab.run(both)
