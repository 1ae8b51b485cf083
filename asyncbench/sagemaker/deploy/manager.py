"""The deployments of a series of runs: each made once, and deleted as soon as none needs it."""

import asyncio
import json
from collections.abc import Sequence
from typing import Self

from asyncbench.core.errors import AsyncbenchError, StartError
from asyncbench.outputs.prompts import Prompts
from asyncbench.planning.planner import PlannedSpec
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Access, Aws
from asyncbench.sagemaker.cost import Hosting, Prices
from asyncbench.sagemaker.deploy.deployment import Deployment, deploy_section
from asyncbench.sagemaker.deploy.teardown import LeftBehind, Leftover, Teardown, down_command
from asyncbench.spec.model import Spec


def _sharing_key(spec: Spec) -> str:
    """A key that is equal for two specs if they can share an endpoint."""
    deploy, access = deploy_section(spec), Access.of(spec)
    parts: list[object] = [deploy.model_dump(), access.region, access.profile]
    if deploy.fit_gpu_memory and spec.models:
        parts.append(spec.models.model_dump(include={"names", "file", "pattern", "count", "start"}))
    return json.dumps(parts, sort_keys=True)


class DeploymentManager:
    def __init__(self, prompts: Prompts, *, keep: bool = False) -> None:
        self._prompts, self._keep = prompts, keep
        self._accounts: dict[Access, tuple[Aws, Prices]] = {}
        self._made: list[Deployment] = []
        self._live: dict[str, Deployment] = {}
        self._deleting: list[Deployment] = []  # each stays while a live one uses its copies
        self._coming: list[tuple[str, Spec]] | None = None
        self._agreed: set[str] = set()
        self.leftovers: list[Leftover] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self.close(error)

    def account(self, spec: Spec) -> tuple[Aws, Prices]:
        access = Access.of(spec)
        if access not in self._accounts:
            aws = Aws(access)
            self._accounts[access] = aws, Prices(aws)
        return self._accounts[access]

    def expect(self, specs: Sequence[Spec], *, agreed: bool = False) -> None:
        """Sets the runs to come. Without them, a deployment lasts until another is needed."""
        self._coming = [(_sharing_key(spec), spec) for spec in specs if spec.deploy]
        if agreed:
            self._agreed.update(key for key, _ in self._coming)

    async def acquire(self, planned: PlannedSpec) -> Deployment:
        spec = planned.spec
        key = _sharing_key(spec)
        await self._delete_unneeded(keeping=key)  # first, so that none is billed during a question
        if key not in self._agreed:
            await self._ask(key, spec)
        if key not in self._live:
            if any(each.resource.kind == "endpoint" for each in self.leftovers):
                raise StartError("No more is deployed while an earlier endpoint is left running.")
            self._live[key] = Deployment(self.account(spec)[0], spec, self._prompts)
            self._made.append(self._live[key])
        deployment = self._live[key]
        try:
            await deployment.prepare(planned.plan)
        except BaseException:
            await self._delete(key)
            raise
        return deployment

    async def release(self, spec: Spec) -> None:
        """Marks an expected run as over, and deletes what no later run needs."""
        keys = [key for key, _ in self._coming or ()]
        if self._coming and (key := _sharing_key(spec)) in keys:
            del self._coming[keys.index(key)]
            await self._delete_unneeded()

    async def close(self, error: BaseException | None = None) -> None:
        """Deletes all that is not kept. Leftovers raise LeftBehind, or become a note on `error`."""
        try:
            await polling.shielded(self._delete_all, self.print_cleanup_commands)
        except asyncio.CancelledError as cancellation:
            error = cancellation
            raise
        finally:
            if self.leftovers and error and not isinstance(error, AsyncbenchError):
                error.add_note(str(LeftBehind(self.leftovers)))
                self._prompts.alert(str(LeftBehind(self.leftovers)))
        if self.leftovers and (error is None or isinstance(error, AsyncbenchError)):
            raise LeftBehind(self.leftovers, error) from error

    async def disconnect(self) -> None:
        for aws, _ in self._accounts.values():
            await aws.close()

    def print_cleanup_commands(self) -> None:
        for deployment in self._made:
            if deployment.manifest.resources and not (self._keep and deployment.in_service):
                self._teardown(deployment).print_cleanup_command()

    async def _delete_all(self) -> None:
        if not self._keep:
            await polling.for_each(list(self._live), self._delete)
            await self._finish_deletions()
        for name in (deployment.name for deployment in self._live.values()):
            self._prompts.alert(f"{name} is kept, and billed, until you run: {down_command(name)}")
        for deployment in self._made:
            deployment.manifest.close()
        await self.disconnect()

    async def _delete_unneeded(self, keeping: str | None = None) -> None:
        if not self._keep:
            needed = {keeping, *(key for key, _ in self._coming or ())}
            for key in self._live.keys() - needed:
                await self._delete(key)

    async def _delete(self, key: str) -> None:
        if deployment := self._live.pop(key, None):
            deployment.in_service = False
            self._deleting.append(deployment)
            if self._has_copies_in_use(deployment):
                await self._teardown(deployment).run(keep_objects=True)
            await self._finish_deletions()

    async def _finish_deletions(self) -> None:
        while free := [each for each in self._deleting if not self._has_copies_in_use(each)]:
            self._deleting.remove(free[0])
            teardown = self._teardown(free[0])
            try:
                await teardown.run()
            finally:
                self.leftovers += teardown.leftovers

    def _teardown(self, deployment: Deployment) -> Teardown:
        return Teardown(deployment.aws, deployment.manifest, self._prompts)

    def _has_copies_in_use(self, deployment: Deployment) -> bool:
        in_use = (other.copies for other in self._live.values() if other.copies)
        return any(deployment.name in copies.made_by_others for copies in in_use)

    async def _ask(self, key: str, spec: Spec) -> None:
        """Asks the user about every deployment to come, so that a long sweep can be left alone."""
        order = [each for each, _ in self._coming or ()]
        new = {key: spec, **dict(self._coming or ())}
        ending = "keeps it until you delete it" if self._keep else "deletes it afterwards"
        lines = [f"This creates the following in AWS, and {ending}:"]
        lines += [await self._describe(new[each]) for each in new if each not in self._agreed]
        if (most := _most_at_once(order)) > 1 and not self._keep:
            lines.append(f"The runs take turns, so up to {most} endpoints are billed at once.")
        self._prompts.agree("\n".join(lines))
        self._agreed.update(new)

    async def _describe(self, spec: Spec) -> str:
        deploy = deploy_section(spec)
        aws, prices = self.account(spec)
        hosting = Hosting.of(deploy)
        cost = "at a price that is not known"
        if hosting.memory_mb:
            each_call = await prices.per_second(hosting.memory_mb)
            cost = f"${each_call.usd:.5f} a second of each call ({each_call.source})"
            if hosting.provisioned_concurrency:
                cost += ", and provisioned concurrency by the second"
        elif price := await prices.per_hour(deploy.instance_type or "", spec.report.price_per_hour):
            cost = f"${price.usd * hosting.instance_count:,.2f} an hour ({price.source})"
        also = "its config" if deploy.model else "its config and model"
        also += ", and copies in S3" if deploy.copies_of or deploy.metrics_model else ""
        return f"  an endpoint in {aws.region} with {also}: {hosting}, {cost}"


def _most_at_once(order: list[str]) -> int:
    """The most deployments alive at once, if each lasts from its first run to its last."""
    spans = [(order.index(key), len(order) - order[::-1].index(key)) for key in set(order)]
    return max((sum(start <= at < end for start, end in spans) for at, _ in spans), default=0)
