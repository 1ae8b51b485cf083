"""Deletes a manifest's resources, if their tags say that they are ours."""

import math
import time
from contextlib import suppress
from typing import Any

from asyncbench.core.aio import shielded
from asyncbench.core.errors import StartError
from asyncbench.outputs.prompts import Prompts
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.deploy.leftovers import down_command
from asyncbench.sagemaker.deploy.manifest import DELETION_ORDER, Manifest, Resource, ResourceKind
from asyncbench.sagemaker.errors import AwsError
from asyncbench.sagemaker.names import NAME_TAG, S3Path, tag_values

_UNSETTLED = ("Creating", "Updating", "SystemUpdating", "RollingBack")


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


class OtherAccount(StartError):
    """The credentials are not of the deployment's account, so it would only seem to be gone."""


async def check_account(aws: Aws, manifest: Manifest) -> None:
    if manifest.account and (await aws.account() or manifest.account) != manifest.account:
        raise OtherAccount(
            f"it is in the account {manifest.account}, and these credentials are not."
        )


async def is_own_account(aws: Aws, manifest: Manifest) -> bool:
    """Whether STS confirms that the credentials are of the deployment's account."""
    with suppress(StartError):
        return bool(manifest.account) and manifest.account == await aws.account()
    return False


class Teardown:
    """Deletes one deployment. What it cannot delete stays in the manifest, with the reason."""

    def __init__(self, aws: Aws, manifest: Manifest, prompts: Prompts) -> None:
        self._aws, self._manifest, self._prompts = aws, manifest, prompts
        self._gone: set[Resource] = set()
        self._has_found_one = False  # in SageMaker, which shows that this is the right account
        self._failing_since: float | None = None
        self._reason_to_keep = ""  # once there is one, nothing more is tried

    async def run(self, *, keep_objects: bool = False) -> None:
        """Deletes the resources. It runs to its end even if the caller is cancelled."""
        manifest = self._manifest
        if not manifest.standing:
            manifest.erase()
            return
        self._prompts.say(f"Deleting {manifest.name}")
        kinds = [kind for kind in DELETION_ORDER if not (keep_objects and kind == "object")]
        try:
            await shielded(lambda: self._delete_all(kinds), self.print_cleanup_command)
        finally:
            manifest.resources = [each for each in manifest.standing if each not in self._gone]
            if not manifest.resources:
                manifest.erase()
                self._prompts.say(f"Deleted {manifest.name}")
            elif not keep_objects:
                manifest.save_remainder()

    def print_cleanup_command(self) -> None:
        advice = f"If you kill this process, run: {down_command(self._manifest.name)}"
        self._prompts.alert(f"Still deleting {self._manifest.name}. {advice}")

    async def _delete_all(self, kinds: list[ResourceKind]) -> None:
        for kind in kinds:
            standing = (each for each in self._manifest.standing if each not in self._gone)
            of_kind = [each for each in standing if each.kind == kind]
            await polling.for_each(of_kind, self._delete)
            if kind == "endpoint" and not (self._gone.issuperset(of_kind) or self._reason_to_keep):
                self._reason_to_keep = "the endpoint uses it, and must be deleted first."
        if not self._has_found_one:
            await self._doubt_the_missing()

    async def _doubt_the_missing(self) -> None:
        """Keeps what SageMaker did not find, unless it is known to have looked in our account."""
        manifest = self._manifest
        missing = {each for each in self._gone if each.kind != "object"}  # buckets are global
        if not missing or await is_own_account(self._aws, manifest):
            return
        self._gone -= missing
        manifest.failures |= dict.fromkeys(
            missing,
            "AWS does not find it, but STS did not confirm that this is the account that made it. "
            f"If it is, you can remove {manifest.path}.",
        )

    async def _delete(self, resource: Resource) -> None:
        failures = self._manifest.failures
        if self._reason_to_keep:
            failures[resource] = self._reason_to_keep
            return
        try:
            await self._delete_through_an_outage(resource)
            await check_account(self._aws, self._manifest)  # last, since a call can change keys
        except OtherAccount as error:
            failures[resource] = self._reason_to_keep = str(error)
        except StartError as error:
            failures[resource] = str(error)
            if isinstance(error, AwsError) and error.is_bad_credentials:
                self._reason_to_keep = "AWS no longer accepts the credentials."
            elif isinstance(error, AwsError) and error.is_throttle:
                self._reason_to_keep = "AWS went on throttling."
        except Exception as error:  # Not even a bug may keep the rest from being deleted.
            failures[resource] = f"{type(error).__name__}: {error}"
        else:
            self._gone.add(resource)
            self._failing_since = None
            failures.pop(resource, None)

    async def _delete_through_an_outage(self, resource: Resource) -> None:
        delete = self._delete_object if resource.kind == "object" else self._delete_resource
        async for _ in polling.polls(math.inf):
            try:
                await delete(resource)
                return
            except AwsError as error:
                if error.in_doubt and await self._is_gone(resource):
                    return
                # The call itself has waited a throttle out for as long as it may.
                if error.is_throttle or not (error.is_transient and self._may_retry(error)):
                    raise

    async def _is_gone(self, resource: Resource) -> bool:
        """Whether a deletion that got no clear answer took effect."""
        if resource not in self._manifest.in_doubt:
            with suppress(AwsError):
                if resource.kind == "object":
                    return not await self._object_tags(resource)
                found = await describe(self._aws, resource)
                if found and found.get("EndpointStatus") != "Deleting":
                    return False
                if found:
                    await self._wait_until_gone(resource)
                return True
        return False

    def _may_retry(self, error: AwsError) -> bool:
        """Whether an outage is still within its time limit, which all the resources share."""
        if self._failing_since is None:
            self._failing_since = time.monotonic()
            command = down_command(self._manifest.name)
            self._prompts.alert(f"{error}\nTrying again. If this ends first: {command}")
        return time.monotonic() - self._failing_since < polling.OUTAGE_S

    async def _object_tags(self, resource: Resource) -> dict[str, Any] | None:
        where = S3Path.parse(resource.name).parameters
        return await self._aws.find("s3", "get_object_tagging", **where)

    async def _delete_object(self, resource: Resource) -> None:
        found = await self._object_tags(resource)
        if found and tag_values(found["TagSet"]).get(NAME_TAG) == self._manifest.name:
            where = S3Path.parse(resource.name).parameters
            # In a bucket with versions, a plain delete would only hide the copy.
            if found.get("VersionId") not in (None, "null"):
                where["VersionId"] = found["VersionId"]
            await self._aws.call("s3", "delete_object", **where)

    async def _delete_resource(self, resource: Resource) -> None:
        # A resource that we saw created needs no check, and so no permission to describe it.
        if resource not in self._manifest.created_at and not await self._exists_as_ours(resource):
            return
        announced = False
        async for _ in polling.polls(polling.CREATE_S):
            if not (status := await self._ask_to_delete(resource)):
                break
            self._failing_since = None
            if not announced:
                announced = True
                self._prompts.say(
                    f"AWS will not delete {resource.name} until it has settled, so this waits."
                )
                self.print_cleanup_command()
        else:
            raise StartError(f"it is still {status}.")
        if resource.kind == "endpoint":
            await self._wait_until_gone(resource)

    async def _ask_to_delete(self, resource: Resource) -> str | None:
        """Returns None once AWS has agreed, or else the status that must pass first."""
        kind, name = resource
        named = {parameter(kind, "Name"): name}
        try:
            await self._aws.call("sagemaker", operation("delete", kind), **named)
            self._has_found_one = True
        except AwsError as error:
            if error.is_missing:
                # Just after its creation, "not found" can also mean not yet visible.
                age_s = time.monotonic() - self._manifest.created_at.get(resource, -math.inf)
                return "Creating" if age_s < polling.VISIBLE_S and not error.in_doubt else None
            if kind != "endpoint" or not error.is_invalid:
                raise
            status = await self._status(resource)
            if status in (None, "Deleting"):
                return None
            if status not in _UNSETTLED and "in-progress" not in error.text:
                raise
            return status
        return None

    async def _exists_as_ours(self, resource: Resource) -> bool:
        # A creation that got no answer may yet show up.
        wait_s = polling.VISIBLE_S if resource in self._manifest.in_doubt else 0
        async for _ in polling.polls(wait_s):
            if (tags := await tags_of(self._aws, resource)) is not None:
                self._has_found_one = True
                self._manifest.in_doubt.discard(resource)
                if tags.get(NAME_TAG) != self._manifest.name:
                    raise StartError(f"it lacks the tag {NAME_TAG}, so it may not be ours.")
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
        raise StartError(f"AWS agreed to delete it, but it is still {status}.")
