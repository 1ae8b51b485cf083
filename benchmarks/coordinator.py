"""Can one coordinator core keep up with a large cluster?

    python -m benchmarks.coordinator [--workers 200] [--models 100] [--rate 1000000]

A few real workers run their shares of the load, one after another, against a function that sleeps.
Their snapshots, renumbered, stand for those of the whole fleet. What is timed is all that is done
with a snapshot once Ray has delivered it. It exits 1 if that is slower than real time.
"""

import argparse
import asyncio
import pickle
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from asyncbench import Request, Spec
from asyncbench.core.aio import new_loop
from asyncbench.core.plan import Plan, Share
from asyncbench.core.processes import WorkerInfo
from asyncbench.engine.events import Snapshot, StartAt
from asyncbench.execution.aggregation.aggregator import Aggregator
from asyncbench.execution.local import LocalWorker
from asyncbench.metrics.keys import TallyTable, pair_row
from asyncbench.metrics.tally import merge
from asyncbench.planning.planner import Planner
from asyncbench.results import files
from asyncbench.results.model import RunInfo


async def send(request: Request) -> None:
    await asyncio.sleep(0.03 * random.lognormvariate(0, 0.7))


async def record(plan: Plan, share: Share) -> list[Snapshot]:
    worker = LocalWorker(spin=True, functions={"send": send})
    try:
        await worker.prepare(plan, share)
        worker.tell(StartAt(time.perf_counter_ns() + worker.lead_ns))
        return [event async for event in worker.events() if isinstance(event, Snapshot)]
    finally:
        await worker.close()


def renumbered(snapshot: Snapshot, by: int) -> Snapshot:
    tally = snapshot.tally
    moved = merge(
        tally.tables(TallyTable.SECOND, TallyTable.PHASE),
        tally.copy_table(TallyTable.BUSY, TallyTable.BUSY, pair_row(by, 0)),
        tally.tables(TallyTable.MODEL, TallyTable.VARIANT),
        tally.copy_table(TallyTable.WORKER, TallyTable.WORKER, by),
        tally.tables(TallyTable.FIRST_CALL, max(TallyTable)),
    )
    return replace(snapshot, tally=replace(moved, errors=tally.errors))


def replay(plan: Plan, recordings: list[list[Snapshot]], workers: int, folder: Path) -> bool:
    cpu_s: Counter[str] = Counter()

    @contextmanager
    def timed(step: str) -> Iterator[None]:
        began = time.process_time()
        yield
        cpu_s[step] += time.process_time() - began

    infos = [WorkerInfo(f"node{n // 8}", f"{n // 8:056x}") for n in range(workers)]
    aggregator = Aggregator(plan, folder, RunInfo(time.time(), infos))
    aggregator.open()
    received, worst_s = 0, 0.0
    for second in range(max(map(len, recordings))):
        sent = [
            pickle.dumps(renumbered(snapshot, n - n % len(recordings)), pickle.HIGHEST_PROTOCOL)
            for n in range(workers)
            for snapshot in recordings[n % len(recordings)][second : second + 1]
        ]
        received, before_s = received + sum(map(len, sent)), cpu_s.total()
        with timed("passing on, in Ray's driver"):
            sent = [pickle.dumps(pickle.loads(each), pickle.HIGHEST_PROTOCOL) for each in sent]
        with timed("unpickling"):
            snapshots = [pickle.loads(each) for each in sent]
        with timed("totals, stop_if and journal"):
            aggregator.add(second, snapshots)
        worst_s = max(worst_s, cpu_s.total() - before_s)
    aggregator.close(discard=False)
    began = time.process_time()
    result = aggregator.result()
    summary_s, seconds = time.process_time() - began, result.total.duration_s

    print(
        f"{sum(worker.requests > 0 for worker in result.workers)} workers, "
        f"{len(result.by_model)} models, {result.total.requests:,} requests "
        f"({result.total.errors:,} errors) in {seconds:.0f} s\n\nCPU seconds per second of run"
    )
    for step, spent_s in (*cpu_s.items(), ("in all", cpu_s.total())):
        print(f"  {step:<30}{spent_s / seconds:.3f}")
    print(f"  {'in the worst second':<30}{worst_s:.3f}\n")
    journal = (folder / files.INTERVALS).stat().st_size
    print(f"Snapshots: {received / seconds / 1e6:.1f} MB a second.")
    print(f"Journal: {journal / seconds / 1e6:.2f} MB a second.")
    print(f"The result, once at the end: {summary_s:.2f} CPU seconds.")
    return cpu_s.total() < seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=200)
    parser.add_argument("--models", type=int, default=100)
    parser.add_argument("--rate", type=int, default=1_000_000, help="of the whole fleet")
    parser.add_argument("--seconds", type=int, default=15)
    parser.add_argument("--recorded", type=int, default=4, help="workers that really run")
    options = parser.parse_args()
    spec = {
        "models": {"pattern": "m{i}.tar.gz", "count": options.models},
        "load": {"max_in_flight": options.rate},
        "stage": [{"rate": options.rate, "duration": options.seconds}],
        "slo": {"stop_if": ["p99 > 10s"]},
    }
    plan = Planner(functions={"send": print}).plan(Spec.from_dict(spec)).plan
    with asyncio.Runner(loop_factory=new_loop) as runner:
        shares = [Share(n, n, options.workers) for n in range(options.recorded)]
        recordings = [runner.run(record(plan, share)) for share in shares]
    with tempfile.TemporaryDirectory() as folder:
        raise SystemExit(0 if replay(plan, recordings, options.workers, Path(folder)) else 1)


if __name__ == "__main__":
    main()
