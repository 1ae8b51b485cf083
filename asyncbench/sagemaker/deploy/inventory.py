"""Finds deployments again: by their records on this machine, and by their tags in AWS."""

import asyncio
from dataclasses import dataclass
from datetime import datetime, timedelta

from asyncbench.core.errors import StartError
from asyncbench.outputs.prompts import Prompts
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Access, Aws, AwsError
from asyncbench.sagemaker.deploy import endpoints, gpu
from asyncbench.sagemaker.deploy.manifest import Kind, Manifest, Resource
from asyncbench.sagemaker.deploy.teardown import (
    LeftBehind,
    Leftover,
    Teardown,
    describe,
    parameter,
    tags_of,
)
from asyncbench.sagemaker.names import (
    METRICS_TAG,
    NAME_TAG,
    OWNER_TAG,
    PREFIX,
    S3Path,
    from_tag_value,
    is_valid_name,
    owner,
    tag_values,
)

_KINDS: tuple[Kind, ...] = ("endpoint", "endpoint-config", "model")
_USUAL_METRICS_MODEL = "metrics.tar.gz"


@dataclass
class DeploymentInfo:
    name: str
    region: str
    owner: str
    status: str = "no endpoint"
    created: datetime | None = None
    in_use: bool = False
    recorded: bool = False

    @property
    def is_mine(self) -> bool:
        return self.recorded or self.owner == owner()


async def list_deployments(prompts: Prompts) -> list[DeploymentInfo]:
    """Those in the current region, and those that this machine has made anywhere."""
    records = Manifest.read_all()
    sightings: dict[str, DeploymentInfo] = {}
    for record in records:
        sightings[record.name] = DeploymentInfo(
            record.name, record.region, owner(), in_use=record.is_in_use(), recorded=True
        )
    places = {Access(record.region, record.profile) for record in records}
    here = None
    try:
        aws = Aws()
        places.add(here := Access(aws.region, aws.profile))
    except StartError:
        if not records:
            raise
    for access in places:
        try:
            async with Aws(access) as aws:
                for kind in _KINDS:
                    await _sight(aws, kind, sightings, only_recorded=access != here)
        except StartError as error:
            if not records:
                raise
            prompts.alert(f"Only this machine's records are shown for {access.region}. {error}")
            for sighting in sightings.values():
                if sighting.region == access.region and not sighting.created:
                    sighting.status = "unknown"
    return sorted(sightings.values(), key=lambda sighting: sighting.name)


async def abandoned(prompts: Prompts) -> list[str]:
    """The names of the user's own deployments, less those that a run is using."""
    names = []
    for each in await list_deployments(prompts):
        if each.is_mine and not each.in_use:
            names.append(each.name)
        else:
            why = "a run is using it" if each.in_use else f"it was made by {each.owner}"
            prompts.say(f"Leaving {each.name}, since {why}. Name it to delete it.")
    return names


async def _sight(
    aws: Aws, kind: Kind, sightings: dict[str, DeploymentInfo], *, only_recorded: bool
) -> None:
    """What has no record can be taken down only in the current region, so only there is it seen."""
    operation, key = f"list_{kind.replace('-', '_')}s", parameter(kind, "s")
    async for found in aws.items("sagemaker", operation, key, NameContains=PREFIX):
        name = found[parameter(kind, "Name")]
        if not name.startswith(PREFIX) or (only_recorded and name not in sightings):
            continue
        tags = await tags_of(aws, found[parameter(kind, "Arn")])
        if tags.get(NAME_TAG) == name:
            new = DeploymentInfo(name, aws.region, tags.get(OWNER_TAG, ""))
            sighting = sightings.setdefault(name, new)
            sighting.status = found.get("EndpointStatus", sighting.status)
            sighting.created = sighting.created or found["CreationTime"]


def _access(record: Manifest | None) -> Access:
    return Access(record.region, record.profile) if record else Access()


def _record_of(name: str) -> Manifest | None:
    if not is_valid_name(name):
        raise StartError(f"{name!r} is not an endpoint's name. See: asyncbench endpoint list")
    return Manifest.read(name)


