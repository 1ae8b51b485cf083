"""The list of a deployment's resources, saved before each is made, to clean up after a kill.

A manifest is JSON Lines: a heading, then a line for each resource. Its writer holds a lock, which
tells a run that is still going from one that died.
"""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, Self

from filelock import lock_descriptor

from asyncbench.core.errors import StartError
from asyncbench.results.files import write_atomically
from asyncbench.sagemaker.errors import AwsError

ResourceKind = Literal["endpoint", "object", "endpoint-config", "model"]
# The endpoint comes first because it is what costs money, and it needs the rest.
DELETION_ORDER: tuple[ResourceKind, ...] = ("endpoint", "object", "endpoint-config", "model")

# Windows keeps readers out of a locked file, so there the lock is on a file beside the manifest.
_LOCK_SUFFIX = ".lock" if sys.platform == "win32" else ".jsonl"


class Resource(NamedTuple):
    kind: ResourceKind
    name: str  # an object's is its s3:// address


def _folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.environ.get("LOCALAPPDATA")
    return Path(state or Path.home() / ".local" / "state", "asyncbench", "deployments")


@dataclass
class Manifest:
    name: str
    region: str
    profile: str | None = None
    account: str | None = None
    resources: list[Resource] = field(default_factory=list)
    # What this process knows of its own calls. None of it is saved.
    never_made: set[Resource] = field(default_factory=set)
    in_doubt: set[Resource] = field(default_factory=set)  # AWS may have created them
    created_at: dict[Resource, float] = field(default_factory=dict)  # by time.monotonic()
    failures: dict[Resource, str] = field(default_factory=dict)  # why each was not deleted
    _lock_file: BinaryIO | None = None

    @property
    def path(self) -> Path:
        return _folder() / f"{self.name}.jsonl"

    @classmethod
    def read(cls, name: str) -> Self | None:
        try:
            first, *rest = (_folder() / f"{name}.jsonl").read_bytes().splitlines()
            heading = json.loads(first)
            manifest = cls(name, heading["region"], heading["profile"], heading["account"])
        except (OSError, ValueError, KeyError, TypeError):
            return None
        for line in rest:
            # A line that was cut short names something that was never made.
            with contextlib.suppress(ValueError, TypeError):
                manifest.resources.append(Resource(*json.loads(line)))
        return manifest

    @classmethod
    def read_all(cls) -> list[Self]:
        found = (cls.read(path.stem) for path in sorted(_folder().glob("*.jsonl")))
        return [manifest for manifest in found if manifest]

    def add(self, resources: list[Resource]) -> None:
        """Saves these to disk, and holds the lock from then on."""
        lines = self._lines(resources, with_heading=not self.resources)
        try:
            if not self._lock_file:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._lock_file = self.path.with_suffix(_LOCK_SUFFIX).open("ab")
                with contextlib.suppress(OSError):  # Some network file systems have no locks.
                    lock_descriptor(self._lock_file.fileno(), blocking=False)
            with self.path.open("ab") as file:
                file.write(lines)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise StartError(
                f"Cannot write to {self.path.parent} ({error.strerror}), and nothing is created "
                "without a manifest there. Set XDG_STATE_HOME to a folder that can be written."
            ) from error
        self.resources += resources
        self.never_made.update(set(resources) - self.in_doubt - self.created_at.keys())

    @contextlib.contextmanager
    def creating(self, resource: Resource) -> Iterator[None]:
        """Notes what comes of the call that creates a resource which has been added."""
        was_never_made = resource in self.never_made
        self.never_made.discard(resource)
        self.in_doubt.add(resource)
        try:
            yield
        except AwsError as error:
            if was_never_made and not error.in_doubt:
                self.in_doubt.discard(resource)
                self.never_made.add(resource)
            raise
        self.in_doubt.discard(resource)
        self.created_at[resource] = time.monotonic()

    @property
    def standing(self) -> list[Resource]:
        """The resources that exist, or may."""
        return [each for each in dict.fromkeys(self.resources) if each not in self.never_made]

    def save_remainder(self) -> None:
        """Gives up the lock, and leaves on disk only what is still to be deleted."""
        self.close()
        with contextlib.suppress(OSError):  # then it names too much, which is safe
            if self.path.exists():
                write_atomically(self.path, self._lines(self.standing, with_heading=True))

    def _lines(self, resources: list[Resource], *, with_heading: bool) -> bytes:
        heading = {"region": self.region, "profile": self.profile, "account": self.account}
        lines = [heading, *resources] if with_heading else resources
        return "".join(f"{json.dumps(line)}\n" for line in lines).encode()

    def is_in_use(self) -> bool:
        """Whether a run that is still going holds the lock."""
        try:
            with self.path.with_suffix(_LOCK_SUFFIX).open("rb") as file:
                return not lock_descriptor(file.fileno(), blocking=False)
        except OSError:
            return False

    def close(self) -> None:
        if self._lock_file:
            with contextlib.suppress(OSError):
                self._lock_file.close()
            self._lock_file = None

    def erase(self) -> None:
        self.close()
        with contextlib.suppress(OSError):
            self.path.unlink()
            self.path.with_suffix(_LOCK_SUFFIX).unlink(missing_ok=True)
