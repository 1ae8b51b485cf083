"""Deletes what a record names, if its tag says that it is ours, and names what is left."""

import shlex
import time
from dataclasses import dataclass
from typing import Any

from asyncbench.core.errors import StartError
from asyncbench.outputs.prompts import Prompts
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws, AwsError
from asyncbench.sagemaker.deploy.manifest import Kind, Manifest, Resource
from asyncbench.sagemaker.names import NAME_TAG, S3Path, tag_values

# The endpoint comes first because it is what costs money.
ORDER: tuple[Kind, ...] = ("endpoint", "object", "endpoint-config", "model")

_UNSETTLED = ("Creating", "Updating", "SystemUpdating", "RollingBack")
_MOST_SHOWN = 12


@dataclass(frozen=True)
class Leftover:
    record: Manifest
    resource: Resource
    reason: str

    @property
    def command(self) -> str:
        kind, name = self.resource
        words = ["aws", "sagemaker", f"delete-{kind}", f"--{kind}-name", name]
        if kind == "object":
            words = ["aws", "s3", "rm", name]
        words += ["--region", self.record.region]
        if self.record.profile:
            words += ["--profile", self.record.profile]
        return shlex.join(words)

    def __str__(self) -> str:
        return f"  {' '.join(self.resource)}: {self.reason}\n    {self.command}"


class LeftBehind(StartError):
    """Something could not be deleted. `result` is what the work came to, if it got that far."""

    result: Any = None

    def __init__(self, leftovers: list[Leftover], earlier: BaseException | None = None) -> None:
        self.leftovers, self._earlier = leftovers, earlier
        super().__init__(leftovers)

    def __str__(self) -> str:
        objects = [each for each in self.leftovers if each.resource.kind == "object"]
        others = [each for each in self.leftovers if each.resource.kind != "object"]
        lines = [str(self._earlier)] if self._earlier else []
        lines.append("These could not be deleted, and may still cost money:")
        lines += map(str, others + objects[:_MOST_SHOWN])
        if objects[_MOST_SHOWN:]:
            lines.append(f"  and {len(objects) - _MOST_SHOWN:,} more objects")
        names = dict.fromkeys(each.record.name for each in self.leftovers)
        return "\n".join(lines + [f"To try again: {down_command(name)}" for name in names])


def down_command(name: str) -> str:
    return f"asyncbench endpoint down {name}"


def reminder(name: str) -> str:
    return f"Still deleting {name}. If you kill this process, run: {down_command(name)}"


def parameter(kind: Kind, ending: str) -> str:
    """SageMaker's word for a resource's name or ARN, such as EndpointConfigName."""
    return kind.title().replace("-", "") + ending


async def describe(aws: Aws, resource: Resource) -> dict[str, Any] | None:
    kind, name = resource
    operation = f"describe_{kind.replace('-', '_')}"
    return await aws.find("sagemaker", operation, **{parameter(kind, "Name"): name})


async def tags_of(aws: Aws, arn: str) -> dict[str, str]:
    tags = aws.items("sagemaker", "list_tags", "Tags", ResourceArn=arn)
    return tag_values([tag async for tag in tags])


class _CannotDelete(Exception):
    pass


