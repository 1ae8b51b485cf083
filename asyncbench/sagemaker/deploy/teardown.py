"""Deletes a manifest's resources, if their tags say that they are ours, and lists the rest."""

import shlex
import time
from typing import Any, NamedTuple

from asyncbench.core.errors import StartError
from asyncbench.outputs.prompts import Prompts
from asyncbench.results.experiment import Experiment
from asyncbench.results.result import Result
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws, AwsError
from asyncbench.sagemaker.deploy.manifest import Manifest, Resource, ResourceKind
from asyncbench.sagemaker.names import NAME_TAG, S3Path, tag_values

# The endpoint comes first because it is what costs money.
_ORDER: tuple[ResourceKind, ...] = ("endpoint", "object", "endpoint-config", "model")

_UNSETTLED = ("Creating", "Updating", "SystemUpdating", "RollingBack")
_MOST_SHOWN = 12


class Leftover(NamedTuple):
    manifest: Manifest
    resource: Resource
    reason: str

    def __str__(self) -> str:
        kind, name = self.resource
        words = ["aws", "sagemaker", f"delete-{kind}", f"--{kind}-name", name]
        if kind == "object":
            words = ["aws", "s3", "rm", name]
        words += ["--region", self.manifest.region]
        if self.manifest.profile:
            words += ["--profile", self.manifest.profile]
        return f"  {kind} {name}: {self.reason}\n    {shlex.join(words)}"


class LeftBehind(StartError):
    """Some AWS resources could not be deleted. The message gives the commands that delete them.

    `result` is the call's result or experiment, if it got that far.
    """

    result: Result | Experiment | None = None

    def __init__(self, leftovers: list[Leftover], earlier: BaseException | None = None) -> None:
        super().__init__(leftovers)
        self.leftovers = leftovers
        self._earlier = str(earlier) if earlier else ""  # as text, which always pickles

    def __str__(self) -> str:
        objects = [each for each in self.leftovers if each.resource.kind == "object"]
        others = [each for each in self.leftovers if each.resource.kind != "object"]
        lines = [self._earlier] if self._earlier else []
        lines.append("These could not be deleted, and may still cost money:")
        lines += map(str, others + objects[:_MOST_SHOWN])
        if objects[_MOST_SHOWN:]:
            lines.append(f"  and {len(objects) - _MOST_SHOWN:,} more objects")
        names = dict.fromkeys(each.manifest.name for each in self.leftovers)
        return "\n".join(lines + [f"To try again: {down_command(name)}" for name in names])


def down_command(name: str) -> str:
    return f"asyncbench endpoint down {name}"


def operation(verb: str, kind: ResourceKind) -> str:
    return f"{verb}_{kind.replace('-', '_')}"


def parameter(kind: ResourceKind, ending: str) -> str:
    """SageMaker's word for a resource's name or ARN, such as EndpointConfigName."""
    return kind.title().replace("-", "") + ending


async def describe(aws: Aws, resource: Resource) -> dict[str, Any] | None:
    named = {parameter(resource.kind, "Name"): resource.name}
    return await aws.find("sagemaker", operation("describe", resource.kind), **named)


async def tags_of(aws: Aws, resource: Resource) -> dict[str, str] | None:
    """The resource's tags, or None if it does not exist."""
    found = await describe(aws, resource)
    return await aws.tags(found[parameter(resource.kind, "Arn")]) if found else None


class _CannotDelete(Exception):
    pass


