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
from asyncbench.sagemaker.cost import Prices
from asyncbench.sagemaker.deploy.deployment import Deployment, deploy_section
from asyncbench.sagemaker.deploy.endpoints import Hosting
from asyncbench.sagemaker.deploy.teardown import ORDER, LeftBehind, Leftover, down_command, reminder
from asyncbench.spec.model import Spec

_ALL_BUT_OBJECTS = tuple(kind for kind in ORDER if kind != "object")


def setting_of(spec: Spec) -> str:
    """Equal for two specs that can share an endpoint."""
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
        self._lending: list[Deployment] = []  # deleted, but for copies that a live one uses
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
        """The runs to come, in order. Without them, a deployment lasts until another is needed."""
        self._coming = [(setting_of(spec), spec) for spec in specs if spec.deploy]
        if agreed:
            self._agreed.update(setting for setting, _ in self._coming)

    async def acquire(self, planned: PlannedSpec) -> Deployment:
        spec = planned.spec
        setting = setting_of(spec)
        await self._delete_unneeded(but=setting)  # first, so that none is billed during a question
        if setting not in self._agreed:
            await self._ask(setting, spec)
        if setting not in self._live:
            if any(each.resource.kind == "endpoint" for each in self.leftovers):
                raise StartError("No more is deployed while an earlier endpoint is left running.")
            self._live[setting] = Deployment(self.account(spec)[0], spec, self._prompts)
            self._made.append(self._live[setting])
        deployment = self._live[setting]
        try:
            await deployment.prepare(planned.plan)
        except BaseException:
            await self._delete(setting)
            raise
        return deployment

    async def release(self, spec: Spec) -> None:
        """One of the expected runs is over, or will not take place."""
        settings = [setting for setting, _ in self._coming or ()]
        if self._coming and (setting := setting_of(spec)) in settings:
            del self._coming[settings.index(setting)]
            await self._delete_unneeded()

    async def close(self, error: BaseException | None = None) -> None:
        """Names what is left, in LeftBehind or else on the `error` that is already on its way."""
        try:
            await polling.shielded(self._clear, insist=self.remind)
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

    def remind(self) -> None:
        """For a user who is losing patience."""
        for deployment in self._made:
            if deployment.record.resources and not (self._keep and deployment.in_service):
                self._prompts.alert(reminder(deployment.name))

    async def _clear(self) -> None:
        if not self._keep:
            await polling.each(list(self._live), self._delete)
            await self._take_back_copies()
        for name in (deployment.name for deployment in self._live.values()):
            self._prompts.alert(f"{name} is kept, and billed, until you run: {down_command(name)}")
        for deployment in self._made:
            deployment.record.close()
        await self.disconnect()

    async def _delete_unneeded(self, but: str | None = None) -> None:
        if not self._keep:
            needed = {but, *(setting for setting, _ in self._coming or ())}
            for setting in self._live.keys() - needed:
                await self._delete(setting)

    async def _delete(self, setting: str) -> None:
        if deployment := self._live.pop(setting, None):
            self._lending.append(deployment)
            if self._is_lender(deployment):
                await deployment.delete(_ALL_BUT_OBJECTS)
            await self._take_back_copies()

    async def _take_back_copies(self) -> None:
        while free := [each for each in self._lending if not self._is_lender(each)]:
            self._lending.remove(deployment := free[0])
            try:
                await deployment.delete()
            finally:
                self.leftovers += deployment.leftovers

    def _is_lender(self, deployment: Deployment) -> bool:
        return any(deployment.name in other.lenders for other in self._live.values())

    async def _ask(self, setting: str, spec: Spec) -> None:
        """Once for all the runs to come, so that a long sweep can be left alone."""
        order = [each for each, _ in self._coming or ()]
        new = {setting: spec, **dict(self._coming or ())}
        lines = [await self._offer(each) for key, each in new.items() if key not in self._agreed]
        ending = "keeps it until you delete it" if self._keep else "deletes it afterwards"
        lines.insert(0, f"This creates the following in AWS, and {ending}:")
        if (most := _most_at_once(order)) > 1 and not self._keep:
            lines.append(f"The runs take turns, so up to {most} endpoints are billed at once.")
        self._prompts.agree("\n".join(lines))
        self._agreed.update(new)

    async def _offer(self, spec: Spec) -> str:
        deploy, (aws, prices) = deploy_section(spec), self.account(spec)
        hosting, cost = Hosting.of(deploy), "at a price that is not known"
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
    last = {setting: place for place, setting in enumerate(order)}
    live, most = set(), 0
    for place, setting in enumerate(order):
        live.add(setting)
        most = max(most, len(live))
        if last[setting] == place:
            live.remove(setting)
    return most
