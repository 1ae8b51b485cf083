"""The real runner of a public call, with something else in place of the load."""

from types import SimpleNamespace

from asyncbench.api.client import Client


class ScriptedRunner(Client):
    """`result_for(spec, plan)` stands for the load of each run."""

    def __init__(self, **options):
        super().__init__(**options)
        self.stopping = self.stop_token.requested

        async def run(spec, plan, *_):
            return self.result_for(spec, plan)

        self.generator = SimpleNamespace(run=run)

    async def run_spec(self, spec):
        return await self.run(self.plan(spec))