class Teardown:
    """Deletes one deployment. It checks what exists at each step, so it can start again."""

    def __init__(self, aws: Aws, manifest: Manifest, prompts: Prompts) -> None:
        self._aws, self._manifest, self._prompts = aws, manifest, prompts
        self._left: dict[Resource, str] = {}
        self._failing_since: float | None = None

    async def run(self, *, keep_objects: bool = False) -> None:
        """Deletes the resources. It runs to its end even if the caller is cancelled."""
        if not self._manifest.resources:
            self._manifest.erase()
            return
        self._prompts.say(f"Deleting {self._manifest.name}")
        kinds = [kind for kind in _ORDER if not (keep_objects and kind == "object")]
        await polling.shielded(lambda: self._delete_all(kinds), self.print_cleanup_command)

    @property
    def leftovers(self) -> list[Leftover]:
        return [Leftover(self._manifest, *each) for each in self._left.items()]

    def print_cleanup_command(self) -> None:
        advice = f"If you kill this process, run: {down_command(self._manifest.name)}"
        self._prompts.alert(f"Still deleting {self._manifest.name}. {advice}")

    async def _delete_all(self, kinds: list[ResourceKind]) -> None:
        manifest = self._manifest
        self._left.clear()
        for kind in kinds:
            of_kind = dict.fromkeys(each for each in manifest.resources if each.kind == kind)
            await polling.for_each(of_kind, self._delete)
        remaining = [r for r in manifest.resources if r.kind not in kinds or r in self._left]
        manifest.resources = remaining
        if not manifest.resources:
            manifest.erase()
            self._prompts.say(f"Deleted {manifest.name}")
        elif self._left:
            manifest.close()

    async def _delete(self, resource: Resource) -> None:
        delete = self._delete_object if resource.kind == "object" else self._delete_resource
        async for _ in polling.polls(polling.CREATE_S):
            try:
                await delete(resource)
            except (StartError, _CannotDelete) as error:
                self._left[resource] = str(error)
                if isinstance(error, AwsError) and error.is_transient and self._may_retry():
                    continue
            else:
                self._left.pop(resource, None)
                self._failing_since = None
            return

    def _may_retry(self) -> bool:
        """Whether an outage is still within its time limit, which all the resources share."""
        if self._failing_since is None:
            self._failing_since = time.monotonic()
            command = down_command(self._manifest.name)
            self._prompts.alert(f"AWS is failing; trying again. If this ends first: {command}")
        return time.monotonic() - self._failing_since < polling.OUTAGE_S

    async def _delete_object(self, resource: Resource) -> None:
        where = S3Path.parse(resource.name).parameters
        found = await self._aws.find("s3", "get_object_tagging", **where)
        if found and tag_values(found["TagSet"]).get(NAME_TAG) == self._manifest.name:
            # In a bucket with versions, a plain delete would only hide the copy.
            if found.get("VersionId") not in (None, "null"):
                where["VersionId"] = found["VersionId"]
            await self._aws.call("s3", "delete_object", **where)

    async def _delete_resource(self, resource: Resource) -> None:
        # A resource that we saw created needs no check, and so no permission to describe it.
        if resource not in self._manifest.confirmed and not await self._exists_as_ours(resource):
            return
        kind, name = resource
        named = {parameter(kind, "Name"): name}
        announced = False
        async for _ in polling.polls(polling.CREATE_S):
            try:
                await self._aws.find("sagemaker", operation("delete", kind), **named)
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
            if not announced:
                announced = True
                self._prompts.say(
                    f"AWS will not delete {name} until it has settled, so this waits."
                )
                self.print_cleanup_command()
        else:
            raise _CannotDelete(f"it is still {status}.")
        if kind == "endpoint":
            await self._wait_until_gone(resource)

    async def _exists_as_ours(self, resource: Resource) -> bool:
        # A creation that got no answer may yet show up.
        wait_s = polling.VISIBLE_S if resource in self._manifest.in_doubt else 0
        async for _ in polling.polls(wait_s):
            if (tags := await tags_of(self._aws, resource)) is not None:
                if tags.get(NAME_TAG) != self._manifest.name:
                    raise _CannotDelete(f"it lacks the tag {NAME_TAG}, so it may not be ours.")
                return True
        return False

    async def _status(self, endpoint: Resource) -> str | None:
        try:
            found = await describe(self._aws, endpoint)
        except AwsError as error:
            if error.is_transient:
                raise
            return "unknown"
        return found["EndpointStatus"] if found else None

    async def _wait_until_gone(self, endpoint: Resource) -> None:
        """Waits for a deletion to end: it can still fail, and only its end frees the quota."""
        async for _ in polling.polls(polling.DELETE_S):
            status = await self._status(endpoint)
            if status in (None, "unknown"):
                return
        raise _CannotDelete(f"AWS agreed to delete it, but it is still {status}.")
