"""The estimate of the model cache against the simulator's own counts, and what making it costs."""

import asyncio
import os
import shutil
import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import asyncbench as ab
from asyncbench.simulator.process import SimulatorProcess
from asyncbench.simulator.settings import Settings
from benchmarks.nginx import serve_nginx
from benchmarks.release import requests_a_second, side_by_side
from benchmarks.rig import ROOT, check, print_table, run_asyncbench

_SECONDS = 15
_RATES = {10: 100, 100: 300, 1_000: 1_000}  # by the size of the cache
_MODELS_TO_EACH_HELD = 3
# Added to the end of these modules in a copy of the package, these lines turn the estimate off.
_WITHOUT_ESTIMATE = {
    "metrics/fold.py": 'pack_calls = lambda *arguments: b""',
    "engine/snapshots.py": "SnapshotMaker._model_calls = lambda *arguments: None",
}


def spec_of(count: int, pick: str, rate: int, **tables: Any) -> ab.Spec:
    models = {"pattern": "m{i}.tar.gz", "count": count, "pick": pick}
    data = {"request": {"body": "{}"}, "stage": {"rate": rate, "duration": _SECONDS}}
    return ab.Spec.from_dict(data | {"models": models} | tables)


async def run_on(
    simulator: SimulatorProcess, settings: Settings, *load: Any, processes: int = 1
) -> ab.ModelCache:
    await simulator.reset(settings)
    target = {"endpoint": "bench", "endpoint_url": simulator.url}
    result = await ab.run_async(spec_of(*load, target=target, load={"processes": processes}))
    check(result.total.requests == (await simulator.counts()).requests, "the counts agree")
    assert result.model_cache
    return result.model_cache


async def with_a_cache(simulator: SimulatorProcess) -> list[list[object]]:
    rows: list[list[object]] = []
    for size, pick, processes in product(_RATES, ("uniform", "zipf"), (1, 2)):
        load = (_MODELS_TO_EACH_HELD * size, pick, _RATES[size])
        cache = await run_on(simulator, Settings(cache=size), *load, processes=processes)
        counts = await simulator.counts()
        case, loaded = f"a cache of {size}, {pick}, in {processes}", counts.loads / counts.requests
        check(abs((cache.held or 0) - size) <= 0.1 * size, f"{case}: held is {cache.held}")
        check(abs((cache.cold_share or 0) - loaded) <= 0.02, f"{case}: {cache.cold_share} cold")
        rows.append([size, pick, processes, cache.held, f"{cache.cold_share:.1%}", f"{loaded:.1%}"])
    return rows


async def slow_if_rare(request: ab.Request) -> None:
    rank = int((request.model or "").removeprefix("m").removesuffix(".tar.gz"))
    await asyncio.sleep(0.02 if rank < 25 else 0.12)


async def with_no_cache(simulator: SimulatorProcess) -> list[list[object]]:
    load = (60, "zipf", 200)
    cases = {
        "no cache": Settings(load_time=0),
        "every model is held": Settings(cache=60),
        "twice the capacity, and every model is held": Settings(cache=60, workers=2),
        "twice the capacity, with a cache of 25": Settings(cache=25, workers=2),
        "the same, with a queue of 10": Settings(cache=25, workers=2, queue=10),
    }
    found = {name: await run_on(simulator, each, *load) for name, each in cases.items()}
    result = await ab.run_async(spec_of(*load), send=slow_if_rare)
    assert result.model_cache
    found["rare models are merely slow"] = result.model_cache
    for name, cache in found.items():
        check(cache.held is None, f"{name}: held is {cache.held}")
    return [[name, "null"] for name in found]


async def accuracy() -> None:
    async with SimulatorProcess() as simulator:
        os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"] = simulator.keys
        headings = ("Cache", "Pick", "Processes", "held", "cold_share", "The simulator's loads")
        print_table("With a cache", headings, await with_a_cache(simulator))
        print_table("With none to be seen", ("Case", "held"), await with_no_cache(simulator))


def cost() -> None:
    with tempfile.TemporaryDirectory() as folder, serve_nginx() as server:
        without = Path(folder)
        package = shutil.copytree(ROOT / "asyncbench", without / "asyncbench")
        for module, line in _WITHOUT_ESTIMATE.items():
            with Path(package, module).open("a", encoding="utf-8") as file:
                print(line, file=file)
        short = server.settings("http") | {"stage": "{users = 1, requests = 10}"}
        check("model_cache" not in run_asyncbench(short, source=without).result, "it is off")
        server.new_requests()
        measure = partial(requests_a_second, server, "http")
        rows = [
            [f"{models:,}", *side_by_side(partial(measure, models=models), without)]
            for models in (50, 10_000)
        ]
    headings = ("Models", "Requests/s", "Without the estimate", "Ratio", "Range")
    print_table("The cost of the estimate", headings, rows)


if __name__ == "__main__":
    asyncio.run(accuracy())
    cost()
