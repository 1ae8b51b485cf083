"""Both builds beside wrk, on the kinds of traffic that real tests send.

Name some of the cases to run only those: python -m benchmarks.traffic throttled unique
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import psutil

from benchmarks import peers
from benchmarks.nginx import Nginx, serve_nginx
from benchmarks.rig import BUILDS, REPEATS, SERVER_CORE, check, print_table, start_asyncbench
from benchmarks.turns import Client, Turn, take_turns

_ROUNDS = 2 * REPEATS + 1
_LONGEST_RUN_S = 60 + 5 * _ROUNDS  # each is interrupted before this
_SATURATED = 0.9
_HOOK = """
def make(request):
    return b"%016d" % request.index + request.body[16:]
"""


@dataclass(frozen=True)
class Case:
    title: str
    scheme: str = "https"
    endpoint: str = "bench"
    models: int = 50
    size: int = 1024
    users: int = 64
    settings: dict[str, str] = field(default_factory=dict)  # {} stands for the folder of files


CASES = {
    "http": Case("one body, plain HTTP", scheme="http"),
    "https": Case("one body"),
    "contains": Case("with `expect.contains`", settings={"request.expect.contains": '"predict"'}),
    "models": Case("10,000 models", models=10_000),
    "unique": Case("`unique` bodies", settings={"request.unique": '"@@"'}),
    "throttled": Case("every reply a throttle", endpoint="throttled"),
    "bodies": Case("10,000 bodies", settings={"request.lines": "'{}/lines.txt'"}),
    "function": Case("a `body` function", settings={"hooks.body": "'{}/hook.py:make'"}),
    "large": Case("3 MB bodies, 8 connections", endpoint="large", size=3_000_000, users=8),
}


def write_files(folder: Path, size: int) -> Path:
    lines = (os.urandom(512).hex() for _ in range(10_000))
    (folder / "lines.txt").write_text("\n".join(lines), "utf-8")
    (folder / "hook.py").write_text(_HOOK, "utf-8")
    (folder / "body.txt").write_text("@@" + os.urandom(size // 2 - 1).hex(), "utf-8")
    return folder / "body.txt"


@contextmanager
def ended_on_error(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Kills a client that may be stopped, since nothing else would end it."""
    try:
        yield
    except BaseException:
        if process.poll() is None:
            for each in (*psutil.Process(process.pid).children(recursive=True), process):
                each.kill()
        raise


@contextmanager
def wrk(server: Nginx, case: Case, body: Path) -> Iterator[Client]:
    load = peers.Load(server.url(case.scheme), body, case.users, _LONGEST_RUN_S, name=case.endpoint)
    with peers.start_wrk(load) as process, ended_on_error(process):
        client = Client(psutil.Process(process.pid), server)
        client.warm_up()
        yield client
        client.interrupt()
        counted = json.loads(process.communicate()[0].splitlines()[-1])["requests"]
    served = client.served + server.new_requests()
    check(0 <= served - counted <= case.users, f"wrk counted {counted}, and nginx {served}")


@contextmanager
def asyncbench(server: Nginx, case: Case, body: Path, source: Path) -> Iterator[Client]:
    settings = server.settings(case.scheme, body=body, models=case.models) | {
        "target.endpoint": f'"{case.endpoint}"',
        "stage": f"[{{users = {case.users}, duration = {_LONGEST_RUN_S}}}]",
        **{key: value.format(body.parent) for key, value in case.settings.items()},
    }
    if "request.lines" in settings:
        del settings["request.file"]
    with tempfile.TemporaryDirectory() as folder:
        with start_asyncbench(settings, Path(folder), source) as process, ended_on_error(process):
            client = Client(psutil.Process(process.pid), server)
            client.warm_up()
            yield client
            client.interrupt()
        total = json.loads(Path(folder, "out/result.json").read_bytes())["total"]
    served = client.served + server.new_requests()
    outcome = "throttled" if case.endpoint == "throttled" else "ok"
    # A user who was stopped with us, and is then interrupted, may never send its next request.
    sent = total["requests"] - total["outcomes"]["dropped"]
    check(total["outcomes"][outcome] == sent == served, f"{total['outcomes']}, and nginx {served}")


def race(server: Nginx, case: Case) -> dict[str, list[Turn]]:
    body = write_files(server.folder, case.size)
    with ExitStack() as stack:
        clients = {"wrk": stack.enter_context(wrk(server, case, body))}
        for build, source in BUILDS.items():
            clients[build] = stack.enter_context(asyncbench(server, case, body, source))
        take_turns(clients, _ROUNDS)
    return {name: client.turns for name, client in clients.items()}


def cells(turns: list[Turn]) -> list[str]:
    per_second, cpu_us, server_busy = map(median, zip(*turns, strict=True))
    return [f"{per_second:,.0f}", f"{cpu_us:,.1f}", f"{server_busy:.0%}"]


def share_of_wrk(ours: list[Turn], theirs: list[Turn]) -> str:
    """A saturated server holds a client's rate back, so then CPU times are compared."""
    pairs = list(zip(ours, theirs, strict=True))
    by_cpu = max(median(turn.server_busy for turn in each) for each in (ours, theirs)) > _SATURATED
    ratios = [b.cpu_us / a.cpu_us if by_cpu else a.per_second / b.per_second for a, b in pairs]
    basis = "CPU" if by_cpu else "rate"
    return f"{median(ratios):.2f} by {basis} ({min(ratios):.2f} to {max(ratios):.2f})"


def main() -> None:
    rows = []
    os.sched_setaffinity(0, {SERVER_CORE})  # so that taking readings never holds a client up
    with serve_nginx() as server:
        for case in (CASES[name] for name in sys.argv[1:] or CASES):
            turns = race(server, case)
            rows.append([case.title, "wrk", *cells(turns["wrk"]), "1"])
            for build in BUILDS:
                share = share_of_wrk(turns[build], turns["wrk"])
                rows.append(["", build, *cells(turns[build]), share])
    headings = ("Traffic", "Client", "Requests/s", "CPU µs each", "Server busy", "x wrk")
    print_table(f"Medians of {_ROUNDS} turns", headings, rows)


if __name__ == "__main__":
    main()