class Teardown:
    """Can be run again at any point: it looks at what is there before each step."""

    def __init__(self, aws: Aws, record: Manifest, prompts: Prompts) -> None:
        self._aws, self._record, self._say = aws, record, prompts.say
        self._alert = prompts.alert
        self._left: dict[Resource, str] = {}
        self._failing_since: float | None = None

    async def run(self, kinds: tuple[Kind, ...] = ORDER) -> list[Leftover]:
        """Goes on to its end even if the caller is cancelled."""
        record = self._record
        if not record.resources:
            record.erase()
            return []
        self._say(f"Deleting {record.name}")
        await polling.shielded(lambda: self._delete_all(kinds), insist=self._insist)
        return self.leftovers

    @property
    def leftovers(self) -> list[Leftover]:
        return [Leftover(self._record, *each) for each in self._left.items()]

    def _insist(self) -> None:
        self._alert(reminder(self._record.name))

    async def _delete_all(self, kinds: tuple[Kind, ...]) -> None:
        record = self._record
        self._left.clear()
        for kind in kinds:
            of_kind = dict.fromkeys(each for each in record.resources if each.kind == kind)
            await polling.each(of_kind, self._delete)
        record.resources = [r for r in record.resources if r.kind not in kinds or r in self._left]
        if not record.resources:
            record.erase()
            self._say(f"Deleted {record.name}")
        elif self._left:
            record.close()

    async def _delete(self, resource: Resource) -> None:
        delete = self._delete_object if resource.kind == "object" else self._delete_resource
        async for _ in polling.polls(polling.CREATE_S):
            try:
                await delete(resource)
            except (StartError, _CannotDelete) as error:
                self._left[resource] = str(error)
                if isinstance(error, AwsError) and error.may_pass and self._outage_is_young():
                    continue
            else:
                self._left.pop(resource, None)
                self._failing_since = None
            return

    def _outage_is_young(self) -> bool:
        """One allowance serves all resources, or a dead network would be waited out for each."""
        if self._failing_since is None:
            self._failing_since = time.monotonic()
            name = self._record.name
            self._alert(f"AWS is failing; trying again. If this ends first: {down_command(name)}")
        return time.monotonic() - self._failing_since < polling.OUTAGE_S

    async def _delete_object(self, resource: Resource) -> None:
        where = S3Path.parse(resource.name).parameters
        found = await self._aws.find("s3", "get_object_tagging", **where)
        if found and tag_values(found["TagSet"]).get(NAME_TAG) == self._record.name:
            # In a bucket with versions, a plain delete would only hide the copy.
            if found.get("VersionId") not in (None, "null"):
                where["VersionId"] = found["VersionId"]
            await self._aws.call("s3", "delete_object", **where)

    async def _delete_resource(self, resource: Resource) -> None:
        # What we saw made with our tag needs no second look, and so no permission to look.
        if resource not in self._record.confirmed and not await self._exists_as_ours(resource):
            return
        kind, name = resource
        operation = f"delete_{kind.replace('-', '_')}"
        told = False
        async for _ in polling.polls(polling.CREATE_S):
            try:
                await self._aws.find("sagemaker", operation, **{parameter(kind, "Name"): name})
                break
            except AwsError as error:
                if kind != "endpoint" or error.code != "ValidationException":
                    raise
                status = await self._status(resource)
                if status in (None, "Deleting"):
                    break
                if status not in _UNSETTLED and "in-progress" not in error.text:
                    raise
            self._failing_since = None
            if not told:
                told = True
                self._say(f"AWS will not delete {name} until it has settled, so this waits.")
                self._insist()
        else:
            raise _CannotDelete(f"it is still {status}.")
        if kind == "endpoint":
            await self._wait_until_gone(resource)

    async def _exists_as_ours(self, resource: Resource) -> bool:
        # A creation that got no answer may yet show up.
        async for _ in polling.polls(polling.VISIBLE_S * (resource in self._record.in_doubt)):
            if found := await describe(self._aws, resource):
                tags = await tags_of(self._aws, found[parameter(resource.kind, "Arn")])
                if tags.get(NAME_TAG) != self._record.name:
                    raise _CannotDelete(f"it lacks the tag {NAME_TAG}, so it may not be ours.")
                return True
        return False

    async def _status(self, endpoint: Resource) -> str | None:
        try:
            found = await describe(self._aws, endpoint)
        except AwsError as error:
            if error.may_pass:
                raise
            return "unknown"
        return found["EndpointStatus"] if found else None

    async def _wait_until_gone(self, endpoint: Resource) -> None:
        """A deletion can fail after it was accepted, and quota is freed only at its end."""
        async for _ in polling.polls(polling.DELETE_S):
            status = await self._status(endpoint)
            if status in (None, "unknown"):
                return
        raise _CannotDelete(f"AWS agreed to delete it, but it is still {status}.")
