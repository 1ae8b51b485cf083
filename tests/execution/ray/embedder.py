"""A user's script that has joined the cluster itself, and makes several runs. It prints JSON."""

import asyncio
import json
import sys

import psutil
import ray
from lab import eventually, titled

from asyncbench import Spec, start
from asyncbench.api.client import Client


def actors():
    return sorted(each.pid for each in titled(psutil.process_iter(), "ray::AsyncbenchWorker"))


async def make_runs(specs):
    async with Client() as runner:
        return [
            {
                "result": (await runner.run(runner.plan(Spec.from_dict(spec)))).to_dict(),
                "actors": actors(),
            }
            for spec in specs
        ]


async def steer(spec):
    async with start(Spec.from_dict(spec)) as running:
        running.set(rate=50)
        async for interval in running:
            if interval.t_s == 1:
                running.finish()
    return running.result.to_dict()


if __name__ == "__main__":
    ray.init(sys.argv[1], log_to_driver=False)
    job = ray.get_runtime_context().get_job_id()
    specs = json.loads(sys.argv[2])
    runs = asyncio.run(make_runs(specs))
    steered = asyncio.run(steer(specs[0] | {"stage": [{"rate": 1, "duration": 60}]}))
    eventually(lambda: not actors(), 20)
    is_kept = ray.is_initialized() and ray.get_runtime_context().get_job_id() == job
    is_kept = is_kept and ray.get(ray.put(7)) == 7
    print(json.dumps({"runs": runs, "steered": steered, "is_kept": is_kept}))
