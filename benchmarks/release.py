"""This tree beside the latest release: closed loops flat out, and the time to show --help."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean, median

from benchmarks.nginx import Nginx, serve_nginx
from benchmarks.rig import ROOT, Run, check, print_table, run_asyncbench

_RELEASE = "98ba6e7"
_TURNS = 10
_SECONDS = 6


def requests_a_second(
    server: Nginx, scheme: str, sources: Sequence[Path], models: int = 50
) -> list[float]:
    """Both run at once on the client's core, so that the machine's slow spells fall on both."""
    body = server.folder / "body.bin"
    body.write_bytes(os.urandom(1024))
    stage = {"stage": f"[{{users = 64, duration = {_SECONDS}}}]"}
    settings = server.settings(scheme, body=body, models=models) | stage

    def run(source: Path) -> Run:
        return run_asyncbench(settings, watch_every_s=60, source=source)

    with ThreadPoolExecutor() as threads:
        runs = list(threads.map(run, sources))
    sent = sum(each.total["ok"] for each in runs)
    check(sent == server.new_requests(), "asyncbench and nginx counted differently")
    # They start and end a little apart, so the first and last seconds are left out.
    middles = (each.result["timeline"][1 : _SECONDS - 1] for each in runs)
    return [fmean(row["throughput"] for row in rows) for rows in middles]


def help_ms(sources: Sequence[Path]) -> list[float]:
    times = []
    for source in sources:
        began = time.perf_counter()
        command = [sys.executable, "-m", "asyncbench", "--help"]
        subprocess.run(command, cwd=source, check=True, capture_output=True)
        times.append((time.perf_counter() - began) * 1000)
    return times


def side_by_side(measure: Callable[[Sequence[Path]], list[float]], release: Path) -> list[str]:
    """The median figure of each, and the median and range of their ratio. They swap each turn."""
    turns = [
        measure([ROOT, release]) if turn % 2 else measure([release, ROOT])[::-1]
        for turn in range(_TURNS)
    ]
    ratios = [ours / theirs for ours, theirs in turns]
    medians = [f"{median(each):,.0f}" for each in zip(*turns, strict=True)]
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
