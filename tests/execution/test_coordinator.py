import pytest

from asyncbench.core.errors import StartError
from asyncbench.core.plan import Share
from asyncbench.core.processes import WorkerInfo
from asyncbench.engine import events
from asyncbench.execution.coordinator import Coordinator
from asyncbench.execution.worker import Ready
from asyncbench.spec.model import Spec
from tests.support.plans import plan
from tests.support.virtual import run_virtually

DATA = {"stage": [{"rate": 10, "duration": 1}]}


class Recording:
    """A fleet of one worker, which plays these events back."""

    lead_ns = 0

    def __init__(self, *played):
        self._played = (*played, events.Finished())

    async def acquire(self, plan):
        return [(self, Share())]

    async def prepare(self, plan, share):
        return Ready(WorkerInfo("here"))

    def tell(self, command):
        pass

    async def events(self):
        for event in self._played:
            yield event

    async def close(self):
        pass


async def test_a_workers_refusals_do_not_undo_a_run_that_has_had_successes():
    planned, reports = plan(Spec.from_dict(DATA), simulated=True), run_virtually(DATA).reports
    refused = events.Refused("Log in.")
    assert (await Coordinator(planned, Recording(*reports, refused)).run()).total.ok == 10
    with pytest.raises(StartError, match="Log in"):
        await Coordinator(planned, Recording(refused, *reports)).run()
