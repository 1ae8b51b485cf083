"""The gap between two runs of a sweep, and its memory over 200 runs.

The gap is from the last response of one run to the start of the next, by the results' own clocks.
Memory is resident size, read from outside the command while it runs.
"""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from statistics import median

import psutil

from asyncbench.results.experiment import load_experiment
from asyncbench.results.result import load_result

RUNS = 200
EVERY = 25
SPEC = """
request = { random = "1KiB" }
models = { pattern = "model-{i}", count = 50 }
stage = { rate = 500, duration = "300ms" }
simulator = { latency = ["2ms", "8ms"], load_time = 0 }
"""


def watch(command: subprocess.Popen[bytes], out: Path) -> dict[int, list[tuple[int, int]]]:
    """Bytes held by the command and by its children, by the number of runs begun."""
    parent, sizes = psutil.Process(command.pid), defaultdict(list)
    while command.poll() is None:
        try:
            children = sum(child.memory_info().rss for child in parent.children())
            sizes[len(list(out.glob("*-r*")))].append((parent.memory_info().rss, children))
        except psutil.Error:
            pass
        time.sleep(0.2)
    return sizes


def gaps_s(out: Path) -> list[float]:
    spans = []
    for run in load_experiment(out).runs:
        result = load_result(out / str(run.dir))
        start = datetime.fromisoformat(result.started_at).timestamp()
        spans.append((start, start + result.total.duration_s + result.drain_s))
    return [start - end for (_, end), (start, _) in pairwise(spans)]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        spec, out = Path(folder, "gap.toml"), Path(folder, "out")
        spec.write_text(SPEC, encoding="utf-8")
        sweep = [sys.executable, "-m", "asyncbench", "sweep", str(spec), "--simulate", "--quiet"]
        options = ["--vary", "stage.rate=400,500", "--repeat", str(RUNS // 2), "--out", str(out)]
        with subprocess.Popen([*sweep, *options], stdout=subprocess.DEVNULL) as command:
            sizes = watch(command, out)
        if command.returncode:
            sys.exit(f"The sweep exited with {command.returncode}.")
        gaps = gaps_s(out)
    print(f"Gap between {RUNS} runs: median {median(gaps):.3f} s, longest {max(gaps):.3f} s")
    print(f"Median of the first {EVERY}: {median(gaps[:EVERY]):.3f} s", end="; ")
    print(f"of the last: {median(gaps[-EVERY:]):.3f} s")
    print("Run   Command MiB   Worker and simulator MiB")
    for run in range(EVERY, RUNS + 1, EVERY):
        near = [size for begun in range(run - 5, run) for size in sizes[begun]]
        own, children = (median(column) / 2**20 for column in zip(*near, strict=True))
        print(f"{run:>3}   {own:>11.1f}   {children:>24.1f}")


if __name__ == "__main__":
    main()
