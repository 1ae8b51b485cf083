"""A real Ray cluster that can reach nothing, and that cannot outlive the tests.

Ray contacts outside hosts unless told three times not to. So it is told, and it also runs in a
network namespace with only loopback. A process namespace ends all of it when `target` exits.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import trustme

import asyncbench

ADDRESS = "127.0.0.1:6379"
PLAIN, SECURE = "http://127.0.0.1:8000", "https://127.0.0.1:8443"
_ISOLATED = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]


def obstacle():
    """Why there can be no lab here, if there is a reason."""
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        return f"{', '.join(missing)} not found"
    trial = [*_ISOLATED, "--time", "--uts", "ip", "link", "set", "lo", "up"]
    tried = subprocess.run(trial, capture_output=True, encoding="utf-8")
    return (tried.stderr.strip() or "unshare failed") if tried.returncode else None


def eventually(check, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.1)
    return found


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def titled(processes, text):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if text in " ".join(process.cmdline()):
                found.append(process)
    return found


@contextmanager
def open_lab():
    with ExitStack() as stack:
        # Short, since Ray puts its sockets here.
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir="/tmp")))
        lab = Lab(root)
        stack.callback(lab.close)
        lab.isolate()
        yield lab


class Lab:
    def __init__(self, root):
        self.root, self.desk = root, root / "desk"  # only the driver can see into `desk`
        self.desk.mkdir()
        self.nodes = {}
        self._started = []
        (root / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n", "utf-8")
        self._variables = {
            **{
                name: value
                for name, value in os.environ.items()
                if not name.startswith("RAY_") and "ACCESS_KEY" not in name
            },
            "HOME": str(root),
            "TMPDIR": str(root),
            "RAY_TMPDIR": str(root),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:8009/",
            "RAY_AUTH_MODE": "disabled",
            "RAY_worker_niceness": "0",  # or beside other tests a worker would get hardly any CPU
        }
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.desk / "ca.pem")
        certificate = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
        certificate.write_to_path(root / "server.pem")
        self._target = subprocess.Popen(
            [
                *_ISOLATED,
                sys.executable,
                Path(__file__).with_name("target.py"),
                root / "server.pem",
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )

    def isolate(self):
        self.seen()
        (self._first,) = psutil.Process(self._target.pid).children()
        links = json.loads(self.run("ip", "-json", "link", "show", "up").stdout)
        assert [link["ifname"] for link in links] == ["lo"]

    def close(self):
        with suppress(psutil.NoSuchProcess):
            kill(psutil.Process(self._target.pid).children())
        for process in self._started:
            process.kill()  # nsenter stops when its child does, and would then never reap it
        for process in (*self._started, self._target):
            process.communicate()

    def seen(self):
        """The target's requests since the last call."""
        print(file=self._target.stdin, flush=True)
        return json.loads(self._target.stdout.readline())

    def start(self, *command, output=subprocess.PIPE, **variables):
        inside = ["nsenter", f"--target={self._first.pid}", "--net", "--pid", "--mount"]
        process = subprocess.Popen(
            [*inside, "env", f"--chdir={self.desk}", *map(str, command)],
            env=self._variables | variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            encoding="utf-8",
        )
        self._started.append(process)
        return process

    def finish(self, process):
        try:
            stdout, stderr = process.communicate(timeout=100)
        except BaseException:
            kill(family(process))
            raise
        self._started.remove(process)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def run(self, *command, **variables):
        return self.finish(self.start(*command, **variables))

    def add_node(self, name, *, cores=1, clock_ahead_s=0, host=None, **variables):
        """The first is the head. A node sees neither our package nor the driver's files."""
        role = {"gcs_address": ADDRESS} if self.nodes else {"gcs_server_port": 6379}
        # Nodes that start at the same time would otherwise pick the same names.
        kinds = ("raylet", "plasma_store")
        sockets = {f"{kind}_socket_name": str(self.root / f"{name}.{kind}") for kind in kinds}
        options = json.dumps(role | sockets | {"num_cpus": cores})
        ray = [sys.executable, "-P", str(Path(__file__).with_name("node.py")), options]
        hidden = (Path(asyncbench.__file__).parent, self.desk)
        steps = [["mount", "-t", "tmpfs", "none", str(folder)] for folder in hidden]
        steps += [["hostname", host]] if host else []
        script = " && ".join(map(shlex.join, [["cd", "/"], *steps, ["exec", *ray]]))
        apart = ["unshare", "--mount", "--uts", "--time", f"--monotonic={clock_ahead_s}", "--fork"]
        with (self.root / f"{name}.log").open("wb") as log:
            self.nodes[name] = self.start(*apart, "sh", "-c", script, output=log, **variables)

    def await_node(self, name):
        def is_up():
            log = (self.root / f"{name}.log").read_text("utf-8")
            assert self.nodes[name].poll() is None, log
            return "The node is up" in log

        eventually(is_up)

    def actors(self):
        live = [node for node in self.nodes.values() if node.poll() is None]
        return [each for node in live for each in titled(family(node), "ray::AsyncbenchWorker")]