async def take_down(names: list[str], prompts: Prompts) -> None:
    """Raises LeftBehind if anything remains."""
    records = []
    for name in names:
        record = _record_of(name)
        async with Aws(_access(record)) as aws:
            records.append(record or await _discover(aws, name, prompts))
    prompts.agree("\n".join(["This deletes:", *map(_contents, records)]))
    left: list[Leftover] = []
    for record in records:
        async with Aws(_access(record)) as aws:
            if reason := await _out_of_reach(aws, record):
                left += [Leftover(record, resource, reason) for resource in record.resources]
                continue
            teardown = Teardown(aws, record, prompts)
            try:
                left += await teardown.run()
            except asyncio.CancelledError:
                if left := left + teardown.leftovers:
                    prompts.alert(str(LeftBehind(left)))
                raise
    if left:
        raise LeftBehind(left)


async def _out_of_reach(aws: Aws, record: Manifest) -> str | None:
    """In another account it would seem to be gone, and its record would be thrown away."""
    try:
        if record.account and (await aws.account() or record.account) != record.account:
            return f"it is in the account {record.account}, and these credentials are not."
    except StartError as error:  # One profile that has expired must not keep the others running.
        return str(error)
    return None


def _contents(record: Manifest) -> str:
    kinds = [kind for kind in _KINDS if Resource(kind, record.name) in record.resources]
    objects = len({each for each in record.resources if each.kind == "object"})
    parts = [*kinds, f"{objects:,} copies in S3"] if objects else kinds
    busy = " (a run is using it)" if record.is_in_use() else ""
    return f"  {record.name} in {record.region}: {', '.join(parts)}{busy}"


async def _discover(aws: Aws, name: str, prompts: Prompts) -> Manifest:
    """The record of a deployment that was made on another machine."""
    record = Manifest(name, aws.region, aws.profile)
    for kind in _KINDS:
        if found := await describe(aws, Resource(kind, name)):
            if (await tags_of(aws, found[parameter(kind, "Arn")])).get(NAME_TAG) != name:
                raise StartError(
                    f"The {kind} {name} was not made by asyncbench: it lacks the tag {NAME_TAG}. "
                    "Nothing was deleted."
                )
            record.resources.append(Resource(kind, name))
    if not record.resources:
        raise StartError(f"There is no {name} in {aws.region}. See: asyncbench endpoint list")
    try:
        record.resources += [Resource("object", str(at)) for at in await _tagged_objects(aws, name)]
    except AwsError as error:  # That is no reason to leave the endpoint running.
        prompts.alert(f"Any copies in S3 stay; their tag {NAME_TAG} is {name}. {error}")
    return record


async def _tagged_objects(aws: Aws, name: str) -> list[S3Path]:
    """The deployment's copies."""
    config = await describe(aws, Resource("endpoint-config", name))
    model_name = config["ProductionVariants"][0].get("ModelName", name) if config else name
    model = await describe(aws, Resource("model", model_name))
    if not model or not (prefix := endpoints.models_prefix(model)):
        return []
    # Copies are made just before the config, so far older objects need no look at their tags.
    since = (config or model)["CreationTime"] - timedelta(days=1)
    listing = aws.items(
        "s3", "list_objects_v2", "Contents", Bucket=prefix.bucket, Prefix=prefix.key
    )
    recent = [each["Key"] async for each in listing if each["LastModified"] >= since]
    ours = set()

    async def look(key: str) -> None:
        found = await aws.find("s3", "get_object_tagging", Bucket=prefix.bucket, Key=key)
        if found and tag_values(found["TagSet"]).get(NAME_TAG) == name:
            ours.add(key)

    await polling.each(recent, look)
    return [S3Path(prefix.bucket, key) for key in sorted(ours)]


async def usage_of(name: str) -> gpu.Reading:
    """Reads the metrics model that the endpoint's tag names, or else one of the usual name."""
    async with Aws(_access(_record_of(name))) as aws:
        found = await describe(aws, Resource("endpoint", name))
        if not found:
            raise StartError(f"There is no {name} in {aws.region}. See: asyncbench endpoint list")
        tags = await tags_of(aws, found["EndpointArn"])
        if NAME_TAG in tags and METRICS_TAG not in tags:
            raise StartError(f"{name} has no metrics model. Deploy it with deploy.metrics_model.")
        model = from_tag_value(tags.get(METRICS_TAG, _USUAL_METRICS_MODEL))
        return await gpu.read_usage(aws, name, model)
