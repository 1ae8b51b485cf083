"""Runs and experiments in virtual time, for tests of what their reports say."""

from functools import cache

from asyncbench.experiments.search.run import Search
from asyncbench.experiments.store import ExperimentStore
from asyncbench.experiments.sweep import plan_sweep, run_sweep
from tests.experiments.virtual import VirtualRunner, spec_of
from tests.support import runs


@cache
def spike():
    """Requests are throttled from 4 s to 9 s, which is 2 s past the end of the spike."""
    stages = [
        {"name": "calm", "rate": 20, "duration": 4},
        {"name": "spike", "rate": 100, "duration": 3},
        {"name": "after", "rate": 20, "duration": 12},
    ]
    spec = {"name": "spike", "stage": stages, "slo": {"require": ["breach < 10s"]}}
    server = runs.Server(failure=lambda call: runs.THROTTLE if 80 <= call.index < 420 else None)
    return runs.run(spec, server)


def _runner():
    """Its target serves 100 requests a second, in 20 ms each."""
    return VirtualRunner(lambda spec: runs.Server(workers=2))


async def sweep(vary, folder=None, **tables):
    runner = _runner()
    plan = plan_sweep(runner, [spec_of(**tables)], vary)
    return await run_sweep(plan, ExperimentStore(runner, folder))


async def search(key, ends, folder=None, *, rising, **tables):
    store = ExperimentStore(_runner(), folder)
    return await Search(store, spec_of(**tables), key, ends, rising=rising, precision=0.5).run()
