"""This tree beside the latest release: closed loops flat out, and the time to show --help."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.nginx import Nginx, serve_nginx
from benchmarks.rig import ROOT, check, print_table, run_asyncbench

_RELEASE = "98ba6e7"
_TURNS = 15
_SECONDS = 2


def requests_a_second(server: Nginx, scheme: str, source: Path) -> float:
    body = server.folder / "body.bin"
    body.write_bytes(os.urandom(1024))
    stage = {"stage": f"[{{users = 64, duration = {_SECONDS}}}]"}
    settings = server.settings(scheme, body=body) | stage
    total = run_asyncbench(settings, watch_every_s=60, source=source).total
    check(total["ok"] == server.new_requests(), "asyncbench and nginx counted differently")
    return float(total["throughput"])


def help_ms(source: Path) -> float:
    began = time.perf_counter()
    command = [sys.executable, "-m", "asyncbench", "--help"]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    return (time.perf_counter() - began) * 1000


def side_by_side(measure: Callable[[Path], float], release: Path) -> list[str]:
    """The two take turns, and swap places each turn, so that a slow spell falls on both."""
    figures: dict[Path, list[float]] = {ROOT: [], release: []}
    for turn in range(_TURNS):
        for source in (ROOT, release) if turn % 2 else (release, ROOT):
            figures[source].append(measure(source))
    ratios = [ours / theirs for ours, theirs in zip(*figures.values(), strict=True)]
    medians = [f"{median(each):,.0f}" for each in figures.values()]
    return [*medians, f"{median(ratios):.3f}", f"{min(ratios):.2f} to {max(ratios):.2f}"]


def main() -> None:
    archive = subprocess.run(
        ["git", "archive", _RELEASE], cwd=ROOT, check=True, capture_output=True
    )
    with tempfile.TemporaryDirectory() as folder, serve_nginx() as server:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tree:
            tree.extractall(folder, filter="data")
        measures = {
            "Requests/s, 1 KB over HTTP": partial(requests_a_second, server, "http"),
            "Requests/s, 1 KB over HTTPS": partial(requests_a_second, server, "https"),
            "--help, ms": help_ms,
        }
        rows = [[name, *side_by_side(each, Path(folder))] for name, each in measures.items()]
    print_table(f"Beside {_RELEASE}", ("Figure", "This tree", "Release", "Ratio", "Range"), rows)


if __name__ == "__main__":
    main()
