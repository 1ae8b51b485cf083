"""Server-side copies of an archive under a multi-model endpoint's prefix."""

import os
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from asyncbench.core.errors import Note, StartError
from asyncbench.core.units import GIB
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.client import Aws, AwsError
from asyncbench.sagemaker.deploy.manifest import Manifest, Resource
from asyncbench.sagemaker.deploy.teardown import down_command
from asyncbench.sagemaker.names import NAME_TAG, S3Path, tag_values, tags_for

_LARGEST_COPY = 5 * GIB


class Copies:
    """An object that is already there is used as it is, and is never written or deleted."""

    def __init__(self, aws: Aws, record: Manifest, prefix: S3Path) -> None:
        self._aws, self._record, self._prefix = aws, record, prefix
        self._present: set[str] = set()
        self._labels: dict[S3Path, str] = {}  # of each source, as it was when it was surveyed
        self.lenders: set[str] = set()  # other deployments whose copies this one uses
        self.foreign: list[str] = []  # used in place of a copy, though they differ from its source

    async def survey(self, source: S3Path, names: Sequence[str]) -> None:
        """Finds which names are taken. It costs nothing, so it comes before the endpoint."""
        wanted = {self._prefix.child(name).key: name for name in self.missing(names)}
        if not wanted:
            return
        original = await self._original(source)
        # With the ETag, a copy of an earlier upload is told apart. S3 takes only ASCII as metadata.
        self._labels[source] = ascii(f"{source} {original['ETag']}")[1:-1]
        listing = self._aws.items(
            "s3",
            "list_objects_v2",
            "Contents",
            Bucket=self._prefix.bucket,
            Prefix=os.path.commonprefix(list(wanted)),  # noqa: RUF071
        )

        async def adopt(found: dict[str, Any]) -> None:
            same = (found["Size"], found["ETag"]) == (original["ContentLength"], original["ETag"])
            await self._adopt(source, wanted[found["Key"]], same=same)

        await polling.each([found async for found in listing if found["Key"] in wanted], adopt)

    def missing(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self._present]

    async def make(self, source: S3Path, names: Sequence[str]) -> None:
        missing = self.missing(names)
        self._record.write_down(Resource("object", str(self._prefix.child(n))) for n in missing)
        await polling.each(missing, lambda name: polling.shielded(lambda: self._copy(source, name)))

    def notes(self) -> list[Note]:
        if not self.foreign:
            return []
        more = f" and {len(self.foreign) - 1:,} more" if self.foreign[1:] else ""
        message = (
            f"{min(self.foreign)}{more} existed already, and may not match the archive that was to "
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

    async def _adopt(self, source: S3Path, name: str, *, same: bool) -> None:
        path = self._prefix.child(name)
        answer = await self._aws.call("s3", "get_object_tagging", **path.parameters)
        tags = tag_values(answer["TagSet"])
        maker = tags.get(NAME_TAG)
        if maker:
            # A copy's ETag can differ from its source's, so ours say where they came from.
            head = await self._aws.call("s3", "head_object", **path.parameters)
            if not same and head["Metadata"].get("asyncbench-source") != self._labels[source]:
                raise StartError(
                    f"{path} is a copy of another archive, made for {maker}. Give each archive "
                    f"its own model_data prefix or model names, or run: {down_command(maker)}"
                )
            self.lenders.add(maker)
        elif not same:
            self.foreign.append(str(path))
        self._present.add(name)

    async def _copy(self, source: S3Path, name: str) -> None:
        try:
            await self._aws.call(
                "s3",
                "copy_object",
                **self._prefix.child(name).parameters,
                CopySource=source.parameters,
                IfNoneMatch="*",
                MetadataDirective="REPLACE",
                Metadata={"asyncbench-source": self._labels[source]},
                TaggingDirective="REPLACE",
                Tagging=urlencode(tag_values(tags_for(self._record.name))),
            )
        except AwsError as error:
            if error.code != "PreconditionFailed":
                raise
            await self._adopt(source, name, same=False)  # It appeared after the survey.
        self._present.add(name)
