"""Server-side copies of an archive under a multi-model endpoint's prefix."""

import os
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from asyncbench.core.errors import Note, StartError
from asyncbench.core.units import GIB
from asyncbench.sagemaker.client import Aws
from asyncbench.sagemaker.deploy.leftovers import down_command
from asyncbench.sagemaker.deploy.manifest import Manifest, Resource
from asyncbench.sagemaker.errors import AwsError
from asyncbench.sagemaker.names import NAME_TAG, S3Path, tag_values, tags_for
from asyncbench.sagemaker.polling import for_each

_LARGEST_COPY = 5 * GIB


class Copies:
    """One deployment's copies. An object that exists already is used, but never changed."""

    def __init__(self, aws: Aws, manifest: Manifest, prefix: S3Path) -> None:
        self._aws, self._manifest, self._prefix = aws, manifest, prefix
        self._present: set[str] = set()
        self._versions: dict[S3Path, str] = {}  # of each source: its address and its ETag
        self._mismatched: list[str] = []  # the user's objects that differ from the source
        self.made_by_others: set[str] = set()  # the deployments whose copies this one uses

    async def find_existing(self, source: S3Path, names: Sequence[str]) -> None:
        """Finds which of the names exist. It is free, so it is done before the endpoint is made."""
        wanted = {self._prefix.child(name).key: name for name in self.missing(names)}
        if not wanted:
            return
        original = await self._original(source)
        # The ETag tells a copy of an earlier upload apart. S3 takes only ASCII as metadata.
        self._versions[source] = ascii(f"{source} {original['ETag']}")[1:-1]
        common = os.path.commonprefix(list(wanted))  # noqa: RUF071
        listing = self._aws.objects(S3Path(self._prefix.bucket, common))

        async def use(found: dict[str, Any]) -> None:
            same = (found["Size"], found["ETag"]) == (original["ContentLength"], original["ETag"])
            await self._use_existing(source, wanted[found["Key"]], same=same)

        await for_each([found async for found in listing if found["Key"] in wanted], use)

    def missing(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self._present]

    async def make(self, source: S3Path, names: Sequence[str]) -> None:
        if missing := self.missing(names):
            self._manifest.add([Resource("object", str(self._prefix.child(n))) for n in missing])
            await for_each(missing, lambda name: self._copy(source, name))

    def warnings(self) -> list[Note]:
        if not self._mismatched:
            return []
        first, *others = sorted(self._mismatched)
        more = f" and {len(others):,} more" if others else ""
        message = (
            f"{first}{more} existed already, and may not match the archive that was to "
            "be copied there. The run used what it found. For true copies, use an empty prefix."
        )
        return [Note("existing_objects", message)]

    async def _original(self, source: S3Path) -> dict[str, Any]:
        found = await self._aws.find("s3", "head_object", **source.parameters)
        if not found:
            raise StartError(f"{source} does not exist. Upload it, or correct [deploy].")
        if found["ContentLength"] > _LARGEST_COPY:
            raise StartError(
                f"{source} is over 5 GiB, the most that S3 copies in one call. "
                "Make the copies yourself, with aws s3 cp."
            )
        return found

    async def _use_existing(self, source: S3Path, name: str, *, same: bool) -> None:
        path = self._prefix.child(name)
        answer = await self._aws.call("s3", "get_object_tagging", **path.parameters)
        if maker := tag_values(answer["TagSet"]).get(NAME_TAG):
            # A copy's ETag can differ from its source's, so ours say where they came from.
            head = await self._aws.call("s3", "head_object", **path.parameters)
            if not same and head["Metadata"].get("asyncbench-source") != self._versions[source]:
                raise StartError(
                    f"{path} is a copy of another archive, made for {maker}. Give each archive "
                    f"its own model_data prefix or model names, or run: {down_command(maker)}"
                )
            self.made_by_others.add(maker)
        elif not same:
            self._mismatched.append(str(path))
        self._present.add(name)

    async def _copy(self, source: S3Path, name: str) -> None:
        path = self._prefix.child(name)
        try:
            with self._manifest.creating(Resource("object", str(path))):
                await self._aws.call(
                    "s3",
                    "copy_object",
                    **path.parameters,
                    CopySource=source.parameters,
                    IfNoneMatch="*",
                    MetadataDirective="REPLACE",
                    Metadata={"asyncbench-source": self._versions[source]},
                    TaggingDirective="REPLACE",
                    Tagging=urlencode(tag_values(tags_for(self._manifest.name))),
                    AnnotationDirective="EXCLUDE",  # copying them takes two more permissions
                )
        except AwsError as error:
            if error.code != "PreconditionFailed":
                raise
            await self._use_existing(source, name, same=False)  # It appeared after the listing.
        self._present.add(name)
