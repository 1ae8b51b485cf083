"""A runner that sends nothing, for tests of what happens around a run."""

import asyncio
import time

from asyncbench.planning.planner import plan
from asyncbench.results.model import RunInfo
from asyncbench.results.result import Result
from asyncbench.results.summary import summarize
from asyncbench.results.timeline import RunTotals


class IdleRunner:
    simulated = False

    def __init__(self, during=lambda spec: None):
        self.stopping = asyncio.Event()
        self.specs = []
        self._during = during

    def check(self, spec):
        plan(spec)

    async def run(self, spec, *, folder=None, watchers=()):
        self.specs.append(spec)
        self._during(spec)
        return Result(**summarize(RunTotals(plan(spec).metadata), RunInfo(time.time())))


def codes(result):
    return {note.code for note in result.verdict.warnings}
