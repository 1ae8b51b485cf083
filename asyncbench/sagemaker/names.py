"""The names and tags that mark a resource as made by asyncbench."""

import getpass
import re
import secrets
import socket
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

PREFIX = "asyncbench-"
VARIANT = "AllTraffic"
NAME_TAG = "asyncbench:name"
OWNER_TAG = "asyncbench:owner"
METRICS_TAG = "asyncbench:metrics-model"

_LONGEST = 63
_VALID = re.compile(r"[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?")


def unique_name(label: str) -> str:
    """A new name, which a deployment's model, config and endpoint share."""
    suffix = secrets.token_hex(4)
    words = "-".join(re.findall(r"[a-z0-9]+", label.lower()))
    stem = f"{PREFIX}{words}"[: _LONGEST - len(suffix) - 1].rstrip("-")
    return f"{stem}-{suffix}"


def is_valid_name(name: str) -> bool:
    return bool(_VALID.fullmatch(name))


def owner() -> str:
    """This user, as user@host, to tell their deployments from a colleague's."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = "unknown"
    return re.sub(r"[^A-Za-z0-9_.@-]", "-", f"{user}@{socket.gethostname()}")[:256]


def tags_for(name: str, users_own: Mapping[str, str] | None = None) -> list[dict[str, str]]:
    tags = {NAME_TAG: name, OWNER_TAG: owner(), **(users_own or {})}
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def tag_values(tags: Iterable[Mapping[str, str]]) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in tags}


def to_tag_value(text: str) -> str:
    """Percent-encodes text, with = in place of %, which a tag may not hold."""
    return quote(text).replace("~", "%7E").replace("%", "=")


def from_tag_value(value: str) -> str:
    return unquote(value.replace("=", "%"))


class S3Path(NamedTuple):
    bucket: str
    key: str

    @classmethod
    def parse(cls, uri: str) -> Self:
        bucket, _, key = uri.removeprefix("s3://").partition("/")
        return cls(bucket, key)

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    def child(self, name: str) -> "S3Path":
        return S3Path(self.bucket, f"{self.key.rstrip('/')}/{name}" if self.key else name)

    @property
    def file_name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parameters(self) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.key}
