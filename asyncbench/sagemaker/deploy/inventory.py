"""Finds deployments by their manifests on this machine and their tags, and deletes them."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from asyncbench.core.errors import StartError
from asyncbench.outputs.prompts import Prompts
from asyncbench.sagemaker import names, polling
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.deploy import endpoints, gpu, teardown
from asyncbench.sagemaker.deploy.leftovers import LeftBehind, Leftover, leftovers_of
from asyncbench.sagemaker.deploy.manifest import Manifest, Resource, ResourceKind
from asyncbench.sagemaker.deploy.teardown import Teardown, describe, parameter
from asyncbench.sagemaker.errors import AwsError
from asyncbench.sagemaker.names import METRICS_TAG, NAME_TAG, OWNER_TAG, PREFIX, S3Path
from asyncbench.transports.aws.access import Access

_KINDS: tuple[ResourceKind, ...] = ("endpoint", "endpoint-config", "model")
_DEFAULT_METRICS_MODEL = "metrics.tar.gz"


@dataclass
class DeploymentInfo:
    name: str
    region: str
    owner: str
    status: str = "no endpoint"
    created: datetime | None = None
    in_use: bool = False
    has_manifest: bool = False


async def list_deployments(prompts: Prompts) -> list[DeploymentInfo]:
    """The deployments in the current region, and those that this machine has made anywhere."""
    manifests = Manifest.read_all()
    found = {
        each.name: DeploymentInfo(
            each.name, each.region, names.owner(), in_use=each.is_in_use(), has_manifest=True
        )
        for each in manifests
    }
    places = set(map(_access, manifests))
    current = None
    try:
        aws = Aws()
        places.add(current := Access(aws.region, aws.profile))
    except StartError as error:
        if not manifests:
            raise
        prompts.alert(f"Only this machine's manifests are shown. {error}")
    for access in places:
        try:
            async with Aws(access, prompts) as aws:
                for kind in _KINDS:
                    await _add_listed(aws, kind, found, only_known=access != current)
                for manifest in (each for each in manifests if _access(each) == access):
                    info = found[manifest.name]
                    if not (info.created or await teardown.is_own_account(aws, manifest)):
                        info.status = "unknown"
        except StartError as error:
            if not manifests:
                raise
            prompts.alert(f"Only this machine's manifests are shown for {access.region}. {error}")
            for info in found.values():
                if info.region == access.region and not info.created:
                    info.status = "unknown"
    return [found[name] for name in sorted(found)]


async def abandoned(prompts: Prompts) -> list[str]:
    """The names of the user's own deployments, less those that a run is using."""
    unused = []
    for each in await list_deployments(prompts):
        if not each.in_use and (each.has_manifest or each.owner == names.owner()):
            unused.append(each.name)
        else:
            why = "a run is using it" if each.in_use else f"it was made by {each.owner}"
            prompts.say(f"Leaving {each.name}, since {why}. Name it to delete it.")
    return unused


async def _add_listed(
    aws: Aws, kind: ResourceKind, found: dict[str, DeploymentInfo], *, only_known: bool
) -> None:
    """Adds what AWS lists. With no manifest, a deployment is found only in the current region."""
    operation = teardown.operation("list", kind) + "s"
    async for item in aws.items("sagemaker", operation, parameter(kind, "s"), NameContains=PREFIX):
        name = item[parameter(kind, "Name")]
        if not name.startswith(PREFIX) or (only_known and name not in found):
            continue
        tags = await aws.tags(item[parameter(kind, "Arn")])
        if tags.get(NAME_TAG) == name:
            info = found.setdefault(name, DeploymentInfo(name, aws.region, tags.get(OWNER_TAG, "")))
            info.status = item.get("EndpointStatus", info.status)
            info.created = info.created or item["CreationTime"]


def _access(manifest: Manifest | None) -> Access:
    return Access(manifest.region, manifest.profile) if manifest else Access()


def _read_manifest(name: str) -> Manifest | None:
    if not names.is_valid_name(name):
        raise StartError(f"{name!r} is not an endpoint's name. See: asyncbench endpoint list")
    return Manifest.read(name)


