"""How long the files of a one-hour run take to write.

A short run against the simulator gives real rows, which are repeated to fill 3,600 seconds: the
cost of a report depends on the size of its tables, and not on how long they took to gather.
"""

import tempfile
import time
from itertools import cycle
from pathlib import Path

import asyncbench
from asyncbench.reports.formats import FORMATS, write_report

SECONDS = 3_600
MODELS = 10_000
STAGES = 12
SAMPLE_S = 6
SPEC = {
    "name": "one-hour",
    "request": {"random": "1KiB"},
    "models": {"pattern": "model-{i}.tar.gz", "count": MODELS, "pick": "round-robin"},
    "stage": {"rate": 1_700, "duration": SAMPLE_S},
    "simulator": {"latency": ["2ms", "60ms"], "workers": 200, "error_rate": 0.005},
}


def one_hour_result() -> asyncbench.Result:
    short = asyncbench.run(asyncbench.Spec.from_dict(SPEC), simulate=True)
    length_s = SECONDS / STAGES
    tables = {
        name: [
            row.model_copy(update={"t_s": second})
            for second, row in zip(range(SECONDS), cycle(getattr(short, name)[:SAMPLE_S]))
        ]
        for name in ("timeline", "intervals")
    }
    tables["stages"] = [
        short.stages[0].model_copy(
            update={"name": f"stage {at + 1}", "start_s": at * length_s, "duration_s": length_s}
        )
        for at in range(STAGES)
    ]
    return short.model_copy(update=tables)


def main() -> None:
    result = one_hour_result()
    print(f"{len(result.timeline):,} seconds, {len(result.by_model):,} models")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        began = time.perf_counter()
        result.save(folder)
        took_s = time.perf_counter() - began
        size_mb = (folder / "report.html").stat().st_size / 1e6
        print(f"result.json and report.html: {took_s:.2f} s (the page is {size_mb:.1f} MB)")
        for each in FORMATS:
            began = time.perf_counter()
            write_report(result, each, folder / each)
            print(f"--format {each}: {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    main()
