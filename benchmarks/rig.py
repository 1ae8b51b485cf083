"""What every benchmark needs: a core for the client, a core for the server, and no way to AWS."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parents[1]
COMPILED = ROOT / "build/compiled"  # `make bench` builds it
BUILDS = {"compiled": COMPILED, "plain": ROOT}
REPEATS = int(os.environ.get("BENCH_REPEATS", "5"))
_CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
CLIENT_CORE, SERVER_CORE = (_CORES[0], _CORES[-1]) if _CORES else (None, None)

ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith("AWS_") and not name.upper().endswith("_PROXY")
} | {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "benchmark",
    "AWS_SECRET_ACCESS_KEY": "benchmark-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "PYTHONPATH": str(ROOT),
    "PYTHONDONTWRITEBYTECODE": "",  # as in an installed copy, nothing is compiled twice
}


def on_core(core: int | None, command: Sequence[object]) -> list[str]:
    """Where processes cannot be pinned, the command runs wherever the system likes."""
    return [*([] if core is None else ["taskset", "-c", str(core)]), *map(str, command)]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for_port(port: int) -> None:
    for _ in range(200):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.05)
    raise SystemExit(f"Nothing is listening on port {port}.")


def check(holds: bool, claim: str) -> None:
    """For counts, which must be right on any machine. Speeds are only reported."""
    if not holds:
        raise SystemExit(f"WRONG: {claim}")


def print_table(title: str, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


@dataclass
class Usage:
    """Of a command and all its children, at one moment."""

    seconds: float
    megabytes: float
    descriptors: int


@dataclass
class Run:
    result: dict[str, Any]
    seconds: float
    usage: list[Usage] = field(repr=False)
    page_bytes: int

    @property
    def total(self) -> dict[str, Any]:
        total: dict[str, Any] = self.result["total"]
        return total

    @property
    def peak_megabytes(self) -> float:
        return max(each.megabytes for each in self.usage)


def start_asyncbench(
    settings: dict[str, str],
    folder: Path,
    source: Path,
    flags: Sequence[str] = (),
    screen: int | None = None,
) -> subprocess.Popen[bytes]:
    """The real command of the package in `source`, all on the client's core. Values are TOML.

    It saves to `out` in the folder. With a `screen`, it shows the live view there.
    """
    check((source / "asyncbench").is_dir(), f"{source} has not been built; run `make bench`")
    spec, out = folder / "spec.toml", folder / "out"
    spec.write_text("".join(f"{key} = {value}\n" for key, value in settings.items()), "utf-8")
    command = [sys.executable, "-m", "asyncbench", "run", spec, "--out", out, "--yes", *flags]
    return subprocess.Popen(
        on_core(CLIENT_CORE, command if screen else [*command, "--quiet"]),
        env=ENVIRONMENT | {"TERM": "xterm", "PYTHONPATH": str(source)},
        cwd=source,
        stdout=subprocess.DEVNULL,
        stderr=screen,
    )


def run_asyncbench(
    settings: dict[str, str],
    *,
    watch_every_s: float = 1.0,
    live_view: bool = False,
    source: Path = COMPILED,
    during: Callable[[psutil.Process, float], None] | None = None,
    flags: Sequence[str] = (),
) -> Run:
    """Runs the command to its end, and watches what it uses."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out")
        terminal, screen = os.openpty() if live_view else (None, None)
        began, usage = time.monotonic(), []
        with start_asyncbench(settings, Path(folder), source, flags, screen) as process:
            while True:
                with suppress(psutil.Error):
                    usage.append(_usage(psutil.Process(process.pid), time.monotonic() - began))
                    if during:
                        during(psutil.Process(process.pid), time.monotonic() - began)
                if terminal is not None:
                    os.set_blocking(terminal, False)
                    with suppress(OSError):
                        os.read(terminal, 1 << 20)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(watch_every_s)
                    break
        seconds = time.monotonic() - began
        for descriptor in filter(None, (terminal, screen)):
            os.close(descriptor)
        check(process.returncode in (0, 1, 3), f"asyncbench exited with {process.returncode}")
        result = json.loads((out / "result.json").read_bytes())
        return Run(result, seconds, usage, (out / "report.html").stat().st_size)


def _usage(parent: psutil.Process, seconds: float) -> Usage:
    family = [parent, *parent.children(recursive=True)]
    resident = sum(process.memory_info().rss for process in family)
    return Usage(seconds, resident / 1e6, sum(process.num_fds() for process in family))


def endpoint_settings(url: str, *, body: Path | None = None, models: int = 50) -> dict[str, str]:
    """Signed calls with a random TargetModel."""
    return {
        "target.endpoint": '"bench"',
        "target.endpoint_url": f'"{url}"',
        **({"request.file": f"'{body}'"} if body else {"request.random": "1024"}),
        "request.content_type": '"application/octet-stream"',
        "models.pattern": '"bert-v{i}.tar.gz"',
        "models.count": str(models),
    }
