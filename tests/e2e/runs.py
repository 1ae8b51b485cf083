"""Runs that go to a server of the test's own, by the library or by the command."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

import asyncbench
from tests.support.cli import COMMAND

PATIENCE_S = 40
# A limit on the size of files fails a write just as a full disk does.
SMALL_DISK = """
import resource, sys

sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (%d, resource.RLIM_INFINITY))
"""


def spec_of(stage, **tables):
    return asyncbench.Spec.from_dict({"request": {"body": "{}"}, "stage": stage} | tables)


def at_url(server, stage, **tables):
    return spec_of(stage, target={"url": server.url}, **tables)


def at_endpoint(server, stage, **tables):
    return spec_of(stage, target={"endpoint": "mme", "endpoint_url": server.url}, **tables)


def sets(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def wait_until(condition, seconds=PATIENCE_S):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.005)
    return answer


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def with_startup_code(folder, code):
    """An environment in which the command and each of its children run `code` first."""
    (home := folder / "startup").mkdir()
    (home / "sitecustomize.py").write_text(code, encoding="utf-8")
    paths = filter(None, (str(home), os.environ.get("PYTHONPATH")))
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


class Started:
    """`asyncbench run`, still going. It saves to `out`."""

    def __init__(self, arguments, folder, **options):
        self.out = folder / "out"
        self._streams = [folder / "stdout", folder / "stderr"]
        with self._streams[0].open("wb") as stdout, self._streams[1].open("wb") as stderr:
            self.process = psutil.Popen(
                [*COMMAND, "run", "--out", "out", *map(str, arguments)],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                **options,
            )

    @property
    def stdout(self):
        return self._streams[0].read_text(encoding="utf-8")

    @property
    def stderr(self):
        return self._streams[1].read_text(encoding="utf-8")

    @property
    def result(self):
        return asyncbench.load_result(self.out / "result.json")

    def family(self):
        return self.process.children(recursive=True)

    def seconds_booked(self):
        journal = self.out / "intervals.jsonl"
        return journal.read_bytes().count(b"\n") - 1 if journal.exists() else 0

    def pause(self, seconds):
        everyone = [*self.family(), self.process]
        for process in everyone:
            process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        for process in everyone:
            process.send_signal(signal.SIGCONT)

    def wait(self):
        wait_until(lambda: self.process.poll() is not None)
        assert "Traceback" not in self.stderr
        return self.process.returncode


@contextmanager
def started(*arguments, folder, **options):
    run = Started(arguments, folder, **options)
    try:
        yield run
    finally:
        if run.process.poll() is None:
            run.process.kill()
            run.process.wait()