async def take_down(deployments: list[str], prompts: Prompts) -> None:
    """Deletes the deployments with these names. Raises LeftBehind if anything remains."""
    manifests = [_read_manifest(name) or await _discover(name, prompts) for name in deployments]
    prompts.agree("\n".join(["This deletes:", *map(_summary, manifests)]))
    left: list[Leftover] = []
    waiting = list(manifests)
    try:
        while waiting:
            left += await _take_one_down(waiting[0], prompts)
            del waiting[0]
    except BaseException:
        if left := left + [each for manifest in waiting for each in leftovers_of(manifest)]:
            prompts.alert(str(LeftBehind(left)))
        raise
    if left:
        raise LeftBehind(left)


async def _take_one_down(manifest: Manifest, prompts: Prompts) -> list[Leftover]:
    async with Aws(_access(manifest), prompts) as aws:
        try:
            await teardown.check_account(aws, manifest)
        except StartError as error:  # One expired profile must not keep the others running.
            return leftovers_of(manifest, str(error))
        await Teardown(aws, manifest, prompts).run()
    return leftovers_of(manifest)


def _summary(manifest: Manifest) -> str:
    kinds = [kind for kind in _KINDS if Resource(kind, manifest.name) in manifest.resources]
    objects = len({each for each in manifest.resources if each.kind == "object"})
    parts = [*kinds, f"{objects:,} copies in S3"] if objects else kinds
    busy = " (a run is using it)" if manifest.is_in_use() else ""
    return f"  {manifest.name} in {manifest.region}: {', '.join(parts)}{busy}"


async def _discover(name: str, prompts: Prompts) -> Manifest:
    """Builds the manifest of a deployment that was made on another machine."""
    async with Aws(prompts=prompts) as aws:
        manifest = Manifest(name, aws.region, aws.profile)
        manifest.resources = await _find_resources(aws, name)
        try:
            manifest.resources += await _find_copies(aws, name)
        except AwsError as error:  # That is no reason to leave the endpoint running.
            prompts.alert(f"Any copies in S3 stay; their tag {NAME_TAG} is {name}. {error}")
    return manifest


async def _find_resources(aws: Aws, name: str) -> list[Resource]:
    found = []
    for kind in _KINDS:
        if (tags := await teardown.tags_of(aws, Resource(kind, name))) is not None:
            if tags.get(NAME_TAG) != name:
                raise StartError(
                    f"The {kind} {name} was not made by asyncbench: it lacks the tag {NAME_TAG}. "
                    "Nothing was deleted."
                )
            found.append(Resource(kind, name))
    if not found:
        raise StartError(f"There is no {name} in {aws.region}. See: asyncbench endpoint list")
    return found


async def _find_copies(aws: Aws, name: str) -> list[Resource]:
    config = await describe(aws, Resource("endpoint-config", name))
    model_name = config["ProductionVariants"][0].get("ModelName", name) if config else name
    model = await describe(aws, Resource("model", model_name))
    if not model or not (prefix := endpoints.models_prefix(model)):
        return []
    # Copies are made just before the config, so far older objects need no look at their tags.
    since = (config or model)["CreationTime"] - timedelta(days=1)
    recent = [each["Key"] async for each in aws.objects(prefix) if each["LastModified"] >= since]
    copies = []

    async def check_tag(key: str) -> None:
        path = S3Path(prefix.bucket, key)
        found = await aws.find("s3", "get_object_tagging", **path.parameters)
        if found and names.tag_values(found["TagSet"]).get(NAME_TAG) == name:
            copies.append(Resource("object", str(path)))

    await polling.for_each(recent, check_tag)
    return sorted(copies)


async def usage_of(name: str) -> gpu.UsageReading:
    """Reads the metrics model that the endpoint's tag names, or else metrics.tar.gz."""
    async with Aws(_access(_read_manifest(name))) as aws:
        tags = await teardown.tags_of(aws, Resource("endpoint", name))
        if tags is None:
            raise StartError(f"There is no {name} in {aws.region}. See: asyncbench endpoint list")
        if NAME_TAG in tags and METRICS_TAG not in tags:
            raise StartError(f"{name} has no metrics model. Deploy it with deploy.metrics_model.")
        model = names.from_tag_value(tags.get(METRICS_TAG, _DEFAULT_METRICS_MODEL))
        return await gpu.read_usage(aws, name, model)
