"""Runs the benchmarks that are named, or all but the two slowest. Each prints its own figures."""

import subprocess
import sys

from benchmarks.rig import ENVIRONMENT, ROOT

USUAL = (
    "traffic",
    "throughput",
    "release",
    "scenarios",
    "open_loop",
    "scale",
    "memory",
    "model_cache",
    "monitoring",
    "replay",
    "streams",
    "chat",
    "truthfulness",
    "verdicts",
    "coordinator",
    "sweep_gap",
    "report_time",
    "long_run",
)

for name in sys.argv[1:] or USUAL:
    print(f"\n## {name}", flush=True)
    if code := subprocess.call(
        [sys.executable, "-m", f"benchmarks.{name}"], cwd=ROOT, env=ENVIRONMENT
    ):
        raise SystemExit(code)
