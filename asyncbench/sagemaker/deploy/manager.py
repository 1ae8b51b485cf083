"""The deployments of a series of runs: each made once, and deleted as soon as none needs it."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from typing import Self

from asyncbench.core.aio import cancel_and_wait, shielded
from asyncbench.core.errors import AsyncbenchError, Note, StartError
from asyncbench.outputs.prompts import Prompts
from asyncbench.planning.planner import PlannedSpec
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws, access_for
from asyncbench.sagemaker.deploy import expiry
from asyncbench.sagemaker.deploy.deployment import Deployment, deploy_section
from asyncbench.sagemaker.deploy.leftovers import LeftBehind, Leftover, down_command, leftovers_of
from asyncbench.sagemaker.deploy.quote import quote
from asyncbench.sagemaker.deploy.teardown import Teardown
from asyncbench.sagemaker.prices import Prices
from asyncbench.spec.model import Spec
from asyncbench.transports.aws.access import Access

_EXPIRY_CHECK_S = 0.2


def sharing_key(spec: Spec) -> str:
    """A key that is equal for two specs if they can share an endpoint."""
    deploy, access = deploy_section(spec), access_for(spec)
    parts: list[object] = [deploy.model_dump(), access.region, access.profile]
    if deploy.fit_gpu_memory and spec.models:
        parts.append(spec.models.model_dump(include={"names", "file", "pattern", "count", "start"}))
    return json.dumps(parts, sort_keys=True)


class DeploymentManager:
    """`stop` is called if credentials are about to run out, and must lead to `close`."""

    def __init__(
        self, prompts: Prompts, *, keep: bool = False, stop: Callable[[Note], None] | None = None
    ) -> None:
        self._prompts, self._keep, self._stop = prompts, keep, stop
        self._accounts: dict[Access, tuple[Aws, Prices]] = {}
        self._logged_in: set[Aws] = set()
        self._made: list[Deployment] = []
        self._live: dict[str, Deployment] = {}
        self._deleting: list[Deployment] = []  # each stays while another uses its copies
        self._coming: list[tuple[str, PlannedSpec]] = []
        self._agreed: set[str] = set()
        self._watcher: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self.close(error)

    @property
    def leftovers(self) -> list[Leftover]:
        """What a teardown has failed to delete so far."""
        failed = (each.manifest for each in self._made if each.manifest.failures)
        return [leftover for manifest in failed for leftover in leftovers_of(manifest)]

    def account(self, spec: Spec) -> tuple[Aws, Prices]:
        access = access_for(spec)
        if access not in self._accounts:
            aws = Aws(access, self._prompts)
            self._accounts[access] = aws, Prices(aws)
        return self._accounts[access]

    async def log_in(self, spec: Spec, load_s: float, deployments: int) -> Aws:
        """Checks the spec's credentials once, and warns if they may not last for this plan."""
        aws, _ = self.account(spec)
        if aws not in self._logged_in:
            await aws.account()
            self._logged_in.add(aws)
            warning = expiry.expiry_warning(await aws.log_in(), load_s, deployments)
            if warning and not self._keep:
                self._prompts.alert(f"Warning: {warning}")
        return aws

    def expect(self, coming: Sequence[PlannedSpec], *, agreed: bool = False) -> None:
        """Sets the runs to come. Without them, a deployment lasts until another is needed."""
        self._coming = [(sharing_key(each.spec), each) for each in coming if each.spec.deploy]
        if agreed:
            self._agreed.update(key for key, _ in self._coming)

    async def acquire(self, planned: PlannedSpec) -> Deployment:
        spec = planned.spec
        key = sharing_key(spec)
        await self._delete_unneeded(keeping=key)  # first, so that none is billed during a question
        coming = self._coming or [(key, planned)]
        load_s = expiry.planned_seconds(each.metadata for _, each in coming)
        aws = await self.log_in(spec, load_s, deployments=len(dict(coming)))
        if key not in self._agreed:
            await self._ask(key, planned)
        if key not in self._live:
            await self._check_that_it_could_be_deleted(aws)
            self._live[key] = Deployment(aws, await aws.account(), spec, self._prompts)
            self._made.append(self._live[key])
            if self._stop and not self._keep and not self._watcher:
                self._watcher = asyncio.create_task(self._stop_before_expiry(self._stop))
        deployment = self._live[key]
        try:
            await deployment.prepare(planned.plan)
        except BaseException:
            await self._delete(key)
            raise
        return deployment

    def is_last_use(self, spec: Spec) -> bool:
        """Whether `release` would now delete the spec's deployment."""
        return not self._keep and [key for key, _ in self._coming].count(sharing_key(spec)) == 1

    async def release(self, spec: Spec) -> None:
        """Marks an expected run as over, and deletes what no later run needs."""
        keys = [key for key, _ in self._coming]
        if (key := sharing_key(spec)) in keys:
            del self._coming[keys.index(key)]
            await self._delete_unneeded()

    async def close(self, error: BaseException | None = None) -> None:
        """Deletes all that is not kept. Leftovers raise LeftBehind, or become a note on `error`."""
        try:
            await shielded(self._delete_all, self.print_cleanup_commands)
        except BaseException as interruption:
            self._announce_leftovers(interruption)
            raise
        if error and not isinstance(error, AsyncbenchError):
            self._announce_leftovers(error)
        elif leftovers := self._all_leftovers():
            raise LeftBehind(leftovers, error) from error

    async def disconnect(self) -> None:
        for aws, _ in self._accounts.values():
            await aws.disconnect()

    def print_cleanup_commands(self) -> None:
        for deployment in self._unwanted():
            self._teardown(deployment).print_cleanup_command()

    def _unwanted(self) -> list[Deployment]:
        """The deployments that have resources, and are not to be kept."""
        standing = (each for each in self._made if each.manifest.standing)
        return [each for each in standing if not (self._keep and each.in_service)]

    def _all_leftovers(self) -> list[Leftover]:
        return [leftover for each in self._unwanted() for leftover in leftovers_of(each.manifest)]

    def _announce_leftovers(self, error: BaseException) -> None:
        if leftovers := self._all_leftovers():
            error.add_note(str(LeftBehind(leftovers)))
            self._prompts.alert(str(LeftBehind(leftovers)))

    async def _check_that_it_could_be_deleted(self, aws: Aws) -> None:
        if any(each.resource.kind == "endpoint" for each in self.leftovers):
            raise StartError("No more is deployed while an earlier endpoint is left running.")
        refresher = await aws.log_in()
        creation_s = max((each.creation_s for each in self._made), default=0)
        if not expiry.leaves_time_to_create(refresher, creation_s):
            raise StartError(expiry.stop_reason(refresher).message)

    async def _stop_before_expiry(self, stop: Callable[[Note], None]) -> None:
        while True:
            for aws in {each.aws for each in self._live.values()}:
                if time.time() > expiry.stop_time(refresher := await aws.log_in()):
                    return stop(expiry.stop_reason(refresher))
            await asyncio.sleep(_EXPIRY_CHECK_S)

    async def _delete_all(self) -> None:
        await cancel_and_wait(filter(None, [self._watcher]))
        if not self._keep:
            await polling.for_each(list(self._live), self._delete)
            await self._finish_deletions()
        for name in (deployment.name for deployment in self._live.values()):
            self._prompts.alert(f"{name} is kept, and billed, until you run: {down_command(name)}")
        for manifest in (each.manifest for each in self._deleting):
            shared = (each for each in manifest.standing if each.kind == "object")
            manifest.failures |= dict.fromkeys(shared, "another endpoint still uses it.")
            manifest.save_remainder()
        for deployment in self._made:
            deployment.manifest.close()
        for aws, _ in self._accounts.values():
            await aws.close()

    async def _delete_unneeded(self, keeping: str | None = None) -> None:
        if not self._keep:
            needed = {keeping, *(key for key, _ in self._coming)}
            for key in self._live.keys() - needed:
                await self._delete(key)

    async def _delete(self, key: str) -> None:
        if deployment := self._live.pop(key, None):
            deployment.in_service = False
            try:
                if self._has_copies_in_use(deployment):
                    await self._teardown(deployment).run(keep_objects=True)
            finally:
                self._deleting.append(deployment)
            await self._finish_deletions()

    async def _finish_deletions(self) -> None:
        while free := [each for each in self._deleting if not self._has_copies_in_use(each)]:
            self._deleting.remove(free[0])
            await self._teardown(free[0]).run()

    def _teardown(self, deployment: Deployment) -> Teardown:
        return Teardown(deployment.aws, deployment.manifest, self._prompts)

    def _has_copies_in_use(self, deployment: Deployment) -> bool:
        return any(
            other.copies and deployment.name in other.copies.made_by_others
            for other in self._made
            if other is not deployment and (other in self._live.values() or other.has_endpoint)
        )

    async def _ask(self, key: str, planned: PlannedSpec) -> None:
        """Asks the user about every deployment to come, so that a long sweep can be left alone."""
        new = {key: planned, **dict(self._coming)}
        ending = "keeps it until you delete it" if self._keep else "deletes it afterwards"
        lines = [f"This creates the following in AWS, and {ending}:"]
        for each in (each for key, each in new.items() if key not in self._agreed):
            aws, prices = self.account(each.spec)
            lines.append(f"  {await quote(each.spec, aws.region, prices)}")
            for note in each.metadata.warnings:  # now, while they can still save money
                self._prompts.warn(note.message)
        if (most := _most_at_once([key for key, _ in self._coming])) > 1 and not self._keep:
            lines.append(f"The runs take turns, so up to {most} endpoints are billed at once.")
        self._prompts.agree("\n".join(lines))
        self._agreed.update(new)


def _most_at_once(order: list[str]) -> int:
    """The most deployments alive at once, if each lasts from its first run to its last."""
    spans = [(order.index(key), len(order) - order[::-1].index(key)) for key in set(order)]
    return max((sum(start <= at < end for start, end in spans) for at, _ in spans), default=0)
