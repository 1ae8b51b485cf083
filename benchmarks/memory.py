"""Peak memory with the largest inputs, and what it takes to refuse those past a limit."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from asyncbench.core import limits
from benchmarks.nginx import Nginx, serve_nginx
from benchmarks.rig import ENVIRONMENT, check, print_table, run_asyncbench

_LINES_BYTES = 100_000_000
_LINE_SIZES = (100, 1_000, 10_000, 1_000_000)
_WATCH_S = 0.02
# The spec's key for the file, its first line, the line that repeats, and the limit on rows.
_TOO_LONG = {
    "trace, CSV": ("stage.replay", "time,model\n", "1700000000.25,a.tar.gz\n", limits.TRACE_ROWS),
    "trace, JSON Lines": ("stage.replay", "", '{"time": 1700000000.25}\n', limits.TRACE_ROWS),
    "`lines`": ("request.lines", "", "x" * 499 + "\n", limits.BODIES),
    "`invoke_args`": ("request.invoke_args", "Body\n", '"' + "x" * 497 + '"\n', limits.BODIES),
}


def write_rows(path: Path, first: str, row: str, count: int) -> None:
    thousands, rest = divmod(count, 1000)
    with path.open("w", encoding="utf-8") as file:
        file.write(first + row * rest)
        file.writelines(row * 1000 for _ in range(thousands))


def measure_run(server: Nginx, name: str, settings: dict[str, str]) -> list[str]:
    run = run_asyncbench(settings, watch_every_s=_WATCH_S)
    check(run.total["ok"] == server.new_requests(), f"{name}: nginx got what was counted")
    sizes = (f"{run.peak_megabytes:.0f} MB", f"{run.page_bytes / 1e6:.2f} MB")
    return [name, f"{run.total['requests']:,}", *sizes]


def measure_runs(server: Nginx, data: Path) -> list[list[str]]:
    rows = []
    for size in _LINE_SIZES:
        write_rows(data, "", "x" * (size - 1) + "\n", _LINES_BYTES // size)
        settings = server.settings("http") | {
            "request.lines": f"'{data}'",
            "load.processes": "2",
            "stage": "[{users = 16, duration = 10}]",
        }
        del settings["request.random"]
        name = f"100 MB of `lines`, {size:,} bytes each, 2 processes"
        rows.append(measure_run(server, name, settings))
    settings = server.settings("http", models=limits.MODELS) | {
        "models.pick": '"round-robin"',
        "stage": f"[{{users = 16, requests = {3 * limits.MODELS}}}]",
        "slo": '{per = "model", require = ["p50 < 1s"]}',
    }
    return [*rows, measure_run(server, f"{limits.MODELS:,} models, judged per model", settings)]


def measure_refusal(name: str, key: str, path: Path, spec: Path) -> list[str]:
    load = "" if key == "stage.replay" else "stage = {rate = 1, duration = 1}"
    spec.write_text(f"target.endpoint = 'bench'\n{key} = '{path}'\n{load}", "utf-8")
    command = [sys.executable, "-m", "asyncbench", "check", str(spec)]
    began, peak = time.monotonic(), 0
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, psutil.Process(process.pid).memory_info().rss)
            time.sleep(_WATCH_S)
    check(process.returncode == 2, f"{name} is refused")
    return [name, f"{time.monotonic() - began:.1f} s", f"{peak / 1e6:.0f} MB"]


def measure_refusals(data: Path, spec: Path) -> list[list[str]]:
    rows = [measure_refusal("`lines` from `/dev/zero`", "request.lines", Path("/dev/zero"), spec)]
    for name, (key, first, row, most) in _TOO_LONG.items():
        write_rows(data, first, row, most + 1)
        size = f"{most + 1:,} rows in {data.stat().st_size / 1e6:.0f} MB"
        rows.append(measure_refusal(f"{name}, {size}", key, data, spec))
    return rows


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, serve_nginx() as server:
        data, spec = Path(folder, "data"), Path(folder, "spec.toml")
        headings = ("Run", "Requests", "Peak memory", "Page")
        print_table("The largest inputs", headings, measure_runs(server, data))
        headings = ("Input", "Refused after", "Peak memory")
        print_table("Input past a limit", headings, measure_refusals(data, spec))


if __name__ == "__main__":
    main()
