"""Lists and fetches the files of a trace in S3, with the target's profile and network settings."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from tempfile import TemporaryFile
from typing import IO

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import Session

from asyncbench.core import limits
from asyncbench.spec.paths import S3, file_refusal
from asyncbench.spec.secrets import Secrets
from asyncbench.spec.sections import Target

_ACCESS_FIX = "check the name, and that the credentials may call s3:ListBucket and s3:GetObject"
_URL = re.compile(r"https?://[^\s\"']+")


class Bucket:
    """The bucket of an address such as s3://bucket/prefix. Its failures are SpecErrors."""

    def __init__(self, key: str, address: str, target: Target) -> None:
        self._key, self._address = key, address
        self._name, _, self._wanted = address.removeprefix(S3).partition("/")
        config = Config(
            retries={"mode": "standard", "total_max_attempts": 3},
            connect_timeout=10,
            read_timeout=30,
            proxies={"http": target.proxy, "https": target.proxy} if target.proxy else None,
        )
        with self._refusing(address):
            session = Session(profile=target.profile)
            if region := target.region or os.environ.get("AWS_REGION"):
                session.set_config_variable("region", region)
            if target.ca_bundle or not target.verify:
                session.set_config_variable("ca_bundle", target.verify and target.ca_bundle)
            session.set_default_client_config(config)
            self._client = session.create_client("s3")

    def objects(self) -> list[tuple[str, int]]:
        """The address and size of the object, or of those in the folder, glob or bare prefix."""
        wanted = self._wanted
        name, size = next(self._listed(wanted), ("/", 0))
        if name == wanted and not name.endswith("/"):
            return [(self._address, size)]
        # As a folder first, so that "endpoint-1" does not take in "endpoint-10".
        found = self._all(f"{wanted.rstrip('/')}/".lstrip("/"))
        if not found:
            stem, parts = re.split(r"[*?\[]", wanted)[0], wanted.rstrip("/").split("/")
            listed = self._all(stem)
            is_glob = stem != wanted
            found = [each for each in listed if not is_glob or _matches(each[0].split("/"), parts)]
        if not found:
            raise file_refusal(self._key, self._address, "holds no object", "check the prefix")
        return [(f"{S3}{self._name}/{name}", size) for name, size in found]

    def fetch(self, address: str) -> IO[bytes]:
        """A copy of the object, in a temporary file that has no name."""
        copy, name = TemporaryFile(), address.removeprefix(f"{S3}{self._name}/")  # noqa: SIM115
        with self._refusing(address):
            shutil.copyfileobj(self._client.get_object(Bucket=self._name, Key=name)["Body"], copy)
        copy.seek(0)
        return copy

    def _all(self, prefix: str) -> list[tuple[str, int]]:
        found = []
        for name, size in self._listed(prefix):
            if not (name.endswith("/") or name.rpartition("/")[2].startswith(".")):
                found.append((name, size))
            if len(found) > limits.TRACE_FILES:
                cause = f"holds over {limits.TRACE_FILES:,} objects"
                raise file_refusal(self._key, self._address, cause, "name a folder further down")
        return found

    def _listed(self, prefix: str) -> Iterator[tuple[str, int]]:
        with self._refusing(self._address):
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._name, Prefix=prefix):
                yield from ((each["Key"], each["Size"]) for each in page.get("Contents", ()))

    @contextmanager
    def _refusing(self, address: str) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, ValueError) as error:
            said = _URL.sub(lambda url: Secrets().mask(url[0], "url"), " ".join(str(error).split()))
            cause = f"cannot be read ({said[:300].rstrip('.')})"
            raise file_refusal(self._key, address, cause, _ACCESS_FIX) from None


def _matches(names: list[str], patterns: list[str]) -> bool:
    """Whether a glob matches a path, or a folder that it is in, as it would on this machine."""
    if not (names and patterns):
        return not patterns
    if patterns[0] == "**":
        return any(_matches(names[skipped:], patterns[1:]) for skipped in range(len(names)))
    return fnmatchcase(names[0], patterns[0]) and _matches(names[1:], patterns[1:])
