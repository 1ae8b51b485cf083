"""The command as a person meets it: in a terminal, or on the live page."""

import os
import re
import select
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

import asyncbench
from tests.e2e.runs import SMALL_DISK, sets, started, wait_until, with_startup_code
from tests.support.cli import COMMAND

pty = pytest.importorskip("pty")

HOSTILE = "[bold]x[/red] <script> :smile: \x1b]0;owned\x07"
QUESTION = "Go ahead? [y/N]"


class Terminal:
    def __init__(self, descriptor, process):
        self._descriptor, self.process, self._shown = descriptor, process, b""

    def read(self):
        with suppress(OSError):  # the other end has closed
            while select.select([self._descriptor], [], [], 0)[0] and (
                more := os.read(self._descriptor, 65536)
            ):
                self._shown += more
        return self._shown.decode(errors="replace")

    def type(self, text):
        os.write(self._descriptor, text.encode())

    def hang_up(self):
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), self._descriptor)
        self.process.send_signal(signal.SIGHUP)

    def wait(self):
        wait_until(lambda: (self.read(), self.process.poll())[1] is not None)
        assert "Traceback" not in self.read()
        return self.process.returncode


@contextmanager
def terminal(*arguments, cwd):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([*COMMAND, *arguments], cwd=cwd, env=env, **streams) as process:
        os.close(theirs)
        try:
            yield Terminal(ours, process)
        finally:
            process.kill()
            os.close(ours)


def heavy_plan(server):
    """127.0.0.1 as one number: the guard takes it for a distant host, yet it is our own server."""
    settings = {"target.endpoint_url": f"http://2130706433:{server.port}", "request.body": "{}"}
    return ["run", "--endpoint-name=mme", "--rate=5001", "--requests=3", *sets(settings)]


def test_the_live_view_and_the_summary_fit_and_keep_hostile_text_as_text(server, tmp_path):
    server.script = lambda each: each.refuse(400, "[red]Odd", HOSTILE)
    settings = {"name": "[bold]run", "stage.name": "[/bold]", "request.path": "/{model}"}
    flags = ["--rate=20", "-t1.2", *sets(settings | {"models.names": ["[link=x]model"]})]
    with terminal("run", "--url", server.url, *flags, cwd=tmp_path) as screen:
        assert screen.wait() == 1

    assert "\x1b]" not in screen.read()
    assert "\x07" not in screen.read()
    shown = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", screen.read())
    assert "[bold]run  stage 1 of 1 ([/bold])  20/s" in shown
    assert re.search(r"Time +Offered/s +OK/s +p50 ms +p99 ms +In flight +Errors", shown)
    assert "mostly [red]Odd" in shown
    assert r"[bold]x[/red] <script> :smile: \x1b]0;owned\x07" in " ".join(shown.split())
    assert max(map(len, re.split("[\r\n]", shown))) <= 80
    assert screen.read().rfind("\x1b[?25h") > screen.read().rfind("\x1b[?25l")


@pytest.mark.parametrize(("answer", "sent"), [("y\n", 3), ("\n", 0), (None, 0)])
def test_a_heavy_plan_asks_first(answer, sent, server, tmp_path):
    with terminal(*heavy_plan(server), cwd=tmp_path) as screen:
        wait_until(lambda: QUESTION in screen.read())
        assert "5,001 requests a second" in screen.read()
        assert server.connections == 0
        screen.type(answer) if answer else screen.process.terminate()
        code = screen.wait()

    assert len(server.log) == sent
    assert code in {"y\n": (0, 3), "\n": (4,), None: (130,)}[answer]


def test_yes_answers_the_question(server, tmp_path):
    with terminal(*heavy_plan(server), "--yes", cwd=tmp_path) as screen:
        screen.wait()
    assert QUESTION not in screen.read()
    assert len(server.log) == 3


def test_nothing_is_asked_without_a_terminal(command, server):
    assert QUESTION not in command(*heavy_plan(server)).stderr
    assert len(server.log) == 3


def test_the_live_page_shows_the_run_and_can_stop_it(server, tmp_path):
    with started("--url", server.url, "--rate=20", "-t60", "--web=0", folder=tmp_path) as run:
        url = wait_until(lambda: re.search(r"(http://127\.0\.0\.1:\d+)/\n", run.stderr))[1]
        wait_until(lambda: "offered/s" in run.stderr)
        with urlopen(f"{url}/events", timeout=30) as events:
            assert b"stage 1" in events.readline().lower()
        urlopen(Request(f"{url}/stop", b"", {"Origin": url}), timeout=30).close()
        assert run.wait() == 130
    assert run.result.total.ok == len(server.log)


def test_a_taken_port_for_the_page_is_refused_before_any_load(command, server):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = command("run", "--url", server.url, "-u1", "-t1", "--web", taken.getsockname()[1])
    assert (done.returncode, server.connections) == (4, 0)
    assert "--web" in done.stderr


def test_a_reader_that_leaves_costs_neither_the_result_nor_the_exit_code(server, tmp_path):
    arguments = [*COMMAND, "run", "--url", server.url, "-u1", "--requests=5", "--out=out"]
    gone, pipe = os.pipe()
    os.close(gone)
    env = os.environ | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run(arguments, cwd=tmp_path, stdout=pipe, stderr=pipe, timeout=60, env=env)
    os.close(pipe)
    assert done.returncode == 0
    assert (tmp_path / "out/result.json").exists()


def test_closing_the_terminal_keeps_the_result(server, tmp_path):
    arguments = ["run", "--url", server.url, "--rate=20", "-t60", "--out=out"]
    with terminal(*arguments, cwd=tmp_path) as screen:
        wait_until(lambda: "Ctrl-C" in screen.read())
        screen.hang_up()
        assert screen.process.wait(40) == 130
    assert asyncbench.load_result(tmp_path / "out/result.json").total.ok == len(server.log)


def test_a_full_disk_under_stdout_is_no_bug_and_no_success(tmp_path):
    saved = Path(__file__).parents[1] / "fixtures/format-1"
    with (tmp_path / "page.html").open("wb") as page:
        done = subprocess.run(
            [*COMMAND, "report", saved, "--format=html"],
            env=with_startup_code(tmp_path, SMALL_DISK % 1000),
            stdout=page,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
    assert done.returncode == 2
    assert done.stderr.startswith("Cannot write to stdout")
