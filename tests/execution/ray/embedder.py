"""A user's script that has joined the cluster itself, and makes several runs. It prints JSON."""

import asyncio
import json
import sys

import psutil
import ray
from lab import eventually, titled

from asyncbench import Spec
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


if __name__ == "__main__":
    ray.init(sys.argv[1], log_to_driver=False)
    job = ray.get_runtime_context().get_job_id()
    runs = asyncio.run(make_runs(json.loads(sys.argv[2])))
    eventually(lambda: not actors(), 20)
    is_kept = ray.is_initialized() and ray.get_runtime_context().get_job_id() == job
    print(json.dumps({"runs": runs, "is_kept": is_kept and ray.get(ray.put(7)) == 7}))
