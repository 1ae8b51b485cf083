"""Command lines and files that were written for Locust."""

import json
from pathlib import Path

import pytest

import asyncbench

CONF = """\
# the master's settings
[runtime settings]
locustfile = tests/locustfile.py
host = https://me:hunter2@example.test/?key=hunter2
users: 100 ; at the peak
spawn-rate 10
--run-time = "1h30m"
headless
master = false
reset-stats = true
only-summary = true
api-key = hunter2
hunter2
"""


def test_options_with_an_equivalent_work(command, server):
    done = command(
        *("run", "-H", f"{server.url}/ping", "-u2", "-r=50", "--run-time=1s", "--only-summary"),
        *("--html", "old/r_{u}_{r}_{t}.html", "--autostart", "--autoquit", "0", "--print-stats"),
        *("--out", "out", "--set", "load.think=20ms"),
    )
    assert done.returncode == 0
    assert {each.path for each in server.log} == {"/ping"}
    assert "2 users" not in done.stderr
    assert done.stdout == asyncbench.render(asyncbench.load_result("out"), "text")
    assert Path("old/r_2_50_1.html").read_bytes() == Path("out/report.html").read_bytes()


def test_an_html_path_that_cannot_be_written_is_refused_before_any_load(command, server):
    Path("taken").mkdir()
    done = command("run", f"--host={server.url}", "-u", 1, "-t", 1, "--html=taken")
    assert (done.returncode, server.connections) == (2, 0)
    assert "Cannot write taken" in done.stderr


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ("-f locustfile.py MyUser", ["-f is", "async def scenario(user)", "[hooks]"]),
        ("--locustfile=a.py --master", ["--locustfile is", "--master is", "--ray ADDRESS"]),
        ("--worker --expect-workers=4", ["--worker is", "--expect-workers is", "--processes N"]),
        ("--reset-stats", ["--warmup 30s"]),
        ("--tags a b -s10", ["--tags is", "hooks.scenario", "-s is", "load.timeout"]),
        ("--config locust.conf -L DEBUG", ["asyncbench check FILE", "--quiet"]),
        ("--exit-code-on-error 0", ["errors == 0"]),
        ("--web-auth=me:hunter2", ["--web PORT"]),
        ("-H Authorization:hunter2", ["request.headers.NAME"]),
        ("-H example.test:80", ["--host (target.url)"]),
        ("-H http://127.0.0.1:9 --endpoint-name a", ["--endpoint-name cannot go with --host"]),
        ("--web-port 70000", ["65535"]),
        ("--autoquit", ["--autoquit has no value"]),
    ],
)
@pytest.mark.parametrize("verb", ["run", "check"])
def test_other_options_say_what_to_use(verb, flags, told, command):
    done = command(verb, "--simulate", "-u", 1, "-t", 1, *flags.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert [words for words in told if words not in done.stderr] == []
    assert "hunter2" not in done.stderr


def test_a_command_line_with_no_command_is_told_to_add_run(command):
    done = command("--headless", "-f", "a.py", "-u", 1)
    missing, locustfile = done.stderr.splitlines()
    assert done.returncode == 2
    assert "put `run` before the options" in missing
    assert locustfile.startswith("-f is one of Locust's options")


def test_a_value_that_looks_like_an_option_is_left_alone(command, server):
    flags = ("--content-type", "--master", "--set", "request.body=x", "--processes", "-1")
    done = command("run", "-H", server.url, "-u", 1, "--requests", 1, "--json", *flags)
    assert [each.headers["content-type"] for each in server.log] == ["--master"]
    assert json.loads(done.stdout)["spec"]["load"]["processes"] == "auto"


def test_help_lists_none_of_them(command):
    done = command("run", "--master", "--help")
    assert done.returncode == 0
    assert not {"--host", "-H,", "--html", "--only-summary", "--master"} & set(done.stdout.split())


@pytest.mark.parametrize("verb", ["run", "sweep", "simulate"])
def test_a_locustfile_as_the_spec(verb, command):
    Path("load.py").write_text("from locust import HttpUser\n", encoding="utf-8")
    done = command(verb, "load.py")
    assert done.returncode == 2
    assert done.stderr.startswith("load.py is a locustfile")
    assert 'scenario = "file.py:function"; see docs/locust.md' in done.stderr


def test_a_locust_conf_is_matched_with_flags_and_keeps_its_secrets(command):
    Path("master.conf").write_text(CONF, encoding="utf-8")
    done = command("run", "master.conf")
    _, flags, *others = done.stderr.splitlines()
    assert done.returncode == 2
    assert flags.endswith("run --host URL --users 100 --spawn-rate 10 --run-time 1h30m --quiet")
    assert [line.partition(":")[0].strip() for line in others] == [
        "locustfile",
        "headless",
        "reset-stats",
        "Settings that are not Locust's own (2)",
    ]
    assert "hunter2" not in done.stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("locust.conf", "users = 5\nmaster = false\n"),
        ("pyproject.toml", '[project]\nname = "a"\n[tool.locust]\nusers = 5\nmaster = false\n'),
    ],
)
def test_locusts_settings_that_are_valid_toml(name, text, command):
    Path(name).write_text(text, encoding="utf-8")
    done = command("check", name)
    assert done.stderr.splitlines()[1:] == ["  As flags: asyncbench run --users 5"]
    with pytest.raises(asyncbench.SpecError, match="holds Locust's settings"):
        asyncbench.load_spec(name)


@pytest.mark.parametrize("name", ["locust.conf", "spec.py", "spec"])
def test_a_spec_loads_under_any_name(name, command):
    Path(name).write_text("[[stage]]\nusers = 5\nduration = 1\n", encoding="utf-8")
    assert command("check", name, "--simulate").returncode == 0


def test_a_broken_spec_is_not_taken_for_a_locust_conf(command):
    Path("spec.conf").write_text("[[stage]]\nusers = 5\nduration = 1s\n", encoding="utf-8")
    assert "is not valid TOML" in command("check", "spec.conf").stderr


@pytest.mark.parametrize(
    ("flags", "warning", "planned"),
    [
        ("-u 60 -r 1 -t 360s", "--users, --spawn-rate and --run-time replaced the ramp", "6 min"),
        ("-t 45s", "--run-time changed the ramp", "15 s"),
    ],
)
def test_flags_win_over_the_use_cases_ramp_with_a_warning(flags, warning, planned, command):
    done = command("check", "--simulate", "--use-case", "nlp", *flags.split())
    assert done.returncode == 0
    assert done.stderr.startswith(f"Warning: {warning} of --use-case nlp.")
    assert planned in done.stdout
    assert "200 users" not in done.stdout


def test_a_locustfile_that_locust_would_have_found_gets_a_warning(command, server):
    Path("locustfile.py").touch()
    done = command("check", "-H", server.url, "-u", 1, "-t", 1)
    assert done.returncode == 0
    assert done.stderr.startswith("Warning: locustfile.py is not read")
